"""The real relay between two packet sockets, which it takes for TAP devices."""

import json
import random
import socket
import struct
import subprocess
import time
from contextlib import ExitStack
from itertools import pairwise

import pytest

from tcpdiag.lab.relay import PROGRAM

ACK = 0x10


def arguments(settings):
    """Each but the relay's own is for the way onward, and a delay is for both."""
    for name, value in settings.items():
        ways = {"sequence_shift": [""], "delay_s": ["onward.", "back."]}.get(name, ["onward."])
        yield from (f"{way}{name}={value}" for way in ways)


class Wire:
    def __init__(self, stack, settings):
        pairs = [socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(2)]
        for end in (*pairs[0], *pairs[1]):
            stack.enter_context(end)
        (self.sender, near), (self.receiver, far) = pairs
        self.sender.settimeout(20)
        self.receiver.settimeout(20)
        taps = [near.fileno(), far.fileno()]
        command = [PROGRAM, *map(str, taps), *arguments(settings)]
        self.process = stack.enter_context(
            subprocess.Popen(command, pass_fds=taps, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )

    def carry(self, frames, arriving=None):
        for frame in frames:
            self.sender.send(frame)
        return [self.receiver.recv(2000) for _ in range(arriving or len(frames))]

    def counters(self):
        return json.loads(self.process.communicate()[0])


@pytest.fixture
def wire():
    with ExitStack() as stack:
        yield lambda **settings: Wire(stack, settings)


def numbered(count, size=100):
    return [bytes([number]).ljust(size, b"\0") for number in range(count)]


def checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return -total % 0xFFFF


def tcp_frame(ipv6, sequence=0, acknowledgment=0, ecn=0, port=1):
    """Its TCP checksum leaves out the pseudo-header, which no edit touches."""
    tcp = struct.pack("!HHIIBBH", port, 2, sequence, acknowledgment, 5 << 4, ACK, 99)
    tcp += struct.pack("!HH", checksum(tcp), 0)
    if ipv6:
        return bytes(12) + struct.pack("!HIHBB32x", 0x86DD, 6 << 28 | ecn << 20, 20, 6, 64) + tcp
    ip = struct.pack("!BBHIBB", 0x45, ecn, 40, sequence, 64, 6)
    return bytes(12) + b"\x08\0" + ip + struct.pack("!H8x", checksum(ip)) + tcp


def test_no_frame_arrives_before_its_delay(wire):
    path = wire(delay_s=0.05)
    began_s = time.monotonic()
    path.receiver.send(path.carry([b"ping"])[0])
    assert path.sender.recv(100) == b"ping"
    assert time.monotonic() - began_s >= 0.1


def test_jitter_keeps_the_order(wire):
    frames = numbered(100)
    assert wire(jitter_s=0.0005, rate_bps=1e6, queue_bytes=1e6).carry(frames) == frames


def test_reordering_changes_the_order_and_loses_nothing(wire):
    frames = numbered(100)
    arrived = wire(reorder_share=0.2, reorder_delay_s=0.2).carry(frames)
    assert arrived != frames
    assert sorted(arrived) == frames


def test_a_full_queue_drops_what_arrives(wire):
    path, frames = wire(rate_bps=4000, queue_bytes=150), numbered(10)
    assert path.carry(frames, arriving=2) == frames[:2]
    assert path.counters()["queue_drops"] == 8


@pytest.mark.parametrize("ipv6", [False, True])
def test_the_aqm_marks_in_place_of_dropping_where_it_may(wire, ipv6):
    path = wire(rate_bps=1e5, queue_bytes=1e6, aqm_target_s=0.005)
    arrived = path.carry([tcp_frame(ipv6, sequence, ecn=2) for sequence in range(80)])
    marked = [frame for frame in arrived if frame[15] >> (4 if ipv6 else 0) & 3 == 3]
    assert 0 < len(marked) == path.counters()["marks"] < 10
    assert ipv6 or all(checksum(frame[14:34]) == 0 for frame in marked)


@pytest.mark.parametrize("ipv6", [False, True])
def test_shifted_numbers_wrap_and_keep_a_valid_checksum(wire, ipv6):
    dice, shift = random.Random(1), 0xC0FFEE01
    path = wire(sequence_shift=shift)
    for _ in range(200):
        number = dice.getrandbits(32)
        onward = path.carry([tcp_frame(ipv6, sequence=number)])[0][-20:]
        path.receiver.send(tcp_frame(ipv6, acknowledgment=int.from_bytes(onward[4:8], "big")))
        back = path.sender.recv(200)[-20:]
        assert int.from_bytes(onward[4:8], "big") == (number + shift) % 2**32
        assert int.from_bytes(back[8:12], "big") == number
        assert checksum(onward) == checksum(back) == 0


def test_frames_too_short_to_edit_pass_unchanged(wire):
    frames = [tcp_frame(ipv6=False)[:size] for size in range(1, 54)]
    assert wire(sequence_shift=7).carry(frames) == frames


def acks(numbers, port=1):
    return [tcp_frame(False, acknowledgment=number, port=port) for number in numbers]


def test_a_stall_that_holds_delivers_all_in_order_once_it_ends(wire):
    began_s = time.monotonic()
    frames = numbered(20)
    assert wire(stall_s=0.2, release_bps=1e7).carry(frames) == frames
    assert time.monotonic() - began_s >= 0.2


def test_a_stall_that_drops_spares_what_comes_after_it(wire):
    # The bottleneck spaces the frames 0.1 s apart.
    path, frames = wire(rate_bps=8000, queue_bytes=1e6, stall_s=0.25), numbered(4)
    for frame in frames:
        path.sender.send(frame)
    arrived = [path.receiver.recv(200)]
    while arrived[-1] != frames[-1]:
        arrived.append(path.receiver.recv(200))
    stalled = path.counters()["stalled"]
    assert stalled > 0
    assert arrived == frames[stalled:]


def test_thinning_keeps_the_newest_ack_and_every_duplicate(wire):
    path = wire(delay_s=0.01, batch_s=0.3, merged_acks=3)
    assert path.carry(acks([1, 2, 3, 4, 5, 5, 5]), arriving=4) == acks([3, 5, 5, 5])


def test_each_connection_has_a_shaper_of_its_own(wire):
    path = wire(flow_rate_bps=8 * 54 / 0.1, flow_queue_bytes=80)
    first, second = acks(range(5), port=1), acks(range(5), port=3)
    assert path.carry(first + second, arriving=4) == [first[0], second[0], first[1], second[1]]
    assert path.counters()["queue_drops"] == 6


def test_a_connection_keeps_to_one_leg_and_longer_legs_deliver_later(wire):
    frames = [frame for port in range(20) for frame in acks(range(2), port)]
    arrived = wire(legs=2, leg_spread_s=0.2).carry(frames)
    legs = [frame[10] for frame in arrived]
    assert legs == sorted(legs)
    assert set(legs) == {0, 1}
    assert len({(frame[34:36], frame[10]) for frame in arrived}) == 20


def test_losses_come_in_runs(wire):
    path, frames = wire(burst_share=0.03, burst_packets=6), numbered(200)
    path.carry(frames, arriving=1)
    time.sleep(0.02)  # any run of losses is over by then
    for _ in range(20):
        path.sender.send(b"end")
        time.sleep(0.001)
    arrived = []
    while (frame := path.receiver.recv(200)) != b"end":
        arrived.append(frame[0])
    gaps = [later - earlier - 1 for earlier, later in pairwise(arrived) if later > earlier + 1]
    assert gaps
    assert sum(gaps) / len(gaps) >= 3
