"""Cuts a transfer where its rate or its floor changes level, if the parts have different causes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from tcpdiag.diagnosis.cause import Cause
from tcpdiag.diagnosis.evidence.case import SLOW_START_RTTS, Case
from tcpdiag.diagnosis.evidence.floor import floor_step
from tcpdiag.diagnosis.evidence.numbers import or_else, weighted_quantile
from tcpdiag.diagnosis.weighing import Weighed, weigh
from tcpdiag.model.series import Floats

# A span must be long enough to judge by itself.
_LEAST_SPAN_S, _LEAST_STEPS = 1.5, 6
# Congestion control alone moves the rate by less than this, from one lasting level to the next.
_LEAST_RATE_RATIO = 1.5
# Each round of cutting can treble the number of spans.
_ROUNDS = 4


def weighed_spans(case: Case, rivals: Sequence[Cause]) -> list[Weighed]:
    """End to end."""
    sides = [case]
    if step := floor_step(case):
        sides = [
            case.during(case.from_s, step.at_s, step.before_s),
            case.during(step.at_s, case.to_s, step.after_s),
        ]
    return [span for side in sides for span in _by_level(side, rivals)]


def _by_level(case: Case, rivals: Sequence[Cause]) -> list[Weighed]:
    whole = weigh(case, rivals)
    edges_s = [case.from_s, *_changes_s(case, _ROUNDS), case.to_s]
    if len(edges_s) == 2:
        return [whole]
    # A part shows a pattern less well than all of the run, so the whole's fault has a head start.
    lasting = [whole.leader] if whole.leader and whole.leader.severity != "none" else []
    spans: list[Weighed] = []
    for from_s, to_s in pairwise(edges_s):
        span = weigh(case.during(from_s, to_s), rivals, lasting)
        if spans and spans[-1].leader is span.leader:
            span = weigh(case.during(spans.pop().case.from_s, to_s), rivals, lasting)
        spans.append(span)
    leaders = {span.leader for span in spans}
    tells_more = leaders - {whole.leader, None} or (None in leaders and not lasting)
    return spans if tells_more and len(spans) > 1 else [whole]


def _changes_s(case: Case, rounds: int) -> list[float]:
    timeline = case.timeline
    rates = timeline.smooth_rate_bps
    # A halt is no level: it has its own part of the budget.
    seconds = timeline.seconds * (rates > 0)
    step_s = timeline.quantile(timeline.seconds, 0.5)
    steps = min(_LEAST_STEPS, max(len(case.course) / 4, _LEAST_STEPS / 2))
    least_s = max(_LEAST_SPAN_S, 0.99 * steps * step_s, or_else(SLOW_START_RTTS * case.floor_s, 0))
    if not rounds or case.seconds < 2 * least_s or not rates @ seconds > 0:
        return []
    for start, stop in _candidates(rates, seconds):
        edges_s = [
            case.from_s,
            *(float(timeline.edges_s[at]) for at in (start, stop) if 0 < at < len(rates)),
            case.to_s,
        ]
        inside = (np.arange(len(rates)) >= start) & (np.arange(len(rates)) < stop)
        if (
            len(edges_s) > 2
            and np.diff(edges_s).min() >= least_s
            and _differ(rates, seconds * inside, seconds * ~inside)
        ):
            parts = (case.during(*span) for span in pairwise(edges_s))
            inner_s = [change_s for part in parts for change_s in _changes_s(part, rounds - 1)]
            return sorted([*edges_s[1:-1], *inner_s])
    return []


def _candidates(rates: Floats, seconds: Floats) -> Iterator[tuple[int, int]]:
    """A level either lasts to the end, or is a stretch from which the rate comes back."""
    # The root keeps a stall from outweighing everything, as a logarithm would let it.
    levels = np.sqrt(rates)
    sums = np.append(0, np.cumsum((levels - levels @ seconds / seconds.sum()) * seconds))
    yield int(np.abs(sums).argmax()), len(rates)
    usual = weighted_quantile(levels, seconds, 0.5)
    margin = _LEAST_RATE_RATIO**0.4
    for excess in (usual / margin - levels, levels - usual * margin):
        sums = np.append(0, np.cumsum(excess * seconds))
        stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
        yield int(sums[: stop + 1].argmin()), stop


def _differ(rates: Floats, one_s: Floats, other_s: Floats) -> bool:
    """The two levels hardly overlap."""
    slow, fast = sorted(
        [weighted_quantile(rates, seconds, share) for share in (0.5, 0.15, 0.85)]
        for seconds in (one_s, other_s)
    )
    return slow[2] < fast[1] and fast[0] >= _LEAST_RATE_RATIO * slow[0]
