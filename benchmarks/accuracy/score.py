"""A set's figures, in Markdown."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from statistics import median
from typing import Any

from benchmarks.accuracy import fixes
from benchmarks.accuracy.cases import FAMILIES, Case
from benchmarks.accuracy.figures import NO_CASES, share, table
from benchmarks.accuracy.verdicts import NO_VERDICT, Verdict, settling_s, verdict
from tcpdiag.lab.describe import describe_path, describe_transfer
from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios import CAUSES, HEALTHY

_PROMPT_S = 5
_USUAL_SOURCES = ("sender", "receiver", "iperf3")


def _overall(verdicts: Sequence[Verdict]) -> list[tuple[str, str]]:
    healthy = [each for each in verdicts if each.case.truth == HEALTHY]
    confident = [each for each in verdicts if each.confident]
    pairs = [each for each in verdicts if len(each.case.truths) > 1]
    undecidable = [each for each in verdicts if each.case.facts["or_unknown"]]
    return [
        (
            "Binding cause first" if pairs else "First cause right",
            share(each.right for each in verdicts),
        ),
        ("Both faults named", share(each.names_all for each in pairs)),
        ("Another cause first", share(each.wrong for each in verdicts)),
        (
            "Right, or `unknown` with the true cause among at most three",
            share(each.right_or_narrowed for each in verdicts),
        ),
        (
            "Right where `unknown` with the true candidate counts: "
            + ", ".join(each.case.folder.name for each in undecidable),
            share(each.right for each in undecidable),
        ),
        ("Healthy transfers given another cause", share(each.names_a_fault for each in healthy)),
        ("Verdicts at high confidence", share(each.confident for each in verdicts)),
        ("Wrong among those", share(not each.right for each in confident)),
    ]


def _live(times_s: Sequence[float]) -> list[tuple[str, str]]:
    return [
        ("Median time until the live verdict stays right", f"{median(times_s):.1f} s"),
        (f"Right for good within {_PROMPT_S} s", share(each <= _PROMPT_S for each in times_s)),
    ]


def _by_cause(verdicts: Sequence[Verdict], discards: Sequence[dict[str, Any]]) -> str:
    discarded = Counter(each["truth"] for each in discards)
    rows = []
    for cause in CAUSES:
        if own := [each for each in verdicts if each.case.truth == cause]:
            mistakes = Counter(each.cause for each in own if not each.right)
            named = ", ".join(f"{name} {count}" for name, count in mistakes.most_common())
            rows.append((cause, share(each.right for each in own), named, discarded[cause] or ""))
    return table(("Cause", "Right", "Taken for", "Draws discarded"), rows)


def _confusion(verdicts: Sequence[Verdict]) -> str:
    counts = Counter((each.case.truth, each.cause) for each in verdicts)
    answers = (*CAUSES, "unknown", NO_VERDICT)
    heading = ["Truth \\ verdict", *map(str, range(1, len(CAUSES) + 1)), "unknown", NO_VERDICT]
    rows = [
        [f"{number} {truth}", *(counts[truth, answer] or "" for answer in answers)]
        for number, truth in enumerate(CAUSES, 1)
    ]
    return table(heading, rows)


def _miss(miss: Verdict) -> str:
    case, finding = miss.case, miss.finding
    said = miss.refusal or "no transfer"
    if finding:
        candidates = f" [{', '.join(finding.candidates)}]" if finding.candidates else ""
        said = f"{finding.cause}{candidates} ({finding.confidence})"
        said += "".join(f", then {other.cause}" for other in miss.others)
    healthy = asdict(Plan(**case.facts["healthy_plan"]))
    fault = [f"{key}={value}" for key, value in asdict(case.plan).items() if value != healthy[key]]
    used = (case.facts["goodput_bps"] or 0) / case.facts["capacity_bps"]
    return (
        f"- {case.folder}: {' and '.join(case.truths)} ({case.facts['mechanism']}) taken for "
        f"{said}; {used:.0%} of capacity; "
        f"{describe_path(case.plan)}; {describe_transfer(case.plan)}; {' '.join(fault)}"
    )


def _section(
    pool: Executor,
    source: str,
    cases: Sequence[Case],
    discards: Sequence[dict[str, Any]],
    misses: bool,
    live: bool,
    matrix: bool,
) -> list[str]:
    cases = [case for case in cases if case.has(source)]
    if not cases:
        return []
    verdicts = list(pool.map(partial(verdict, source), cases))
    figures = _overall(verdicts)
    if live and source in ("sender", "receiver"):
        figures += _live(list(pool.map(partial(settling_s, source), cases)))
    if source == "sender":
        figures += fixes.figures(verdicts)
    parts = [
        f"### From: {source}",
        table(
            ("Figure", "Measured (count; 95% interval)"),
            [row for row in figures if row[1] != NO_CASES],
        ),
        _by_cause(verdicts, discards),
    ]
    if misses:
        missed = [
            each
            for each in verdicts
            if not each.right or (len(each.case.truths) > 1 and not each.names_all)
        ]
        return [*parts, "\n".join(map(_miss, missed))]
    return [*parts, _confusion(verdicts)] if matrix else parts


def _counts(cases: Sequence[Case], discards: Sequence[dict[str, Any]]) -> str:
    reruns = sum(facts["reruns"] for facts in [*(case.facts for case in cases), *discards])
    return (
        f"Cases: {len(cases)}, of which healthy: {sum(case.truth == HEALTHY for case in cases)}. "
        f"Draws discarded because the run did not show what was drawn: {len(discards)}. "
        f"Runs repeated because the machine disturbed them: {reruns}; "
        f"kept although disturbed: {sum(case.facts['disturbed'] for case in cases)}."
    )


def score(
    cases: Sequence[Case],
    discards: Sequence[dict[str, Any]],
    source: str | None,
    *,
    misses: bool,
    live: bool,
) -> str:
    parts = []
    with ProcessPoolExecutor() as pool:
        for family in FAMILIES:
            if own := [case for case in cases if case.facts["family"] == family]:
                discarded = [facts for facts in discards if facts["family"] == family]
                parts += [f"## Lab: {family}", _counts(own, discarded)]
                for each in [source] if source else _USUAL_SOURCES:
                    parts += _section(pool, each, own, discarded, misses, live, matrix=bool(source))
    return "\n\n".join(parts)
