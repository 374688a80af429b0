"""Tables and pools that all connections share."""

import math

from tcpdiag.check.facts import Facts
from tcpdiag.check.judging.common import hidden
from tcpdiag.check.result import Item, Status, Target, raised_limit
from tcpdiag.diagnosis.advice.buffers import BUFFER_PER_BDP
from tcpdiag.diagnosis.advice.drops import AMPLE_BACKLOG
from tcpdiag.model.units import format_bytes

_MOST_MEMORY_SHARE = 0.5  # the rest is for the tool and the page cache
_CROWDED_SHARE = 0.75  # one run of small files can take the rest of the table


def items(facts: Facts, target: Target) -> list[Item]:
    return [_tcp_memory(facts, target), _conntrack(facts), _backlog(facts)]


def _tcp_memory(facts: Facts, target: Target) -> Item:
    machine, limits = facts.machine, facts.numbers("net.ipv4.tcp_mem")
    used = None if machine.tcp_pages is None else machine.tcp_pages * machine.page_bytes
    pressure = limits[1] * machine.page_bytes if len(limits) == 3 else None
    values = {"used_bytes": used, "pressure_bytes": pressure}
    if used is None or pressure is None:
        return Item("tcp-memory", None, hidden(facts), values)
    summary = f"{format_bytes(used)} in use of {format_bytes(pressure)}"
    needed = BUFFER_PER_BDP * target.bdp_bytes
    if used + needed <= pressure:
        return Item("tcp-memory", "ok", summary, values)
    # Past the second figure of tcp_mem, buffers stop growing.
    status: Status = "limit" if target.bdp_bytes > pressure else "advice"
    summary += f" for all sockets, and this transfer may need {format_bytes(needed)}"
    pages = math.ceil((used + needed) / machine.page_bytes)
    # In the proportions of the kernel's own defaults.
    wanted = (pages * 3 // 4, pages, pages * 3 // 2)
    most_bytes = max(wanted[2], limits[2]) * machine.page_bytes
    if most_bytes > _MOST_MEMORY_SHARE * (machine.memory_bytes or 0):
        return Item("tcp-memory", status, f"{summary}. That takes more memory", values)
    fix = raised_limit("net.ipv4.tcp_mem", wanted, limits, machine_wide=True)
    return Item("tcp-memory", status, summary, values, (fix,))


def _conntrack(facts: Facts) -> Item:
    count, most = facts.machine.conntrack_count, facts.machine.conntrack_max
    values = {"count": count, "max": most}
    if facts.machine.conntrack_loaded is False:
        return Item("conntrack", "not-applicable", "not loaded", values)
    if count is None or most is None:
        return Item("conntrack", None, hidden(facts), values)
    summary = f"{count:,} of {most:,} entries" if most else f"{count:,} entries, with no limit"
    if not most or count < _CROWDED_SHARE * most:
        return Item("conntrack", "ok", summary, values)
    wanted = 2 * max(most, count)
    fix = raised_limit("net.netfilter.nf_conntrack_max", [wanted], [most], machine_wide=True)
    summary += ". A full table drops new connections"
    return Item("conntrack", "limit" if count >= most else "advice", summary, values, (fix,))


def _backlog(facts: Facts) -> Item:
    drops, length = facts.machine.backlog_drops, facts.number("net.core.netdev_max_backlog")
    values = {"dropped_packets": drops, "max_packets": length}
    if drops is None:
        return Item("backlog", None, hidden(facts), values)
    if not drops:
        return Item("backlog", "ok", "no packet dropped", values)
    summary = f"{drops:,} packets were dropped since boot while they waited for a core"
    if length is None or length >= AMPLE_BACKLOG:
        return Item("backlog", "advice", summary, values)
    fix = raised_limit("net.core.netdev_max_backlog", [AMPLE_BACKLOG], [length], machine_wide=True)
    return Item("backlog", "advice", summary, values, (fix,))
