"""What to say and do about a slow process."""

from dataclasses import dataclass

from tcpdiag.diagnosis.advice.tools import option
from tcpdiag.diagnosis.cause import facts
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.processes import TELLING_WAIT, Process
from tcpdiag.model.report import Evidence
from tcpdiag.model.units import format_share

# One that runs this much, and waits for a pipe or a peer in between, gains from less work too.
_BUSY = 0.5


@dataclass(frozen=True)
class Activity:
    sentence: str
    fix: str
    evidence: list[Evidence]


def activity(case: Case, process: Process, host: str) -> Activity:
    sentence, fix = _words(case, process, host)
    evidence = facts(
        ("process_state", process.state),
        ("on_cpu", process.running, "share"),
        ("waiting_for_cpu", process.runnable, "share"),
        ("waiting_for_disk", process.disk, "share"),
        ("cgroup_throttled", process.throttled, "share"),
        ("softirq_on_its_core", process.softirq, "share"),
        ("core", process.core),
    )
    return Activity(sentence, f"On {host}, {fix}.", evidence)


def _words(case: Case, process: Process, host: str) -> tuple[str, str]:
    rate_limit = f"a rate limit in the tool's options{option(case, 'rate')}"
    if process.state == "cgroup":
        return (
            f"Its cgroup throttles it {format_share(min(process.throttled, 1))} of the time.",
            "raise the CPU quota of its cgroup or container (cpu.max)",
        )
    if process.state == "cpu":
        return _saturated(case, process)
    if process.state == "disk":
        return (
            f"It waits for storage {format_share(min(process.disk, 1))} of the time.",
            "test the storage alone (`iostat -x 1`); use faster disks or more of them",
        )
    if process.state == "sleeping":
        return (
            f"It is on a CPU for {format_share(process.running)} of the time, and otherwise "
            "asleep.",
            f"{_less_work(case)}, and look for a slow pipe beside it"
            if process.running >= _BUSY
            else f"look for {rate_limit}, or a slow pipe beside it",
        )
    return (
        f"A recording on {host} of a few seconds or more would show what its process waits for.",
        f"check the tool's CPU use and its disk, and look for {rate_limit}",
    )


def _saturated(case: Case, process: Process) -> tuple[str, str]:
    sentence = f"Its core is saturated: it runs {format_share(min(process.running, 1))} of the time"
    if process.softirq >= TELLING_WAIT:
        softirq = format_share(min(process.softirq, 1))
        return (
            f"{sentence}, and softirq work takes {softirq} of that core.",
            "run it on another core than the NIC's interrupts, on the same NUMA node",
        )
    if process.runnable >= TELLING_WAIT:
        return (
            f"{sentence}, and waits behind other work for {format_share(process.runnable)}.",
            "give it a core of its own",
        )
    return f"{sentence}.", f"spread the work over more processes or threads, or {_less_work(case)}"


def _less_work(case: Case) -> str:
    how = option(case, "cpu") or " (zero-copy, a faster cipher, no compression)"
    return f"do less for each byte{how}"
