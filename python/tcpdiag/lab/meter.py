"""The course of a transfer by the two hosts' own counters, which owe nothing to tcpdiag."""

import json
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import BinaryIO

from tcpdiag.lab.network import NIC, Network
from tcpdiag.lab.plan import Plan

STEP_S = 0.1


@dataclass(frozen=True)
class Course:
    """Running totals, one for each step since the client started."""

    arrived_bytes: list[int] = field(default_factory=list)  # payload, if packets are full-size
    retransmitted: list[int] = field(default_factory=list)
    qdisc_drops: int = 0  # in all. TCP hears of them at once, and counts no retransmission.

    def _steps(self, from_s: float, to_s: float) -> tuple[int, int]:
        last = len(self.arrived_bytes) - 1
        return min(round(from_s / STEP_S), last), min(round(to_s / STEP_S), last)

    def rate_bps(self, from_s: float, to_s: float) -> float:
        first, last = self._steps(from_s, to_s)
        if last <= first:
            return 0
        return 8 * (self.arrived_bytes[last] - self.arrived_bytes[first]) / (last - first) / STEP_S

    def retransmissions(self, from_s: float, to_s: float) -> int:
        first, last = self._steps(from_s, to_s)
        return self.retransmitted[last] - self.retransmitted[first]

    def time_below_s(self, rate_bps: float, from_s: float, to_s: float) -> float:
        starts_s = [step * STEP_S for step in range(*self._steps(from_s, to_s))]
        return STEP_S * sum(self.rate_bps(each, each + STEP_S) < rate_bps for each in starts_s)


def _open(network: Network, role: str, table: str) -> BinaryIO:
    with network[role].entered():
        return Path("/proc/thread-self/net", table).open("rb", buffering=0)


def _rows(table: BinaryIO, label: str) -> list[list[str]]:
    table.seek(0)
    lines = (line.strip().partition(":") for line in table.read().decode().splitlines())
    return [values.split() for name, _, values in lines if name == label]


def follow(plan: Plan, network: Network, stopping: Event) -> Course:
    course, began_s = Course(), time.monotonic()
    with _open(network, "receiver", "dev") as devices, _open(network, "sender", "snmp") as snmp:
        while True:
            wire_bytes = int(_rows(devices, NIC)[0][0])
            course.arrived_bytes.append(wire_bytes * plan.mss_bytes // plan.frame_bytes)
            names, values = _rows(snmp, "Tcp")
            course.retransmitted.append(int(values[names.index("RetransSegs")]))
            if stopping.wait(began_s + STEP_S * len(course.retransmitted) - time.monotonic()):
                return replace(course, qdisc_drops=_qdisc_drops(network))


def _qdisc_drops(network: Network) -> int:
    qdiscs = json.loads(
        network["sender"].run(["tc", "-json", "-stats", "qdisc", "show", "dev", NIC])
    )
    return max((qdisc["drops"] for qdisc in qdiscs), default=0)
