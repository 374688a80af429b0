"""The command line above a pasted run. Most of a run's settings are printed nowhere else."""

import re
from dataclasses import replace
from typing import NamedTuple

from tcpdiag.formats.throughput.iperf_lines import NUMBER, scaled, size_bytes
from tcpdiag.formats.throughput.runs import BUFFER_DOUBLING, Command, Settings
from tcpdiag.formats.values import endpoint, quote
from tcpdiag.model.trace import Source


class _Syntax(NamedTuple):
    source: Source
    meanings: dict[str, str]  # of the options that are read
    flags: str = ""  # the letters that take no value, and so may be run together


_IPERF = {
    "-c": "peer", "--client": "peer", "-s": "server", "--server": "server",
    "-b": "target", "--bandwidth": "target", "--bitrate": "target", "--fq-rate": "cap",
    "-w": "buffer", "--window": "buffer", "-R": "reverse", "--reverse": "reverse",
    "-l": "block", "--len": "block", "--length": "block",
}  # fmt: skip
_IPERF3 = _Syntax(
    "iperf3",
    _IPERF
    | {
        "-C": "congestion",
        "--congestion": "congestion",
        "-Z": "zerocopy",
        "--zerocopy": "zerocopy",
    },
    flags="1346DJNRVZdhmsuv",
)
_IPERF2 = _Syntax(
    "iperf2",
    _IPERF | {"-Z": "congestion", "--tcp-congestion": "congestion"},
    flags="1CDNRUVdemrsuz",
)
_PSCHEDULER = _Syntax(
    "pscheduler",
    {
        "-b": "target", "--bandwidth": "target", "--fq-rate": "cap",
        "-w": "buffer", "--window-size": "buffer", "--congestion": "congestion",
        "-l": "block", "--buffer-length": "block", "-Z": "zerocopy", "--zero-copy": "zerocopy",
        "--reverse": "reverse",
    },
)  # fmt: skip

_PROGRAM = re.compile(r"\b(?:iperf(3|2|)(?:\.exe|-darwin)?|(throughput))\s+(?=[-–])", re.I)
_END_OF_COMMAND = re.compile(r"[|;&>#`]")
_LOOP = re.compile(r"\b(?:for|while)\b.*\bdo\b")
_QUANTITY = re.compile(rf"({NUMBER})([kmgt]?)", re.I | re.A)


def parse_command(line: str) -> Command | None:
    found = _PROGRAM.search(line)
    if not found:
        return None
    syntax = _PSCHEDULER if found[2] else _IPERF3 if found[1] == "3" else _IPERF2
    options = _options(_END_OF_COMMAND.split(line[found.end() :])[0], syntax)
    if syntax is not _PSCHEDULER and not {"peer", "server"} & options.keys():
        return None
    settings = Settings(
        target_bps=_rate_bps(options.get("target"), syntax),
        pacing_cap_bps=_rate_bps(options.get("cap"), syntax),
        block_bytes=_size_bytes(options.get("block")),
        sender_congestion=quote(options.get("congestion")),
        zerocopy="zerocopy" in options or None,
    )
    # iperf2 prints the size that it got.
    if syntax is not _IPERF2 and (asked_bytes := _size_bytes(options.get("buffer"))):
        granted = BUFFER_DOUBLING * asked_bytes
        settings = replace(settings, send_buffer_bytes=granted, receive_buffer_bytes=granted)
    return Command(
        source=syntax.source,
        is_server="server" in options,
        peer=endpoint(options.get("peer")).host,
        reverse="reverse" in options,
        repeats=bool(_LOOP.search(line, 0, found.start())),
        settings=settings,
    )


def _options(text: str, syntax: _Syntax) -> dict[str, str]:
    """Each option's meaning, with the value that follows it."""
    words = [word.strip("'\"") for word in text.replace("–", "-").split()]  # as editors type "-"
    options = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        named = []
        if word.startswith("--"):
            name, _, value = word.partition("=")
            named.append((name, value))
        elif word.startswith("-"):
            for end, letter in enumerate(word[1:], 2):
                named.append((f"-{letter}", word[end:]))
                if letter not in syntax.flags:
                    break
        for name, value in named:
            if name in syntax.meanings:
                options[syntax.meanings[name]] = value or following
    return options


def _rate_bps(text: str | None, syntax: _Syntax) -> float | None:
    found = _QUANTITY.match(text or "")
    if not found:
        return None
    # For iperf2 a capital is a power of two.
    scale = size_bytes if syntax is _IPERF2 and found[2].isupper() else scaled
    return scale(found[1], found[2]) or None


def _size_bytes(text: str | None) -> int | None:
    found = _QUANTITY.match(text or "")
    return round(size_bytes(found[1], found[2])) or None if found else None
