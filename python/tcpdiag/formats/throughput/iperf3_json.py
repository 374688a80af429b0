"""iperf3's `--json` documents and `--json-stream` events."""

from itertools import chain
from typing import Any

from tcpdiag.formats.scanner import Streamed
from tcpdiag.formats.throughput.iperf3_text import Iperf3Text
from tcpdiag.formats.throughput.iperf_lines import LONGEST_LINE, iperf3_version, parse_row
from tcpdiag.formats.throughput.runs import Cpu, Interval, Log, Run, Stream, protocol_named
from tcpdiag.formats.values import (
    Endpoint,
    endpoint,
    mapping,
    mappings,
    number,
    quote,
    whole,
)

# IP and TCP headers with timestamps.
IPV4_HEADER_BYTES = 52
IPV6_HEADER_BYTES = 72

_EVENTS = ("start", "interval", "error", "end", "server_output_json", "server_output_text")


class Iperf3Json:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._run: Run | None = None
        self._sending = True  # of streams that don't say, as before 3.7
        self._hosts = Endpoint(), Endpoint()
        self._streamed_cookie: object = None
        self._is_in_document = False

    def read(self, value: object) -> bool:
        """False if the value is not iperf3's."""
        if isinstance(value, Streamed):
            return self._read_run(value)
        document = mapping(value)
        if document.get("event") in _EVENTS and "data" in document:
            self._event(document["event"], document["data"])
            if document["event"] == "start":
                self._streamed_cookie = mapping(document["data"]).get("cookie")
            return True
        intervals = (("interval", interval) for interval in mappings(document.get("intervals")))
        others = ((event, document[event]) for event in _EVENTS[2:] if event in document)
        return self._read_run(Streamed(mapping(document, "start"), chain(intervals, others)))

    def _read_run(self, document: Streamed) -> bool:
        start = document.start
        if not ("connected" in start or "test_start" in start or "version" in start):
            return False
        if self._streamed_cookie and start.get("cookie") == self._streamed_cookie:
            self._streamed_cookie = None
            return True  # --json-stream-full-output repeats the run
        self._start(start)
        self._is_in_document = True
        for event, data in document.rest:
            if event in _EVENTS[1:]:
                self._event(event, data)
        self._is_in_document = False
        return True

    def _event(self, event: str, data: object) -> None:
        if event == "start":
            self._start(mapping(data))
        elif event == "interval":
            self._interval(mapping(data))
        elif event == "end":
            self._end(mapping(data))
        elif event == "error":
            self._error(quote(data))
        else:
            self._server_output(data)

    def _start(self, start: dict[str, Any]) -> Run:
        test = mapping(start, "test_start")
        run = self._run = self._log.begin("iperf3", is_server="accepted_connection" in start)
        run.protocol = protocol_named(test.get("protocol"))
        self._sending = run.is_server == bool(test.get("reverse"))
        self._hosts = Endpoint(), endpoint(mapping(start, "connecting_to").get("host"))
        run.peer = self._hosts[1]
        for link in mappings(start.get("connected")):
            stream = self._stream(run, link)
            stream.local = endpoint(link.get("local_host"), link.get("local_port"))
            stream.remote = endpoint(link.get("remote_host"), link.get("remote_port"))
            # Early 3.0 repeats the key for each stream, so only the last one is left.
            server_port = stream.local.port if run.is_server else stream.remote.port
            self._hosts = (
                Endpoint(stream.local.host, server_port if run.is_server else None),
                Endpoint(stream.remote.host, None if run.is_server else server_port),
            )
        settings = run.settings
        settings.program = "iperf3"
        settings.version = iperf3_version(quote(start.get("version")) or "")
        settings.started_at = number(mapping(start, "timestamp").get("timesecs"))
        settings.mss_bytes = whole(start.get("tcp_mss") or start.get("tcp_mss_default"))
        target_bps = test.get("target_bitrate") or start.get("target_bitrate")
        settings.target_bps = number(target_bps) or None
        settings.pacing_cap_bps = number(test.get("fqrate") or start.get("fq_rate"))
        settings.block_bytes = whole(test.get("blksize"))
        settings.zerocopy = bool(test["zerocopy"]) if "zerocopy" in test else None
        if asked_bytes := whole(start.get("sock_bufsize")):
            settings.send_buffer_bytes = whole(start.get("sndbuf_actual")) or asked_bytes
            settings.receive_buffer_bytes = whole(start.get("rcvbuf_actual")) or asked_bytes
        if (tos := whole(test.get("tos"))) is not None:
            settings.dscp = tos % 256 >> 2
        return run

    def _stream(self, run: Run, entry: dict[str, Any]) -> Stream:
        stream = run.stream(str(whole(entry.get("socket"))))
        if stream.sending is None:
            stream.local, stream.remote = self._hosts
            stream.sending = self._sending
        if isinstance(entry.get("sender"), bool):
            stream.sending = entry["sender"]
        return stream

    def _open_run(self) -> Run:
        """A stream of events may have lost its start, as with `tail`."""
        return self._run if self._run and not self._run.summarised else self._start({})

    def _interval(self, report: dict[str, Any]) -> None:
        run = self._open_run()
        for entry in mappings(report.get("streams")):
            if "packets" in entry:
                run.protocol = "UDP"
            stream = self._stream(run, entry)
            if interval := _figures(entry):
                stream.add(interval)
            if not run.settings.mss_bytes and (mtu := whole(entry.get("pmtu"))):
                headers = IPV6_HEADER_BYTES if ":" in str(stream.local.host) else IPV4_HEADER_BYTES
                run.settings.mss_bytes = max(mtu - headers, 0)

    def _end(self, end: dict[str, Any]) -> None:
        run = self._open_run()
        for entry in mappings(end.get("streams")):
            if "udp" in entry:
                run.protocol = "UDP"
            sent, received = mapping(entry, "sender"), mapping(entry, "receiver")
            if sent or received:
                stream = self._stream(run, sent or received)
                stream.sent, stream.received = _figures(sent), _figures(received)
        directions = {stream.sending for stream in run.streams.values()} or {self._sending}
        for suffix in ("", "_bidir_reverse"):
            sent, received = (
                mapping(end, f"sum_sent{suffix}"),
                mapping(end, f"sum_received{suffix}"),
            )
            if sent and received:
                total = run.sum(suffix)
                total.sending = bool(sent.get("sender")) if len(directions) > 1 else any(directions)
                total.sent, total.received = _figures(sent), _figures(received)
                run.summarised = True
        cpu = mapping(end, "cpu_utilization_percent")
        run.settings.local_cpu, run.settings.remote_cpu = (
            Cpu.of(number(cpu.get(f"{end}_total")), number(cpu.get(f"{end}_system")))
            for end in ("host", "remote")
        )
        run.heard_back = bool(run.settings.remote_cpu)
        run.settings.sender_congestion = quote(end.get("sender_tcp_congestion"))
        run.settings.receiver_congestion = quote(end.get("receiver_tcp_congestion"))

    def _error(self, error: str | None) -> None:
        self._log.failure("iperf3", error)
        # In a whole document the error may come after the totals.
        if self._run and (self._is_in_document or not self._run.summarised):
            self._run.failed = True

    def _server_output(self, output: object) -> None:
        self._log.quote_next = True
        if isinstance(output, str):
            text = Iperf3Text(self._log)
            for line in output.splitlines():
                if row := parse_row(line[:LONGEST_LINE]):
                    text.read_row(row)
                else:
                    text.read_line(line[:LONGEST_LINE])
            text.finish()
        else:
            Iperf3Json(self._log).read(output)
        self._log.quote_next = False


def _figures(entry: dict[str, Any]) -> Interval | None:
    end_s, count = number(entry.get("end")), number(entry.get("bytes"))
    if end_s is None or count is None:
        return None
    return Interval(
        start_s=number(entry.get("start")) or 0.0,
        end_s=end_s,
        bytes=count,
        bps=number(entry.get("bits_per_second")),
        retransmits=whole(entry.get("retransmits")),
        cwnd_bytes=number(entry.get("snd_cwnd")),
        rtt_us=number(entry.get("rtt", entry.get("mean_rtt"))),
        peer_window_bytes=number(entry.get("snd_wnd")),
        omitted=bool(entry.get("omitted")),
    )
