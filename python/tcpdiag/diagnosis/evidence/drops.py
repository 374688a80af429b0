"""Packets that an end host dropped itself."""

from dataclasses import dataclass

from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.climbing import still_climbs
from tcpdiag.diagnosis.evidence.numbers import NAN, known, or_else, total
from tcpdiag.diagnosis.evidence.sign import UNIQUE, all_of, grade, once, sign
from tcpdiag.model.columns import DropPlace
from tcpdiag.model.report import Where
from tcpdiag.model.trace import Flow


@dataclass(frozen=True)
class Drops:
    where: Where
    flow: Flow
    place: DropPlace
    packets: float


@once
def host_drops(case: Case) -> Drops | None:
    ends: list[tuple[Where, list[Flow]]] = [
        ("sender", [stream.sender for stream in case.all_streams if stream.sender]),
        ("receiver", [stream.receiver for stream in case.all_streams if stream.receiver]),
    ]
    found = [drops for where, flows in ends if flows and (drops := _drops(case, where, flows))]
    return max(found, key=lambda drops: drops.packets, default=None)


def _counted(case: Case) -> Case:
    """Slow start's overshoot matters only while the window is still climbing back from it."""
    return case.with_ramp if still_climbs.shows(case) else case


def _drops(case: Case, where: Where, flows: list[Flow]) -> Drops | None:
    dropping = [flow for flow in flows if flow.samples.total("local_drops")]
    spans = [flow.samples.between(_counted(case).steady_from_s, case.to_s) for flow in dropping]
    places = [int(place) for span in spans if (place := span.last("drop_place")) in set(DropPlace)]
    if places:
        packets = total(known(span.total("local_drops")) for span in spans)
        return Drops(where, flows[0], DropPlace(places[0]), packets) if packets > 0 else None
    # A NIC drops before the kernel sees whose packet it is, so its own counter must do.
    link = flows[0].link if where == "receiver" and case.lost_segments > 0 else None
    overruns = link and link.between(case.steady_from_s, case.to_s).total("rx_overruns")
    return Drops(where, flows[0], DropPlace.NIC_RING, overruns) if overruns else None


def loss_runs(case: Case) -> float:
    counted = _counted(case)
    return or_else(counted.count("loss_runs"), or_else(counted.lost_segments, 0))


@sign(UNIQUE, "an end host counts the drops itself", is_symptom=True)
def host_drops_them(case: Case) -> float:
    """One dropped offload burst is one run of lost segments."""
    if not (drops := host_drops(case)):
        return 0 if case.sees_sender and case.count("local_drops") >= 0 else NAN
    return all_of(
        grade(drops.packets / max(loss_runs(case), 1), 0.2, 0.5), grade(drops.packets, -3, 5)
    )
