"""pScheduler's throughput results: alone, in a run from the API, or as an archiver gets them."""

import io
from dataclasses import replace
from typing import Any

from tcpdiag.formats.scanner import Document, Scanner
from tcpdiag.formats.stamps import find_stamp
from tcpdiag.formats.throughput.iperf3_json import Iperf3Json
from tcpdiag.formats.throughput.runs import BUFFER_DOUBLING, Interval, Log, Run, Stream
from tcpdiag.formats.values import Endpoint, endpoint, mapping, mappings, number, quote, whole

_RESULT_PATHS = (
    ("result-merged",),
    ("run", "result-merged"),
    ("result", "result"),
    ("result",),
    (),
)


def read(document: dict[str, Any], log: Log) -> bool:
    """False if the object is not pScheduler's."""
    candidates = (mapping(document, *path) for path in _RESULT_PATHS)
    result = next(filter(_is_result, candidates), None)
    if result is None:
        return False
    test = mapping(document, "test") or mapping(document, "task", "test")
    spec = mapping(test, "spec") or mapping(document, "spec")
    if result.get("succeeded") is False:
        log.failure("pScheduler", quote(result.get("error") or document.get("errors")))
    elif not _has_throughput(result):
        kind = quote(test.get("type")) or "not throughput"
        log.problem(
            f"this is the result of another pScheduler test ({kind}); give a throughput result",
            f"The result of another pScheduler test ({kind}) was left out.",
        )
    else:
        run = _read_result(result, log)
        _read_context(run, document, spec)
        _read_diagnostics(run, result.get("diags"))
    return True


def _has_throughput(result: dict[str, Any]) -> bool:
    parts = [mapping(result, "summary"), *mappings(result.get("intervals"))[:1]]
    entries = (
        entry
        for part in parts
        for entry in (mapping(part, "summary"), *mappings(part.get("streams")))
    )
    return any("throughput-bits" in entry for entry in entries)


def _is_result(result: dict[str, Any]) -> bool:
    said = isinstance(result.get("succeeded"), bool)
    return _has_throughput(result) or (said and bool({"schema", "diags", "error"} & result.keys()))


def _read_result(result: dict[str, Any], log: Log) -> Run:
    run = log.begin("pscheduler")
    reports = []
    for report in mappings(result.get("intervals")):
        for entry in mappings(report.get("streams")) or mappings(report.get("summary")):
            if ("jitter" in entry and entry["jitter"] is not None) or entry.get("sent"):
                run.protocol = "UDP"
            if interval := _figures(entry):
                reports.append((_stream(run, entry), interval))
    # Some tools' intervals come in no order.
    for stream, interval in sorted(reports, key=lambda pair: (not pair[1].omitted, pair[1].end_s)):
        stream.add(interval)
    for entry in mappings(mapping(result, "summary").get("streams")):
        _summarise(_stream(run, entry), entry)
    total = mapping(result, "summary", "summary")
    _summarise(run.sum(), total)
    if total.get("jitter") is not None or total.get("sent"):
        run.protocol = "UDP"
    run.summarised = run.heard_back = bool(total)
    run.settings.mss_bytes = whole(result.get("mss-size") or result.get("mss"))
    return run


def _stream(run: Run, entry: dict[str, Any]) -> Stream:
    name = whole(entry.get("stream-id"))
    return run.sum() if name is None else run.stream(str(name))


def _figures(entry: dict[str, Any]) -> Interval | None:
    start_s, end_s = number(entry.get("start")) or 0.0, number(entry.get("end"))
    bps, count = number(entry.get("throughput-bits")), number(entry.get("throughput-bytes"))
    if end_s is None or bps is None:
        return None
    return Interval(
        start_s,
        end_s,
        bps * max(end_s - start_s, 0) / 8 if count is None else count,
        bps,
        retransmits=whole(entry.get("retransmits")),
        cwnd_bytes=number(entry.get("tcp-window-size")),
        rtt_us=number(entry.get("rtt")),
        omitted=bool(entry.get("omitted")),
    )


def _summarise(stream: Stream, entry: dict[str, Any]) -> None:
    stream.sent = _figures(entry)
    received = {
        "throughput-bits": entry.get("receiver-throughput-bits"),
        "throughput-bytes": entry.get("receiver-throughput-bytes"),
    }
    stream.received = _figures(entry | received)


def _read_context(run: Run, document: dict[str, Any], spec: dict[str, Any]) -> None:
    details = mapping(document, "run") or document
    participants = details.get("participants")
    listed = (
        participants if isinstance(participants, list) and len(participants) == 2 else [None] * 2
    )
    source = endpoint(spec.get("source") or listed[0])
    dest = endpoint(spec.get("dest") or listed[1])
    place_ends(run, source, dest, reverse=bool(spec.get("reverse")))
    if spec.get("udp"):
        run.protocol = "UDP"
    settings = run.settings
    tool = document.get("tool") or mapping(document, "task").get("tool")
    settings.program = quote(mapping(tool).get("name") or tool)
    started = details.get("start-time") or mapping(document, "schedule").get("start")
    stamp = find_stamp(quote(started) or "")
    settings.started_at = stamp.unix_time if stamp else None
    settings.target_bps = number(spec.get("bandwidth")) or None
    settings.pacing_cap_bps = number(spec.get("fq-rate"))
    settings.sender_congestion = quote(spec.get("congestion"))
    settings.block_bytes = whole(spec.get("buffer-length"))
    settings.zerocopy = bool(spec["zero-copy"]) if "zero-copy" in spec else None
    settings.mss_bytes = settings.mss_bytes or whole(spec.get("mss"))
    if asked_bytes := whole(spec.get("window-size")):
        settings.send_buffer_bytes = settings.receive_buffer_bytes = BUFFER_DOUBLING * asked_bytes
    if (tos := whole(spec.get("ip-tos"))) is not None:
        settings.dscp = tos % 256 >> 2


def place_ends(run: Run, source: Endpoint, dest: Endpoint, *, reverse: bool) -> None:
    """The source runs the client. The intervals are the sender's if pScheduler could get them."""
    streams = [*run.streams.values(), *run.sums.values()]
    sending = not reverse or any(stream.retransmits is not None for stream in streams)
    run.is_server = sending and reverse
    for stream in streams:
        stream.sending = sending
        stream.local, stream.remote = (dest, source) if run.is_server else (source, dest)
    if len(run.streams) == 1 and run.sum().received:
        streams[0].received = run.sum().received


def _read_diagnostics(run: Run, diagnostics: object) -> None:
    """These may quote iperf3's own JSON, which has the addresses, ports and settings."""
    if not isinstance(diagnostics, str):
        return
    quoted = Log(run.budget)
    for item in Scanner(io.StringIO(diagnostics).read):
        if isinstance(item, Document):
            Iperf3Json(quoted).read(item.value)
    for original in quoted.runs:
        if original.streams.keys() == run.streams.keys() and all(
            original.streams[name].bytes == stream.bytes for name, stream in run.streams.items()
        ):
            # What iperf3 states is more exact, but older versions state less than the task.
            stated = {name: value for name, value in vars(original.settings).items() if value}
            run.settings, run.is_server = replace(run.settings, **stated), original.is_server
            run.streams = original.streams
            for total in run.sums.values():
                total.sending = any(stream.sending for stream in run.streams.values())
            return
