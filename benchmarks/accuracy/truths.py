"""Whether a run showed its faults as the causes are defined, by the lab's own counters.

On an untidy path a transfer may be slow for a reason that nobody drew, such as an early end of slow
start. So it is not enough that it was slow: it must have been slow in the way of its fault.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import mean

from tcpdiag.lab.experiment import Outcome
from tcpdiag.lab.mover import EARLY_ENDS
from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios import HEALTHY
from tcpdiag.lab.scenarios.draws import Twins
from tcpdiag.lab.scenarios.limits import limit_bps

Claims = Iterator[tuple[str, bool]]

_FULL_SHARE = 0.8
_SLOW_SHARE = 0.75
_SETTLING_S = 1.5
_FEWEST_LOSSES = 8
_SHORTEST_PAUSE_S = 0.5
_DELAYED_ACK_S = 0.03  # Linux waits for 40 ms, less a tick or two
# The share of its calculated limit that a transfer held by it reaches. What part of a buffer is
# window depends on the size of the packets.
_REACHED = {
    "receive-window": 0.65,
    "send-buffer": 0.6,
    "app-window": 0.65,
    "slow-sender": 0.65,
    "slow-receiver": 0.65,
}
_USUALLY_REACHED = 0.8
_LOSING = ("path-loss", "policer", "shallow-buffer", "reordering", "sack-broken")
_CLEARLY_MORE = 1.3


@dataclass(frozen=True)
class Run:
    pair: Twins
    outcome: Outcome

    @property
    def plan(self) -> Plan:
        return self.pair.faulty

    @property
    def end_s(self) -> float:
        """Until when all streams send."""
        return self.pair.seconds * (EARLY_ENDS[0] if self.plan.early_streams else 1)

    @property
    def drops(self) -> int:
        return self.outcome.firewall.hits + self.outcome.relay.burst_drops

    def share(self, from_s: float, to_s: float) -> float:
        return self.outcome.course.rate_bps(from_s, to_s) / self.pair.healthy.capacity_bps

    def leg_rates(self) -> tuple[list[float], list[float]]:
        """Of the streams on the bad leg, and of the others."""
        rates, bad_ports = self.outcome.measured.stream_bps, self.outcome.firewall.bad_leg_ports
        return (
            [rate for port, rate in rates.items() if port in bad_ports],
            [rate for port, rate in rates.items() if port not in bad_ports],
        )


def _held(cause: str, run: Run, from_s: float, to_s: float) -> Claims:
    """For a fault that holds all streams back, from one time to another."""
    plan, course = run.plan, run.outcome.course
    settled_s = min(from_s + _SETTLING_S, to_s - 1)
    if cause != "path-loss" or plan.congestion_control != "bbr":
        yield "stayed below capacity", 0 < run.share(settled_s, to_s) < _SLOW_SHARE
    if limit := limit_bps(cause, plan):
        reached = course.rate_bps(settled_s, to_s) / limit
        yield "ran at its limit", _REACHED.get(cause, _USUALLY_REACHED) < reached < 1.5
    if cause in _LOSING:
        last_s = to_s if plan.onset_s or plan.stall_s else run.pair.seconds
        third_s = (last_s - from_s) / 3
        starts_s = [from_s + number * third_s for number in range(3)]
        yield "kept retransmitting", all(course.retransmissions(s, s + third_s) for s in starts_s)
    if cause == "local-drops":
        yield "the sender's queue dropped packets", course.qdisc_drops >= _FEWEST_LOSSES
    if cause in ("path-loss", "policer"):
        yield "the fault dropped packets", run.drops >= _FEWEST_LOSSES


def _paused(run: Run, from_s: float, length_s: float) -> Claims:
    course, end_s = run.outcome.course, run.pair.seconds
    usual_bps = course.rate_bps(from_s - 1, from_s)
    idle_s = course.time_below_s(usual_bps / 20, from_s, end_s)
    yield "stopped for a while", idle_s >= _SHORTEST_PAUSE_S
    yield "went on afterwards", course.rate_bps(from_s + length_s, end_s) > usual_bps / 10
    if len(run.pair.causes) == 1:
        yield "ran well before", run.share(from_s - 0.5, from_s) > 0.5


def _slow_recovery(run: Run) -> Claims:
    course, end_s = run.outcome.course, run.pair.seconds
    yield "stayed below capacity", 0 < run.share(0, end_s) < 0.6
    yield "climbed for most of the run", run.share(0.6 * end_s, 0.7 * end_s) < _FULL_SHARE
    yield "kept climbing", run.share(end_s - 2, end_s) > 1.15 * run.share(2.5, 4.5)
    yield "lost nothing later", not course.retransmissions(3.5, end_s)
    yield "lost packets early", run.drops >= run.plan.early_losses


def _bad_leg(run: Run) -> Claims:
    bad, good = run.leg_rates()
    yield "streams took both kinds of leg", bool(bad and good)
    yield "the fault dropped packets", run.drops >= _FEWEST_LOSSES
    # The rates cover the whole run, and so also the time before a late fault.
    yield "the bad leg's were slower", mean(good) > (1.3 if run.plan.onset_s else 1.5) * mean(bad)


def _one_fault(cause: str, run: Run) -> Claims:
    plan, outcome, end_s = run.plan, run.outcome, run.pair.seconds
    if cause == HEALTHY:
        yield "filled the path", run.share(_SETTLING_S, end_s) > _FULL_SHARE
    elif cause == "route-change":
        yield "packets took the new route", outcome.relay.stepped > 0
        yield "ran well before", run.share(plan.fault_at_s - 1, plan.fault_at_s) > 0.6
    elif cause in ("mtu-blackhole", "connection-cut"):
        yield "the firewall stopped packets", outcome.firewall.hits > 0
    elif cause == "bad-leg":
        yield from _bad_leg(run)
    elif cause == "path-stalls":
        yield "packets met the stall", outcome.relay.stalled > 0
        yield from _paused(run, plan.stall_at_s, plan.stall_s)
    elif plan.freeze_s:
        yield from _paused(run, plan.freeze_at_s, plan.freeze_s)
    elif cause == "slow-recovery":
        yield from _slow_recovery(run)
    elif cause == "nagle-delay":
        exchange_s = 8 * plan.pattern_bytes * plan.streams / (outcome.measured.goodput_bps or 1e12)
        yield "each exchange waited", exchange_s > 2 * plan.rtt_s + _DELAYED_ACK_S
    else:
        yield from _held(cause, run, plan.onset_s, run.end_s)
    if cause == "reverse-path":
        yield "ACKs queued", outcome.relay.back_wait_s > max(plan.rtt_s / 2, 0.02)
        yield "data did not fill the path", run.share(end_s - 3, end_s) < _SLOW_SHARE
    if cause == "per-flow-limit" and plan.early_streams:
        left_bps = (plan.streams - plan.early_streams) * plan.flow_limit_bps
        last_bps = outcome.course.rate_bps(end_s - 1.3, end_s)
        yield "the last streams gained nothing", 0.6 < last_bps / left_bps < 1.2


def _one_then_another(run: Run) -> Claims:
    at_s, end_s = run.plan.onset_s, run.pair.seconds
    later_binds = at_s < end_s / 2
    steady, later = reversed(run.pair.causes) if later_binds else run.pair.causes
    yield from _held(steady, run, 0, at_s)
    yield from _held(later, run, at_s, end_s)
    before, after = run.share(_SETTLING_S, at_s), run.share(at_s + 0.5, end_s)
    yield "the later fault slowed it further", after < 0.6 * before
    gains = {steady: at_s * (1 - before), later: (end_s - at_s) * (before - after)}
    binding, other = run.pair.causes
    yield "the first cause cost more", gains[binding] > _CLEARLY_MORE * gains[other]


def _two_faults(run: Run) -> Claims:
    plan, (binding, other) = run.plan, run.pair.causes
    if other == "path-stalls":
        yield from _held(binding, run, 0, plan.stall_at_s)
        yield from _paused(run, plan.stall_at_s, plan.stall_s)
        yield "the first cause cost more", run.share(_SETTLING_S, plan.stall_at_s) < 0.55
    elif other == "bad-leg":
        yield from _bad_leg(run)
        bad, good = run.leg_rates()
        reached = mean(good) * plan.streams / (limit_bps(binding, plan) or 0)
        yield "the good streams ran at their limit", 0.55 < reached < 1.5
        yield "the first cause held most streams", len(good) >= 2 * len(bad)
    elif other == "link-speed":
        yield from _held(binding, run, 0, run.end_s)
        yield (
            "stayed below the port's rate",
            (run.outcome.measured.goodput_bps or 0) < 0.7 * plan.nic_bps,
        )
    else:
        yield from _one_then_another(run)


def unmet(pair: Twins, outcome: Outcome) -> str | None:
    """The first thing that the run should have shown and did not."""
    run = Run(pair, outcome)
    claims = _two_faults(run) if len(pair.causes) > 1 else _one_fault(pair.causes[0], run)
    return next((claim for claim, holds in claims if not holds), None)
