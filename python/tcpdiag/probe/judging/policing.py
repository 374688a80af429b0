"""A ceiling that drops the excess without a queue: is it a token bucket?"""

from tcpdiag.diagnosis.verdict import facts, sure_if
from tcpdiag.model.report import Finding
from tcpdiag.model.units import format_bytes, format_rate, format_share
from tcpdiag.probe.judging.findings import evidence_of, finding, open_verdict, pacing_fix
from tcpdiag.probe.result import Judgement
from tcpdiag.probe.run import Run
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests import ramp

# Overloads of one bucket deliver its rate, less what timeouts leave unused, plus what it had saved.
_AT_BUCKET_RATE = (0.7, 1.25)
_SAME_CEILING = 0.15
# Senders that back off still lose this much to a hard ceiling with no queue to warn them.
HEAVY_LOSS = 0.01
# A link can't pass a train faster than its own rate. A bucket can, while it has tokens.
FASTER_BURSTS = 1.5
# Paced at this share of its rate, a sender never empties a bucket.
_PACING_SHARE = 0.95


def judge(runs: Runs, baseline: Run, flood: Run, over: Run) -> Judgement | None:
    is_flat = (
        abs(over.rate_bps - flood.rate_bps) <= _SAME_CEILING * flood.rate_bps
        and over.tally.loss_share >= HEAVY_LOSS
        and not runs.is_queued(over)
    )
    bursts_pass = any(run.burst_bps >= FASTER_BURSTS * over.rate_bps for run in (baseline, flood))
    fits = [fit for run in dict.fromkeys((over, flood, baseline)) if (fit := _fit(run, over))]
    if fits or (is_flat and bursts_pass):
        is_sure = is_flat and len(fits) + bursts_pass > 1 and ramp.is_clean(runs.of("ports")[0])
        return Judgement([_policer(runs, baseline, over, next(iter(fits), None), is_sure)])
    if is_flat and not any(run.burst_bps > 0 for run in (baseline, flood)):
        summary = (
            f"The path delivers {format_rate(over.rate_bps)} however much is sent, and drops the "
            "rest with no queue. How fast a burst passes would say why, and that needs BPF."
        )
        return open_verdict(summary, ["policer", "shallow-buffer", "path-full"])
    return None


def _fit(run: Run, over: Run) -> Finding | None:
    """A bucket that fits one run's losses, if the overload delivers that bucket's rate."""
    fit = run.finding("policer")
    return fit if fit and (_explains(fit, over, 1) or _is_for_each(fit, over)) else None


def _rate_bps(fit: Finding) -> float:
    return evidence_of(fit, "policed_bps") or evidence_of(fit, "policed_least_bps") or 0


def _explains(fit: Finding, over: Run, buckets: int) -> bool:
    low, high = (share * buckets * _rate_bps(fit) for share in _AT_BUCKET_RATE)
    return low <= over.rate_bps <= high


def _is_for_each(fit: Finding, over: Run) -> bool:
    return evidence_of(fit, "streams_in_bucket") == 1 and _explains(fit, over, over.trial.streams)


def _policer(runs: Runs, baseline: Run, over: Run, fit: Finding | None, is_sure: bool) -> Finding:
    sweep = runs.of("ports")[0]
    below = format_share(sweep.tally.loss_share) if sweep.tally.lost else "none"
    summary = (
        f"Offered {format_rate(over.trial.limit_bps or 0)}, the path delivers "
        f"{format_rate(over.rate_bps)} and drops {format_share(over.tally.loss_share)} of packets. "
        f"At {format_rate(sweep.rate_bps)} it drops {below}. "
    )
    rate_bps = _rate_bps(fit) if fit else over.rate_bps
    bucket_bytes = evidence_of(fit, "bucket_bytes") if fit else None
    for_each = fit is not None and _is_for_each(fit, over)
    if bucket_bytes is None:
        summary += "Short bursts pass much faster, as they do through a token bucket."
    else:
        summary += (
            f"The losses fit a token bucket that passes {'each stream ' * for_each}"
            f"{format_rate(rate_bps)} after a burst of {format_bytes(bucket_bytes)}."
        )
    each_bps = _PACING_SHARE * rate_bps / (1 if for_each else baseline.trial.streams)
    return finding(
        "policer",
        sure_if(is_sure),
        summary,
        evidence=facts(
            ("policed_bps", rate_bps, "bit/s"),
            ("bucket_bytes", bucket_bytes, "B"),
            ("loss_below", sweep.tally.loss_share, "share"),
            ("loss_above", over.tally.loss_share, "share"),
            ("steady_bps", baseline.rate_bps, "bit/s"),
        ),
        fix=[
            "Ask the path's operators to raise the policer or the firewall's rate limit, or to "
            "shape in its place.",
            *pacing_fix("Until then, pace just below it.", baseline, each_bps),
        ],
    )
