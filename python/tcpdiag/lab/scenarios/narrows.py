"""Bottlenecks beside the path's own: on the way back, and for each connection."""

from dataclasses import replace

from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios.draws import Dice, Twins, near_ethernet, path

# iperf3 takes a dozen round trips to open and close.
_LONGEST_IPERF3_QUEUE_S = 0.5


def ack_bps(plan: Plan, goodput_bps: float) -> float:
    """At one ACK for two segments."""
    return goodput_bps * (plan.frame_bytes - plan.mss_bytes) / (2 * plan.mss_bytes)


def _with_way_back(dice: Dice, base: Plan, queue_s: float) -> Twins:
    if queue_s > _LONGEST_IPERF3_QUEUE_S:
        base = replace(base, tool="mover")
    return Twins(base, replace(base, back_queue_s=round(queue_s, 2)))


def _roomy_path(dice: Dice) -> Plan:
    return path(
        dice,
        lambda plan: plan.rtt_s < 0.06 and plan.rate_bps / plan.streams > 20_000 * plan.mtu,
        streams=(1, 1, 1, 2, 4),
    )


def narrow_way_back(dice: Dice) -> Twins:
    """The queue is deep. One that dropped most ACKs would do little harm: the rest cover them."""
    pair = _with_way_back(dice, _roomy_path(dice), dice.spread(0.3, 1.5))
    back_bps = ack_bps(pair.healthy, pair.healthy.capacity_bps * dice.spread(0.04, 0.25))
    return Twins(pair.healthy, replace(pair.faulty, back_bps=round(back_bps, -3)))


def congested_way_back(dice: Dice) -> Twins:
    """There is room for the ACKs, until an upload fills the queue.

    One that was there first would only make the path seem long.
    """
    pair = _with_way_back(dice, _roomy_path(dice), dice.spread(0.25, 0.8))
    back_bps = round(ack_bps(pair.healthy, pair.healthy.capacity_bps) * dice.uniform(1.5, 3), -4)
    at_s = round(dice.uniform(1, 4), 2)
    shared = replace(pair.faulty, back_bps=back_bps, cross_goes_back=True, fault_at_s=at_s)
    if dice.chance(0.6):
        return Twins(pair.healthy, replace(shared, cross_streams=dice.randint(4, 8)))
    udp_bps = round(back_bps * dice.uniform(1.2, 1.5), -4)
    return Twins(pair.healthy, replace(shared, cross_udp_bps=udp_bps))


def with_flow_limit(dice: Dice, plan: Plan, limit_bps: float, policed: bool) -> Plan:
    while near_ethernet(limit_bps) or near_ethernet(limit_bps * plan.streams):
        limit_bps *= 0.9
    round_trip_bytes = limit_bps / 8 * plan.rtt_s
    room_bytes = max(round(round_trip_bytes * dice.spread(1, 4)), 20 * plan.frame_bytes)
    limited = replace(plan, flow_limit_bps=round(limit_bps, -4))
    if policed:
        # With less, a timeout would leave tokens unused, and the rate would not be flat.
        bucket_bytes = room_bytes + round(limit_bps / 8 * dice.uniform(0.1, 0.3))
        return replace(limited, bucket_bytes=bucket_bytes)
    return replace(limited, flow_queue_bytes=room_bytes)


def _per_flow(dice: Dice, policed: bool, staggered: bool) -> Twins:
    share = dice.uniform(0.2, 0.6)
    base = path(
        dice,
        lambda plan: (
            0.003 < plan.rtt_s < 0.08 and share * plan.rate_bps / plan.streams > 4000 * plan.mtu
        ),
        streams=(2, 3, 4, 4, 6, 8),
    )
    if staggered:
        base = replace(base, tool="mover", early_streams=dice.randint(1, base.streams - 1))
    return Twins(base, with_flow_limit(dice, base, share * base.rate_bps / base.streams, policed))


def shaped_flows(dice: Dice) -> Twins:
    return _per_flow(dice, policed=False, staggered=True)


def policed_flows(dice: Dice) -> Twins:
    return _per_flow(dice, policed=True, staggered=True)


def flows_that_end_together(dice: Dice) -> Twins:
    return _per_flow(dice, policed=dice.chance(0.4), staggered=False)
