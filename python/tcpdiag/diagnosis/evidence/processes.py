"""What the process at one end spends its time on."""

from dataclasses import dataclass
from typing import Literal

from tcpdiag.diagnosis.evidence.bottleneck import unless_full
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import NAN, known, or_else, ratio
from tcpdiag.diagnosis.evidence.sign import UNIQUE, grade, once, sign
from tcpdiag.diagnosis.evidence.windows import reader_lags, unread_share
from tcpdiag.model.budget import Holder
from tcpdiag.model.trace import Flow

# A thread that runs or waits for a core this much of the time has none to spare.
_SATURATED = 0.85
# A cause of waiting that takes this much of the time is what slows the process.
TELLING_WAIT = 0.3
# Some kernels count softirq time apart from the thread that it interrupts. Then the two add up.
_CORE_FILLED = (0.9, 1.1)
# Any process lets its socket wait for this share of the time.
_KEEPS_UP = 0.05

State = Literal["cpu", "cgroup", "disk", "sleeping"]


@dataclass(frozen=True)
class Process:
    """Shares of the time."""

    state: State | None  # None where too little was seen
    running: float
    runnable: float
    disk: float
    throttled: float
    softirq: float
    core: int | None


@once
def sending_process(case: Case) -> Process:
    return _process(case, case.sender, case.job.sender_cpu_share)


@once
def receiving_process(case: Case) -> Process:
    return _process(case, case.receiver, case.job.receiver_cpu_share)


def _process(case: Case, flow: Flow | None, stated_cpu_share: float | None) -> Process:
    readings = (
        flow.process.between(case.steady_from_s, case.to_s) if flow and flow.process else None
    )
    running, runnable, disk, throttled, softirq = (
        ratio(known(readings.total(name)), known(readings.total("time_s"))) if readings else NAN
        for name in ("running_s", "runnable_s", "disk_wait_s", "throttled_s", "softirq_s")
    )
    state: State | None = "sleeping" if running >= 0 else None
    running = or_else(running, known(stated_cpu_share))
    if throttled >= TELLING_WAIT:
        state = "cgroup"
    elif running + or_else(runnable, 0) >= _SATURATED or (
        softirq >= TELLING_WAIT and _CORE_FILLED[0] <= running + softirq <= _CORE_FILLED[1]
    ):
        state = "cpu"
    elif disk >= TELLING_WAIT:
        state = "disk"
    core = readings.last("core") if readings and state == "cpu" else None
    return Process(
        state, running, runnable, disk, throttled, softirq, None if core is None else int(core)
    )


def _has_no_time_to_spare(case: Case, process: Process, keeps_up: bool) -> float:
    """A busy process that is seen to keep up with its socket holds nothing back."""
    by_its_share = grade(process.running, _SATURATED - 0.1, _SATURATED + 0.1)
    is_busy = process.state != "sleeping" if process.state else by_its_share
    return NAN if is_busy > 0 and keeps_up else unless_full(case, is_busy)


@sign(UNIQUE, "the sending process waits for its core, its quota or its disk")
def sender_is_busy(case: Case) -> float:
    keeps_up = case.sees_socket and case.share(Holder.APPLICATION, Holder.SEND_BUFFER) < _KEEPS_UP
    return _has_no_time_to_spare(case, sending_process(case), keeps_up)


@sign(UNIQUE, "the receiving process waits for its core, its quota or its disk")
def receiver_is_busy(case: Case) -> float:
    keeps_up = unread_share(case) < _KEEPS_UP and not reader_lags(case) > 0
    return _has_no_time_to_spare(case, receiving_process(case), keeps_up and not case.is_ssh)
