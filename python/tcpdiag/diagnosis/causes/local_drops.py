from tcpdiag.diagnosis.advice.drops import drop_fix
from tcpdiag.diagnosis.evidence import losses
from tcpdiag.diagnosis.evidence.case import PARTLY, Case
from tcpdiag.diagnosis.evidence.numbers import known, or_else, total
from tcpdiag.diagnosis.evidence.parties import device_of
from tcpdiag.diagnosis.verdict import Verdict, facts, sure_if
from tcpdiag.model.columns import DropPlace
from tcpdiag.model.report import Explanation, Where
from tcpdiag.model.trace import Flow

ABOUT = Explanation(
    cause="local-drops",
    title="An end host drops packets itself",
    meaning="Packets are lost in the sender's or the receiver's own queues.",
    signature="Drops in a qdisc, a NIC ring, the backlog or socket memory rise with this "
    "transfer's losses.",
    look_alikes={"path-loss": "There neither host counts the drops. Record on both to be sure."},
    remedy="Lengthen the queue that overflows, or pace the sender.",
)

_SURE_DROPS = 10
# One dropped offload burst is one run of lost segments.
_EXPLAINED_SHARE = 0.4

_PLACES = {
    DropPlace.QDISC: "the qdisc of {device}",
    DropPlace.NIC_RING: "the ring of {device}",
    DropPlace.BACKLOG: "the CPU's backlog",
    DropPlace.SOCKET_MEMORY: "socket memory",
    DropPlace.FIREWALL: "its firewall",
}


def assess(case: Case) -> Verdict | None:
    binding = losses.binding(case)
    if binding < PARTLY or case.is_full:
        return None
    ends: list[tuple[Where, str, list[Flow]]] = [
        ("sender", case.sender_name, [s.sender for s in case.views if s.sender]),
        ("receiver", case.receiver_name, [s.receiver for s in case.views if s.receiver]),
    ]
    runs = or_else(case.count("loss_runs"), or_else(case.lost_segments, 0))
    for where, host, flows in ends:
        drops, place = _drops(case, flows, where)
        if place and drops >= max(1, _EXPLAINED_SHARE * runs):
            name = _PLACES[place].format(device=device_of(flows[0]))
            return Verdict(
                confidence=sure_if(drops >= _SURE_DROPS),
                where=where,
                summary=f"{host} dropped {drops:.0f} of this transfer's packets in {name}, and TCP "
                "slows down for each as if the path were full.",
                evidence=facts(
                    ("dropped_packets", drops), ("place", place.name.lower()), ("loss_runs", runs)
                ),
                fix=[f"On {host}, {drop_fix(flows[0], place)}"],
                binding=binding,
            )
    return None


def _drops(case: Case, flows: list[Flow], where: Where) -> tuple[float, DropPlace | None]:
    spans = [flow.samples.between(case.steady_from_s, case.to_s) for flow in flows]
    places = [place for span in spans if (place := span.last("drop_place")) in set(DropPlace)]
    if places:
        return total(known(span.total("local_drops")) for span in spans), DropPlace(
            int(places[0] or 0)
        )
    # A NIC drops before the kernel sees whose packet it is, so its own counter must do.
    link = flows[0].link if flows and where == "receiver" else None
    if link and case.lost_segments > 0:
        return known(
            link.between(case.steady_from_s, case.to_s).total("rx_overruns")
        ), DropPlace.NIC_RING
    return 0, None
