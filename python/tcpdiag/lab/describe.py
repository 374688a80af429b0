"""A plan in words."""

from collections.abc import Iterator

from tcpdiag.lab.plan import AMPLE_BUFFER_BYTES, Plan
from tcpdiag.model.units import counted, format_bytes, format_rate, format_seconds, format_share

_HINDRANCES = {
    "sleep": "sleeps",
    "cpu": "fills a core",
    "cgroup": "is throttled by its cgroup",
    "disk": "waits for its disk",
}
_PATTERNS = {
    "credit": "the tool's own window is {}",
    "request": "each reply of {} waits for a request",
    "files": "each file of {} has its own connection",
    "bursts": "the sender pauses after each {}",
}


def _listed(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _after(time_s: float) -> str:
    return f" after {format_seconds(time_s)}" if time_s else ""


def describe_path(plan: Plan) -> str:
    return _listed(
        f"{format_rate(plan.rate_bps)} ({plan.bottleneck})",
        f"RTT {format_seconds(plan.rtt_s)}",
        f"a queue of {format_bytes(plan.queue_bytes)}",
        plan.aqm_target_s and "CoDel",
        plan.jitter_s and f"jitter up to {format_seconds(plan.jitter_s)}",
        plan.uneven_legs
        and f"{plan.uneven_legs} legs that differ by up to {format_seconds(plan.leg_spread_s)}",
        plan.ack_batch_s and f"ACKs in batches every {format_seconds(plan.ack_batch_s)}",
        plan.merged_acks and f"thinned to as few as 1 in {plan.merged_acks}",
        f"MTU {plan.mtu}",
        "IPv6" if plan.ipv6 else "IPv4",
    )


def describe_transfer(plan: Plan) -> str:
    return _listed(
        "iperf3" if plan.tool == "iperf3" else "the lab's own tool",
        counted(plan.streams, "stream"),
        plan.congestion_control,
        plan.client == "receiver" and "started by the receiver",
        plan.ecn and "ECN",
        plan.dscp and f"DSCP {plan.dscp}",
        plan.offload and "segmentation offload",
        plan.early_streams and f"{plan.early_streams} ending early",
        plan.watched_from_s and f"watched from {format_seconds(plan.watched_from_s)} on",
    )


def _in_hosts(plan: Plan) -> Iterator[str]:
    if plan.send_buffer_limit_bytes != AMPLE_BUFFER_BYTES:
        yield f"the sender's tcp_wmem stops at {format_bytes(plan.send_buffer_limit_bytes)}"
    if plan.receive_buffer_limit_bytes != AMPLE_BUFFER_BYTES:
        yield f"the receiver's tcp_rmem stops at {format_bytes(plan.receive_buffer_limit_bytes)}"
    if plan.window_scaling_removed_by:
        yield f"the {plan.window_scaling_removed_by} turns window scaling off"
    if plan.sack_removed_by:
        yield f"the {plan.sack_removed_by} turns SACK off"
    if plan.nic_bps:
        duplex = "half" if plan.half_duplex else "full"
        yield f"the sender's gigabit NIC runs at {format_rate(plan.nic_bps)}, {duplex} duplex"
    if plan.local_shaper:
        queue = format_bytes(plan.local_queue_bytes)
        yield (
            f"the sender's {plan.local_shaper} passes {format_rate(plan.local_rate_bps)} "
            f"and holds {queue}{_after(plan.host_fault_at_s)}"
        )


def _in_applications(plan: Plan) -> Iterator[str]:
    if plan.so_sndbuf_bytes:
        yield f"SO_SNDBUF is {format_bytes(plan.so_sndbuf_bytes)}"
    if plan.so_rcvbuf_bytes:
        yield f"SO_RCVBUF is {format_bytes(plan.so_rcvbuf_bytes)}"
    if plan.pacing_cap_bps:
        cap = format_rate(plan.pacing_cap_bps)
        yield f"SO_MAX_PACING_RATE is {cap}{_after(plan.host_fault_at_s)}"
    if plan.slow_end:
        hindrance, rate = _HINDRANCES[plan.hindrance], format_rate(plan.application_bps)
        yield f"the {plan.slow_end} {hindrance}, and manages {rate}{_after(plan.host_fault_at_s)}"
    if plan.pattern != "bulk":
        about = "about " if plan.varied_sizes else ""
        yield _PATTERNS[plan.pattern].format(about + format_bytes(plan.pattern_bytes))
    if plan.nagle:
        yield "it is written in pieces, without TCP_NODELAY"
    if plan.freeze_s:
        length = format_seconds(plan.freeze_s)
        yield f"the receiver is stopped for {length}{_after(plan.freeze_at_s)}"


def _on_the_way(plan: Plan) -> Iterator[str]:
    when = _after(plan.fault_at_s)
    if plan.framing_bytes:
        yield "the bottleneck is an Ethernet port"
    if plan.loss_share:
        place = f"one of {plan.legs} legs" if plan.legs > 1 else "the path"
        runs = f"runs of about {plan.burst_packets}, starting at " if plan.burst_packets else ""
        yield f"{place} drops {runs}{format_share(plan.loss_share)} of packets{when}"
    if plan.fade_s:
        length, gap = format_seconds(plan.fade_s), format_seconds(plan.fade_gap_s)
        yield f"the path drops all for {length}, about every {gap}{when}"
    if plan.early_losses:
        yield f"each connection loses {counted(plan.early_losses, 'packet')} early on"
    if plan.spike_s:
        yield f"the delay rises by {format_seconds(plan.spike_s)} for a moment in slow start"
    if plan.stall_s:
        again = f", every {format_seconds(plan.stall_period_s)}" if plan.stall_period_s else ""
        yield (
            f"the path {'holds' if plan.stall_holds else 'drops'} every packet "
            f"for {format_seconds(plan.stall_s)}{_after(plan.stall_at_s)}{again}"
        )
    if plan.flow_limit_bps:
        how = "policed" if plan.bucket_bytes else "shaped"
        yield f"each connection is {how} to {format_rate(plan.flow_limit_bps)}{when}"
    if plan.back_bps:
        rate, queue = format_rate(plan.back_bps), format_seconds(plan.back_queue_s)
        yield f"the way back carries {rate} and queues {queue}{when}"
    if plan.policed_bps:
        rate, bucket = format_rate(plan.policed_bps), format_bytes(plan.bucket_bytes)
        yield f"a policer allows {rate} with a bucket of {bucket}{when}"
    if plan.cut:
        yield f"a firewall {plan.cut}s the connection{when}"
    if plan.hidden_mtu:
        yield f"packets above {plan.hidden_mtu} bytes vanish"
    if plan.new_rtt_s:
        yield f"the RTT becomes {format_seconds(plan.new_rtt_s)}{when}"
    if plan.reorder_share:
        delay = format_seconds(plan.reorder_delay_s)
        yield f"{format_share(plan.reorder_share)} of packets come {delay} late"
    if plan.sequence_shift:
        yield "a firewall shifts sequence numbers but not SACK blocks"
    shared = "the way back" if plan.cross_goes_back else "the path"
    if plan.cross_streams:
        yield f"{plan.cross_streams} other TCP streams share {shared}{when}"
    if plan.cross_udp_bps:
        yield f"{format_rate(plan.cross_udp_bps)} of UDP shares {shared}{when}"


def describe(plan: Plan) -> dict[str, str]:
    twists = "; ".join([*_in_hosts(plan), *_in_applications(plan), *_on_the_way(plan)])
    lines = {"Path": describe_path(plan), "Transfer": describe_transfer(plan), "With": twists}
    return {label: text for label, text in lines.items() if text}
