"""Paths that stop for a while, and slow starts that end too soon."""

from dataclasses import replace

from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios.draws import LOSS_BASED, Dice, Twins, path

# Ten seconds of climbing from a small window reach about half of this.
_UNREACHED_PACKETS = 500


def with_outage(dice: Dice, plan: Plan, holds: bool, longest_s: float = 3) -> Plan:
    """Timeouts back off, so an outage that drops may stop a transfer for twice its length."""
    return replace(
        plan,
        stall_at_s=round(dice.uniform(2, 3.5), 2),
        stall_s=round(dice.spread(0.8, longest_s), 2),
        stall_holds=holds,
        stall_both_ways=dice.chance(0.6),
    )


def _stalling_path(dice: Dice) -> Plan:
    """Short enough that the stalls cost more than the climbs after them."""
    return path(dice, lambda plan: plan.rtt_s < 0.06 and plan.stream_bdp_bytes < 500_000)


def _periodic(dice: Dice, holds: bool) -> Twins:
    base = _stalling_path(dice)
    period_s = round(dice.uniform(1.8, 3), 2)
    stalling = replace(
        with_outage(dice, base, holds),
        stall_at_s=round(dice.uniform(1.2, 2.5), 2),
        stall_s=round(period_s * dice.uniform(0.15, 0.3), 2),
        stall_period_s=period_s,
    )
    return Twins(base, stalling)


def outage_that_drops(dice: Dice) -> Twins:
    base = _stalling_path(dice)
    return Twins(base, with_outage(dice, base, holds=False))


def outage_that_holds(dice: Dice) -> Twins:
    base = _stalling_path(dice)
    return Twins(base, with_outage(dice, base, holds=True, longest_s=4))


def periodic_drops(dice: Dice) -> Twins:
    return _periodic(dice, holds=False)


def periodic_holds(dice: Dice) -> Twins:
    return _periodic(dice, holds=True)


def _long_path(dice: Dice, congestion_controls: tuple[str, ...]) -> Plan:
    def suits(plan: Plan) -> bool:
        packets = plan.stream_bdp_bytes / plan.mss_bytes
        return plan.rtt_s > 0.04 and packets > _UNREACHED_PACKETS

    return path(dice, suits, congestion_controls=congestion_controls, streams=(1, 1, 1, 2, 4))


def with_early_losses(dice: Dice, plan: Plan, count: int) -> Plan:
    """In slow start, the window is about as large as all that was sent before."""
    after_bytes = max(plan.stream_bdp_bytes * dice.spread(0.02, 0.1), 15 * plan.frame_bytes)
    return replace(plan, early_losses=count, early_loss_bytes=round(after_bytes))


def one_early_loss(dice: Dice) -> Twins:
    base = _long_path(dice, LOSS_BASED)
    return Twins(base, with_early_losses(dice, base, 1))


def few_early_losses(dice: Dice) -> Twins:
    base = _long_path(dice, LOSS_BASED)
    return Twins(base, with_early_losses(dice, base, dice.randint(2, 4)))


def early_exit(dice: Dice) -> Twins:
    """HyStart takes a rise of an eighth of the RTT, or of 16 ms, for a full path."""
    base = _long_path(dice, ("cubic",))
    spike_s = round(dice.uniform(0.02, 0.035), 3)
    return Twins(base, replace(base, spike_after_packets=dice.randint(14, 30), spike_s=spike_s))
