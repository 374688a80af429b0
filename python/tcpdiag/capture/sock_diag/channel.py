"""The netlink sockets. They stay with the namespace that they were opened in."""

import errno
import socket
import struct
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from tcpdiag.capture.rtnetlink import attribute
from tcpdiag.capture.sock_diag.wire import (
    REQUESTED_ATTRIBUTES,
    Answers,
    Sockets,
    State,
    info_fields,
)

_NETLINK_SOCK_DIAG = 4
# Unlike its successor, this request covers IPv4 and IPv6 in one walk of the kernel's table.
_TCPDIAG_GETSOCK = 18
_DUMP = 0x301
_REQUEST = struct.Struct("=IHH8x3xB48xI4x")  # length, type, flags; attributes, states
_STATES = sum(1 << state for state in State if state != State.CLOSE)
_DESTROY_GROUPS = 0b0101  # of TCP, over IPv4 and IPv6
_BYTECODE, _JUMP, _LOCAL_AT_LEAST, _REMOTE_AT_LEAST = 1, 1, 2, 4
_STEP = struct.Struct("=BBH")  # code, bytes to skip if it holds, and if not
_MOST_KERNEL_PORT_RANGES = 64
_DATAGRAM_BYTES = 1 << 15  # the kernel fills no more
_TIMEOUT_S = 5.0
# Some 6,000 closings. Without CAP_NET_ADMIN, net.core.rmem_max caps it.
_QUEUE_BYTES = 4 << 20
_SO_RCVBUFFORCE, _SO_MEMINFO = 33, 55
_DROPS = struct.Struct("=32xI")


class Channel:
    """Raises OSError."""

    def __init__(self, ports: Sequence[tuple[int, int]], epoch_s: float) -> None:
        self._epoch_s = epoch_s
        is_short = 0 < len(ports) <= _MOST_KERNEL_PORT_RANGES
        self._port_filter = attribute(_BYTECODE, port_program(ports)) if is_short else b""
        self._closed = Answers()
        self.lost_closings = 0
        with socket.socket() as unused:
            self.fields = info_fields(len(unused.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 1024)))
        with ExitStack() as stack:
            self._dumps = stack.enter_context(_open())
            self._dumps.settimeout(_TIMEOUT_S)
            self._closings = stack.enter_context(_open())
            self.hears_closings = self._subscribe()
            self._sockets = stack.pop_all()

    def _subscribe(self) -> bool:
        self._closings.setblocking(False)
        for option in socket.SO_RCVBUF, _SO_RCVBUFFORCE:
            with suppress(PermissionError):
                self._closings.setsockopt(socket.SOL_SOCKET, option, _QUEUE_BYTES)
        try:
            self._closings.bind((0, _DESTROY_GROUPS))
        except OSError:  # before Linux 4.2, or under a security policy
            return False
        return True

    def close(self) -> None:
        self._sockets.close()

    def dump(self, *, on_any_port: bool = False) -> Sockets:
        """Every connection and listener."""
        body = b"" if on_any_port else self._port_filter
        header = _REQUEST.size + len(body), _TCPDIAG_GETSOCK, _DUMP
        self._dumps.send(_REQUEST.pack(*header, REQUESTED_ATTRIBUTES, _STATES) + body)
        answers = Answers()
        while not answers.add(self._dumps.recv(_DATAGRAM_BYTES), time.monotonic() - self._epoch_s):
            pass
        return answers.sockets()

    def listen(self, most: int) -> int:
        """Takes in the sockets that were destroyed, up to `most`, and tells how many there were."""
        time_s, before = time.monotonic() - self._epoch_s, len(self._closed)
        for _ in range(most):
            try:
                self._closed.add(self._closings.recv(_DATAGRAM_BYTES), time_s)
            except BlockingIOError:
                break
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                self.lost_closings += 1
        if self.lost_closings:
            with suppress(OSError):  # before Linux 4.12 only the overflows can be counted
                memory = self._closings.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _DROPS.size)
                self.lost_closings = _DROPS.unpack(memory)[0]
        return len(self._closed) - before

    def take_closed(self) -> Sockets:
        closed, self._closed = self._closed, Answers()
        return closed.sockets()


def _open() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG)


def port_program(ports: Sequence[tuple[int, int]]) -> bytes:
    """Spares the kernel locking and describing other sockets. A jump to the very end accepts."""
    tests = [(code, *span) for span in ports for code in (_LOCAL_AT_LEAST, _REMOTE_AT_LEAST)]
    size = _STEP.size
    program = _STEP.pack(_JUMP, size, 2 * size)  # past the end, which rejects
    for code, low, high in tests:
        steps = [
            (code, 2 * size, 5 * size),
            (0, 0, low),
            (code + 1, 2 * size, 3 * size),  # at most
            (0, 0, high),
            (_JUMP, size, size + len(program)),
        ]
        program = b"".join(_STEP.pack(*step) for step in steps) + program
    return program
