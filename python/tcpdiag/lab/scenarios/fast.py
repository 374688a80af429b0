"""Several gigabits over a long path, where most real transfers run."""

from dataclasses import replace
from functools import partial

from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios.draws import (
    CONGESTION_CONTROLS,
    LOSS_BASED,
    Dice,
    Draw,
    Twins,
    with_queue,
)
from tcpdiag.lab.scenarios.interruptions import with_early_losses, with_outage
from tcpdiag.lab.scenarios.limits import held_to
from tcpdiag.lab.scenarios.narrows import ack_bps, with_flow_limit

_MTU = 9000
# As in the field. It takes a long run to tell so rare a loss from chance.
_LEG_LOSS = (0.0001, 0.0005)
_BAD_LEG_S = 30


def _path(
    dice: Dice,
    congestion_controls: tuple[str, ...] = CONGESTION_CONTROLS,
    streams: tuple[int, ...] = (1, 1, 2, 4, 8),
) -> Plan:
    rate_bps = round(dice.uniform(2.05e9, 2.6e9), -6)
    plan = Plan(
        fast=True,
        rate_bps=rate_bps,
        rtt_s=round(dice.uniform(0.02, 0.05), 4),
        burst_bytes=round(rate_bps / 8 * dice.uniform(0.002, 0.004)),
        mtu=_MTU,
        ipv6=dice.chance(0.35),
        seed=dice.getrandbits(31),
        client="receiver" if dice.chance(0.3) else "sender",
        streams=dice.choice(streams),
        congestion_control=dice.choice(congestion_controls),
        offload=True,
    )
    return with_queue(plan, dice.uniform(0.6, 1.2))


def _healthy(dice: Dice) -> Twins:
    plan = _path(dice)
    return Twins(plan, plan)


def _held(cause: str, dice: Dice) -> Twins:
    base = replace(_path(dice), block_bytes=262144)
    return Twins(base, held_to(dice, base, cause, dice.uniform(0.25, 0.7) * base.capacity_bps))


def _no_window_scaling(dice: Dice) -> Twins:
    base = _path(dice)
    return Twins(base, replace(base, window_scaling_removed_by="firewall"))


def _path_loss(dice: Dice) -> Twins:
    base = _path(dice, LOSS_BASED, streams=(1, 2, 4))
    return Twins(base, replace(base, loss_share=round(dice.spread(0.0005, 0.003), 5)))


def _bad_leg(dice: Dice) -> Twins:
    base = _path(dice, ("cubic",), streams=(4, 8, 8))
    base = replace(base, legs=2 if base.streams == 4 else dice.choice((2, 4)))
    loss = round(dice.spread(*_LEG_LOSS), 6)
    return Twins(base, replace(base, loss_share=loss), seconds=_BAD_LEG_S)


def _shallow_buffer(dice: Dice) -> Twins:
    base = replace(
        _path(dice, LOSS_BASED, (1, 2, 4)), ack_batch_s=round(dice.uniform(2, 4) / 1e3, 4)
    )
    queue_bytes = dice.randint(8, 24) * base.frame_bytes
    return Twins(base, replace(base, queue_bytes=queue_bytes, burst_bytes=8 * base.frame_bytes))


def _route_change(dice: Dice) -> Twins:
    base = _path(dice)
    new_rtt_s = round(base.rtt_s + dice.uniform(0.6, 1) * base.rtt_s, 4)
    return Twins(base, replace(base, new_rtt_s=new_rtt_s, fault_at_s=round(dice.uniform(3, 6), 2)))


def _path_stalls(dice: Dice) -> Twins:
    base = _path(dice)
    return Twins(base, with_outage(dice, base, holds=dice.chance(0.5)))


def _slow_recovery(dice: Dice) -> Twins:
    base = _path(dice, LOSS_BASED, streams=(1,))
    return Twins(base, with_early_losses(dice, base, dice.randint(1, 2)))


def _reverse_path(dice: Dice) -> Twins:
    base = _path(dice, streams=(1, 2))
    back_bps = round(ack_bps(base, base.capacity_bps * dice.uniform(0.05, 0.2)), -3)
    return Twins(base, replace(base, back_bps=back_bps, back_queue_s=0.4))


def _per_flow_limit(dice: Dice) -> Twins:
    base = _path(dice, streams=(3, 4, 6))
    base = replace(base, tool="mover", block_bytes=262144, early_streams=base.streams // 2)
    limit_bps = dice.uniform(0.3, 0.6) * base.rate_bps / base.streams
    return Twins(base, with_flow_limit(dice, base, limit_bps, policed=True))


_HELD = (
    "receive-window",
    "send-buffer",
    "app-window",
    "slow-sender",
    "slow-receiver",
    "pacing-cap",
    "policer",
)
DRAWS: dict[str, Draw] = {
    "path-full": _healthy,
    **{cause: partial(_held, cause) for cause in _HELD},
    "no-window-scaling": _no_window_scaling,
    "path-loss": _path_loss,
    "bad-leg": _bad_leg,
    "shallow-buffer": _shallow_buffer,
    "route-change": _route_change,
    "path-stalls": _path_stalls,
    "slow-recovery": _slow_recovery,
    "reverse-path": _reverse_path,
    "per-flow-limit": _per_flow_limit,
}
