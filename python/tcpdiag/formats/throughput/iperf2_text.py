"""iperf2's text output, plain or enhanced, from a client or a server."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tcpdiag.formats.stamps import find_stamp
from tcpdiag.formats.throughput.iperf2_runs import Iperf2Runs, has_ended, is_over, is_summed_up
from tcpdiag.formats.throughput.iperf_lines import (
    NUMBER,
    Connected,
    Row,
    parse_connected,
    scaled,
    size_bytes,
)
from tcpdiag.formats.throughput.runs import Interval, Log, Run, Settings, Stream
from tcpdiag.formats.values import Endpoint, looks_like_server, number, quote, whole

_BANNER = re.compile(
    r"(?:client\s+connecting\s+to\s+\S+|(?P<server>server\s+listening\s+on))\s+"
    r"(?P<protocol>tcp|udp)\s+ports?\s+(?P<port>\d+)(?:\S*\s+with\s+pid\s+(?P<pid>\d+))?",
    re.I | re.A,
)
_NOTE = re.compile(
    rf"tcp\s+window\s+size:\s*(?P<buffer>{NUMBER})\s*(?P<prefix>[kmg]?)byte(?!.*default)"
    r"|congestion\s+control\s+set\s+to\s+(?P<congestion>\w+)"
    rf"|socket\s+pacing\s+set\s+to\s+(?P<cap>{NUMBER})\s*(?P<cap_prefix>[kmg]?)bit"
    r"|\]\s+mss\s+size\s+(?P<mss>\d+)|tos\s+set\s+to\s+0x(?P<tos>[0-9a-f]{1,2})"
    r"|(?P<error>\b(?:connect|bind|write\d?|read)\s+failed:.*)",
    re.I | re.A,
)
_FIRST_MSS = re.compile(r"icwnd/mss/irtt=\d+/(\d+)(?:/(\d+))?")
# Write/Err, Rtry, then [in flight/]cwnd/RTT. Sizes may have a count of packets after them.
_WRITE_COLUMNS = re.compile(
    r"\s*\d+/\d+(?:\s+(?P<retries>\d+)(?:\s+(?:(?P<flight>\d+)k(?:\(\d+\))?/)?"
    r"(?:(?P<cwnd>-?\d+)k(?:\(\d+\))?|na)/(?P<rtt>\d+))?)?(?![\d.])"
)
_READ_COLUMNS = re.compile(r"\d[=\s]+\d+:\d+:")


@dataclass
class _Connection:
    ends: tuple[Endpoint, Endpoint]
    is_server: bool | None
    settings: Settings
    reverse: bool = False
    duplex: bool = False
    is_past: Callable[[Run], bool] = has_ended
    streams: dict[bool, tuple[Run, Stream]] = field(default_factory=dict)  # by `sending`


class Iperf2Text:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._runs = Iperf2Runs(log)
        self._connections: dict[str, _Connection] = {}
        # Under -d and -r one process is both client and server, with a banner for each.
        self._settings = {False: Settings(), True: Settings()}
        self._banner_is_server = False
        self._ports: dict[bool, int | None] = {}
        self._protocol = "TCP"

    def read_line(self, line: str) -> None:
        if found := _BANNER.search(line):
            is_server = self._banner_is_server = bool(found["server"])
            self._settings[is_server] = Settings(pid=whole(found["pid"]))
            self._ports[is_server] = whole(found["port"])
            self._protocol = found["protocol"].upper()
            # Under --sum-only no stream will be named, and the sums belong to this run.
            self._runs.begin(is_server, Settings()).protocol = self._protocol
            if not is_server:
                self._runs.close_clients()
        elif (connected := parse_connected(line)) and connected.dialect == "iperf2":
            self._connect(connected, line.lower())
        elif found := _NOTE.search(line):
            self._note(found)

    def _note(self, found: re.Match[str]) -> None:
        settings = self._settings[self._banner_is_server]
        if found["buffer"]:
            size = round(size_bytes(found["buffer"], found["prefix"]))
            if self._banner_is_server:
                settings.receive_buffer_bytes = size
            else:
                settings.send_buffer_bytes = size
        elif found["congestion"]:
            settings.sender_congestion = found["congestion"]
        elif found["cap"]:
            settings.pacing_cap_bps = scaled(found["cap"], found["cap_prefix"])
        elif found["tos"]:
            settings.dscp = int(found["tos"], 16) >> 2
        elif found["mss"]:
            self._runs.set_mss(whole(found["mss"]))
        elif self._ports or "connect" in found["error"]:
            self._log.failure("iperf2", quote(found["error"]))

    def _connect(self, connected: Connected, line: str) -> None:
        local, remote = connected.local, connected.remote
        is_server = looks_like_server(local, remote)
        if local.port and local.port == self._ports.get(True):
            is_server = True
        elif remote.port and remote.port == self._ports.get(False):
            is_server = False
        stamp = find_stamp(line.partition(" on ")[2].upper())
        mss = _FIRST_MSS.search(line)
        settings = replace(
            self._settings[bool(is_server)],
            mss_bytes=whole(mss[1]) if mss else None,
            handshake_rtt_us=number(mss[2]) if mss else None,
            started_at=stamp.unix_time if stamp else None,
        )
        # A server that calls back under -d or -r also says "reverse", but it is the sender.
        calls_back = connected.name.startswith("*") and True in self._ports and not is_server
        connection = _Connection(
            (local, remote),
            is_server,
            settings,
            reverse="(reverse)" in line and not calls_back,
            duplex="(full-duplex)" in line,
        )
        self._connections[connected.name.lstrip("*")] = connection
        self._stream(connection, starred=False)
        if connection.duplex:
            self._stream(connection, starred=True)

    def _stream(self, connection: _Connection, *, starred: bool) -> tuple[Run, Stream]:
        server_sends = connection.reverse or (connection.duplex and starred)
        sending = bool(connection.is_server) == server_sends
        if sending not in connection.streams:
            connection.streams[sending] = self._runs.connect(
                connection.ends,
                is_server=connection.is_server,
                sending=sending,
                settings=connection.settings,
                is_past=connection.is_past,
            )
        return connection.streams[sending]

    def read_row(self, row: Row) -> None:
        interval = _with_columns(row)
        if self._protocol != "TCP":
            return
        if row.is_udp:
            self._protocol = "UDP"
            self._log.other_protocol("UDP")
        elif row.name == "SUM":
            self._runs.add_sum(interval)
        else:
            name, starred = row.name.lstrip("*"), row.name.startswith("*")
            connection = self._connections.get(name)
            known = self._stream(connection, starred=starred) if connection else None
            if known is None or is_over(known[1], interval):
                connection = self._unannounced(row, known[0] if known else None)
                self._connections[name] = connection
                known = self._stream(connection, starred=starred)
            self._runs.add(*known, interval)

    def _unannounced(self, row: Row, earlier: Run | None) -> _Connection:
        """For rows that were pasted without the lines above them."""
        is_server = self._banner_is_server or bool(_READ_COLUMNS.search(row.tail))
        return _Connection(
            (Endpoint(), Endpoint()),
            is_server,
            self._settings[is_server],
            is_past=lambda run: run is earlier or is_summed_up(run),
        )

    def finish(self) -> None:
        self._runs.finish()


def _with_columns(row: Row) -> Interval:
    found = _WRITE_COLUMNS.match(row.tail)
    if not found:
        return row.interval
    cwnd_kib, flight_kib = number(found["cwnd"]), number(found["flight"])
    return row.interval._replace(
        retransmits=whole(found["retries"]),
        cwnd_bytes=cwnd_kib and cwnd_kib * 1024,
        flight_bytes=flight_kib and flight_kib * 1024,
        rtt_us=number(found["rtt"]),
    )
