"""How much a file may hold. Each limit is above what users bring, and is stated in the docs."""

from tcpdiag.model.errors import InputError
from tcpdiag.model.units import format_bytes

# Packets are streamed, so only time is at stake: this is hours of headers at 100 Gb/s.
MOST_DECOMPRESSED_BYTES = 10**12
# A day of `ss` each second on 64 connections is 4 GB.
MOST_TEXT_BYTES = 16 * 10**9
# iperf3's JSON is read an interval at a time. Any other is parsed whole, in four times its size.
MOST_JSON_BYTES = 40 * 10**6
# Logs are full of changing numbers and shrink 5 to 100 times; only filler shrinks this much.
MOST_TEXT_EXPANSION = 500
# Below this size any expansion is harmless.
EXPANSION_GRACE_BYTES = 8 * 10**6
# No tool prints a line near this long, but for JSON, which has its own limit.
MOST_LINE_BYTES = 10**6
# pScheduler's results, the deepest, nest 10 levels.
MOST_NESTING = 64
# Each killed run may leave one, and each costs a second pass.
MOST_BROKEN_DOCUMENTS = 1000
# Prompts, titles and mail headers above the data are far shorter.
MOST_PREAMBLE_BYTES = 2 * 10**6
# Each flow costs a few KB.
MOST_FLOWS = 100_000


def check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise InputError(f"{what} is past the limit of {format_bytes(most)}; split the file")


def check_flow_count(count: int) -> None:
    if count > MOST_FLOWS:
        raise InputError(
            f"more than {MOST_FLOWS:,} flows, which is the limit; "
            "split the file, or capture fewer hosts or ports"
        )
