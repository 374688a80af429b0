"""The quantities that plots draw, for some streams of one transfer on one grid."""

from collections.abc import Sequence

import numpy as np

from tcpdiag.model.series import Floats, Series
from tcpdiag.model.transfer import Stream
from tcpdiag.views.html.grid import Grid, highest, lowest, mean, ratio
from tcpdiag.views.html.plot import Colour, Line, Style

# Counters add up over every stream. Windows and RTTs come from this many, the largest.
MOST_STREAMS = 64


class Signals:
    def __init__(self, grid: Grid, streams: Sequence[Stream]) -> None:
        self.grid = grid
        self.streams = streams
        self.senders = [stream.sender.samples for stream in streams if stream.sender]
        self.receivers = [stream.receiver.samples for stream in streams if stream.receiver]

    def line(self, label: str, y: Floats, colour: Colour | int, style: Style = "line") -> Line:
        return Line(label, self.grid.times, y, colour, style)

    def band(self, label: str, low: Floats, high: Floats, colour: Colour) -> Line:
        both = np.isfinite(low + high)
        low, high = np.where(both, low, np.nan), np.where(both, high, np.nan)
        return Line(label, self.grid.times, high, colour, "band", low)

    def goodput_bps(self) -> Floats:
        return self.grid.goodput_bps(self.streams)

    def rate(self, ends: list[Series], counter: str) -> Floats:
        return self.grid.rate((series, counter) for series in ends)

    def timeouts_on(self, line: Line, colour: Colour) -> Line:
        """A dot on the line at each sample that counted a timeout."""
        ends = self.senders[:MOST_STREAMS]
        times = np.sort(
            np.concatenate([[], *(s["time_s"][1:][s.steps("timeouts") > 0] for s in ends)])
        )
        return Line(
            "timeout", times, np.interp(times, line.x, np.nan_to_num(line.y)), colour, "dots"
        )

    def at_sender(self, *names: str) -> Floats:
        """A row for each stream, of the first of these columns that it has."""
        return self.grid.levels(self.senders[:MOST_STREAMS], *names)

    def at_receiver(self, *names: str) -> Floats:
        return self.grid.levels(self.receivers[:MOST_STREAMS], *names)

    def flight_bytes(self) -> Floats:
        return self.at_sender("flight_high_bytes", "flight_bytes")

    def cwnd_bytes(self) -> Floats:
        return self.at_sender("cwnd_segments") * self.at_sender("mss_bytes")

    def offered_bytes(self) -> Floats:
        """The receiver's window, from whichever end was seen."""
        window = self.at_sender("peer_window_bytes", "peer_window_high_bytes")
        return window if np.isfinite(window).any() else self.at_receiver("receive_window_bytes")

    def rtt_ms(self) -> Floats:
        if not self.senders:
            sums, counts = (
                self.rate(self.receivers, name) for name in ("echo_rtt_sum_us", "echo_rtt_count")
            )
            return ratio(sums, counts) / 1000
        measured = ratio(
            self.rate(self.senders, "rtt_sum_us"), self.rate(self.senders, "rtt_count")
        )
        if np.isfinite(measured).any():
            return measured / 1000
        return mean(self.at_sender("srtt_us")) / 1000

    def rtt_low_ms(self) -> Floats:
        if not self.senders:
            return lowest(self.at_receiver("echo_rtt_low_us")) / 1000
        return lowest(self.at_sender("rtt_low_us", "srtt_us")) / 1000

    def rtt_high_ms(self) -> Floats:
        return highest(self.at_sender("rtt_high_us", "srtt_us")) / 1000


def stream_name(stream: Stream, number: int) -> str:
    """By the client's port, which is what tells parallel streams apart."""
    facts = stream.flow.facts
    if facts.is_server is None or facts.is_server != (stream.sender is not None):
        port = stream.sender_port
    else:
        port = stream.receiver_port
    return f"stream {number + 1}" if port is None else f"port {port}"
