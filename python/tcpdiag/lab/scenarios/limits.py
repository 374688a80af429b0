"""Faults that hold a given path to a given rate, and the rate that a plan's fault allows."""

from dataclasses import replace

from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios.draws import Dice, near_ethernet
from tcpdiag.lab.scenarios.hosts import (
    SETSOCKOPT_FACTOR,
    UNSCALED_WINDOW_BYTES,
    WINDOW_PER_BUFFER_BYTE,
)
from tcpdiag.lab.scenarios.losses import loss_for


def held_to(dice: Dice, plan: Plan, cause: str, rate_bps: float) -> Plan:
    while near_ethernet(rate_bps):
        rate_bps *= 0.9
    rate_bps = round(rate_bps, -4)
    stream_bps = rate_bps / plan.streams
    window_bytes = round(stream_bps * plan.rtt_s / 8)
    mover = replace(plan, tool="mover")
    match cause:
        case "receive-window":
            buffer_bytes = round(window_bytes / WINDOW_PER_BUFFER_BYTE)
            return replace(plan, receive_buffer_limit_bytes=buffer_bytes)
        case "send-buffer":
            return replace(plan, send_buffer_limit_bytes=window_bytes)
        case "app-window":
            return replace(mover, pattern="credit", pattern_bytes=window_bytes)
        case "pacing-cap":
            capped = plan if plan.client == "sender" else mover
            return replace(capped, pacing_cap_bps=round(stream_bps))
        case "slow-sender":
            return replace(plan, slow_end="sender", application_bps=rate_bps)
        case "slow-receiver":
            return replace(mover, slow_end="receiver", application_bps=rate_bps)
        case "path-loss":
            return replace(plan, loss_share=round(loss_for(plan, stream_bps), 7))
        case "policer":
            bucket_bytes = round(rate_bps / 8 * dice.spread(max(0.05, plan.rtt_s), 0.5))
            return replace(plan, policed_bps=rate_bps, bucket_bytes=bucket_bytes)
    raise ValueError(f"{cause} has no rate to set")


def limit_bps(cause: str, plan: Plan) -> float | None:
    """About what the fault lets through, where that can be calculated."""
    per_window = 8 * plan.streams / plan.mean_rtt_s
    receive_bytes = SETSOCKOPT_FACTOR * plan.so_rcvbuf_bytes or plan.receive_buffer_limit_bytes
    send_bytes = SETSOCKOPT_FACTOR * plan.so_sndbuf_bytes or plan.send_buffer_limit_bytes
    # A reply must also be sent before the next request can leave.
    sending_s = 8 * plan.pattern_bytes * plan.streams / plan.capacity_bps
    waiting = plan.mean_rtt_s / (plan.mean_rtt_s + sending_s) if plan.pattern == "request" else 1
    return {
        "receive-window": per_window * receive_bytes * WINDOW_PER_BUFFER_BYTE,
        "send-buffer": per_window * send_bytes,
        "no-window-scaling": per_window * UNSCALED_WINDOW_BYTES,
        "app-window": per_window * plan.pattern_bytes * waiting,
        "slow-sender": plan.application_bps,
        "slow-receiver": plan.application_bps,
        "pacing-cap": plan.pacing_cap_bps * plan.streams or plan.local_rate_bps,
        "link-speed": min(plan.nic_bps or plan.capacity_bps, plan.capacity_bps),
        "per-flow-limit": plan.flow_limit_bps * plan.streams,
    }.get(cause) or None
