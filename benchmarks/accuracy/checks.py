"""Whether a run counts, judged by the tool's and the lab's own numbers and never by a verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean

from tcpdiag.lab.experiment import Outcome
from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios import HEALTHY

# Below this share of the path's capacity, a healthy twin could hardly be as slow.
_CLEARLY_SLOW_SHARE = 0.6
# Two runs of one plan differ by about this much.
_FASTER = 1.05
# A draw that is disturbed this often is kept as it is: leaving it out would flatter the result.
MOST_RUNS = 3


@dataclass(frozen=True)
class Bite:
    bit: bool
    check: str
    twin_bps: float | None = None
    all_on_bad_leg: bool = False


def undisturbed(run: Callable[[], Outcome], most_runs: int = MOST_RUNS) -> tuple[Outcome, int]:
    """A run that the machine did not spoil, and how many had to be repeated."""
    reruns = 0
    while (outcome := run()).relay.disturbed and reruns + 1 < most_runs:
        print(f"  disturbed, so run again: {outcome.relay}", flush=True)
        reruns += 1
    return outcome, reruns


def _against_twin(plan: Plan, outcome: Outcome, run_twin: Callable[[], float]) -> Bite:
    goodput_bps = outcome.measured.goodput_bps or 0
    if goodput_bps <= _CLEARLY_SLOW_SHARE * plan.capacity_bps:
        return Bite(True, "far below capacity")
    twin_bps = run_twin()
    return Bite(twin_bps > _FASTER * goodput_bps, "healthy twin", twin_bps)


def _between_legs(plan: Plan, outcome: Outcome, run_twin: Callable[[], float]) -> Bite:
    """The good streams may take up what the bad ones leave, so they are the twins."""
    rates, bad_ports = outcome.measured.stream_bps, outcome.firewall.bad_leg_ports
    bad = [rate for port, rate in rates.items() if port in bad_ports]
    good = [rate for port, rate in rates.items() if port not in bad_ports]
    if not bad:
        return Bite(False, "no stream took the bad leg")
    if good:
        return Bite(mean(good) > _FASTER * mean(bad), "streams on the good legs")
    whole = _against_twin(plan, outcome, run_twin)
    return Bite(whole.bit, whole.check, whole.twin_bps, all_on_bad_leg=True)


def bite(cause: str, healthy: Plan, outcome: Outcome, run_twin: Callable[[], float]) -> Bite:
    """Did the fault bite? `run_twin` costs a whole transfer, so it is called only when in doubt."""
    if cause == HEALTHY:
        return Bite(True, "no fault")
    if cause == "route-change":  # a shorter route need cost no rate
        return Bite(outcome.relay.stepped > 0, "packets took the new route")
    if cause in ("mtu-blackhole", "connection-cut"):  # the tool may not live to report a rate
        return Bite(outcome.firewall.hits > 0, "the firewall stopped packets")
    if cause == "bad-leg":
        return _between_legs(healthy, outcome, run_twin)
    return _against_twin(healthy, outcome, run_twin)
