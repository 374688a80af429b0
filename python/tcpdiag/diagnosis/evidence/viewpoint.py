"""Restates what any source saw in the sender's terms, so that one set of rules serves all."""

import numpy as np

from tcpdiag.diagnosis.evidence.numbers import divided, running_median
from tcpdiag.model.columns import SOCKET
from tcpdiag.model.series import Floats, Series
from tcpdiag.model.transfer import Stream
from tcpdiag.model.units import USUAL_MSS_BYTES

LARGEST_UNSCALED_BYTES = 65535


def sender_view(stream: Stream) -> Series:
    if not stream.sender:
        return _from_arrivals(stream)
    return _from_writes(stream.sender.samples) if stream.sender.job else stream.sender.samples


def _from_arrivals(stream: Stream) -> Series:
    seen = stream.flow.samples
    mss = seen.last("mss_bytes") or USUAL_MSS_BYTES
    missing_bytes = seen["gap_bytes"]
    if seen.has("late_bytes"):
        missing_bytes = np.maximum.accumulate(missing_bytes - seen["late_bytes"])
    offered = seen["receive_window_bytes"]
    if stream.flow.facts.window_scaling is False:
        # The kernel's own idea of its window goes on growing past what it can announce.
        offered = np.minimum(offered, LARGEST_UNSCALED_BYTES)
    kept = ("time_s", "idle_us", "min_rtt_us", "local_drops", "drop_place", "inbound_delay_low_us")
    columns = {
        "mss_bytes": np.full(len(seen), mss),
        "acked_bytes": seen["received_bytes"],
        "delivered_segments": seen["received_segments"],
        "retransmitted_segments": missing_bytes / mss,
        "needless_segments": seen["duplicate_bytes"] / mss,
        "reorder_events": seen["late_bytes"] / mss,
        "loss_runs": seen["gaps"],
        "loss_clumps": seen["gap_clumps"],
        # An echo includes any time that the sender sat idle, so only the lowest is an RTT.
        "srtt_us": seen["echo_rtt_low_us"],
        "peer_window_bytes": offered,
        "unread_bytes": seen["unread_bytes"],
        "unread_us": seen["unread_us"],
    }
    return Series.of(SOCKET, columns | {name: seen[name] for name in kept})


def _from_writes(logged: Series) -> Series:
    """A tool's own log has what it wrote and its congestion window, which imply more."""
    view = Series(SOCKET, logged.rows.copy())
    window_bytes = view["cwnd_segments"][1:] * view["mss_bytes"][1:]
    written = view.steps("acked_bytes")
    if not view.has("srtt_us") and len(written) > 2:
        view["srtt_us"][1:] = 1e6 * _implied_rtt_s(window_bytes, written, view.steps("time_s"))
    # Only a timeout leaves a window of one segment, and each further one resends that segment.
    is_stuck = (written == 0) & (view["cwnd_segments"][1:] < 1.5)
    resent = np.nancumsum(view.steps("retransmitted_segments") * is_stuck)
    timeouts = 1 + resent - np.maximum.accumulate(resent * ~is_stuck)
    view["backoffs"][1:] = np.where(is_stuck, timeouts, np.where(window_bytes > 0, 0, np.nan))
    view["flight_bytes"][1:][is_stuck] = window_bytes[is_stuck]
    return view


def _implied_rtt_s(window_bytes: Floats, written: Floats, seconds: Floats) -> Floats:
    """Linux moves the congestion window only while it is used up, once in each round trip."""
    moves = running_median(np.where(np.abs(np.diff(window_bytes, prepend=np.nan)) > 0, 1.0, 0), 2)
    # Writes come in lumps of a third of the send buffer, so neighbouring intervals go together.
    flown, moved = (
        np.convolve(each, np.ones(3), "same") for each in (window_bytes * seconds, written)
    )
    has_flowed = running_median(np.where(written > 0, 1.0, 0), 2) * (written > 0)
    return running_median(divided(flown, moved * moves * has_flowed), 1)
