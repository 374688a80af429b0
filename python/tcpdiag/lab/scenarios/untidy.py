"""What real paths add to any transfer, with or without a fault."""

from dataclasses import replace
from typing import Any

from tcpdiag.lab.plan import AMPLE_BUFFER_BYTES, Plan
from tcpdiag.lab.scenarios.draws import Dice, Twins, with_queue

_LATE_ON_THE_PATH = ("path-loss", "bad-leg", "policer", "reordering", "reverse-path")
_LATE_IN_A_HOST = ("slow-sender", "slow-receiver", "local-drops")
# Their evidence does not go with the first streams to end.
_WITH_EARLY_STREAMS = ("path-full", "policer", "path-loss", "receive-window")
_LONGEST_BATCH_S = 0.008


def _short_queue(dice: Dice, pair: Twins) -> dict[str, Any]:
    """Only where the scenario has left the queue to chance."""
    base = pair.healthy
    usual = base.queue_bytes == pair.faulty.queue_bytes <= with_queue(base, 2.5).queue_bytes
    tuned = base.aqm_target_s or base.watched_from_s or pair.faulty.new_rtt_s
    small_buffer = min(base.send_buffer_limit_bytes, base.receive_buffer_limit_bytes)
    if not usual or tuned or small_buffer < AMPLE_BUFFER_BYTES or not dice.chance(0.3):
        return {}
    return {"queue_bytes": with_queue(base, dice.uniform(0.25, 0.6)).queue_bytes}


def _timing(dice: Dice, plan: Plan) -> dict[str, Any]:
    rtt_s = min(plan.rtt_s, plan.new_rtt_s or plan.rtt_s)
    changes: dict[str, Any] = {}
    if dice.chance(0.7):
        changes["jitter_s"] = round(rtt_s * dice.spread(0.03, 0.3), 5)
    if dice.chance(0.6):
        # A batch that overflowed the queue would be a fault of its own.
        longest_s = min(_LONGEST_BATCH_S, rtt_s / 4, 8 * plan.queue_bytes / plan.rate_bps / 3)
        changes["ack_batch_s"] = plan.ack_batch_s or round(longest_s * dice.uniform(0.3, 1), 5)
        # Thinning ACKs is the cure for a narrow way back.
        if dice.chance(0.5) and not plan.back_bps:
            changes["merged_acks"] = dice.choice((2, 4, 8))
    if plan.streams > 1 and dice.chance(0.5):
        changes["uneven_legs"] = plan.legs if plan.legs > 1 else dice.randint(2, 4)
        changes["leg_spread_s"] = round(rtt_s * dice.spread(0.05, 0.4), 5)
        if not plan.fast:
            changes["leg_choice"] = "uneven"
    return changes


def _late_start(dice: Dice, cause: str, plan: Plan) -> dict[str, Any]:
    at_s = round(dice.uniform(2.5, 5), 2)
    if plan.onset_s or plan.fast or not dice.chance(0.3):
        return {}
    if cause in _LATE_ON_THE_PATH:
        return {"fault_at_s": at_s}
    # iperf3 can't slow down midway, and a cgroup's ration would hold from the start.
    able = not plan.slow_end or (plan.tool == "mover" and plan.hindrance in ("sleep", "cpu"))
    return {"host_fault_at_s": at_s} if cause in _LATE_IN_A_HOST and able else {}


def roughened(dice: Dice, cause: str, pair: Twins) -> Twins:
    both = _short_queue(dice, pair)
    while not (timing := _timing(dice, replace(pair.faulty, **both))):
        pass
    both |= timing
    faulty = replace(pair.faulty, **_late_start(dice, cause, pair.faulty))
    if cause in _WITH_EARLY_STREAMS and faulty.tool == "mover" and not faulty.onset_s:
        both["early_streams"] = faulty.streams // dice.randint(2, 4) if dice.chance(0.6) else 0
    if cause == "bad-leg" and "uneven_legs" in both and not faulty.fast and dice.chance(0.4):
        faulty = replace(faulty, burst_packets=dice.randint(2, 4))
    healthy = replace(pair.healthy, tool=faulty.tool, **both)
    return replace(pair, healthy=healthy, faulty=replace(faulty, **both))
