"""The limits on a socket's buffers."""

from tcpdiag.check import windows
from tcpdiag.check.facts import Facts
from tcpdiag.check.judging.common import hidden
from tcpdiag.check.result import Item, Status, Target, raised_limit, sysctl
from tcpdiag.diagnosis.advice.buffers import LARGEST_WINDOW_BYTES, size_bytes
from tcpdiag.model.units import format_bytes, format_rate

# While a loss is repaired, a second window's worth waits behind the hole.
_WINDOWS_TO_REPAIR = 2
_SETSOCKOPT_FACTOR = 2  # the kernel doubles what it is asked for
_DEFAULT_RECEIVE_SHARE = 0.5


def items(facts: Facts, target: Target) -> list[Item]:
    return [
        _autotuned(facts, target, sending=True),
        _autotuned(facts, target, sending=False),
        _set_by_hand(facts, target),
    ]


def _autotuned(facts: Facts, target: Target, sending: bool) -> Item:
    item_id, name = ("send-buffer", "tcp_wmem") if sending else ("receive-buffer", "tcp_rmem")
    limits, buffer = facts.numbers(f"net.ipv4.{name}"), windows.buffer_bytes(facts, sending)
    if buffer is None:
        return Item(item_id, None, hidden(facts), {"limit_bytes": None, "window_bytes": None})
    size = size_bytes(target.bdp_bytes)
    window = windows.held_bytes(facts, buffer, target.rtt_s, sending)
    values = {"limit_bytes": buffer, "window_bytes": round(window)}
    summary = f"{name} allows {format_bytes(buffer)}"

    fixes = []
    if max(limits[1:]) < size:
        fixes.append(raised_limit(f"net.ipv4.{name}", (None, None, size), limits))
    if not sending and facts.number("net.ipv4.tcp_moderate_rcvbuf") == 0:
        summary = f"autotuning is off, so the buffer stays at {format_bytes(buffer)}"
        fixes.append(sysctl("net.ipv4.tcp_moderate_rcvbuf", 1))
    is_stingy = windows.receive_share(facts) < _DEFAULT_RECEIVE_SHARE
    if is_stingy and not (sending or windows.measures_window(facts)):
        fixes.append(sysctl("net.ipv4.tcp_adv_win_scale", 1))

    if not fixes or window >= min(_WINDOWS_TO_REPAIR * target.bdp_bytes, LARGEST_WINDOW_BYTES):
        return Item(item_id, "ok", summary, values)
    status: Status = "limit" if window < target.bdp_bytes else "advice"
    if status == "limit":
        summary += f", which keeps about {format_bytes(window)} in flight"
    else:
        summary += ": enough, but with no room to repair a loss at full speed"
    return Item(item_id, status, summary, values, tuple(fixes))


def _set_by_hand(facts: Facts, target: Target) -> Item:
    """These bind only tools that call setsockopt, as `iperf3 -w` does."""
    limits = {name: facts.number(f"net.core.{name}") for name in ("wmem_max", "rmem_max")}
    values = {f"{name}_bytes": limit for name, limit in limits.items()}
    enough = size_bytes(target.bdp_bytes) // _SETSOCKOPT_FACTOR
    rates, fixes = [], []
    for name, limit in limits.items():
        if limit is None:
            return Item("setsockopt-limits", None, hidden(facts), values)
        buffer = _SETSOCKOPT_FACTOR * limit
        window = windows.held_bytes(facts, buffer, target.rtt_s, sending=name == "wmem_max")
        if window < target.bdp_bytes and limit < enough:
            rates.append(8 * window / target.rtt_s)
            fixes.append(raised_limit(f"net.core.{name}", [enough], [limit], machine_wide=True))
    if not fixes:
        summary = ", ".join(f"{name} {format_bytes(limit or 0)}" for name, limit in limits.items())
        return Item("setsockopt-limits", "ok", summary, values)
    summary = (
        f"a tool that sets its own buffers, like iperf3 -w, stops at {format_rate(min(rates))}"
    )
    return Item("setsockopt-limits", "advice", summary, values, tuple(fixes))
