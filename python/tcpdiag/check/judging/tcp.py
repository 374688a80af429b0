"""TCP's options and its congestion control."""

from tcpdiag.check import windows
from tcpdiag.check.facts import Facts
from tcpdiag.check.figures import bearable_loss
from tcpdiag.check.judging.common import hidden
from tcpdiag.check.result import Item, Status, Target, raised_limit, sysctl
from tcpdiag.model.units import format_bytes

_OPTIONS = {
    "window_scaling": "window scaling is off, so no window passes 64 KB",
    "sack": "SACK is off, so each lost packet takes a round trip to repair",
    "timestamps": "timestamps are off, and fast flows need them when sequence numbers wrap",
}
_FOR_LONG_PATHS = ("cubic", "htcp", "bic", "highspeed", "scalable", "illinois", "yeah")
_UNSUITED = {
    **dict.fromkeys(("reno", "westwood", "veno"), "regains one packet a round trip after a loss"),
    **dict.fromkeys(("vegas", "lp", "nv", "cdg"), "yields to other traffic"),
    "dctcp": "is made for data centres, and acts as reno outside them",
}
# A change of algorithm is worth it where it bears this much more loss.
_WORTHWHILE_GAIN = 2
# TCP hands the NIC a millisecond of data at a time, within a limit that old guides set lower than
# this default.
_OUTPUT_S, _USUAL_OUTPUT_BYTES = 0.001, 1 << 20


def items(facts: Facts, target: Target) -> list[Item]:
    return [_options(facts, target), _congestion_control(facts, target)]


def _options(facts: Facts, target: Target) -> Item:
    names = (*_OPTIONS, "mtu_probing", "limit_output_bytes")
    values = {name: facts.number(f"net.ipv4.tcp_{name}") for name in names}
    faults = [(_OPTIONS[name], name, 1) for name in _OPTIONS if values[name] == 0]
    link = facts.interface.top.link if facts.interface else None
    if values["mtu_probing"] == 0 and link and (link.mtu or 0) > windows.USUAL_MTU:
        why = "without MTU probing, jumbo frames stall on a path that drops them silently"
        faults.append((why, "mtu_probing", 1))
    output = values["limit_output_bytes"]
    if output is not None and output < min(target.rate_bps / 8 * _OUTPUT_S, _USUAL_OUTPUT_BYTES):
        why = f"a socket may hand the NIC only {format_bytes(output)} at a time"
        faults.append((why, "limit_output_bytes", _USUAL_OUTPUT_BYTES))
    if faults:
        binds = values["window_scaling"] == 0 and target.bdp_bytes > windows.UNSCALED_WINDOW_BYTES
        status: Status = "limit" if binds else "advice"
        fixes = tuple(
            raised_limit(f"net.ipv4.tcp_{name}", [value], [values[name] or 0])
            for _, name, value in faults
        )
        return Item("tcp-options", status, "; ".join(why for why, *_ in faults), values, fixes)
    if any(values[name] is None for name in _OPTIONS):
        return Item("tcp-options", None, hidden(facts), values)
    return Item("tcp-options", "ok", "window scaling, SACK and timestamps are on", values)


def _congestion_control(facts: Facts, target: Target) -> Item:
    name = facts.sysctls.get("net.ipv4.tcp_congestion_control")
    available = facts.sysctls.get("net.ipv4.tcp_available_congestion_control", "").split()
    values = {"default": name, "available": available or None}
    if name is None:
        return Item("congestion-control", None, hidden(facts), values)
    if name.startswith("bbr") or name in _FOR_LONG_PATHS:
        return Item("congestion-control", "ok", name, values)
    if name not in _UNSUITED:
        return Item("congestion-control", None, f"{name} is not one that tcpdiag knows", values)
    mss = windows.mss_bytes(facts)
    gain = bearable_loss(target, mss, "cubic") / bearable_loss(target, mss, "reno")
    if name == "reno" and gain < _WORTHWHILE_GAIN:
        return Item("congestion-control", "ok", "reno, which suits a window this small", values)
    if facts.in_namespace:  # where only the allowed ones can be the default
        available = facts.sysctls.get("net.ipv4.tcp_allowed_congestion_control", "").split()
    better = [each for each in ("cubic", "bbr") if each in available][:1]
    fixes = tuple(sysctl("net.ipv4.tcp_congestion_control", each) for each in better)
    summary = f"{name} {_UNSUITED[name]}; cubic and bbr suit long paths"
    return Item("congestion-control", "advice", summary, values, fixes)
