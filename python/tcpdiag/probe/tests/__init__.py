"""One file per test: the runs that it needs, and what they show."""

from typing import Protocol

from tcpdiag.model.trial import Trial
from tcpdiag.probe.result import Result
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests import (
    addresses,
    baseline,
    climb,
    directions,
    dscp,
    families,
    latency,
    ports,
    ramp,
    sizes,
    streams,
    windows,
)
from tcpdiag.probe.wishes import Wishes


class Test(Protocol):
    @property
    def NEEDS(self) -> tuple[str, ...]: ...  # the tests that give it its scale

    def next_trial(self, runs: Runs, wishes: Wishes) -> Trial | None: ...

    def result(self, runs: Runs) -> Result | None: ...


TESTS: dict[str, Test] = {
    "climb": climb,
    "baseline": baseline,
    "streams": streams,
    "sizes": sizes,
    "ports": ports,
    "ramp": ramp,
    "addresses": addresses,
    "families": families,
    "directions": directions,
    "dscp": dscp,
    "latency": latency,
    "windows": windows,
}
