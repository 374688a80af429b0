"""Faults that show while the probe leaves the path half empty."""

from tcpdiag.diagnosis.evidence.numbers import quantile
from tcpdiag.diagnosis.verdict import facts, sure_if
from tcpdiag.model.report import Finding
from tcpdiag.model.units import counted, format_rate, format_seconds, format_share
from tcpdiag.probe.judging import losses, questions
from tcpdiag.probe.judging.findings import adopted, each_got, finding, got, open_verdict
from tcpdiag.probe.result import Judgement
from tcpdiag.probe.run import Run
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests import ports

# Alone on a full link, one stream gets what many do. Among others it gets a share for each.
_A_LARGER_SHARE = 1.3
_LEAST_EVENTS, _SURE_EVENTS = 5, 15
# With working SACK a timeout needs the retransmission to be lost too.
_TIMEOUTS_PER_RECOVERY = 0.5
_NEEDLESS_PER_TIMEOUT = 4
_NEARLY_ALL = 0.9


def judge(runs: Runs, baseline: Run, flood: Run) -> Judgement | None:
    """None if the path is clean."""
    if broken := _sack(runs, baseline, flood):
        return Judgement([broken])
    late, lost = _reordering(runs, baseline), losses.judge(runs, baseline, flood)
    if late and not (late.is_harmless and lost):
        return late
    return lost or _stray(runs)


def _stray(runs: Runs) -> Judgement | None:
    if runs.quiet.losses >= ports.LEAST_LOSSES or not ports.wants_repeat(runs):
        return None
    summary = "A few packets were lost at half the load, too few to judge by."
    return open_verdict(summary, ["path-full", "path-loss", "bad-leg"], questions.PORTS_AGAIN)


def cross_traffic(runs: Runs, baseline: Run) -> Finding | None:
    """Others' packets queue on the path, and the transfer has to compete with them."""
    if not (light := runs.shared) or baseline.is_at_limit:
        return None
    flood, noise_s = runs.flood, runs.foreign_noise_s
    queue_s = light.top_rtt_s - runs.floor_s
    # A queue that never empties means a link that is full without us, so no more need be sent.
    is_standing = any(quantile(run.low_rtts_s, 0) - runs.floor_s > noise_s for run in runs.light)
    competes = baseline.top_rtt_s - runs.floor_s > noise_s and (
        flood.rate_bps >= _A_LARGER_SHARE * baseline.rate_bps if flood else is_standing
    )
    squeezed = any(run.finding("cross-traffic") for run in (baseline, flood) if run)
    if not (competes or squeezed):
        return None
    return finding(
        "cross-traffic",
        sure_if(competes and queue_s > 2 * noise_s and light.swing_s > noise_s),
        f"While the probe sends only a steady {format_rate(light.rate_bps)}, a queue lifts the RTT "
        f"from {format_seconds(runs.floor_s)} to {format_seconds(light.top_rtt_s)}. Those are "
        f"someone else's packets. Beside them, {each_got(baseline, flood)}.",
        evidence=facts(
            ("steady_bps", baseline.rate_bps, "bit/s"),
            ("many_streams_bps", flood.rate_bps if flood else None, "bit/s"),
            ("foreign_queue_ms", queue_s * 1000, "ms"),
            ("loss_at_half_load", light.tally.loss_share, "share"),
        ),
        fix=[
            "Transfer at a quieter time, use more streams for a larger share, or ask who else uses "
            "the link."
        ],
    )


def _sack(runs: Runs, baseline: Run, flood: Run) -> Finding | None:
    quiet, lossy = runs.quiet, runs.quiet.losses >= ports.LEAST_LOSSES
    watched = (run.finding("sack-broken") for run in (baseline, flood, *runs.of("ports")))
    seen = next(filter(None, watched), None)
    also = f"{format_share(quiet.share(quiet.losses))} of packets are lost even at half the load."
    if baseline.transfer.data_streams[0].flow.facts.sack is False:
        if seen and (lossy or baseline.cause == "sack-broken"):
            return adopted(seen, also if lossy else "", confidence=sure_if(lossy))
        return None
    often = quiet.timeouts / max(quiet.recoveries or quiet.losses, 1)
    if quiet.timeouts < ports.LEAST_LOSSES or often < _TIMEOUTS_PER_RECOVERY:
        return None
    return finding(
        "sack-broken",
        sure_if(seen is not None and quiet.timeouts >= _LEAST_EVENTS),
        f"SACK was agreed, yet {format_share(min(often, 1))} of losses end in a timeout, on a path "
        "that is half empty: its reports do not arrive, or make no sense when they do. "
        f"{got(baseline)}.",
        evidence=facts(("timeouts", quiet.timeouts), ("recoveries", quiet.recoveries or None)),
        fix=[
            "Turn off TCP sequence randomisation in the firewall on the path.",
            "Then look for the loss itself.",
        ],
    )


def _reordering(runs: Runs, baseline: Run) -> Judgement | None:
    quiet = runs.quiet
    # After a timeout, a sender resends much that had arrived.
    late = max(quiet.needless, quiet.overtaken)
    if late < max(_LEAST_EVENTS, quiet.lost, _NEEDLESS_PER_TIMEOUT * quiet.timeouts):
        return None
    share, own = quiet.share(late), baseline.whole_tally
    is_named = baseline.cause == "reordering"
    is_slow = baseline.rate_bps < _NEARLY_ALL * runs.best_bps
    found = finding(
        "reordering",
        sure_if(late >= _SURE_EVENTS and own.needless >= _LEAST_EVENTS and (is_slow or is_named)),
        f"Even at half the load, {format_share(share)} of packets arrive after later ones. "
        f"{got(baseline)}, with {counted(round(own.needless), 'packet')} resent that had only been "
        f"late. The path carries {format_rate(runs.best_bps)} or more.",
        evidence=facts(
            ("needless_retransmissions", own.needless),
            ("late", share, "share"),
            ("lost", quiet.loss_share, "share"),
        ),
        fix=[
            "Look for per-packet balancing on the path (a balance-rr bond, ECMP by packet, a "
            "firewall cluster), and hash by flow."
        ],
    )
    # Without needless retransmissions, TCP has learnt to wait and the late packets cost nothing.
    if is_named or (own.needless and (is_slow or own.share(own.needless) >= losses.WASTEFUL_SHARE)):
        return Judgement([found])
    if len(runs.of("baseline")) == 1:  # slow start alone can fill a short run
        return Judgement([found], questions.LONGER)
    return losses.harmless(found)
