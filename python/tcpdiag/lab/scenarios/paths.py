"""Paths that are shared or rerouted, and healthy ones that only look sick."""

from dataclasses import replace

from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios.draws import LOSS_BASED, Dice, Twins, path, with_queue
from tcpdiag.lab.scenarios.hosts import WINDOW_PER_BUFFER_BYTE
from tcpdiag.lab.shaping import SCAVENGER_DSCP

_CODEL_TARGET_S = 0.005  # RFC 8289
# What the mover can send as UDP beside everything else.
_HIGHEST_UDP_BPS = 200e6


def cross_traffic(dice: Dice) -> Twins:
    base = path(
        dice,
        lambda plan: (
            plan.rate_bps < _HIGHEST_UDP_BPS and plan.stream_bdp_bytes > 20 * plan.mss_bytes
        ),
        streams=(1, 1, 1, 2, 2, 4, 8),
    )
    if dice.chance(0.25):
        base = replace(base, dscp=SCAVENGER_DSCP, bottleneck="htb")
    shared = replace(base, fault_at_s=round(dice.uniform(2.5, 5), 2) if dice.chance(0.75) else 0)
    if dice.chance(0.5):
        return Twins(base, replace(shared, cross_streams=base.streams * dice.randint(2, 5)))
    udp_bps = round(base.rate_bps * dice.uniform(0.45, 0.9), -5)
    return Twins(base, replace(shared, cross_udp_bps=udp_bps))


def route_change(dice: Dice) -> Twins:
    base = path(dice, lambda plan: plan.rtt_s > 0.012)
    short_s = round(base.rtt_s / dice.spread(1.5, 5), 4)
    if dice.chance(0.65):
        base, new_rtt_s = (
            with_queue(replace(base, rtt_s=short_s), dice.spread(0.6, 1.5)),
            base.rtt_s,
        )
    else:
        new_rtt_s = short_s
        base = with_queue(base, dice.spread(0.6, 1.5) * short_s / base.rtt_s)
    base = replace(base, jitter_s=min(base.jitter_s, 0.1 * short_s))
    return Twins(base, replace(base, new_rtt_s=new_rtt_s, fault_at_s=round(dice.uniform(3, 6), 2)))


def _with_aqm(dice: Dice) -> Plan:
    # One loss-based stream can't keep a long path full behind so short a queue.
    base = path(
        dice,
        lambda plan: (
            plan.rtt_s < 0.02 * plan.streams and plan.rate_bps * _CODEL_TARGET_S > 40 * plan.mtu
        ),
    )
    base = with_queue(base, max(2, 0.05 / base.rtt_s))
    return replace(base, bottleneck="relay", aqm_target_s=_CODEL_TARGET_S, ecn=dice.chance(0.6))


def _with_small_buffers(dice: Dice) -> Plan:
    """The buffer stops the window from growing, but only once the path is full."""
    base = with_queue(path(dice, lambda plan: plan.stream_bdp_bytes > 40 * plan.mss_bytes), 2)
    window_bytes = base.stream_bdp_bytes * dice.uniform(1.5, 2.2)
    if dice.chance(0.5):
        return replace(
            base, receive_buffer_limit_bytes=round(window_bytes / WINDOW_PER_BUFFER_BYTE)
        )
    # A writer is woken only when a third of the send buffer is free.
    return replace(base, send_buffer_limit_bytes=round(1.5 * window_bytes))


def _retransmitting_bbr(dice: Dice) -> Plan:
    """BBR keeps up to one more bandwidth-delay product in flight than the path holds."""
    base = path(dice, lambda plan: plan.rtt_s > 0.015, congestion_controls=("bbr",))
    return with_queue(base, dice.uniform(0.25, 0.7))


def _plain(dice: Dice) -> Plan:
    return replace(path(dice), dscp=SCAVENGER_DSCP if dice.chance(0.1) else 0)


def path_full(dice: Dice) -> Twins:
    kinds = (_plain, _with_aqm, _with_small_buffers, _retransmitting_bbr)
    plan = dice.choices(kinds, weights=(50, 22, 14, 14))[0](dice)
    return Twins(plan, plan)


def standing_queue(dice: Dice) -> Twins:
    """A deep queue that never overflows: the receiver's window stops it, well past a full path."""
    base = path(
        dice,
        lambda plan: 0.005 < plan.rtt_s < 0.05 and plan.stream_bdp_bytes > 30 * plan.mss_bytes,
        congestion_controls=LOSS_BASED,
    )
    window_bytes = base.stream_bdp_bytes * dice.uniform(2.5, 5)
    plan = replace(
        with_queue(base, 6), receive_buffer_limit_bytes=round(window_bytes / WINDOW_PER_BUFFER_BYTE)
    )
    return Twins(plan, plan)


def watched_late(dice: Dice) -> Twins:
    """The first RTT seen holds a queue, which drains at the next loss or at BBR's pause."""
    base = path(dice, lambda plan: 0.005 < plan.rtt_s < 0.08)
    plan = replace(
        with_queue(base, dice.spread(1, 4)), watched_from_s=round(dice.uniform(1.5, 4), 2)
    )
    return Twins(plan, plan, seconds=12)
