"""The table that the hooks and sock_diag are held to, as packets."""

from dataclasses import replace

import pytest

from tcpdiag.model.columns import Limit
from tests.formats.pcap.wire import ACK, PSH, Packet, flow_of, handshake
from tests.limit_vectors import BURST_SEGMENTS, MSS, VECTORS

RTT_S, SCALE = 0.05, 5
SYN_OPTIONS = b"\x02\x04" + (MSS + 12).to_bytes(2, "big") + b"\x01\x01\x04\x02\x01\x03\x03\x05"
# Packets show no buffer, pacing or qdisc.
SEEN_AS = {
    Limit.SEND_BUFFER: Limit.APPLICATION,
    Limit.PACING: Limit.CWND,
    Limit.LOCAL_QUEUE: Limit.CWND,
}
# Only cwnd or the unsent bytes tell these from a state that has another limit.
LOOK_ALIKES = {
    "a stream's tail is held": "cwnd is full for a tail",
    "both windows are full": "the peer's window is full",
    "both are full, by short segments": "the peer's window is full",
    "throttled in recovery, with room for a burst in the smaller window": "a hole keeps it full",
}


def packets_of(state):
    """They lead to the state, which then lasts until an ACK at 1 s."""
    syn, *rest = handshake(RTT_S, syn_options=SYN_OPTIONS)
    window = state.peer_window_bytes >> SCALE
    packets = [replace(syn, syn_options=SYN_OPTIONS), *rest]
    packets.append(Packet(0.06, False, 0, 0, window=window))
    # The last of what an application wrote is pushed, and rarely fills its segment.
    is_last = not state.unsent_bytes or state.flight_bytes < MSS
    flight, burst = max(state.flight_bytes - (not state.unsent_bytes), 0), BURST_SEGMENTS * MSS
    for start in range(0, flight, burst):
        flags = ACK | PSH * (is_last and start + burst >= flight)
        packets.append(Packet(0.1, True, start, 0, min(burst, flight - start), flags))
    if state.sacked_segments or state.lost_segments:
        sacks = ((flight - max(state.sacked_segments, 1) * MSS, flight),)
        if not state.is_timing_out:
            packets.append(Packet(0.15, False, 0, 0, window=window, sacks=sacks))
            packets.append(Packet(0.151, True, 0, 0, MSS))
    if state.is_timing_out:
        packets.append(Packet(0.4, True, 0, 0, MSS))
    packets.append(Packet(1, False, 0, flight, window=window))
    if state.waits_for_nagle:
        packets.append(Packet(1.00002, True, flight, 0, state.unsent_bytes, ACK | PSH))
        packets.append(Packet(1.05, False, 0, flight + state.unsent_bytes, 50, window=window))
    return packets


@pytest.mark.parametrize("name", VECTORS)
def test_each_state_gets_its_limit(name):
    state, limit = VECTORS[name][0], VECTORS[LOOK_ALIKES.get(name, name)][1]
    samples = flow_of(packets_of(state)).samples
    assert samples["limit"][samples["time_s"].searchsorted(1 - 1e-6)] == SEEN_AS.get(limit, limit)
