"""Limits in the end hosts. The sender's socket shows them directly, so watching decides."""

from dataclasses import replace

from tcpdiag.model.report import Finding
from tcpdiag.model.units import format_rate
from tcpdiag.probe.judging.findings import MORE, adopted, got
from tcpdiag.probe.run import Run
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests.ports import LEAST_LOSSES

_WINDOWS = ("receive-window", "send-buffer", "no-window-scaling")
_APPLICATIONS = ("slow-sender", "slow-receiver")
CAUSES = (*_WINDOWS, *_APPLICATIONS, "pacing-cap", "local-drops")


def is_local(found: Finding) -> bool:
    return found.cause in CAUSES or (found.cause == "link-speed" and found.where != "path")


def limits(runs: Runs, baseline: Run, flood: Run | None) -> list[Finding]:
    if baseline.cause is None or not is_local(first := baseline.findings[0]):
        return []
    sentence, expected_bps = f"{got(flood)}." if flood else "", first.expected_bps
    if flood and runs.is_queued(flood) and flood.cause in ("path-full", "link-speed", "unknown"):
        if flood.rate_bps >= MORE * baseline.rate_bps:
            sentence = f"{got(flood)}, and fill the path."
            expected_bps = min(expected_bps or flood.rate_bps, flood.rate_bps)
        elif first.cause in _WINDOWS:
            return []
    rest = [adopted(each) for each in baseline.findings[1:] if is_local(each)]
    return [of_the_test(runs, adopted(first, sentence, expected_bps=expected_bps)), *rest]


def of_the_test(runs: Runs, found: Finding) -> Finding:
    """A slow application is here the probe's own iperf3, and says nothing of the user's tool."""
    if found.cause not in _APPLICATIONS:
        return found
    host = runs.all[0].client if found.cause == "slow-sender" else runs.all[0].server
    summary = (
        f"That is iperf3 itself on {host}, so the path carries at least "
        f"{format_rate(runs.best_bps)}. {found.summary}"
    )
    fix = [
        f"To test a faster rate, free a core for iperf3 on {host}, or use version 3.16 or later, "
        "which has a thread for each stream, with --streams."
    ]
    return replace(found, summary=summary, fix=fix)


def is_the_whole_story(runs: Runs, held: Finding, baseline: Run) -> bool:
    """Otherwise the path is tested too. A window that keeps a queue may be all that it can take."""
    if not runs.flood and held.cause in _WINDOWS and runs.is_queued(baseline):
        return False
    troubles = [each for each in (runs.flood or baseline).findings if not is_local(each)]
    return held.confidence == "high" and all(each.cause == "path-full" for each in troubles)


def is_in_doubt(held: Finding, baseline: Run) -> bool:
    return held.confidence != "high" and baseline.whole_tally.lost >= LEAST_LOSSES
