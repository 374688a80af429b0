"""Choose the figures that a file itself states: the receiver's, where it has them."""

from dataclasses import replace

from tcpdiag.formats.throughput.runs import Interval, Run, Stream
from tcpdiag.model.trace import Stated

# Bytes that a send buffer may take although none is acknowledged: at once on a tuned host, and
# later from a slow writer.
MOST_BUFFERED_BYTES = 256 << 20
MOST_BUFFERED_LATER_BYTES = 4 << 20


def drop_placeholders(run: Run) -> bool:
    """iperf3 prints zeros for the other end's figures when they never reached it.

    A client that did get them has a real zero: nothing arrived. True if a client lacks them.
    """
    streams = [*run.streams.values(), *run.sums.values()]
    arrived = any(
        stream.sending and stream.received and stream.received.bytes for stream in streams
    )
    is_real = arrived or (
        run.heard_back
        and not (run.is_server or run.failed)
        and not any(_outran_its_buffer(stream, run) for stream in run.streams.values() or streams)
    )
    lacking = False
    for stream in streams:
        if stream.sent and not stream.sent.bytes and not stream.sending:
            stream.sent = None
        if stream.received and not stream.received.bytes and stream.sending and not is_real:
            stream.received, lacking = None, not run.is_server
    return lacking


def _outran_its_buffer(stream: Stream, run: Run) -> bool:
    """If so, some of what it wrote has arrived."""
    fixed_bytes = run.settings.send_buffer_bytes or 0
    if not stream.sending or not stream.sent:
        return False
    return stream.sent.bytes > max(fixed_bytes, MOST_BUFFERED_BYTES) or (
        stream.bytes - stream.first_bytes > max(fixed_bytes, MOST_BUFFERED_LATER_BYTES)
    )


def summary_of(ends: list[Stream]) -> Stated | None:
    """The summary lines of one stream or sum, from the one or two ends that printed any."""
    received = next((end.received for end in ends if end.received), None)
    sent = next((end.sent for end in ends if end.sent), None)
    best = received or sent
    if best is None:
        return None
    return replace(best.stated(), retransmitted_segments=(sent or best).retransmits)


def stream_totals(ends: list[Stream]) -> Stated:
    """A run that was cut short has no summary, so its intervals are added up."""
    counted = min(ends, key=lambda end: (end.last is None, bool(end.sending)))
    totals = summary_of(ends) or Interval(0, counted.seconds, counted.bytes).stated()
    if totals.retransmitted_segments is not None:
        return totals
    retransmits = next((end.retransmits for end in ends if end.sending), None)
    return replace(totals, retransmitted_segments=retransmits)


def job_totals(sums: list[Stream], streams: list[Stated]) -> Stated:
    counts = [stream.retransmitted_segments for stream in streams]
    retransmits = None if None in counts else sum(filter(None, counts))
    totals = summary_of(sums)
    if totals is None and len(streams) == 1:
        return streams[0]
    if totals is None:
        seconds = max(stream.seconds or 0 for stream in streams)
        totals = Interval(0, seconds, sum(stream.bytes or 0 for stream in streams)).stated()
    if totals.retransmitted_segments is not None:
        return totals
    return replace(totals, retransmitted_segments=retransmits)
