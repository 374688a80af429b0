"""The network interfaces of the calling thread's namespace: what they are, and their counters."""

import socket
import struct
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from tcpdiag.capture.ethtool import read_driver, read_speeds
from tcpdiag.capture.qdiscs import read_qdiscs
from tcpdiag.capture.rtnetlink import attribute, attributes, c_string, open_rtnetlink, request
from tcpdiag.model.host import Link

MOST_LINKS = 64  # a container host has hundreds; those in use and real NICs come first

_GET_LINK = 18
_IFINFO = struct.Struct("=2xHi8x")  # hardware type, index
_FLAGS = struct.Struct("=8xI")
_UP_WITH_CARRIER = 0x10001  # IFF_UP and IFF_LOWER_UP
_NAME, _MTU, _MASTER, _LINK_INFO, _STATS64, _CARRIER_CHANGES = 3, 4, 10, 18, 23, 35
_INFO_KIND = 1
_LOOPBACK = 772
_BONDS = ("bond", "team")
# A hypervisor's NICs state a speed that nothing enforces.
_GUEST_DRIVERS = ("virtio_net", "vif", "hv_netvsc", "vmxnet3", "ena", "gve")
_STATS = struct.Struct("=16Q")
_STATS_FIELDS = """
    rx_packets tx_packets rx_bytes tx_bytes rx_errors tx_errors rx_dropped tx_dropped multicast
    collisions rx_length rx_over rx_crc rx_frame rx_fifo rx_missed
"""


class _Interface(NamedTuple):
    number: int
    name: bytes
    mtu: int
    master: int
    kind: str  # empty for hardware


def _interface(reply: bytes) -> _Interface:
    hardware, number = _IFINFO.unpack_from(reply)
    fields = attributes(reply, _IFINFO.size)
    kind = c_string(attributes(fields.get(_LINK_INFO, b"")).get(_INFO_KIND, b""))
    return _Interface(
        number,
        fields[_NAME].rstrip(b"\0"),
        int.from_bytes(fields[_MTU], sys.byteorder),
        int.from_bytes(fields.get(_MASTER, b""), sys.byteorder),
        "loopback" if hardware == _LOOPBACK else kind,
    )


def read_links(in_use: Collection[str]) -> dict[str, Link]:
    with open_rtnetlink() as connection:
        replies = request(connection, _GET_LINK, _IFINFO.pack(0, 0), dump=True)
        interfaces = [_interface(reply) for reply in replies]
        interfaces.sort(key=lambda each: (c_string(each.name) not in in_use, bool(each.kind)))
        qdiscs = read_qdiscs(connection)
    links = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for interface in sorted(interfaces[:MOST_LINKS]):
            name = c_string(interface.name)
            driver = read_driver(handle, interface.name)
            speeds = read_speeds(handle, interface.name)
            members = (
                c_string(each.name) for each in interfaces if each.master == interface.number
            )
            is_bond = interface.kind in _BONDS
            links[name] = Link(
                name,
                driver,
                interface.mtu,
                speeds.speed_bps,
                speeds.supported_bps,
                speeds.full_duplex,
                virtual=bool(interface.kind) or driver in _GUEST_DRIVERS,
                members=tuple(sorted(members)) if is_bond else (),
                qdiscs=qdiscs.get(interface.number, ()),
            )
    return links


def read_link_counters(names: Collection[str]) -> dict[str, dict[str, float]]:
    """Values of columns.LINK, for those of the interfaces that exist."""
    counters = {}
    with open_rtnetlink() as connection:
        for name in names:
            body = _IFINFO.pack(0, 0) + attribute(_NAME, name.encode() + b"\0")
            with suppress(OSError):
                (reply,) = request(connection, _GET_LINK, body, dump=False)
                counters[name] = _counters(reply)
    return counters


def _counters(reply: bytes) -> dict[str, float]:
    fields, (flags,) = attributes(reply, _IFINFO.size), _FLAGS.unpack_from(reply)
    stats = dict(zip(_STATS_FIELDS.split(), _STATS.unpack_from(fields[_STATS64]), strict=True))
    return {
        "tx_bytes": stats["tx_bytes"],
        "rx_bytes": stats["rx_bytes"],
        "tx_dropped": stats["tx_dropped"],
        "rx_dropped": stats["rx_dropped"] + stats["rx_missed"],
        # Drivers differ in which of these they use, and some count one event in two.
        "rx_overruns": max(stats["rx_over"], stats["rx_fifo"], stats["rx_missed"]),
        "errors": stats["rx_errors"] + stats["tx_errors"],
        "up": int(flags & _UP_WITH_CARRIER == _UP_WITH_CARRIER),
        "carrier_changes": int.from_bytes(fields[_CARRIER_CHANGES], sys.byteorder),
    }
