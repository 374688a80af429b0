"""States of a sender and what holds it back. Every source's decision is held to this table."""

from typing import NamedTuple

from tcpdiag.model.columns import Limit

MSS = 1000
BURST_SEGMENTS = 65


class State(NamedTuple):
    """Just before an ACK is processed. By default: much to send, and room in both windows."""

    cwnd_segments: int = 900
    peer_window_bytes: int = 2_000_000
    flight_bytes: int = 300_000
    sacked_segments: int = 0
    lost_segments: int = 0
    unsent_bytes: int = 500_000
    is_timing_out: bool = False
    is_buffer_full: bool = False
    waits_for_nagle: bool = False
    is_paced: bool = False  # by BBR, at 80 Mb/s, and its next packet is not due yet
    is_throttled: bool = False  # too much of it waits in this host's qdisc

    @property
    def unacked_segments(self):
        return -(-self.flight_bytes // MSS)

    @property
    def in_network_segments(self):
        return self.unacked_segments - self.sacked_segments - self.lost_segments


CLOSED = State(peer_window_bytes=0, flight_bytes=0)
WRITTEN_OUT = State(unsent_bytes=0)
HELD = State(flight_bytes=20, unsent_bytes=200)

VECTORS = {
    "idle": (WRITTEN_OUT._replace(flight_bytes=0), Limit.APPLICATION),
    "all is sent": (WRITTEN_OUT, Limit.APPLICATION),
    "all is sent, and just fills cwnd": (
        WRITTEN_OUT._replace(cwnd_segments=300),
        Limit.APPLICATION,
    ),
    "a stream's tail is held": (State(unsent_bytes=200), Limit.APPLICATION),
    "a trickle is held": (HELD, Limit.APPLICATION),
    "the rest of a request is held": (HELD._replace(waits_for_nagle=True), Limit.NAGLE),
    "the whole buffer is in flight": (WRITTEN_OUT._replace(is_buffer_full=True), Limit.SEND_BUFFER),
    "cwnd is full": (State(cwnd_segments=300), Limit.CWND),
    "cwnd and the buffer are full": (State(cwnd_segments=300, is_buffer_full=True), Limit.CWND),
    "cwnd is full for a tail": (State(cwnd_segments=300, unsent_bytes=200), Limit.CWND),
    "cwnd is full of a paced flow": (State(cwnd_segments=300, is_paced=True), Limit.CWND),
    "cwnd has less room than a burst": (State(cwnd_segments=360), Limit.CWND),
    "a third of a small cwnd is left": (State(cwnd_segments=30, flight_bytes=19_000), Limit.CWND),
    "recovery has cut cwnd": (State(cwnd_segments=200, sacked_segments=100), Limit.CWND),
    "only repairs wait": (WRITTEN_OUT._replace(cwnd_segments=200, lost_segments=9), Limit.CWND),
    "both windows are full": (State(300, 300_000), Limit.CWND),
    "both are full, by short segments": (State(300, 299_500, 299_500), Limit.CWND),
    "the peer's window is full": (State(peer_window_bytes=300_000), Limit.PEER_WINDOW),
    "it has less room than a burst": (State(peer_window_bytes=360_000), Limit.PEER_WINDOW),
    "a third of a small one is left": (State(900, 30_000, 19_000), Limit.PEER_WINDOW),
    "a hole keeps it full": (State(250, 300_000, sacked_segments=200), Limit.PEER_WINDOW),
    "it is closed": (CLOSED, Limit.PEER_WINDOW),
    "it is closed to a tail": (CLOSED._replace(unsent_bytes=200), Limit.PEER_WINDOW),
    "it closed on data in flight": (State(1, 0, is_timing_out=True), Limit.PEER_WINDOW),
    "a timeout": (State(1, lost_segments=299, is_timing_out=True), Limit.TIMEOUT),
    "a timeout of the last data": (WRITTEN_OUT._replace(is_timing_out=True), Limit.TIMEOUT),
    "paced": (State(is_paced=True), Limit.PACING),
    "paced, with the buffer full": (State(is_paced=True, is_buffer_full=True), Limit.PACING),
    "paced, near the end of cwnd": (State(cwnd_segments=340, is_paced=True), Limit.PACING),
    "throttled": (State(is_throttled=True), Limit.LOCAL_QUEUE),
    "throttled in recovery, with room for a burst in the smaller window": (
        State(60, 340_000, sacked_segments=290, is_throttled=True),
        Limit.LOCAL_QUEUE,
    ),
}
