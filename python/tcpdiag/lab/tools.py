"""Command lines for the programs that move the data, and what those programs measured."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tcpdiag.lab import cgroups
from tcpdiag.lab.mover import Orders
from tcpdiag.lab.plan import End, Plan
from tcpdiag.lab.sandbox import Sandbox

PORT = 5201
_FIRST_CLIENT_PORT = 31001
# A throttled process gets this much of a core, and needs a whole one to go five times as fast.
_THROTTLED_CORE_SHARE = 0.2


@dataclass(frozen=True)
class Measured:
    """By the tool's own count. A tool that was cut off may not have one."""

    goodput_bps: float | None = None
    stream_bps: dict[int, float] = field(default_factory=dict)  # by the client's port


def mover_command(orders: Orders) -> list[str]:
    script = Path(__file__).with_name("mover.py")
    return [sys.executable, "-I", "-S", str(script), json.dumps(orders._asdict())]


def _hindered(orders: Orders, plan: Plan, sandbox: Sandbox) -> Orders:
    rate_bps = plan.application_bps
    if plan.hindrance == "sleep":
        return orders._replace(sleep_bps=rate_bps)
    if plan.hindrance == "cpu":
        return orders._replace(cpu_bps=rate_bps)
    if plan.hindrance == "cgroup":
        group = cgroups.ration_cpu(sandbox, _THROTTLED_CORE_SHARE)
        return orders._replace(cpu_bps=rate_bps / _THROTTLED_CORE_SHARE, cgroup=str(group))
    group = cgroups.ration_disk(sandbox, rate_bps)
    return orders._replace(file=str(sandbox.folder / "block"), cgroup=str(group))


def _mover(plan: Plan, end: End, address: str, seconds: float, sandbox: Sandbox) -> list[str]:
    sends = end == "sender"
    orders = Orders(
        sends=sends,
        listens=end == plan.server,
        address=address,
        port=PORT,
        seconds=seconds,
        streams=plan.streams,
        dscp=plan.dscp,
        buffer_bytes=plan.so_sndbuf_bytes if sends else plan.so_rcvbuf_bytes,
        pacing_cap_bps=plan.pacing_cap_bps if sends else 0,
        block_bytes=plan.block_bytes,
        pattern=plan.pattern,
        pattern_bytes=plan.pattern_bytes,
        idle_s=plan.idle_s,
        varied_sizes=plan.varied_sizes,
        header_bytes=plan.header_bytes,
        nagle=plan.nagle,
        early_streams=plan.early_streams,
        hindered_from_s=plan.host_fault_at_s,
    )
    return mover_command(_hindered(orders, plan, sandbox) if plan.slow_end == end else orders)


def _iperf3(plan: Plan, end: End, address: str, seconds: float) -> list[str]:
    common = ["iperf3", "--json", "--port", str(PORT)]
    if end == plan.server:
        return [*common, "--server", "--one-off"]
    options = f"--client {address} --time {max(1, round(seconds))} --parallel {plan.streams}"
    if plan.client == "receiver":
        options += " --reverse"
    if plan.dscp:
        options += f" --tos {plan.dscp << 2}"
    if plan.pacing_cap_bps:
        options += f" --fq-rate {plan.pacing_cap_bps:.0f}"
    if plan.slow_end == "sender":
        options += f" --bitrate {plan.application_bps / plan.streams:.0f}"
        options += f" --length {plan.block_bytes}"
    if plan.legs > 1 and plan.leg_choice == "port":
        options += f" --cport {_FIRST_CLIENT_PORT}"
    return common + options.split()


def command(plan: Plan, end: End, address: str, seconds: float, sandbox: Sandbox) -> list[str]:
    """What runs at one end. `address` is the server's."""
    if plan.tool == "iperf3":
        return _iperf3(plan, end, address, seconds)
    return _mover(plan, end, address, seconds, sandbox)


def reporting_end(plan: Plan) -> End:
    return plan.client if plan.tool == "iperf3" else "receiver"


def _measured_by_iperf3(result: dict[str, Any]) -> Measured:
    if "error" in result:
        return Measured()
    ports = {each["socket"]: each["local_port"] for each in result["start"]["connected"]}
    received = [stream["receiver"] for stream in result["end"]["streams"]]
    return Measured(
        result["end"]["sum_received"]["bits_per_second"],
        {ports[each["socket"]]: each["bits_per_second"] for each in received},
    )


def measured(plan: Plan, output: str) -> Measured:
    try:
        result, _ = json.JSONDecoder().raw_decode(output)
    except ValueError:
        return Measured()
    if plan.tool == "iperf3":
        return _measured_by_iperf3(result)
    rates = {
        int(port): 8 * count / result["seconds"] for port, count in result["bytes_by_port"].items()
    }
    return Measured(sum(rates.values()), rates)
