"""The open world: each lab case is diagnosed by an engine that lacks its true cause.

A site's fault may be one that tcpdiag has no name for. It should then say `unknown`, and not
a confident neighbour.
"""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.accuracy.cases import Case
from benchmarks.accuracy.figures import share, table
from benchmarks.accuracy.verdicts import Verdict, verdict
from tcpdiag.diagnosis import causes


def _without_its_cause(source: str, case: Case) -> Verdict:
    return verdict(source, case, [cause for cause in causes.ALL if cause.id != case.truth])


def score(cases: Sequence[Case], source: str) -> str:
    # With two faults, the other one is a right answer.
    single = [case for case in cases if len(case.truths) == 1 and case.has(source)]
    with ProcessPoolExecutor() as pool:
        verdicts = list(pool.map(partial(_without_its_cause, source), single))
    mistakes = Counter(
        (each.case.truth, each.cause, each.finding.confidence)
        for each in verdicts
        if each.wrong and each.finding
    )
    figures = [
        ("`unknown`", share(each.cause == "unknown" for each in verdicts)),
        ("Another cause at high confidence", share(e.wrong and e.confident for e in verdicts)),
    ]
    return "\n\n".join(
        [
            f"## Each cause removed in turn, from: {source}",
            table(("Figure", "Measured (count; 95% interval)"), figures),
            table(
                ("Removed", "Taken for", "Confidence", "Cases"),
                [(*mistake, count) for mistake, count in sorted(mistakes.items())],
            ),
        ]
    )
