"""Turn runs into a trace: a job for each run and direction, a flow for each stream and end."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from tcpdiag.formats import limits
from tcpdiag.formats.throughput.pairing import Pair, apply_commands, connection_of, pair_ends
from tcpdiag.formats.throughput.runs import Cpu, Log, Run, Stream
from tcpdiag.formats.throughput.segments import mss_of_windows
from tcpdiag.formats.throughput.totals import drop_placeholders, job_totals, stream_totals
from tcpdiag.model.columns import SOCKET
from tcpdiag.model.errors import InputError
from tcpdiag.model.series import Series
from tcpdiag.model.trace import Flow, FlowFacts, Job, Source, Trace
from tcpdiag.model.units import USUAL_MSS_BYTES, counted

# From here on iperf3 has a thread for each stream, and states their CPU time together.
THREADED_VERSION = (3, 16)
# More than this shows several threads, whatever the version.
MOST_PERCENT_OF_ONE_THREAD = 105
# Runs are dated in whole seconds, so those that follow each other may seem to overlap this much.
DATE_SLACK_S = 1.5


def traces_of(log: Log) -> list[Trace]:
    """One for each tool. The first has the warnings."""
    apply_commands(log.runs)
    runs = _usable_runs(log)
    first, *others = (
        _trace(source, pair_ends([run for run in runs if run.source == source]))
        for source in dict.fromkeys(run.source for run in runs)
    )
    warnings = [*log.warnings, *log.problems.values()]
    return [replace(first, damaged=log.damaged, warnings=warnings), *others]


def _trace(source: Source, pairs: list[Pair]) -> Trace:
    if all(near.settings.started_at is not None for near, _ in pairs):
        pairs.sort(key=lambda pair: pair[0].settings.started_at or 0)
    started_at = pairs[0][0].settings.started_at
    flows: list[Flow] = []
    ids = count(1)
    clock_s = 0.0
    for near, far in pairs:
        start_s = clock_s
        if started_at is not None and near.settings.started_at is not None:
            dated_s = near.settings.started_at - started_at
            ran_alongside = 0 <= dated_s < clock_s - DATE_SLACK_S
            start_s = dated_s if ran_alongside else max(clock_s, dated_s)
        added = [
            flow
            for sending in (not near.is_server, bool(near.is_server))
            for flow in _job_flows(near, far, sending, ids)
        ]
        for flow in added:  # in place, since a long log's rows are most of the memory
            flow.samples["time_s"][:] += start_s
        flows += added
        limits.check_flow_count(len(flows))
        clock_s = max(clock_s, *(float(flow.samples["time_s"][-1]) for flow in added))
    return Trace(source=source, flows=flows, started_at=started_at, seconds=clock_s)


def _usable_runs(log: Log) -> list[Run]:
    usable = []
    for run in log.runs:
        if run.protocol != "TCP":
            log.other_protocol(run.protocol)
        elif run.has_data():
            _tidy(run, log)
            if any(stream.bytes for stream in run.streams.values()) or (
                run.completed and run.streams
            ):
                usable.append(run)
    if not usable:
        cut = "is cut before its first result" if log.damaged else "has no results"
        empty = f"this is a test that {cut}; run it again, and keep all of its output"
        raise InputError(next(iter(log.problems), empty))
    if early := sum(not (run.completed or run.quoted) for run in usable):
        log.warn(f"{counted(early, 'run')} did not finish. Totals cover what was reported.")
    return usable


def _tidy(run: Run, log: Log) -> None:
    if drop_placeholders(run) and run.completed:
        log.warn("The receiver's total is missing, so the bytes are those that the sender wrote.")
    if not any(stream.has_data() for stream in run.streams.values()):
        log.warn("Only the sum of the streams is given, so they are shown as one.")
        for known in list(run.streams.values())[:1]:
            for total in run.sums.values():
                total.local, total.remote = known.local, known.remote
        run.streams, run.sums = run.sums, {}
    run.streams = {name: stream for name, stream in run.streams.items() if stream.has_data()}
    for stream in run.streams.values():
        own, other = stream.sent, stream.received
        if not stream.sending:
            own, other = other, own
        if stream.last is None and (summary := own or other):
            stream.add(summary._replace(start_s=0.0, omitted=False))
        if stream.has_gaps:
            log.damage("Some intervals are missing. The rest are shown one after another.")


def _job_flows(near: Run, far: Run | None, sending: bool, ids: Iterator[int]) -> Iterator[Flow]:
    streams = [stream for stream in near.streams.values() if bool(stream.sending) == sending]
    if not streams:
        return
    sums = [total for total in near.sums.values() if bool(total.sending) == sending]
    ends = [[stream] for stream in streams]
    if far:
        sums += [total for total in far.sums.values() if bool(total.sending) != sending]
        far_streams = [stream for stream in far.streams.values() if bool(stream.sending) != sending]
        by_connection = {connection_of(stream): stream for stream in far_streams}
        are_distinct = len(by_connection) == len(streams)
        if are_distinct and by_connection.keys() == set(map(connection_of, streams)):
            far_streams = [by_connection[connection_of(stream)] for stream in streams]
        if len(set(far_streams)) == len(streams):
            for both, far_stream in zip(ends, far_streams, strict=True):
                if both[0].local.host is None and far_stream.local.host:
                    both[0].local, both[0].remote = far_stream.remote, far_stream.local
                far_stream.local, far_stream.remote = both[0].remote, both[0].local
                both.append(far_stream)
    stated = [stream_totals(both) for both in ends]
    settings = near.settings
    cwnd_bytes = [_series(both[0 if sending else -1])["cwnd_segments"].copy() for both in ends]
    job = _job(near, far, sending)
    job = replace(
        job,
        totals=job_totals(sums, stated),
        mss_bytes=settings.mss_bytes or mss_of_windows(np.concatenate(cwnd_bytes)),
        counts_written=not any(
            end.received or (not end.sending and not end.sent) for end in chain(sums, *ends)
        ),
    )
    for both, totals in zip(ends, stated, strict=True):
        seen = list(zip(both, (near, far or near), strict=False))
        if None in connection_of(both[0]):
            # Two ends without ports would pass for two connections. The totals are of both.
            seen = [max(seen, key=lambda end: (len(end[0].samples or ()), bool(end[0].sending)))]
        for stream, run in seen:
            facts = _facts(next(ids), stream, run, near)
            yield Flow(facts, _samples(stream, run, job), job=job, stated=totals)


def _job(near: Run, far: Run | None, sending: bool) -> Job:
    settings = near.settings
    # An end that states nothing is taken to be like the other. iperf3 sets both ends' buffers.
    far_settings = far.settings if far else settings
    near_load = _load(settings.local_cpu, settings.version, len(near.streams))
    far_version = far_settings.version or settings.version
    far_load = _load(settings.remote_cpu, far_version, len(near.streams))
    sender, receiver = (near_load, far_load) if sending else (far_load, near_load)
    at_sender, at_receiver = (settings, far_settings) if sending else (far_settings, settings)
    send_bytes = at_sender.send_buffer_bytes or settings.send_buffer_bytes
    receive_bytes = at_receiver.receive_buffer_bytes or settings.receive_buffer_bytes
    return Job(
        target_bps=settings.target_bps,
        socket_buffer_bytes=send_bytes if sending else receive_bytes,
        sender_cpu_share=sender.share,
        receiver_cpu_share=receiver.share,
        sender_kernel_share=sender.kernel_share,
        receiver_kernel_share=receiver.kernel_share,
        sender_threads=sender.threads,
        receiver_threads=receiver.threads,
        pacing_cap_bps=settings.pacing_cap_bps or None,
        send_buffer_bytes=send_bytes,
        receive_buffer_bytes=receive_bytes,
        congestion_control=settings.sender_congestion,
        block_bytes=settings.block_bytes,
        zerocopy=settings.zerocopy,
    )


class _Load(NamedTuple):
    share: float | None = None
    kernel_share: float | None = None
    threads: int | None = None


def _load(cpu: Cpu | None, version: tuple[int, ...], streams: int) -> _Load:
    if cpu is None:
        return _Load()
    is_threaded = version >= THREADED_VERSION or cpu.total > MOST_PERCENT_OF_ONE_THREAD
    threads = streams if is_threaded else 1
    kernel_share = None if cpu.system is None else cpu.system / 100 / threads
    return _Load(cpu.total / 100 / threads, kernel_share, threads)


def _facts(flow_id: int, stream: Stream, run: Run, near: Run) -> FlowFacts:
    settings = near.settings
    congestion = settings.sender_congestion if stream.sending else settings.receiver_congestion
    return FlowFacts(
        id=flow_id,
        local_address=stream.local.host,
        local_port=stream.local.port,
        remote_address=stream.remote.host,
        remote_port=stream.remote.port,
        is_server=run.is_server,
        pid=run.settings.pid,
        comm=run.settings.program,
        congestion_control=congestion,
        dscp=settings.dscp,
        send_buffer_fixed=True if run.settings.send_buffer_bytes else None,
        receive_buffer_fixed=True if run.settings.receive_buffer_bytes else None,
        joined_late=stream.start_omitted,
        ending="closed" if run.completed else None,
    )


def _series(stream: Stream) -> Series:
    assert stream.samples is not None
    return stream.samples.series()


def _samples(stream: Stream, run: Run, job: Job) -> Series:
    series = _series(stream)
    if not stream.sending:
        received = {"time_s": series["time_s"], "received_bytes": series["acked_bytes"]}
        buffer = {"receive_buffer_bytes": job.receive_buffer_bytes or np.nan}
        return Series.of(SOCKET, {**received, **buffer})
    if job.mss_bytes or series.has("cwnd_segments"):
        # An assumed MSS only turns a window in bytes into segments, so it cancels out.
        series["mss_bytes"][:] = job.mss_bytes or USUAL_MSS_BYTES
        series["cwnd_segments"][:] /= series["mss_bytes"]
    if handshake_us := run.settings.handshake_rtt_us:
        series["min_rtt_us"][:] = np.fmin.accumulate(np.fmin(series["srtt_us"], handshake_us))
    if not series.highest("peer_window_bytes"):
        series["peer_window_bytes"][:] = np.nan  # kernels before 5.4 have no figure, and give 0
    series["send_buffer_bytes"][:] = job.send_buffer_bytes or np.nan
    series["pacing_cap_bps"][:] = job.pacing_cap_bps or np.nan
    return series
