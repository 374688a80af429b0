"""The lab's own transfer tool, for the habits of real tools that iperf3 lacks.

It runs as a script on the standard library alone, so that it starts quickly. Its one argument is
`Orders` as JSON. When time is up, a receiver prints the bytes that it read from each client port.
"""

import asyncio
import fcntl
import json
import mmap
import os
import random
import socket
import struct
import sys
import termios
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SO_MAX_PACING_RATE = 47
_MESSAGE = struct.Struct("!I32x")  # a grant of bytes, padded to the size of ssh's
_GRANTS_PER_WINDOW = 8
_DRAIN_S = 0.4  # after the sender stops, for what is still on its way
_DATAGRAM_BYTES = 1400
# The shares of the run at which the first and the last of the early streams end.
EARLY_ENDS = (0.45, 0.8)


class Orders(NamedTuple):
    sends: bool
    listens: bool
    address: str
    port: int
    seconds: float
    streams: int = 1
    delay_s: float = 0
    dscp: int = 0
    buffer_bytes: int = 0
    pacing_cap_bps: float = 0
    block_bytes: int = 65536
    pattern: str = "bulk"
    pattern_bytes: int = 0
    idle_s: float = 0
    varied_sizes: bool = False
    header_bytes: int = 0
    nagle: bool = False
    early_streams: int = 0
    congestion_control: str = ""  # in place of the route's
    hindered_from_s: float = 0  # when the pacing cap, sleeping or computing begins
    sleep_bps: float = 0  # sleep after each block, so as to keep to this rate
    cpu_bps: float = 0  # compute on each block, at this rate on a whole core
    file: str | None = None  # pass each block through this file, uncached
    cgroup: str | None = None
    udp_bps: float = 0


class Mover:
    """One thread serves all streams, so work on a block holds them all up."""

    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.block = mmap.mmap(-1, orders.block_bytes)  # page-aligned, as O_DIRECT needs
        self.received: Counter[int] = Counter()
        self.began_s = self.last_read_s = self.rested_until_s = 0.0
        self.began = asyncio.Event()
        self.unfiled_bytes = 0
        first, last = EARLY_ENDS
        step = (last - first) / max(orders.early_streams - 1, 1)
        self.early_ends = [first + step * number for number in range(orders.early_streams)]
        self.file = None
        if orders.file:
            self.file = os.open(orders.file, os.O_RDWR | os.O_CREAT | os.O_DIRECT)
            os.pwrite(self.file, self.block, 0)

    def open_socket(self, kind: int = socket.SOCK_STREAM) -> socket.socket:
        orders = self.orders
        ipv6 = ":" in orders.address
        made = socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET, kind)
        made.setblocking(False)
        if ipv6:
            made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, orders.dscp << 2)
        else:
            made.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, orders.dscp << 2)
        if orders.buffer_bytes:
            option = socket.SO_SNDBUF if orders.sends else socket.SO_RCVBUF
            made.setsockopt(socket.SOL_SOCKET, option, orders.buffer_bytes)
        if orders.early_streams:  # or what waits in its buffer would keep a stream going
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * orders.block_bytes)
        if not orders.hindered_from_s:
            self.cap(made)
        if orders.pattern != "bulk" and not orders.nagle:
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return made

    def cap(self, stream: socket.socket) -> None:
        if rate_bps := self.orders.pacing_cap_bps:
            stream.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, int(rate_bps / 8))

    def running(self, share: float = 1) -> bool:
        return not self.began_s or time.monotonic() < self.began_s + share * self.orders.seconds

    async def work_on(self, size: int) -> None:
        orders = self.orders
        hindered = time.monotonic() >= self.began_s + orders.hindered_from_s
        if orders.sleep_bps and hindered:
            # Oversleeping is made up for, but time lost to the network is not.
            now_s = time.monotonic()
            self.rested_until_s = max(self.rested_until_s, now_s - 0.002)
            self.rested_until_s += 8 * size / orders.sleep_bps
            time.sleep(max(0, self.rested_until_s - now_s))
        if orders.cpu_bps and hindered:
            until_s = time.thread_time() + 8 * size / orders.cpu_bps
            while time.thread_time() < until_s:
                sum(range(500))
        self.unfiled_bytes += size
        if self.file is not None and self.unfiled_bytes >= orders.block_bytes:
            self.unfiled_bytes -= orders.block_bytes
            (os.preadv if orders.sends else os.pwritev)(self.file, [self.block], 0)
        await asyncio.sleep(0)  # the other streams' turn

    async def write(self, stream: socket.socket, size: int, share: float = 1) -> None:
        while size and self.running(share):
            part = memoryview(self.block)[:size]
            await self.work_on(len(part))
            await asyncio.get_running_loop().sock_sendall(stream, part)
            size -= len(part)

    async def send(self, stream: socket.socket) -> None:
        orders, loop = self.orders, asyncio.get_running_loop()
        if orders.pattern in ("credit", "request"):
            while self.running():
                grant = await loop.sock_recv(stream, _MESSAGE.size)
                if len(grant) < _MESSAGE.size:
                    return
                await self.write(stream, orders.header_bytes)
                await self.write(stream, _MESSAGE.unpack(grant)[0] - orders.header_bytes)
        elif orders.pattern == "bursts":
            while self.running():
                await self.write(stream, orders.pattern_bytes)
                while any(fcntl.ioctl(stream, termios.TIOCOUTQ, bytes(4))):
                    await asyncio.sleep(0.005)
                await asyncio.sleep(orders.idle_s)
        else:
            share = self.early_ends.pop() if self.early_ends else 1
            await self.write(stream, orders.pattern_bytes or sys.maxsize, share)
        stream.shutdown(socket.SHUT_WR)
        while await loop.sock_recv(stream, 4096):
            pass

    async def receive(self, stream: socket.socket) -> None:
        orders, loop = self.orders, asyncio.get_running_loop()
        client_port = (stream.getpeername() if orders.listens else stream.getsockname())[1]
        grant_bytes = {
            "credit": orders.pattern_bytes // _GRANTS_PER_WINDOW,
            "request": orders.pattern_bytes,
        }.get(orders.pattern)
        owed = orders.pattern_bytes
        while True:
            if grant_bytes and owed >= grant_bytes:
                if orders.varied_sizes:
                    owed = grant_bytes = round(orders.pattern_bytes * 4 ** random.uniform(-1, 1))
                await loop.sock_sendall(stream, _MESSAGE.pack(owed))
                owed = 0
            size = await loop.sock_recv_into(stream, self.block)
            if not size:
                return
            owed += size
            self.received[client_port] += size
            self.last_read_s = time.monotonic()
            await self.work_on(size)

    async def serve(self, stream: socket.socket) -> None:
        if not self.began_s:
            self.began_s = time.monotonic()
            self.began.set()
            if self.orders.cgroup:
                Path(self.orders.cgroup, "cgroup.procs").write_text(str(os.getpid()))
        if self.orders.hindered_from_s:
            asyncio.get_running_loop().call_later(self.orders.hindered_from_s, self.cap, stream)
        if name := self.orders.congestion_control:
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, name.encode())
        with stream, suppress(OSError):  # some faults break the connection
            await (self.send if self.orders.sends else self.receive)(stream)

    async def connect(self) -> None:
        while self.running():
            stream = self.open_socket()
            target = (self.orders.address, self.orders.port)
            await asyncio.get_running_loop().sock_connect(stream, target)
            await self.serve(stream)
            if self.orders.pattern != "files":
                return

    async def listen(self) -> None:
        orders = self.orders
        with self.open_socket() as listener:
            listener.bind((orders.address, orders.port))
            listener.listen(128)
            served: list[asyncio.Task[None]] = []
            while orders.pattern == "files" or len(served) < orders.streams:
                stream, _ = await asyncio.get_running_loop().sock_accept(listener)
                served.append(asyncio.create_task(self.serve(stream)))
        await asyncio.gather(*served)

    async def time_limit(self) -> None:
        await self.began.wait()
        await asyncio.sleep(self.orders.seconds + _DRAIN_S)

    async def connect_all(self) -> None:
        await asyncio.gather(*(self.connect() for _ in range(self.orders.streams)))

    async def move(self) -> None:
        work = self.listen() if self.orders.listens else self.connect_all()
        tasks = [asyncio.create_task(work), asyncio.create_task(self.time_limit())]
        finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finished.pop().result()
        seconds = max(self.last_read_s - self.began_s, self.orders.seconds)
        print(json.dumps({"seconds": seconds, "bytes_by_port": self.received}), flush=True)
        await tasks[0]  # leaving with data on its way would reset the connections

    def flood(self) -> None:
        """Send UDP at a steady rate, whatever becomes of it."""
        orders = self.orders
        self.began_s, sent = time.monotonic(), 0
        with self.open_socket(socket.SOCK_DGRAM) as outlet:
            while self.running():
                while 8 * sent < (time.monotonic() - self.began_s) * orders.udp_bps:
                    with suppress(BlockingIOError):
                        outlet.sendto(self.block[:_DATAGRAM_BYTES], (orders.address, orders.port))
                    sent += _DATAGRAM_BYTES
                time.sleep(0.0005)


def main() -> None:
    mover = Mover(Orders(**json.loads(sys.argv[1])))
    time.sleep(mover.orders.delay_s)
    if mover.orders.udp_bps:
        mover.flood()
    else:
        asyncio.run(mover.move())


if __name__ == "__main__":
    main()
