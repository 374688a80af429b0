"""Healthy paths drawn at random, for the scenarios to add their faults to."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tcpdiag.lab.plan import ETHERNET_FRAMING_BYTES, Plan

CONGESTION_CONTROLS = ("cubic", "reno", "bbr")
# For faults that BBR mostly shrugs off.
MOSTLY_LOSS_BASED = ("cubic", "reno") * 4 + ("bbr",)
STREAM_COUNTS = (1, 1, 1, 1, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16)
RUN_S = 10
LOWEST_BPS = 10e6
LOSS_BASED = ("cubic", "reno")
# What two cores carry cleanly beside two captures and tcpdump, by MTU.
_HIGHEST_BPS = {1500: 300e6, 9000: 900e6}
# A jumbo frame takes over a millisecond to send below this.
_LOWEST_JUMBO_BPS = 60e6
# A plateau this near an Ethernet rate would truly be ambiguous.
_ETHERNET_MARGIN = 0.06
_LONGEST_QUEUE_S = 0.3
# Less would be a shallow buffer: a sender's bursts last a few milliseconds.
_SHORTEST_QUEUE_S = 0.005
# iperf3 opens its streams one round trip after another.
_LONGEST_IPERF3_OPENING_S = 0.6


@dataclass(frozen=True)
class Twins:
    healthy: Plan
    faulty: Plan
    mechanism: str = ""
    causes: tuple[str, ...] = ()  # of two faults, the one that costs more first
    seconds: float = RUN_S


class Dice(random.Random):
    def spread(self, low: float, high: float) -> float:
        """Each factor of ten is as likely as the next."""
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def chance(self, share: float) -> bool:
        return self.random() < share

    def bite(self) -> float:
        """The share of the path's capacity that a fault should leave."""
        return self.spread(0.06, 0.7)

    def capped_bps(self, plan: Plan) -> float:
        while near_ethernet(rate_bps := plan.rate_bps * self.bite()):
            pass
        return round(rate_bps, -4)


Draw = Callable[[Dice], Twins]


def near_ethernet(rate_bps: float) -> bool:
    # On the wire a full frame takes this much longer than a shaper counts.
    wire_bps = rate_bps * (1 + ETHERNET_FRAMING_BYTES / 1514)
    return any(abs(wire_bps / speed - 1) < _ETHERNET_MARGIN for speed in (1e7, 1e8, 1e9))


def with_queue(plan: Plan, bdps: float) -> Plan:
    queue_s = min(max(bdps * plan.rtt_s, _SHORTEST_QUEUE_S), _LONGEST_QUEUE_S)
    fewest_bytes = (16 + 4 * plan.streams) * plan.frame_bytes
    return replace(plan, queue_bytes=max(round(plan.rate_bps / 8 * queue_s), fewest_bytes))


def _any_path(dice: Dice, congestion_control: str, streams: int) -> Plan:
    mtu = 9000 if dice.chance(0.25) else 1500
    rate_bps = dice.spread(_LOWEST_JUMBO_BPS if mtu == 9000 else LOWEST_BPS, _HIGHEST_BPS[mtu])
    # Half are spread evenly, since long paths are where transfers suffer.
    rtt_s = dice.spread(0.001, 0.15) if dice.chance(0.5) else dice.uniform(0.001, 0.15)
    iperf3 = dice.chance(0.7) and streams * rtt_s < _LONGEST_IPERF3_OPENING_S
    plan = Plan(
        rate_bps=round(rate_bps, -5),
        rtt_s=round(rtt_s, 4),
        bottleneck=dice.choice(("tbf", "htb", "relay", "relay")),
        burst_bytes=max(2 * (mtu + 14), round(rate_bps / 8 * dice.spread(0.0004, 0.004))),
        jitter_s=round(rtt_s * dice.spread(0.01, 0.1), 5) if dice.chance(0.4) else 0,
        mtu=mtu,
        ipv6=dice.chance(0.35),
        seed=dice.getrandbits(31),
        tool="iperf3" if iperf3 else "mover",
        client="receiver" if dice.chance(0.3) else "sender",
        streams=streams,
        congestion_control=congestion_control,
        offload=dice.chance(0.6),
    )
    return with_queue(plan, dice.spread(0.6, 2.5))


def path(
    dice: Dice,
    suits: Callable[[Plan], bool] = lambda _: True,
    *,
    congestion_controls: Sequence[str] = CONGESTION_CONTROLS,
    streams: Sequence[int] = STREAM_COUNTS,
) -> Plan:
    """A healthy path on which the fault to come has room to bite."""
    congestion_control = dice.choice(congestion_controls)
    while True:
        plan = _any_path(dice, congestion_control, dice.choice(streams))
        if not near_ethernet(plan.rate_bps) and suits(plan):
            return plan
