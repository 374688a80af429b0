"""Starts the C relay, which gives the path its delay, and reads its counters."""

import json
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tcpdiag.lab import tap
from tcpdiag.lab.network import NIC, Network
from tcpdiag.lab.plan import ETHERNET_FRAMING_BYTES, Plan
from tcpdiag.lab.sandbox import Sandbox
from tcpdiag.model.errors import CaptureError

PROGRAM = Path(__file__).with_name("tcpdiag-relay")
# A pause this long empties or overflows a queue, and so is a fault of its own.
_LONGEST_PAUSE_S = 0.03
_MOST_LATE_SHARE = 0.03
# Held packets must leave faster than new ones come, or they would stay as a second queue.
_RELEASE_FACTOR = 1.25


@dataclass(frozen=True)
class RelayCounts:
    delivered: int
    queue_drops: int
    marks: int
    reordered: int
    stepped: int  # packets that took the new route
    unintended_drops: int
    late: int  # packets that left over 2 ms after their time
    worst_lateness_s: float
    stalled: int = 0
    burst_drops: int = 0
    merged_acks: int = 0
    back_drops: int = 0
    back_wait_s: float = 0  # the mean, at the bottleneck on the way back

    @property
    def disturbed(self) -> bool:
        return (
            self.unintended_drops > 0
            or self.worst_lateness_s > _LONGEST_PAUSE_S
            or self.late > _MOST_LATE_SHARE * self.delivered + 10
        )


def _long_haul(plan: Plan, share: float) -> dict[str, float]:
    """For a direction that has this share of the round trip."""
    settings = {"delay_s": plan.rtt_s * share, "jitter_s": plan.jitter_s * share}
    if plan.new_rtt_s:
        settings |= {"step_at_s": plan.fault_at_s, "stepped_delay_s": plan.new_rtt_s * share}
    return settings


def _legs(plan: Plan) -> dict[str, float]:
    return {
        "legs": plan.uneven_legs,
        "leg_spread_s": plan.leg_spread_s,
        "first_leg_rank": plan.seed,
    }


def _stalls(plan: Plan) -> dict[str, float]:
    return {
        "stall_at_s": plan.stall_at_s,
        "stall_s": plan.stall_s,
        "stall_period_s": plan.stall_period_s,
        "release_bps": _RELEASE_FACTOR * plan.rate_bps if plan.stall_holds else 0,
    }


def _back(plan: Plan) -> dict[str, float]:
    settings = _long_haul(plan, 1 if plan.fast else 0.5) | {
        "batch_s": plan.ack_batch_s,
        "merged_acks": plan.merged_acks,
        "rate_bps": plan.back_bps,
        "rate_from_s": plan.fault_at_s,
        "queue_bytes": plan.back_queue_s * plan.back_bps / 8,
    }
    if plan.fast:
        settings |= _legs(plan)
    return settings | _stalls(plan) if plan.fast or plan.stall_both_ways else settings


def _onward(plan: Plan, network: Network) -> dict[str, float]:
    settings = _long_haul(plan, 0.5) | _legs(plan) | _stalls(plan)
    settings |= {
        "queue_bytes": plan.queue_bytes,
        "aqm_target_s": plan.aqm_target_s,
        "spike_after_packets": plan.spike_after_packets,
        "spike_s": plan.spike_s,
        "faults_from_s": plan.fault_at_s,
        "reorder_share": plan.reorder_share,
        "reorder_delay_s": plan.reorder_delay_s,
        "burst_share": plan.loss_share if plan.burst_packets else 0,
        "burst_packets": plan.burst_packets,
        "bursts_on_first_leg": int(plan.legs > 1),
        "fade_gap_s": plan.fade_gap_s,
        "fade_s": plan.fade_s,
        "flow_rate_bps": 0 if plan.bucket_bytes else plan.flow_limit_bps,
        "flow_queue_bytes": plan.flow_queue_bytes,
    }
    if plan.nic_bps:
        # Asking the device lets `ethtool -s` change the rate, as on a real NIC.
        speed_bps = tap.speed_bps(network["sender"], NIC)
        settings |= {"rate_bps": speed_bps, "overhead_bytes": ETHERNET_FRAMING_BYTES}
        settings["queue_bytes"] = plan.nic_queue_s * speed_bps / 8
    elif plan.bottleneck == "relay":
        settings |= {"rate_bps": plan.rate_bps, "overhead_bytes": plan.framing_bytes}
    return settings


class Relay:
    def __init__(self, plan: Plan, network: Network, sandbox: Sandbox) -> None:
        self._network = network
        taps = [file.fileno() for file in network.taps]
        settings = [f"seed={plan.seed}", f"sequence_shift={plan.sequence_shift}"]
        for way, values in (("onward", _onward(plan, network)), ("back", _back(plan))):
            settings += [f"{way}.{name}={value}" for name, value in values.items()]
        self._process = sandbox.spawn(
            network["router"],
            [str(PROGRAM), *map(str, taps), *settings],
            pass_fds=taps,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        with suppress(OSError):  # a container may forbid it; raised niceness then has to do
            os.sched_setscheduler(self._process.pid, os.SCHED_FIFO, os.sched_param(1))

    def stop(self) -> RelayCounts:
        output, complaint = self._process.communicate()
        if self._process.returncode:
            reason = complaint.decode().strip() or f"exit status {self._process.returncode}"
            raise CaptureError(f"The lab's relay stopped early ({reason}). Run the lab again.")
        counts = json.loads(output)
        counts["unintended_drops"] += self._network.tap_drops()
        return RelayCounts(**counts)
