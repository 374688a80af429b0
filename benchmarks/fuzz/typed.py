"""Values as they are typed on a command line: rates, sizes, times, ports and process IDs."""

import inspect
import math
import os
from argparse import ArgumentTypeError
from contextlib import suppress
from datetime import datetime

from benchmarks.fuzz.mutations import spoil_text
from benchmarks.fuzz.trial import Target
from tcpdiag.cli import values

EXAMPLES = """
    10G|940 Mb/s|125MB/s|1.5e3 kibit per second|100MB|2GiB|90|1h30m|1.5 min|250us|5201|22,443
    |50000-51000|17 4242|2030-01-31T14:05|2030-01-31 14:05:09.5 UTC|2030-W05-4T14:05+05:30
"""
PARSERS = [
    function
    for name, function in inspect.getmembers(values, inspect.isfunction)
    if not name.startswith("_") and list(inspect.signature(function).parameters) == ["text"]
]


def read(data: bytes) -> bool:
    parsed = []
    for parse in PARSERS:
        with suppress(ArgumentTypeError):
            parsed.append(parse(os.fsdecode(data.replace(b"\0", b""))))  # no argument holds a NUL
    for value in parsed:
        number = value.timestamp() if isinstance(value, datetime) else value
        assert not isinstance(number, float) or math.isfinite(number), "a value is not finite"
    return bool(parsed)


TARGETS = {
    "values": Target(
        lambda: [example.strip().encode() for example in EXAMPLES.split("|")], spoil_text, read
    )
}
