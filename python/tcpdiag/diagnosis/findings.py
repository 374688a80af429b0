"""From the weighed spans of a transfer to its findings, in order, and its episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tcpdiag.diagnosis import undecided
from tcpdiag.diagnosis.cause import Cause, Verdict, sentences
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import or_else, or_none, ratio, runs_of
from tcpdiag.diagnosis.weighing import SURE, Contest, Weighed
from tcpdiag.model.report import Confidence, Episode, Finding
from tcpdiag.model.series import Floats
from tcpdiag.model.transfer import Transfer

# A cause is worth naming beside another from this share of the time, or once it has cost rate for
# this share or for so many seconds.
_WORTH_NAMING, _HARMFUL_SHARE, _HARMFUL_S = 0.2, 0.05, 5.0
# Congestion control alone takes the rate no lower than this, of its best.
_HARMED = 2 / 3
# A second at the best rate still counts for this much of one at a standstill.
_LEAST_WEIGHT = 0.2
# A pattern must outlast slow start, and the odd hiccup of a host, before it is sure.
_SURE_RTTS, _SURE_S = 20, 1.5
_LEAST_SNAPSHOTS = 4
_MOST_FINDINGS = 12


@dataclass(frozen=True, eq=False)
class _Claim:
    """All that one cause has won of one span, or that none has."""

    cause: Cause | None
    span: Weighed
    contests: list[Contest]

    @cached_property
    def steps(self) -> Floats:
        """Its share of each step of the whole transfer."""
        case = self.span.case
        steps = np.zeros(len(case.course))
        steps[case.course.steps_between(case.from_s, case.to_s)] = sum(
            each.steps for each in self.contests
        )
        return steps

    @property
    def seconds(self) -> float:
        return sum(contest.seconds for contest in self.contests)

    @property
    def is_healthy(self) -> bool:
        return self.cause is not None and self.cause.severity == "none"


class Account:
    """`transfer` is all of it, and `case` the part that could be examined."""

    def __init__(self, transfer: Transfer, case: Case, spans: Sequence[Weighed]) -> None:
        self._transfer, self._case, course = transfer, case, case.course
        self._best_bps = course.quantile(course.smooth_rate_bps, 0.95)
        self._shortfall = np.nan_to_num(1 - course.rate_bps / (self._best_bps or np.nan)).clip(0, 1)
        self._claims = self._ranked([claim for span in spans for claim in _claims(span)])
        self.findings = [self._finding(claim) for claim in self._claims]

    def _harmed_s(self, claim: _Claim) -> float:
        """While it alone held the rate down, beyond the opening ramp and the closing trickle."""
        case, course = self._case, self._case.course
        counts = (course.times_s > case.from_s + max(case.ramp_s, min(case.seconds / 10, 0.5))) & (
            course.times_s < case.steady_to_s
        )
        return float(
            course.seconds @ ((claim.steps > 0.5) & (self._shortfall > 1 - _HARMED) & counts)
        )

    def _is_harmful(self, claim: _Claim) -> bool:
        least_s = min(_HARMFUL_SHARE * self._case.seconds, _HARMFUL_S)
        return not claim.is_healthy and self._harmed_s(claim) >= least_s

    def _cost(self, claim: _Claim) -> float:
        """Four seconds at a standstill matter more than four near the best rate."""
        weights = _LEAST_WEIGHT + (1 - _LEAST_WEIGHT) * self._shortfall
        cost = float(claim.steps @ (self._case.course.seconds * weights))
        # A cause that is known is the better start, unless most of the harm lies elsewhere.
        return cost if claim.cause else cost / 2

    def _ranked(self, claims: list[_Claim]) -> list[_Claim]:
        costs = {claim: self._cost(claim) for claim in claims}
        harmful = [claim for claim in claims if self._is_harmful(claim)]
        # A fault outranks the healthy time around it.
        ceiling = 0.99 * min((costs[claim] for claim in harmful), default=np.inf)
        totals = {
            claim.cause: sum(costs[c] for c in claims if c.cause is claim.cause) for claim in claims
        }

        def order(claim: _Claim) -> tuple[bool, float, float]:
            total = min(totals[claim.cause], ceiling) if claim.is_healthy else totals[claim.cause]
            return bool(claim.cause and claim.cause.is_event), total, costs[claim]

        first, *rest = sorted(claims, key=order, reverse=True)
        kept = [first]
        for claim in rest:
            is_large = claim.seconds >= _WORTH_NAMING * self._case.seconds
            if claim.cause is None:
                is_told = (
                    claim in harmful and all(each.is_healthy or each.cause is None for each in kept)
                ) or 2 * claim.seconds >= self._case.seconds
            else:
                is_repeat = any(each.cause is claim.cause for each in kept)
                is_latent = any(contest.holder is None for contest in claim.contests)
                is_told = is_large or claim in harmful or (is_latent and not is_repeat)
            if (
                is_told
                or any(each.cause and each.cause.is_event for each in kept[-1:])
                and claim.cause
                and claim.seconds > 0.1 * self._case.seconds
            ):
                kept.append(claim)
        return kept[:_MOST_FINDINGS]

    def _finding(self, claim: _Claim) -> Finding:
        case, transfer = claim.span.case, self._transfer
        starts, stops = runs_of(claim.steps > 0.5)
        if claim.cause is not claim.span.leader and starts.size:
            from_s, to_s = case.course.edges_s[[starts[0], stops[-1]]]
            if to_s - from_s < case.seconds / 2:
                case = replace(case.during(from_s, to_s), skips_ramp=False)
        candidates: list[str] = []
        ruled_out: list[str] = []
        if claim.cause:
            about, verdict = (
                claim.cause.about,
                claim.cause.verdict(claim.span.case if claim.cause.is_event else case),
            )
            severity = verdict.severity or claim.cause.severity
        else:
            about = undecided.ABOUT
            verdict, candidates, ruled_out = undecided.verdict(claim.span, claim.contests)
            severity = "fault" if self._is_harmful(claim) and claim.span.unexplained else "none"
        # A control connection can break, and a receiver wait in vain, after the last data.
        length_s = max(
            transfer.seconds, max(s.end_s for s in transfer.data_streams) - transfer.start_s
        )
        from_s, to_s = np.clip(
            np.subtract(verdict.span or (case.from_s, case.to_s), transfer.start_s), 0, length_s
        )
        return Finding(
            cause=about.cause,
            title=about.title,
            confidence=_confidence(claim, verdict),
            where=verdict.where,
            from_s=float(from_s),
            to_s=float(to_s),
            summary=sentences(verdict.summary, _caveat(case)),
            evidence=verdict.evidence,
            fix=verdict.fix,
            expected_bps=verdict.expected_bps if case.shows_the_total else None,
            next_test=verdict.next_test,
            candidates=candidates,
            severity=severity,
            share=min(claim.seconds / max(self._case.seconds, transfer.seconds), 1),
            at_least_bps=verdict.at_least_bps,
            ruled_out=ruled_out,
            proof=verdict.proof,
        )

    def episodes(self) -> list[Episode]:
        """Each step goes to the finding that holds it, or else to the one that leads its span."""
        course, start_s = self._case.course, self._transfer.start_s
        if not course.rows.has_clock:
            return []
        nobody = len(self._claims)
        owners = np.full(len(course), nobody)
        for rank, claim in enumerate(self._claims):
            if claim.cause is claim.span.leader:
                owners[course.steps_between(claim.span.case.from_s, claim.span.case.to_s)] = rank
        for rank, claim in enumerate(self._claims):
            if claim.cause is not claim.span.leader and (
                self._is_harmful(claim) or claim.is_healthy
            ):
                owners[claim.steps > 0.5] = rank
        lost_s = np.append(0, np.cumsum(self._shortfall * course.seconds))
        edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
        episodes = []
        for start, stop in zip(edges[:-1], edges[1:], strict=True):
            owner = self.findings[owners[start]] if owners[start] < nobody else undecided.UNEXAMINED
            lost = float(lost_s[stop] - lost_s[start])
            from_s, to_s = (max(float(course.edges_s[at]) - start_s, 0) for at in (start, stop))
            costs = lost, or_none(lost * self._best_bps / 8)
            episodes.append(
                Episode(owner.cause, owner.confidence, owner.severity, from_s, to_s, *costs)
            )
        return episodes


def _claims(span: Weighed) -> Iterator[_Claim]:
    for winner in dict.fromkeys(contest.winner for contest in span.contests):
        yield _Claim(winner, span, [each for each in span.contests if each.winner is winner])


def _confidence(claim: _Claim, verdict: Verdict) -> Confidence:
    case = claim.span.case
    is_snapshot = not case.sees_packets and len(case.rows) < _LEAST_SNAPSHOTS * len(
        case.all_streams
    )
    if not claim.cause or is_snapshot or case.has_only_totals:
        return "low"
    margin = max(
        each.margin
        for each in claim.contests
        if 4 * each.seconds >= claim.seconds / len(claim.contests)
    )
    is_brief = (
        case.seconds < max(_SURE_S, or_else(_SURE_RTTS * case.floor_s, 0)) and not verdict.span
    )
    # "Nothing to fix" is said of all the time, so it must explain nearly all.
    is_partial = claim.is_healthy and ratio(claim.seconds, case.seconds) < 1 - _WORTH_NAMING
    in_doubt = (
        verdict.is_in_doubt
        or is_brief
        or is_partial
        or claim.span.unexplained
        or not case.shows_the_total
    )
    return "high" if margin >= SURE and case.sees_packets and not in_doubt else "medium"


def _caveat(case: Case) -> str:
    if case.has_only_totals:
        return "Among so many flows, only its totals were kept."
    counts = f"{len(case.all_streams)} of its {case.transfer.connections} connections"
    return f"These figures are those of {counts}." * (not case.shows_the_total)
