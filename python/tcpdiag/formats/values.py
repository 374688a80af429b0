"""Single values out of a file that nobody vouches for. What makes no sense becomes None."""

from functools import lru_cache
from ipaddress import ip_address
from typing import Any, NamedTuple

# No counter of the kernel or of a tool is wider than 64 bits.
LARGEST_NUMBER = 2.0**64
# No clock is finer than a nanosecond, and dividing by far less overflows.
SMALLEST_NUMBER = 1e-9
LONGEST_QUOTE = 200
# Where iperf2 and iperf3 listen unless told otherwise.
IPERF_PORTS = (5001, 5201)


class Endpoint(NamedTuple):
    host: str | None = None
    port: int | None = None


def number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        parsed = float(value)
    except (ValueError, OverflowError):
        return None
    return parsed if parsed == 0 or SMALLEST_NUMBER <= parsed < LARGEST_NUMBER else None


def whole(value: object) -> int | None:
    parsed = number(value)
    return None if parsed is None else round(parsed)


def quote(value: object) -> str | None:
    """Outside text as one short, printable line."""
    if not isinstance(value, str):
        return None
    words = " ".join(value[:LONGEST_QUOTE].split())
    return "".join(letter if letter.isprintable() else "?" for letter in words) or None


def mapping(value: object, *path: str) -> dict[str, Any]:
    """The JSON object at a path of keys, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[dict[str, Any]]:
    """The JSON objects in an array. A lone object counts as an array of one."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


@lru_cache(maxsize=1024)
def _host(text: str) -> str | None:
    """An address in its usual spelling, without brackets, zone or IPv4 mapping; or a name."""
    name = (quote(text) or "").partition("%")[0].strip("[]")
    try:
        address = ip_address(name)
    except ValueError:
        return name or None
    return str(getattr(address, "ipv4_mapped", None) or address)


def endpoint(host: object, port: object = None) -> Endpoint:
    name = _host(host[:LONGEST_QUOTE]) if isinstance(host, str) else None
    port_number = whole(port)
    return Endpoint(name, port_number if port_number and port_number < 2**16 else None)


def looks_like_server(local: Endpoint, remote: Endpoint) -> bool | None:
    """For files that don't say: clients take high ports."""
    if local.port is None or remote.port is None:
        return None
    return (local.port not in IPERF_PORTS, local.port) < (
        remote.port not in IPERF_PORTS,
        remote.port,
    )
