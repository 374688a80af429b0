"""The rate and RTT to check for: as given, from a recording, or else from the link."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tcpdiag.check.capacity import wire_capacity
from tcpdiag.check.facts import Facts
from tcpdiag.check.result import RateOrigin, Target
from tcpdiag.diagnosis import diagnose
from tcpdiag.diagnosis.advice.buffers import target_bps
from tcpdiag.diagnosis.evidence.capacity import capacity_bps
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import or_else
from tcpdiag.diagnosis.evidence.parties import link_of
from tcpdiag.model.trace import Flow, Trace

# A usual transfer node, and a path across a continent or an ocean.
_ASSUMED = Target(10e9, 0.1, "assumed", "assumed")


class Recorded(NamedTuple):
    """About a file's largest transfer."""

    rate_bps: float | None = None
    rate_origin: RateOrigin = "recorded"
    rtt_s: float | None = None
    ends: tuple[Flow, ...] = ()


def recorded(traces: Sequence[Trace]) -> Recorded:
    report = diagnose(traces)
    if not report.diagnoses or not report.diagnoses[0].transfer.data_streams:
        return Recorded()
    diagnosis = report.diagnoses[0]
    case = Case.of(diagnosis.transfer, report.source, None)
    rtt_s = or_else(case.floor_s, case.rtt_s)
    ends = tuple(end for end in (case.sender, case.receiver) if end)
    found = Recorded(rtt_s=rtt_s if rtt_s > 0 else None, ends=ends)
    if diagnosis.cause == "path-full":
        return found._replace(rate_bps=diagnosis.transfer.goodput_bps)
    # A slow transfer's own rate would prove any host fit, so take the one that `report` sizes for.
    if not (rate_bps := target_bps(case)) > 0:
        return found
    link = link_of(case.flow)
    is_seen = rate_bps == capacity_bps(case) or (
        link is not None and not link.virtual and rate_bps == link.speed_bps
    )
    return found._replace(
        rate_bps=rate_bps, rate_origin="recorded-path" if is_seen else "recorded-guess"
    )


def choose_target(
    facts: Facts, rate_bps: float | None, rtt_s: float | None, file: Recorded
) -> Target:
    target = _ASSUMED
    link_bps = wire_capacity(facts.interface).total_bps if facts.interface else math.inf
    if rate_bps:
        target = replace(target, rate_bps=rate_bps, rate_origin="given")
    elif file.rate_bps and not (file.rate_origin == "recorded-guess" and file.rate_bps > link_bps):
        target = replace(target, rate_bps=file.rate_bps, rate_origin=file.rate_origin)
    elif link_bps < math.inf:
        target = replace(target, rate_bps=link_bps, rate_origin="link")
    if rtt_s:
        return replace(target, rtt_s=rtt_s, rtt_origin="given")
    return replace(target, rtt_s=file.rtt_s, rtt_origin="recorded") if file.rtt_s else target
