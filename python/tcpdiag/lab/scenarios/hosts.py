"""Faults in the end hosts' settings."""

from dataclasses import replace

from tcpdiag.lab.plan import ETHERNET_FRAMING_BYTES, OPTION_REMOVERS, Plan
from tcpdiag.lab.scenarios.draws import MOSTLY_LOSS_BASED, Dice, Twins, path, with_queue

# About this much of a receive buffer is window; the rest pays for bookkeeping.
WINDOW_PER_BUFFER_BYTE = 0.7
# The kernel doubles what setsockopt asks for.
SETSOCKOPT_FACTOR = 2
# What net.core.rmem_max and wmem_max let setsockopt ask for on recent kernels.
_LARGEST_SETSOCKOPT_BYTES = 4 << 20
UNSCALED_WINDOW_BYTES = 65535


def _small_buffer_path(dice: Dice, fewest_bytes: int) -> tuple[Plan, float]:
    """A path, and a window for each stream that is too small for it."""
    share = dice.bite()

    def suits(plan: Plan) -> bool:
        window_bytes = share * plan.stream_bdp_bytes
        return max(fewest_bytes, 8 * plan.mss_bytes) <= window_bytes < _LARGEST_SETSOCKOPT_BYTES

    base = path(dice, suits)
    return base, share * base.stream_bdp_bytes


def receive_window(dice: Dice) -> Twins:
    base, window_bytes = _small_buffer_path(dice, 16_000)
    buffer_bytes = round(window_bytes / WINDOW_PER_BUFFER_BYTE)
    if dice.chance(0.6):
        return Twins(base, replace(base, receive_buffer_limit_bytes=buffer_bytes))
    base = replace(base, tool="mover")  # iperf3's --window would shrink the send buffer too
    return Twins(base, replace(base, so_rcvbuf_bytes=buffer_bytes // SETSOCKOPT_FACTOR))


def send_buffer(dice: Dice) -> Twins:
    base, window_bytes = _small_buffer_path(dice, 48_000)
    if dice.chance(0.6):
        return Twins(base, replace(base, send_buffer_limit_bytes=round(window_bytes)))
    base = replace(base, tool="mover")
    return Twins(base, replace(base, so_sndbuf_bytes=round(window_bytes / SETSOCKOPT_FACTOR)))


def no_window_scaling(dice: Dice) -> Twins:
    base = path(dice, lambda plan: 0.7 * plan.stream_bdp_bytes > UNSCALED_WINDOW_BYTES)
    return Twins(base, replace(base, window_scaling_removed_by=dice.choice(OPTION_REMOVERS)))


def pacing_cap(dice: Dice) -> Twins:
    base = path(dice, lambda plan: plan.rate_bps / plan.streams > 10_000 * plan.mtu)
    cap_bps = dice.capped_bps(base)
    if dice.chance(0.5):
        if base.client == "receiver":  # iperf3 3.12's --fq-rate does not reach its server
            base = replace(base, tool="mover")
        return Twins(base, replace(base, pacing_cap_bps=round(cap_bps / base.streams)))
    shaped = replace(
        base,
        local_shaper="tbf" if dice.chance(0.5) else "htb",
        local_rate_bps=cap_bps,
        local_queue_bytes=1000 * base.frame_bytes,  # an interface's usual queue
    )
    return Twins(base, shaped)


def cap_on_running_flow(dice: Dice) -> Twins:
    pair = pacing_cap(dice)
    tool = "mover" if pair.faulty.pacing_cap_bps else pair.faulty.tool
    return Twins(
        replace(pair.healthy, tool=tool),
        replace(pair.faulty, tool=tool, host_fault_at_s=round(dice.uniform(2.5, 5), 2)),
    )


def local_drops(dice: Dice) -> Twins:
    """The host's shaper is faster than the path, but its queue can't hold a burst."""
    base = path(
        dice,
        lambda plan: plan.stream_bdp_bytes > 150 * plan.mss_bytes,
        congestion_controls=MOSTLY_LOSS_BASED,
    )
    dropping = replace(
        base,
        local_shaper="tbf" if dice.chance(0.5) else "htb",
        local_rate_bps=round(base.rate_bps * dice.uniform(1.1, 1.8), -5),
        local_queue_bytes=dice.randint(3, 10) * base.frame_bytes,
    )
    return Twins(base, dropping)


def link_speed(dice: Dice) -> Twins:
    speed_bps = 100e6 if dice.chance(0.7) else 10e6
    most_streams = 16 if speed_bps == 100e6 else 6
    base = path(
        dice,
        lambda plan: (
            plan.rate_bps > 1.5 * speed_bps and plan.mtu == 1500 and plan.streams <= most_streams
        ),
    )
    slow = with_queue(replace(base, rate_bps=speed_bps), dice.spread(0.8, 2.5))
    if dice.chance(0.5):
        burst_bytes = max(2 * base.frame_bytes, round(base.burst_bytes * speed_bps / base.rate_bps))
        return Twins(
            base, replace(slow, framing_bytes=ETHERNET_FRAMING_BYTES, burst_bytes=burst_bytes)
        )
    queue_s = 8 * slow.queue_bytes / speed_bps
    base = replace(base, nic_bps=1e9, nic_queue_s=queue_s, offload=False, bottleneck="tbf")
    return Twins(base, replace(base, nic_bps=speed_bps, half_duplex=dice.chance(0.2)))
