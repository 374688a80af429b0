"""One TCP packet's headers."""

import struct
from dataclasses import dataclass

FIN, SYN, RST, PSH, ACK, ECE, CWR = 0x01, 0x02, 0x04, 0x08, 0x10, 0x40, 0x80
MSS, WINDOW_SCALE, SACK_PERMITTED, SACK, TIMESTAMPS = 2, 3, 4, 5, 8
_END, _PADDING = 0, 1
_HALF_SPACE = 1 << 31
SITE_SHIFT = 16

_unpack_pair = struct.Struct("!II").unpack_from

Blocks = tuple[tuple[int, int], ...]


@dataclass(slots=True)
class Segment:
    time_s: float
    route: bytes  # source and destination address, then source and destination port
    seq: int
    ack: int
    flags: int
    window: int  # unscaled
    length: int  # of the payload as sent, whatever was captured of it
    options: bytes
    options_cut: bool  # by the snap length
    stamp: int | None  # the timestamp option's value and echo
    echo: int
    sacks: Blocks
    tos: int
    ttl: int
    ident: int  # IPv4 only
    place: int  # where it was seen: the site, the link layer's packet type and the TTL
    outgoing: bool | None  # where the link layer says that the capturing host sent it


def site(segment: Segment) -> int:
    """The interface and the encapsulation, which both directions of a connection share."""
    return segment.place >> SITE_SHIFT


def reverse(route: bytes) -> bytes:
    size = (len(route) - 4) // 2
    return route[size:-4] + route[:size] + route[-2:] + route[-4:-2]


def distance(number: int, origin: int) -> int:
    """How far a 32-bit number lies after another, across a wrap."""
    return (number - origin + _HALF_SPACE & 0xFFFFFFFF) - _HALF_SPACE


def parse_options(data: bytes) -> dict[int, bytes]:
    """Each option's value by kind. The last may be short, where the snap length cut it."""
    options, at = {}, 0
    while at + 1 < len(data) and (kind := data[at]) != _END:
        if kind == _PADDING:
            at += 1
            continue
        size = data[at + 1]
        if size < 2:
            break
        options[kind] = data[at + 2 : at + size]
        at += size
    return options


def stamps_and_sacks(data: bytes) -> tuple[int | None, int, Blocks]:
    options = parse_options(data)
    stamps, blocks = options.get(TIMESTAMPS, b""), options.get(SACK, b"")
    stamp, echo = _unpack_pair(stamps) if len(stamps) == 8 else (None, 0)
    return stamp, echo, tuple([_unpack_pair(blocks, at) for at in range(0, len(blocks) - 7, 8)])
