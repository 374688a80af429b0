"""iperf3's text output, from a client or a server."""

import re
from dataclasses import dataclass

from tcpdiag.formats.stamps import find_stamp
from tcpdiag.formats.throughput.iperf_lines import (
    NUMBER,
    Row,
    decimal,
    iperf3_version,
    parse_connected,
    size_bytes,
)
from tcpdiag.formats.throughput.runs import Cpu, Log, Run, Stream, protocol_named
from tcpdiag.formats.values import endpoint, looks_like_server, number, quote, whole

_BANNER = re.compile(
    r"(?:(connecting\s+to\s+host)|accepted\s+connection\s+from)\s+(\S+),\s+port\s+(\d+)", re.I
)
_NOTE = re.compile(
    r"(?P<reverse>reverse\s+mode,)|(?P<done>iperf\s+done)|(?P<quote>server\s+(?:json\s+)?output:)"
    r"|(?P<udp>total\s+datagrams)"
    r"|protocol:\s+(?P<protocol>\w+),(?:\s+\d+\s+streams,\s+(?P<block>\d+)\s+byte)?"
    r"|tcp\s+mss:\s+(?P<mss>\d+)|target\s+bitrate:\s+(?P<target>\d+)"
    r"|snd_tcp_congestion\s+(?P<sender>\S+)|rcv_tcp_congestion\s+(?P<receiver>\S+)"
    r"|(?P<cpu>cpu\s+utilization:)",
    re.I,
)
_CPU = re.compile(
    rf"(local|remote)/\w+\s+({NUMBER})%(?:\s+\({NUMBER}%u/({NUMBER})%s)?", re.I | re.A
)
_HEADER = re.compile(r"\[\s*id\]\s*interval", re.I)
_ERROR = re.compile(
    r"iperf3(?:\.exe)?:\s+(?:error\s+-\s+(.+)|((?:interrupt|parameter error|the \w+ has) .+))", re.I
)

_RETRANSMITS_AND_CWND = re.compile(rf"\s*(\d{{1,15}})\b(?:\s+({NUMBER})\s*([kmgt]?)bytes)?")


@dataclass
class _Progress:
    run: Run
    reverse: bool | None = None  # None if the lines that would say are missing
    has_rows: bool = False
    has_summary: bool = False
    said_done: bool = False
    is_over: bool = False  # a heading or a command came after the summary


class Iperf3Text:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._all: list[_Progress] = []
        # Clients that run side by side into one file tell their lines apart with -T.
        self._titled: dict[str, _Progress] = {}
        self._version: tuple[int, ...] = ()
        self._started_at: float | None = None

    def _begin(self, prefix: str, is_server: bool | None) -> _Progress:
        progress = _Progress(self._log.begin("iperf3", is_server))
        commands = progress.run.commands
        if is_server is None and len(commands) == 1 and not commands[0].is_server:
            progress.run.is_server, progress.reverse = False, commands[0].reverse
        settings = progress.run.settings
        settings.program, settings.version = "iperf3", self._version
        settings.started_at, self._started_at = self._started_at, None
        self._all.append(progress)
        self._titled[_title(prefix)] = progress
        return progress

    def _current(self, prefix: str) -> _Progress | None:
        return self._titled.get(_title(prefix)) or (self._all[-1] if self._all else None)

    def end_summary(self, prefix: str = "") -> None:
        if (progress := self._current(prefix)) and progress.has_summary:
            progress.is_over = True

    def read_line(self, line: str) -> None:
        if found := _HEADER.search(line):
            self.end_summary(line[: found.start()])
        if found := _BANNER.search(line):
            progress = self._begin(line[: found.start()], is_server=not found[1])
            if found[1]:
                progress.reverse = False
                progress.run.peer = endpoint(found[2], found[3])
        elif (connected := parse_connected(line)) and connected.dialect == "iperf3":
            current = self._current(connected.prefix)
            if current is None or current.has_rows:
                is_server = looks_like_server(connected.local, connected.remote)
                current = self._begin(connected.prefix, is_server)
            stream = current.run.stream(connected.name)
            stream.local, stream.remote = connected.local, connected.remote
        elif found := _NOTE.search(line):
            self._note(found, self._current(line[: found.start()]))
        elif found := _ERROR.search(line):
            self._log.failure("iperf3", quote(found[1] or found[2]))
        elif version := iperf3_version(line):
            self._version = version
        elif "Time: " in line and (stamp := find_stamp(line.partition("Time: ")[2])):
            self._started_at = stamp.unix_time

    def _note(self, found: re.Match[str], progress: _Progress | None) -> None:
        if found["quote"]:
            self._log.quote_next = True
        if progress is None:
            return
        run, settings = progress.run, progress.run.settings
        if found["reverse"]:
            progress.reverse = True
        elif found["done"] or found["quote"]:
            progress.said_done = True
            self._log.quote_next = bool(found["quote"])
        elif found["udp"] or found["protocol"]:
            run.protocol = protocol_named(found["protocol"] or "UDP")
            settings.block_bytes = whole(found["block"])
        elif found["mss"]:
            settings.mss_bytes = whole(found["mss"])
        elif found["target"]:
            settings.target_bps = number(found["target"]) or None
        elif found["sender"]:
            settings.sender_congestion = quote(found["sender"])
        elif found["receiver"]:
            settings.receiver_congestion = quote(found["receiver"])
        else:
            ends = {
                end.lower(): Cpu.of(decimal(total), decimal(system) if system else None)
                for end, total, system in _CPU.findall(found.string)
            }
            settings.local_cpu, settings.remote_cpu = ends.get("local"), ends.get("remote")

    def read_row(self, row: Row) -> None:
        is_summary = "sender" in row.tail or "receiver" in row.tail
        progress = self._current(row.prefix)
        if progress is None or _starts_anew(progress, row, is_summary):
            progress = self._begin(row.prefix, None)
        run = progress.run
        stream = run.sum(row.role) if row.name == "SUM" else run.stream(row.name)
        progress.has_rows = True
        if row.is_udp:
            run.protocol = "UDP"
        if row.role:
            stream.sending, run.is_server = row.role.startswith("TX"), row.role.endswith("S")
        interval = row.interval
        if found := _RETRANSMITS_AND_CWND.match(row.tail):
            cwnd_bytes = size_bytes(found[2], found[3]) if found[2] else None
            interval = interval._replace(retransmits=int(found[1]), cwnd_bytes=cwnd_bytes)
        if "sender" in row.tail:
            stream.sent = interval
        elif "receiver" in row.tail:
            stream.received = interval
        elif interval.start_s or not stream.last:  # else a summary whose last word is cut off
            stream.add(interval)
        progress.has_summary |= is_summary

    def finish(self) -> None:
        for progress in self._all:
            run = progress.run
            streams = [*run.streams.values(), *run.sums.values()]
            sending = _is_sending(progress, streams)
            for stream in streams:
                if stream.sending is None:
                    stream.sending = sending
                if stream.remote.host is None:
                    stream.remote = run.peer
            # An interrupted client prints a summary too, with zeros for the server's side.
            run.heard_back = progress.said_done or any(map(_has_far_figures, streams))
            run.summarised = progress.has_summary and (bool(run.is_server) or run.heard_back)


def _has_far_figures(stream: Stream) -> bool:
    """Without any, iperf3 prints no bytes over its own duration."""
    own, far = (stream.sent, stream.received) if stream.sending else (stream.received, stream.sent)
    return far is not None and bool(far.bytes or (own and 0 < far.end_s != own.end_s))


def _title(prefix: str) -> str:
    """The last word of "TITLE:  ". What comes before it may be a timestamp."""
    words = prefix.replace("^C", "").split()
    return words[-1] if words and words[-1].endswith(":") else ""


def _starts_anew(progress: _Progress, row: Row, is_summary: bool) -> bool:
    """For runs that were pasted without their first lines."""
    stream = progress.run.streams.get(row.name)
    if stream is None or progress.is_over or not progress.has_summary:
        return progress.is_over
    if is_summary:
        return bool(stream.received or (stream.sent and "sender" in row.tail))
    return bool(stream.last) and row.interval.end_s < stream.seconds


def _is_sending(progress: _Progress, streams: list[Stream]) -> bool:
    if any(stream.retransmits is not None for stream in streams):
        return True
    if progress.reverse is not None:
        return not progress.reverse
    if progress.run.is_server or not any(stream.sent and stream.sent.bytes for stream in streams):
        sent = any(stream.sent and stream.sent.bytes for stream in streams)
        return sent and not any(stream.received and stream.received.bytes for stream in streams)
    # A sender that counts retransmissions in its summary counts them in its intervals too.
    return not any(s.last and s.sent and s.sent.retransmits is not None for s in streams)
