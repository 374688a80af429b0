"""Ways to spoil an input. Each takes the input, a source of chance and the other inputs."""

import json
import re
from collections.abc import Sequence
from random import Random
from typing import Any

ODD_WORDS = [
    *"0 1 -1 0.00 1e999 1e-320 nan inf -nan ² ٣ 0x 1,5 . * ſ İ".encode().split(),
    *(str(2**bits + step).encode() for bits in (16, 31, 32, 63, 64) for step in (-1, 0)),
    *(b"", b"9" * 15, b"9" * 400, b"9" * 5000, b"\0", b"\xff", b"\x1b[2J", b" " * 900, b"\r"),
]  # fmt: skip
ODD_VALUES = [
    *(None, True, False, "", "x", "\0", "\ud800", "9" * 400, [], {}, [[]], [{}], [None], {"": 0}),
    *(0, 1, -1, 0.5, 1e-320, 1e308, float("nan"), float("inf"), 2**31, 2**63, 2**64 - 1, 10**400),
]
ODD_INTEGERS = (0, 1, 2, 3, 4, 15, 16, 0x7F, 0x80, 0xFF, 0x7FFF, 0xFFFF, 2**31 - 1, 2**31, -1, -2)
_TOKENS = re.compile(rb"\d+(?:\.\d+)?"), re.compile(rb"[\w.-]+")


def spoil_bytes(data: bytes, draw: Random, others: Sequence[bytes]) -> bytes:
    """Mostly keeps the length, so that what follows is still read."""
    at, kind = draw.randrange(len(data) + 1), draw.randrange(12)
    if draw.random() < 0.2:
        at %= 128  # headers
    length = draw.choice((1, 2, 4, 8, 40, 400))
    if kind == 0:
        return data[:at]
    if kind == 1:
        return data[:at] + data[at + length :]
    if kind == 2:
        return data[:at] + data[at : at + length] * draw.choice((1, 2, 50)) + data[at:]
    if kind == 3:
        other = draw.choice(others)
        return data[:at] + other[draw.choice((0, draw.randrange(len(other) + 1))) :]
    if kind < 7:
        new = bytes(byte ^ 1 << draw.randrange(8) for byte in data[at : at + 1])
    elif kind < 9:
        new = draw.randbytes(min(length, 8))
    else:
        width = draw.choice((1, 2, 4, 8))
        at -= at % min(width, 4)
        number = draw.choice(ODD_INTEGERS) % 256**width
        new = number.to_bytes(width, draw.choice(("big", "little")))
    return data[:at] + new + data[at + len(new) :]


def spoil_text(data: bytes, draw: Random, others: Sequence[bytes]) -> bytes:
    lines = data.splitlines(keepends=True) or [b""]
    at, kind = draw.randrange(len(lines)), draw.randrange(10)
    if kind == 0:
        return spoil_bytes(data, draw, others)
    if kind == 1:
        del lines[at : at + draw.choice((1, 1, 2, 6, 30))]
    elif kind == 2:
        source = draw.choice((data, draw.choice(others))).splitlines(keepends=True) or [b""]
        first = draw.randrange(len(source))
        lines[at:at] = source[first : first + draw.choice((1, 2, 8))]
    elif kind == 3:
        lines[at] = lines[at][: draw.randrange(len(lines[at]) + 1)] + draw.choice((b"", b"\n"))
    elif kind == 4:
        return data + draw.choice(others)
    elif words := draw.choice(_TOKENS).findall(data):
        old = draw.choice(words)
        new = draw.choice(draw.choice((ODD_WORDS, words)))
        if kind == 5 and len(new) < 50:  # the same fault throughout
            return data.replace(old, new)
        parts = data.split(old)
        cut = draw.randrange(1, len(parts))
        return old.join(parts[:cut]) + new + old.join(parts[cut:])
    return b"".join(lines)


def spoil_json(data: bytes, draw: Random, others: Sequence[bytes]) -> bytes:
    """Mostly leaves it valid, with a value gone, repeated, misplaced or of another type."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    places = _places(document)
    if not places or draw.random() < 0.25:
        return spoil_text(data, draw, others)
    (parent, key), (donor, donor_key) = draw.choice(places), draw.choice(places)
    kind = draw.randrange(6)
    if kind == 0:
        del parent[key]
    elif kind == 1:
        parent[key] = json.loads(json.dumps(donor[donor_key]))
    elif kind == 2 and isinstance(parent, list):
        parent.append(parent[key])
    else:
        value = draw.choice(ODD_VALUES)
        for other, other_key in places if kind == 3 else [(parent, key)]:
            if other_key == key:
                other[key] = value
    return json.dumps(document, indent=1 if b"\n" in data.strip() else None).encode()


def _places(value: Any) -> list[tuple[Any, Any]]:
    if not isinstance(value, dict | list):
        return []
    keys = list(value if isinstance(value, dict) else range(len(value)))
    return [place for key in keys for place in ((value, key), *_places(value[key]))]
