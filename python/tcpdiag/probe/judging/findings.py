"""Findings that speak for a whole probe."""

from dataclasses import replace
from typing import Any

from tcpdiag.diagnosis import explanations
from tcpdiag.diagnosis.advice import commands
from tcpdiag.model.report import Confidence, Finding
from tcpdiag.model.units import counted, format_rate
from tcpdiag.probe.judging.questions import SETTLED
from tcpdiag.probe.result import Judgement
from tcpdiag.probe.run import Run
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests.sizes import packet_bytes

_MOST_CANDIDATES = 3
_ETHERNET_HEADER_BYTES = 14
# Two runs that fill one path differ by less.
MORE = 1.1


def finding(cause: str, confidence: Confidence, summary: str, **details: Any) -> Finding:
    title = explanations()[cause].title
    return Finding(cause, title, confidence, "path", 0, 0, summary, **details)


def spanning(runs: Runs, found: Finding) -> Finding:
    """From the start of the first run to the end of the last."""
    starts_s = [run.transfer.start_s for run in runs]
    ends_s = [run.transfer.start_s + run.transfer.seconds for run in runs]
    return replace(found, from_s=0.0, to_s=max(ends_s, default=0) - min(starts_s, default=0))


def unsure(found: Finding) -> Finding:
    return replace(found, confidence="medium") if found.confidence == "high" else found


def adopted(found: Finding, sentence: str = "", **changes: Any) -> Finding:
    """One run's finding, whose own next test the probe has made."""
    summary = f"{found.summary} {sentence}".rstrip()
    return replace(replace(found, summary=summary, next_test=None), **changes)


def open_verdict(
    summary: str, candidates: list[str], open_causes: frozenset[str] = SETTLED
) -> Judgement:
    listed = list(dict.fromkeys(candidates))[:_MOST_CANDIDATES]
    return Judgement([finding("unknown", "low", summary, candidates=listed)], open_causes)


def so_far(runs: Runs, open_causes: frozenset[str]) -> Judgement:
    """Before the tests that could prove it: what watching says, if the runs agree on it."""
    watched = [run for run in (runs.baseline, runs.flood) if run]
    causes = [run.cause for run in watched]
    # Many streams in a small queue are unfair to each other, and look worse than the path is.
    no_more = causes[0] == "path-full" and watched[-1].rate_bps < MORE * watched[0].rate_bps
    if no_more or (len(set(causes)) == 1 and causes[0] not in (None, "unknown")):
        return Judgement([unsure(adopted(watched[0].findings[0]))], open_causes)
    why = "That is the rate cap." if watched[0].is_at_limit else "The tests so far don't say why."
    summary = f"{' and '.join(map(got, watched))}. {why}"
    suspects = [name for run in watched for each in run.findings for name in _names(each)]
    return open_verdict(summary, suspects or ["path-full"], open_causes)


def _names(found: Finding) -> list[str]:
    return found.candidates or [found.cause]


def got(run: Run) -> str:
    streams, rate = run.trial.streams, format_rate(run.rate_bps)
    bound = "at least " if run.trial.test == "streams" and run.is_at_limit else ""
    return f"{counted(streams, 'stream')} {'gets' if streams == 1 else 'get'} {bound}{rate}"


def each_got(*runs: Run | None) -> str:
    return ", and ".join(got(run) for run in dict.fromkeys(runs) if run)


def evidence_of(found: Finding, name: str) -> float | None:
    value = next((each.value for each in found.evidence if each.name == name), None)
    return float(value) if isinstance(value, int | float) else None


def pacing_fix(advice: str, run: Run, each_bps: float) -> list[str]:
    """Nothing, where that pace is below what the run got."""
    device = run.transfer.data_streams[0].flow.facts.interface or "DEVICE"
    frame_share = (packet_bytes(run) + _ETHERNET_HEADER_BYTES) / run.mss_bytes
    now_each_bps = frame_share * run.rate_bps / run.trial.streams
    command = commands.pace(device, each_bps, now_each_bps)
    return [f"{advice} On {run.client}: `{command}`"] if command else []
