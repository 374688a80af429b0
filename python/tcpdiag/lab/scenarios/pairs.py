"""Two faults at once, each of which leaves a trace.

The first cause holds the transfer for longer, and mending it alone would gain more.
"""

from dataclasses import replace

from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios.draws import LOSS_BASED, Dice, Twins, path
from tcpdiag.lab.scenarios.interruptions import with_outage
from tcpdiag.lab.scenarios.limits import held_to
from tcpdiag.lab.scenarios.losses import loss_for

_WINDOWS = ("receive-window", "send-buffer", "app-window")
_STEADY = (*_WINDOWS, "pacing-cap", "slow-sender", "slow-receiver")


def _path(dice: Dice, streams: tuple[int, ...] = (1, 1, 1, 2, 4)) -> Plan:
    """Short enough for a window to follow a change within a second or so."""
    return path(
        dice,
        lambda plan: 0.01 < plan.rtt_s < 0.04 and plan.stream_bdp_bytes > 160 * plan.mss_bytes,
        congestion_controls=LOSS_BASED,
        streams=streams,
    )


def _one_then_another(dice: Dice, share: float, at_s: float) -> tuple[Plan, Plan, str, str]:
    base, steady = _path(dice), dice.choice(_STEADY)
    in_host = ("pacing-cap", "slow-sender") if steady in _WINDOWS[:2] else ()
    later = dice.choice(("path-loss", "policer", *in_host))
    plan = held_to(dice, base, steady, share * base.capacity_bps)
    plan = held_to(dice, plan, later, share * base.capacity_bps / dice.uniform(3, 5))
    if later in in_host:
        return base, replace(plan, host_fault_at_s=at_s, tool="mover"), steady, later
    return base, replace(plan, fault_at_s=at_s), steady, later


def limit_then_worse(dice: Dice) -> Twins:
    at_s = round(dice.uniform(2.5, 3.2), 2)
    base, plan, steady, later = _one_then_another(dice, dice.uniform(0.55, 0.68), at_s)
    return Twins(base, plan, causes=(later, steady))


def limit_with_bad_end(dice: Dice) -> Twins:
    at_s = round(dice.uniform(6.5, 7.2), 2)
    base, plan, steady, later = _one_then_another(dice, dice.uniform(0.25, 0.45), at_s)
    return Twins(base, plan, causes=(steady, later))


def limit_and_outage(dice: Dice) -> Twins:
    base, steady = _path(dice), dice.choice((*_STEADY[:-1], "path-loss", "policer"))
    plan = held_to(dice, base, steady, dice.uniform(0.2, 0.4) * base.capacity_bps)
    stalled = with_outage(dice, plan, holds=dice.chance(0.5), longest_s=1.4)
    return Twins(
        base, replace(stalled, stall_at_s=stalled.stall_at_s + 2), causes=(steady, "path-stalls")
    )


def limit_and_bad_leg(dice: Dice) -> Twins:
    base = path(
        dice,
        lambda plan: plan.rtt_s > 0.01 and plan.stream_bdp_bytes > 120 * plan.mss_bytes,
        congestion_controls=LOSS_BASED,
        streams=(6, 8, 12),
    )
    base, steady = (
        replace(base, legs=4),
        dice.choice(("receive-window", "send-buffer", "pacing-cap")),
    )
    rate_bps = dice.uniform(0.3, 0.45) * base.capacity_bps
    loss = loss_for(base, rate_bps / base.streams / dice.uniform(4, 6))
    plan = replace(held_to(dice, base, steady, rate_bps), loss_share=round(loss, 5))
    return Twins(base, plan, causes=(steady, "bad-leg"))


def limit_before_slow_port(dice: Dice) -> Twins:
    """The port holds nothing back yet, but the NIC tells of it, and it is the next limit."""
    base = path(
        dice,
        lambda plan: plan.rate_bps > 150e6 and plan.mtu == 1500 and 0.02 < plan.rtt_s < 0.06,
        congestion_controls=LOSS_BASED,
        streams=(1, 1, 2),
    )
    base = replace(base, nic_bps=1e9, nic_queue_s=base.rtt_s, offload=False, bottleneck="tbf")
    steady = dice.choice((*_WINDOWS, "path-loss"))
    plan = held_to(dice, replace(base, nic_bps=100e6), steady, dice.uniform(25e6, 50e6))
    return Twins(base, plan, causes=(steady, "link-speed"))
