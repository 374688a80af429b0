"""Loss on a half-empty path: on every port or on some, and truly whatever the load?"""

from dataclasses import replace

from tcpdiag.diagnosis.advice import commands
from tcpdiag.diagnosis.evidence import loss_model
from tcpdiag.diagnosis.verdict import facts, sure_if
from tcpdiag.model.report import Finding
from tcpdiag.model.units import format_rate, format_seconds, format_share
from tcpdiag.probe import legs
from tcpdiag.probe.judging import questions
from tcpdiag.probe.judging.findings import each_got, finding, open_verdict, unsure
from tcpdiag.probe.result import Judgement
from tcpdiag.probe.run import Run
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tally import Tally
from tcpdiag.probe.tests import ports, ramp

# Fewer in all the sweeps together are no rate.
_LEAST_LOSSES = 5
# The loss models are good to about this.
_HOLDS_BACK = 0.9
# Streams that fill a leg keep at least this much of the queue that a flood builds.
_FULL_QUEUE = 0.4
# Each packet sent twice takes room, so from this share it costs rate whatever the sender does.
WASTEFUL_SHARE = 0.01
CAUSES = ("path-loss", "bad-leg")
_CHECK_LINKS = "Check the error and FEC counters, optics and fibres of each link, nearest first."


def judge(runs: Runs, baseline: Run, flood: Run) -> Judgement | None:
    quiet, sweeps = runs.quiet, runs.of("ports")
    if quiet.losses < ports.LEAST_LOSSES or quiet.local_drops >= quiet.lost / 2:
        return None
    summary = f"{format_share(quiet.loss_share)} of packets are lost even at half the load."
    lone = ramp.lone(runs)
    alone = Tally.sum(run.tally for run in lone)
    if _may_be_our_own(runs, flood):
        if ramp.is_spared_alone(runs):
            return None
        if alone.losses < ports.LEAST_LOSSES:
            question = questions.ALONE if len(lone) < ramp.MOST_LONE else questions.SETTLED
            if not question and not alone.losses:
                return None
            return open_verdict(summary, ["path-loss", "shallow-buffer", "bad-leg"], question)
    if ports.wants_repeat(runs):
        return open_verdict(summary, ["path-loss", "bad-leg"], questions.PORTS_AGAIN)
    if quiet.losses < _LEAST_LOSSES:
        return None

    if split := legs.lasting_split(sweeps):
        found = _bad_leg(runs, baseline, split, by_port=True)
    elif split := legs.shifting_split(sweeps):
        found = _bad_leg(runs, baseline, split, by_port=False)
    else:
        found = _path_loss(runs, baseline, flood)
    if lone:
        sentence = (
            f"Port {lone[-1].trial.first_port} alone, at {format_rate(lone[-1].rate_bps)}, loses "
            f"{format_share(alone.loss_share)}."
        )
        found = replace(found, summary=f"{found.summary} {sentence}")
    if _costs_rate(runs, baseline, is_everywhere=found.cause == "path-loss"):
        return Judgement([found])
    return harmless(found)


def _may_be_our_own(runs: Runs, flood: Run) -> bool:
    """Paced streams can overflow a tiny buffer when they meet, or fill a leg that many hash to."""
    sweeps = runs.of("ports")
    port = legs.lossiest(sweeps)
    full_s = max(runs.noise_s, _FULL_QUEUE * runs.queue_s(flood))
    met_a_queue = any(run.queue_at_s(port) > full_s for run in sweeps)
    return not runs.is_queued(flood) or (met_a_queue and not legs.is_even(sweeps))


def harmless(found: Finding) -> Judgement:
    summary = f"{found.summary} It does not hold this transfer back."
    return Judgement([unsure(replace(found, summary=summary, expected_bps=None))], is_harmless=True)


def _allowed_bps(runs: Runs, baseline: Run) -> float:
    """To the baseline's streams, under a congestion control that heeds loss."""
    control = baseline.transfer.data_streams[0].flow.facts.congestion_control
    each_bps = loss_model.rate_bps(ramp.swept_loss(runs), runs.floor_s, baseline.mss_bytes, control)
    return baseline.trial.streams * each_bps


def _uses_bbr(run: Run) -> bool:
    return (run.transfer.data_streams[0].flow.facts.congestion_control or "").startswith("bbr")


def _costs_rate(runs: Runs, baseline: Run, is_everywhere: bool) -> bool:
    """A short run can be lucky, or fill the path on slow start alone, so the model is asked too."""
    is_held = baseline.tally.losses >= ports.LEAST_LOSSES and baseline.cause in CAUSES
    # BBR follows no such model, so what it got under this loss is what the loss allows.
    is_measured = is_everywhere and _uses_bbr(baseline)
    allowed_bps = baseline.rate_bps if is_measured else _allowed_bps(runs, baseline)
    return (
        is_held
        or ramp.swept_loss(runs) >= WASTEFUL_SHARE
        or allowed_bps < _HOLDS_BACK * runs.best_bps
    )


def _path_loss(runs: Runs, baseline: Run, flood: Run) -> Finding:
    quiet, sweeps = runs.quiet, runs.of("ports")
    allowed_bps, is_even = _allowed_bps(runs, baseline), legs.is_even(sweeps)
    summary = (
        f"{format_share(quiet.loss_share)} of packets are lost at "
        f"{format_rate(sweeps[0].rate_bps)}, well below what the path carries, with no queue"
        + (", and on all source ports alike. " if is_even else ". ")
    )
    if allowed_bps < runs.best_bps:
        summary += (
            f"Over {format_seconds(runs.floor_s)}, that much loss allows Cubic or Reno about "
            f"{format_rate(allowed_bps)}. "
        )
    summary += f"{each_got(baseline, flood)}."
    is_plain = baseline.rate_bps < _HOLDS_BACK * runs.best_bps or quiet.loss_share > 1 - _HOLDS_BACK
    fix = [_CHECK_LINKS]
    if not _uses_bbr(baseline):
        command = commands.choose_sysctl("net.ipv4.tcp_congestion_control", "bbr")
        fix.append(f"Until then, use more streams, or on {baseline.client}: `{command}`")
    return finding(
        "path-loss",
        sure_if(is_even and is_plain),
        summary,
        evidence=facts(
            ("loss_at_half_load", quiet.loss_share, "share"),
            ("lost_segments", quiet.lost),
            ("loss_allows_bps", allowed_bps, "bit/s"),
            ("steady_bps", baseline.rate_bps, "bit/s"),
            ("many_streams_bps", None if flood is baseline else flood.rate_bps, "bit/s"),
        ),
        fix=fix,
        expected_bps=_capacity_bps(runs, quiet.loss_share),
    )


def _bad_leg(runs: Runs, baseline: Run, split: legs.Split, by_port: bool) -> Finding:
    low, high = legs.share_interval(split)
    summary = (
        f"{len(split.slow_ports)} of {split.ports} source ports lose "
        f"{format_share(split.slow.loss_share)} of packets on a half-empty path, and the rest "
        f"{format_share(split.fast.loss_share) if split.fast.lost else 'none'}. "
        + (
            "The same ports lost again when the sweep was repeated. "
            if by_port
            else "The sweep before it split too, by other ports, as when legs go by flow label. "
        )
        + f"About {format_share(split.share)} of the legs are bad ({format_share(low)} to "
        f"{format_share(high)}), and a job waits for its slowest stream."
    )
    members = {
        stream.flow.facts.bond_member: stream.sender_port in split.slow_ports
        for stream in runs.of("ports")[-1].transfer.data_streams
    }
    slow_members = [name for name, is_slow in members.items() if name and is_slow]
    member = slow_members[0] if len(slow_members) == 1 and len(members) > 1 else None
    return finding(
        "bad-leg",
        sure_if(by_port and split.is_certain),
        summary,
        evidence=facts(
            ("slow_sender_ports", split.slow_ports),
            ("slow_loss", split.slow.loss_share, "share"),
            ("fast_loss", split.fast.loss_share, "share"),
            ("bad_legs", split.share, "share"),
            ("bond_member", member),
        ),
        fix=[
            f"Check the error counters of {member} on {baseline.client}, its cable and its port."
            if member
            else "Check the error counters of each member of the bonds and ECMP groups on the path."
        ],
        expected_bps=_capacity_bps(runs, runs.quiet.loss_share),
    )


def _capacity_bps(runs: Runs, loss_share: float) -> float | None:
    """Known only if some run filled the path, and little of what it sent was wasted."""
    full_bps = (run.rate_bps for run in runs.outward if runs.is_queued(run))
    return max(full_bps, default=None) if loss_share < 1 - _HOLDS_BACK else None
