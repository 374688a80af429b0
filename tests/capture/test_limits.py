"""What real senders are charged to, and what their arriving packets show."""

import socket
import struct
import threading
import time

import numpy as np
import pytest

from tcpdiag.model.columns import Limit
from tests.capture.bench import move, tcp_info

pytestmark = pytest.mark.kernel
NODELAY = (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
CUBIC = (socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
IN_SHAPED_CLASS = (socket.SOL_SOCKET, socket.SO_PRIORITY, 0x10001)
SOURCES = ["bpf", "sock_diag"]


def share(samples, limit):
    return samples.total(limit.column) / sum(samples.total(each.column) for each in Limit)


def while_gathering(watched, *jobs):
    threads = [threading.Thread(target=job) for job in jobs]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        watched.gather(0.01)


def write_write_read(client, server, think_s=0.0):
    for _ in range(8):
        client.send(bytes(20))
        client.send(bytes(200))
        server.recv(220, socket.MSG_WAITALL)
        server.send(bytes(50))
        client.recv(50)
        time.sleep(think_s)


@pytest.mark.parametrize("source", SOURCES)
def test_a_request_in_two_writes_waits_for_nagle_unless_that_is_off(bench, source):
    with bench.watching(interval_ms=10, source=source) as watched:
        held, free = bench.pair(5201), bench.pair(5202, options=[NODELAY])
        while_gathering(
            watched, lambda: write_write_read(*held), lambda: write_write_read(*free, 0.02)
        )
    held, free = (watched.flow(each[0].getsockname()[1]).samples for each in (held, free))
    # Each but the first request waits for an ACK that is delayed by 40 ms.
    assert held.total("limited_nagle_us") > 7 * 40_000 * 0.7
    assert free.total("limited_nagle_us") == 0


def test_time_between_requests_is_the_applications(bench):
    with bench.watching() as watched:
        client, server = bench.pair()
        write_write_read(client, server, think_s=0.03)
    samples = watched.flow(client.getsockname()[1]).samples
    assert samples.total("limited_nagle_us") > 0
    assert samples.total("limited_application_us") > 7 * 30_000 * 0.9


@pytest.mark.parametrize("source", SOURCES)
def test_a_slow_stream_that_writes_on_is_not_charged_to_nagle(bench, source):
    # Small packets take 6 ms each, so a write always finds an earlier one unacknowledged.
    bench.namespace.batch("tc", ["qdisc add dev lo root tbf rate 200kbit burst 200 limit 100kb"])
    held = []

    def trickle():
        for _ in range(200):
            client.send(bytes(10))
            held.append(tcp_info(client)["notsent_bytes"] > 0)
            time.sleep(0.002)

    with bench.watching(interval_ms=10, source=source) as watched:
        client, _ = bench.pair(options=[CUBIC])
        while_gathering(watched, trickle)
    assert np.mean(held) > 0.8
    assert share(watched.flow(client.getsockname()[1]).samples, Limit.NAGLE) < 0.1


@pytest.mark.parametrize("source", SOURCES)
def test_segments_without_payload_are_counted_as_the_kernel_counts_them(bench, source):
    with bench.watching(source=source) as watched:
        client, server = bench.pair()
        move(client, server, 1_000_000)
        move(server, client, 100_000)
    info = tcp_info(client)
    counted = watched.flow(client.getsockname()[1]).samples.last("ack_segments")
    assert counted == info["segs_in"] - info["data_segs_in"] > 5


def use_microsecond_timestamps(bench):
    """`ip route replace local 127.0.0.1 dev lo features tcp_usec_ts`, which an older ip lacks."""
    route = struct.pack("8BI", socket.AF_INET, 32, 0, 0, 255, 2, 254, 2, 0)
    route += struct.pack("HH4B HHI HHHHI", 8, 1, 127, 0, 0, 1, 8, 4, 1, 12, 8, 8, 12, 1 << 4)
    with bench.namespace.entered(), socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as netlink:
        netlink.send(struct.pack("IHHII", 16 + len(route), 24, 0x505, 0, 0) + route)
        if struct.unpack_from("i", netlink.recv(1024), 16)[0]:
            pytest.skip("this kernel has no microsecond timestamps")


@pytest.mark.parametrize("tick_us", [1000, 1])
def test_a_queue_raises_the_inbound_delay_only_at_the_end_that_it_leads_to(bench, tick_us):
    if tick_us == 1:
        use_microsecond_timestamps(bench)
    bench.namespace.batch("ip", ["link set lo gso_max_segs 1"])
    shaping = [
        "qdisc add dev lo root handle 1: htb",
        "class add dev lo parent 1: classid 1:1 htb rate 8mbit",
    ]
    bench.namespace.batch("tc", shaping)
    with bench.watching(interval_ms=10) as watched:
        client, server = bench.pair(options=[CUBIC, IN_SHAPED_CLASS])
        move(client, server, 200_000)
    assert bool(tcp_info(client)["options"] & 64) == (tick_us == 1)
    sender, receiver = watched.flow(client.getsockname()[1]).samples, watched.flow(5201).samples
    queue_us = np.ptp(sender.known("rtt_low_us"))
    assert queue_us > 8000
    assert np.ptp(receiver.known("inbound_delay_low_us")) == pytest.approx(queue_us, rel=0.4)
    delays_us = sender.known("inbound_delay_low_us")
    assert np.median(delays_us) - delays_us.min() < 1500


def test_no_inbound_delay_is_given_without_timestamps(bench):
    bench.namespace.set_sysctls({"net.ipv4.tcp_timestamps": 0})
    with bench.watching() as watched:
        move(*bench.pair(), 100_000)
    assert [flow.samples.has("inbound_delay_low_us") for flow in watched.trace.flows] == [False] * 2
