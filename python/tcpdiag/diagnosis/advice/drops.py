"""Advice on an end host that drops packets itself."""

from tcpdiag.diagnosis.advice import commands
from tcpdiag.diagnosis.evidence.parties import link_of, sysctl_of
from tcpdiag.model.columns import DropPlace
from tcpdiag.model.trace import Flow

AMPLE_BACKLOG = 250_000
_AMPLE_QUEUE_PACKETS = 20_000  # twice the default of fq and fq_codel
_BACKLOG = "net.core.netdev_max_backlog"


def drop_fix(flow: Flow, place: DropPlace) -> str:
    """A clause to follow "On HOST, "."""
    device = flow.facts.interface or "DEVICE"
    if place is DropPlace.QDISC:
        return _qdisc_fix(flow, device)
    if place is DropPlace.NIC_RING:
        return f"enlarge it, which resets the link briefly: `{commands.fill_rx_ring(device)}`"
    if place is DropPlace.BACKLOG:
        if command := commands.raise_sysctl(_BACKLOG, AMPLE_BACKLOG, sysctl_of(flow, _BACKLOG)):
            return f"lengthen it: `{command}`"
        return f"{_BACKLOG} is ample, so spread the NIC's interrupts over more cores"
    if place is DropPlace.SOCKET_MEMORY:
        return "raise net.ipv4.tcp_rmem and net.ipv4.tcp_mem"
    return "find the rule that drops: `nft list ruleset`"


def _qdisc_fix(flow: Flow, device: str) -> str:
    link = link_of(flow)
    qdiscs = link.qdiscs if link else ()
    longer = link and commands.raise_queue_limit(link, _AMPLE_QUEUE_PACKETS)
    fix = f"raise its limit with `{longer}`" if longer else "raise its limit"
    if any(qdisc.kind == "fq" for qdisc in qdiscs):
        return f"{fix}, and its flow_limit, which holds for each connection"
    return f"{fix}, or pace: `{commands.use_fq(device)}`"
