"""Faults in the programs that send and receive."""

from dataclasses import replace

from tcpdiag.lab.plan import End, Hindrance, Plan
from tcpdiag.lab.scenarios.draws import Dice, Twins, path

_HINDRANCES: tuple[Hindrance, ...] = ("sleep", "sleep", "cpu", "cgroup", "disk")
_SHORTEST_TIMEOUT_S = 0.2  # Linux's, which is also how long an idle window lasts


def _slowed(dice: Dice, end: End) -> Twins:
    base = path(dice, lambda plan: plan.rate_bps / plan.streams > 8e6)
    hindrance = dice.choice(_HINDRANCES)
    if (end, hindrance) != ("sender", "sleep"):  # iperf3's --bitrate is a sleeping sender
        base = replace(base, tool="mover")
    slow = replace(
        base,
        slow_end=end,
        hindrance=hindrance,
        application_bps=dice.capped_bps(base),
        block_bytes=dice.choice((16, 32, 64, 128)) * 1024,
    )
    return Twins(base, slow)


def slow_sender(dice: Dice) -> Twins:
    return _slowed(dice, "sender")


def slow_receiver(dice: Dice) -> Twins:
    return _slowed(dice, "receiver")


def app_window(dice: Dice) -> Twins:
    share = dice.bite()

    def suits(plan: Plan) -> bool:
        return share * plan.stream_bdp_bytes > max(32_000, 8 * plan.mss_bytes)

    base = replace(path(dice, suits), tool="mover")
    windowed = replace(
        base,
        pattern="credit" if dice.chance(0.6) else "request",
        pattern_bytes=round(share * base.stream_bdp_bytes),
        block_bytes=32768,
    )
    return Twins(base, windowed)


def _many_files(dice: Dice) -> Twins:
    base = path(
        dice,
        lambda plan: plan.rtt_s > 0.008 and plan.stream_bdp_bytes > 60_000,
        streams=(1, 1, 2, 4),
    )
    base = replace(base, tool="mover")
    file_bytes = round(dice.spread(20_000, min(1.5 * base.stream_bdp_bytes, 3e6)))
    return Twins(base, replace(base, pattern="files", pattern_bytes=file_bytes))


def _bursts(dice: Dice) -> Twins:
    """The path is long enough that climbing back takes more time than the pause before it."""
    base = path(
        dice,
        lambda plan: plan.rtt_s > 0.06 and plan.stream_bdp_bytes > 300 * plan.mss_bytes,
        congestion_controls=("cubic", "reno"),  # BBR does not start again after a pause
        streams=(1, 1, 2, 4),
    )
    base = replace(base, tool="mover")
    bursting = replace(
        base,
        pattern="bursts",
        pattern_bytes=round(base.stream_bdp_bytes * dice.uniform(0.5, 1.5)),
        idle_s=round((_SHORTEST_TIMEOUT_S + base.rtt_s) * dice.uniform(1.1, 1.8), 3),
    )
    return Twins(base, bursting)


def kept_alive(dice: Dice) -> Twins:
    """Small files of all sizes over one connection, each asked for when the last has come."""
    base = path(
        dice,
        lambda plan: plan.rtt_s > 0.008 and plan.stream_bdp_bytes > 200_000,
        streams=(1, 1, 1, 2),
    )
    base = replace(base, tool="mover", client="receiver")
    file_bytes = round(dice.spread(5000, 30_000))
    return Twins(
        base, replace(base, pattern="request", pattern_bytes=file_bytes, varied_sizes=True)
    )


def frozen_receiver(dice: Dice) -> Twins:
    """On a longer path, the receiver's buffer would hide the pause."""
    base = path(dice, lambda plan: plan.rtt_s < 0.04 and plan.stream_bdp_bytes > 20_000)
    at_s, freeze_s = round(dice.uniform(2, 5), 2), round(dice.uniform(1.5, 4), 2)
    return Twins(base, replace(base, freeze_at_s=at_s, freeze_s=freeze_s))


def _exchanges(dice: Dice) -> Plan:
    base = path(dice, lambda plan: plan.rtt_s < 0.015, streams=(1, 1, 1, 2, 4))
    return replace(base, tool="mover", pattern="request")


def header_then_body(dice: Dice) -> Twins:
    """The body is less than a segment, and waits until the header is acknowledged."""
    base = _exchanges(dice)
    reply_bytes = round(base.mss_bytes * dice.uniform(0.5, 0.95))
    base = replace(base, pattern_bytes=reply_bytes, header_bytes=dice.randint(8, 300))
    return Twins(base, replace(base, nagle=True))


def small_writes(dice: Dice) -> Twins:
    """A reply is written a line at a time, and all after the first wait."""
    base = _exchanges(dice)
    reply_bytes = round(base.mss_bytes * dice.uniform(0.6, 1))
    base = replace(base, pattern_bytes=reply_bytes, block_bytes=reply_bytes // dice.randint(3, 8))
    return Twins(base, replace(base, nagle=True))


def short_flows(dice: Dice) -> Twins:
    return _many_files(dice) if dice.chance(0.7) else _bursts(dice)
