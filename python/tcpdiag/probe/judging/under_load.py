"""What holds back a path that is clean while it is half empty."""

from dataclasses import replace

from tcpdiag.diagnosis.verdict import facts, sure_if
from tcpdiag.model.report import Finding
from tcpdiag.model.units import format_rate, format_seconds
from tcpdiag.probe.judging import bursts, hosts, policing, questions
from tcpdiag.probe.judging.findings import MORE, adopted, finding, got, open_verdict, so_far, unsure
from tcpdiag.probe.result import Judgement
from tcpdiag.probe.run import Run
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests import ports, ramp

# A loss-based stream behind a very short queue still averages three quarters of the link.
_FILLS = 0.72
# A bucket's size, as runs of a few seconds show it, is rough.
_SPARE = 1.5


def judge(runs: Runs, baseline: Run, flood: Run | None) -> Judgement:
    if baseline.is_at_limit:
        return _capped(runs, baseline)
    if not flood:
        return so_far(runs, questions.STREAMS)
    fitted = any(run.finding("policer") for run in (baseline, flood))
    dropped_early = flood.whole_tally.lost >= ports.LEAST_LOSSES and not runs.is_queued(flood)
    # Streams that fall behind their pace on light loss would do the same under a faster one.
    if flood.trial.pace_bps and not flood.is_at_limit:
        dropped_early &= flood.tally.loss_share >= policing.HEAVY_LOSS
    if (fitted or dropped_early) and not flood.is_at_cap and not flood.tally.marked:
        if not (over := ramp.overloaded(runs)):
            # Paced well above what they got, the streams were an overload already.
            early = (
                policing.judge(runs, baseline, baseline, flood) if runs.fell_short(flood) else None
            )
            if early and early.findings[0].confidence == "high":
                return early
            summary = f"{got(flood)}, and lose packets with hardly any queue."
            suspects = ["policer", "shallow-buffer", "path-full"]
            return open_verdict(summary, suspects, questions.OVERLOAD)
        if policed := policing.judge(runs, baseline, flood, over):
            return policed
    for run in (baseline, flood):
        if run.cause == "cross-traffic":
            return Judgement([unsure(adopted(run.findings[0]))])
    if baseline.rate_bps >= _FILLS * runs.best_bps:
        return _full(runs, baseline, flood)
    if baseline.whole_tally.lost > 0 and not runs.is_queued(baseline):
        return bursts.judge(runs, baseline, flood)
    return _lagging(runs, baseline, flood)


def limit_for_each(runs: Runs, baseline: Run) -> Finding | None:
    """The transfer meets a shaper or a policer, yet more streams pass it with no queue or loss."""
    flood = next((run for run in runs.of("streams") if _passes(runs, run, baseline)), None)
    if not flood or runs.shared:
        return None
    is_flat = any(
        runs.fell_short(step) and abs(step.rate_bps / baseline.rate_bps - 1) < MORE - 1
        for step in (*runs.of("climb"), *ramp.smoothed(runs))
    )
    if runs.is_queued(baseline) and baseline.cause in ("path-full", "link-speed"):
        ceiling = "behind a queue"
    elif is_flat and baseline.finding("policer"):  # pacing would lift it over a shallow buffer
        ceiling = "with the excess dropped"
    else:
        return None
    each_bps = baseline.rate_bps / baseline.trial.streams
    return Finding(
        "per-flow-limit",
        "Each connection has a limit of its own",
        sure_if(is_flat),
        "path",
        0,
        0,
        f"{got(baseline)} {ceiling}, yet {got(flood)} with no queue or loss. So the limit of "
        f"{format_rate(each_bps)} is on each connection. The whole path was not filled.",
        evidence=facts(
            ("stream_bps", each_bps, "bit/s"), ("many_streams_bps", flood.rate_bps, "bit/s")
        ),
        fix=[
            f"Use one stream for each {format_rate(each_bps)} that you need.",
            "Look for a firewall's limit on a session, a cloud's on a flow, or a bond's member.",
        ],
    )


def _passes(runs: Runs, flood: Run, baseline: Run) -> bool:
    """Clearly more than the transfer got, and more than one bucket for all could have saved up."""
    if runs.is_queued(flood) or not ramp.is_clean(flood):
        return False

    def excess_bytes(run: Run) -> float:
        return max(run.transfer.bytes - baseline.rate_bps * run.trial.seconds / 8, 0)

    saved_bytes = sum(map(excess_bytes, (*runs.of("climb"), baseline)))
    return (
        baseline.rate_bps < _FILLS * flood.rate_bps and excess_bytes(flood) > _SPARE * saved_bytes
    )


def _capped(runs: Runs, baseline: Run) -> Judgement:
    cap_bps = baseline.trial.cap_bps or 0
    found = finding(
        "unknown",
        "low",
        f"{got(baseline)}, all that --max-rate allows, so nothing holds it below that. What the "
        "path does above the cap was not tested.",
        evidence=facts(("cap_bps", cap_bps, "bit/s"), ("steady_bps", baseline.rate_bps, "bit/s")),
        candidates=["path-full"],
        next_test="Probe again with a higher --max-rate, or with none.",
    )
    return Judgement([replace(found, title="The transfer reaches the rate cap")])


def _full(runs: Runs, baseline: Run, flood: Run) -> Judgement:
    pushed = [run for run in (*runs.of("climb"), baseline, flood) if not run.is_at_limit]
    full_bps = [run.rate_bps for run in pushed if runs.is_queued(run)]
    gives_way = bool(full_bps) and flood.rate_bps >= MORE * min(full_bps)
    for run in (baseline, flood):
        # A link gives every run that fills it the same rate.
        if run.cause == "link-speed" and not gives_way:
            return Judgement([adopted(run.findings[0])])
    seen = next((run.findings[0] for run in (baseline, flood) if run.cause == "path-full"), None)
    is_queued = runs.is_queued(flood) or runs.is_queued(baseline)
    if seen is None and flood.cause and hosts.is_local(flood.findings[0]):
        held = adopted(flood.findings[0], f"{got(baseline)}, and {got(flood)}.")
        return Judgement([unsure(hosts.of_the_test(runs, held))])
    if seen is None and not is_queued:
        summary = f"{got(baseline)} and {got(flood)}, with no queue or fault on the path."
        return open_verdict(summary, ["path-full", "slow-sender", "slow-receiver"])
    summary = f"{got(baseline)}, and {got(flood)}"
    if is_queued:
        queue_s = max(runs.queue_s(flood), runs.queue_s(baseline))
        summary += f" behind a queue of {format_seconds(queue_s)}"
    swept = runs.quiet
    summary += (
        f". At half that load, {len(runs.of('ports')[0].tallies)} source ports lose "
        f"{swept.lost:.0f} of {swept.sent:,.0f} packets."
    )
    bursts_pass = any(
        run.burst_bps >= policing.FASTER_BURSTS * runs.best_bps for run in (baseline, flood)
    ) or any(step.finding("cross-traffic") for step in runs.of("climb"))
    if gives_way:
        summary += " Pushed harder, the full path gave more, as when others' traffic gives way."
    elif bursts_pass:
        summary += (
            " Bursts pass faster, so the limit may be a shaper, or what steady traffic of others "
            "leaves."
        )
    agreed = baseline.cause == "path-full" and flood.cause in ("path-full", "unknown")
    sure = agreed and any(run.findings[0].confidence == "high" for run in (baseline, flood))
    found = finding(
        "path-full",
        sure_if(sure and is_queued and not (gives_way or bursts_pass)),
        summary,
        evidence=facts(
            ("steady_bps", baseline.rate_bps, "bit/s"),
            ("many_streams_bps", flood.rate_bps, "bit/s"),
            ("rtt_floor_ms", runs.floor_s * 1000, "ms"),
            ("loss_at_half_load", swept.loss_share, "share"),
        ),
        fix=[
            *(seen.fix if seen else ["More needs a faster path."]),
            "If your own tool gets less, look at it and at its disks with `tcpdiag run`.",
        ],
    )
    return Judgement([found])


def _lagging(runs: Runs, baseline: Run, flood: Run) -> Judgement:
    """Far below what many streams get, though it lost nothing, or only to a full queue."""
    summary = f"{got(baseline)} and {got(flood)}, on a path that is clean at half that load."
    suspects = ["path-full", "short-flows", "slow-sender"]
    if runs.is_queued(baseline):
        summary += " Each connection may have a leg or a limit of its own, or share with others."
        suspects = ["cross-traffic", "per-flow-limit", "path-full"]
    question = questions.LONGER if len(runs.of("baseline")) == 1 else questions.SETTLED
    return open_verdict(summary, suspects, question)
