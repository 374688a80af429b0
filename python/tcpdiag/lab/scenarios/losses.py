"""Paths that lose packets, seem to, or lose them all."""

from dataclasses import replace

from tcpdiag.lab.plan import OPTION_REMOVERS, Plan
from tcpdiag.lab.scenarios.draws import (
    LOSS_BASED,
    MOSTLY_LOSS_BASED,
    RUN_S,
    STREAM_COUNTS,
    Dice,
    Twins,
    path,
    with_queue,
)

# Fewer in a ten-second run would be chance, not a rate.
_FEWEST_LOSSES = 12
_HIGHEST_LOSS = 0.03
# BBR keeps its rate under heavy loss, and tracking that many holes would fill a core above this.
_MOST_BBR_PACKETS_PER_S = 10_000


def loss_for(plan: Plan, stream_bps: float) -> float:
    """The loss that holds one stream to a rate: Mathis's model, and RFC 9438's for cubic."""
    window = stream_bps * plan.rtt_s / 8 / plan.mss_bytes
    reno = (1.22 / window) ** 2
    cubic = plan.rtt_s * float((1.05 / window) ** (4 / 3))
    return max(reno, cubic) if plan.congestion_control == "cubic" else reno


def _lossy(dice: Dice, streams: tuple[int, ...] = STREAM_COUNTS) -> tuple[Plan, float]:
    """A path, and a loss rate that keeps its streams from their share."""
    share = dice.bite()

    def loss(plan: Plan) -> float:
        return loss_for(plan, share * plan.capacity_bps / plan.streams)

    def suits(plan: Plan) -> bool:
        if plan.congestion_control == "bbr":
            return plan.rate_bps / 8 / plan.mtu < _MOST_BBR_PACKETS_PER_S
        packets = share * plan.capacity_bps / plan.streams * RUN_S / 8 / plan.mss_bytes
        return loss(plan) * packets > _FEWEST_LOSSES and loss(plan) < _HIGHEST_LOSS

    base = path(dice, suits, congestion_controls=MOSTLY_LOSS_BASED, streams=streams)
    # BBR ignores loss until it outweighs the gain with which it probes.
    heavy = base.congestion_control == "bbr"
    return base, round(dice.uniform(0.12, 0.22) if heavy else loss(base), 7)


def path_loss(dice: Dice) -> Twins:
    base, loss = _lossy(dice)
    return Twins(base, replace(base, loss_share=loss))


def loss_under_bbr(dice: Dice) -> Twins:
    """BBR may fill the path all the same."""
    base = path(
        dice,
        lambda plan: 2000 < plan.rate_bps / 8 / plan.mtu < _MOST_BBR_PACKETS_PER_S,
        congestion_controls=("bbr",),
    )
    return Twins(base, replace(base, loss_share=round(dice.spread(0.01, 0.08), 4)))


def _with_room_for_bursts(dice: Dice, most_streams: int) -> tuple[Plan, float]:
    """A path, and a window that is too small for it and yet outlasts a run of losses."""
    share = dice.uniform(0.15, 0.5)

    def suits(plan: Plan) -> bool:
        window = share * plan.stream_bdp_bytes / plan.mss_bytes
        packets = window * RUN_S / plan.rtt_s
        often = loss_for(plan, share * plan.capacity_bps / plan.streams) * packets > _FEWEST_LOSSES
        return window > 15 and often and plan.streams <= most_streams

    base = path(dice, suits, congestion_controls=LOSS_BASED)
    return base, loss_for(base, share * base.capacity_bps / base.streams)


def loss_in_runs(dice: Dice) -> Twins:
    base, loss = _with_room_for_bursts(dice, 8)
    return Twins(base, replace(base, loss_share=round(loss, 7), burst_packets=dice.randint(3, 10)))


def fades(dice: Dice) -> Twins:
    """As on a radio link: for a few milliseconds, whatever is on its way is lost."""
    base, _ = _with_room_for_bursts(dice, 2)
    fade_s = round(base.rtt_s * dice.spread(0.05, 0.3), 5)
    gap_s = round(min(base.rtt_s * dice.uniform(4, 12), 0.4), 3)
    return Twins(base, replace(base, fade_s=min(fade_s, 0.01), fade_gap_s=gap_s))


def bad_leg_beside_deep_queue(dice: Dice) -> Twins:
    """The good streams fill the queue, so the bad ones lose far above the RTT's floor."""
    base = path(
        dice,
        lambda plan: 0.01 < plan.rtt_s < 0.06 and plan.stream_bdp_bytes > 20 * plan.mss_bytes,
        congestion_controls=LOSS_BASED,
        streams=(4, 8, 8, 16),
    )
    base = replace(with_queue(base, dice.uniform(3, 8)), legs=2)
    return Twins(base, replace(base, loss_share=round(dice.spread(0.005, 0.03), 4)))


def bad_leg(dice: Dice) -> Twins:
    base, loss = _lossy(dice, streams=(4, 6, 8, 8, 12, 16))
    legs = dice.randint(2, min(4, base.streams // 2))
    base = replace(base, legs=legs, leg_choice="ecmp" if dice.chance(0.6) else "hash")
    return Twins(base, replace(base, loss_share=loss))


def reordering(dice: Dice) -> Twins:
    """Linux undoes a needless recovery at no cost if the late packet still beats its copy.

    One that comes more than 1.25 round trips late does not, and then acts much as a loss does.
    """
    base, share = _lossy(dice)
    delay_s = round(base.rtt_s * dice.spread(1.4, 4), 5)
    return Twins(base, replace(base, reorder_share=share, reorder_delay_s=delay_s))


def sack_broken(dice: Dice) -> Twins:
    """Without SACK, the losses that hurt are several in one window."""
    base = path(
        dice, lambda plan: plan.rtt_s > 0.005 and plan.stream_bdp_bytes > 60 * plan.mss_bytes
    )
    lossy = replace(base, loss_share=round(dice.spread(0.003, _HIGHEST_LOSS), 5))
    if dice.chance(0.4):
        return Twins(base, replace(lossy, sequence_shift=dice.randrange(1 << 28, 15 << 28)))
    return Twins(base, replace(lossy, sack_removed_by=dice.choice(OPTION_REMOVERS)))


def policer(dice: Dice) -> Twins:
    base = path(dice, lambda plan: plan.rate_bps > 20_000 * plan.mtu and plan.rtt_s > 0.002)
    rate_bps = dice.capped_bps(base)
    # A bucket much below a round trip's worth is a shallow buffer in all but name.
    bucket_s = dice.spread(max(0.01, base.rtt_s / 2), 1)
    bucket_bytes = max(round(rate_bps / 8 * bucket_s), 16 * base.frame_bytes)
    return Twins(base, replace(base, policed_bps=rate_bps, bucket_bytes=bucket_bytes))


def shallow_buffer(dice: Dice) -> Twins:
    base = path(
        dice,
        lambda plan: plan.stream_bdp_bytes > 200 * plan.mss_bytes,
        congestion_controls=MOSTLY_LOSS_BASED,
        streams=(1, 1, 1, 2, 2, 4, 8),
    )
    packets = dice.spread(4, min(40, 0.04 * base.bdp_bytes / base.mss_bytes))
    shallow = replace(
        base,
        queue_bytes=round(packets) * base.frame_bytes,
        # A shaper's bucket absorbs bursts as a buffer would.
        burst_bytes=max(2 * base.frame_bytes, round(base.rate_bps / 8 * 0.0002)),
    )
    return Twins(base, shallow)


def shallow_buffer_under_bursts(dice: Dice) -> Twins:
    """Each batch of ACKs lets go more than the buffer holds, long before the path is full."""
    while True:
        pair = shallow_buffer(dice)
        batch_s = round(8 * pair.faulty.queue_bytes / pair.faulty.rate_bps * dice.uniform(2, 5), 5)
        if batch_s < pair.faulty.rtt_s / 4:
            return Twins(
                replace(pair.healthy, ack_batch_s=batch_s),
                replace(pair.faulty, ack_batch_s=batch_s),
            )


def mtu_blackhole(dice: Dice) -> Twins:
    base = path(dice)
    hidden = replace(
        base,
        hidden_mtu=dice.choice(
            (1280, 1400, 1450, 1492) if base.mtu == 1500 else (1500, 4470, 8950)
        ),
        hidden_by="switch" if dice.chance(0.5) else "icmp-filter",
    )
    return Twins(base, hidden)


def connection_cut(dice: Dice) -> Twins:
    base = path(dice)
    cut = replace(
        base,
        cut="drop" if dice.chance(0.5) else "reset",
        fault_at_s=round(dice.uniform(2.5, 6), 2),
    )
    return Twins(base, cut)
