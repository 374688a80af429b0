"""A case with a wrong truth would teach the diagnosis a wrong rule."""

from dataclasses import replace
from itertools import accumulate

import pytest

from benchmarks.accuracy.truths import unmet
from tcpdiag.lab.experiment import Outcome
from tcpdiag.lab.firewall import FirewallCounts
from tcpdiag.lab.meter import STEP_S, Course
from tcpdiag.lab.relay import RelayCounts
from tcpdiag.lab.scenarios import twins
from tcpdiag.lab.tools import Measured

CLIMB = [0.05 + 0.03 * second for second in range(10)]


def verdict_on(pair, shares, retransmitted=(0,) * 10, hits=0, **counts):
    """A run from its share of the capacity and its retransmissions, second by second."""
    steps = round(1 / STEP_S)
    step_bytes = pair.healthy.capacity_bps / 8 / steps
    course = Course(
        [0, *accumulate(round(share * step_bytes) for share in shares for _ in range(steps))],
        [0, *accumulate(count for count in retransmitted for _ in range(steps))],
    )
    relay = RelayCounts(100_000, 0, 0, 0, 0, 0, 0, 0, **counts)
    return unmet(pair, Outcome(Measured(), "", relay, FirewallCounts(hits), course))


@pytest.mark.parametrize(
    ("cause", "shares", "details", "missing"),
    [
        ("path-full", [1] * 10, {}, None),
        ("path-full", CLIMB, {}, "filled the path"),
        ("pacing-cap", [0.26] * 10, {}, None),
        ("pacing-cap", [0.1] * 10, {}, "ran at its limit"),
        ("pacing-cap", [1] * 10, {}, "stayed below capacity"),
        ("shallow-buffer", [0.4] * 10, {"retransmitted": [1] * 10}, None),
        ("shallow-buffer", CLIMB, {"retransmitted": [9] + [0] * 9}, "kept retransmitting"),
        ("slow-recovery", CLIMB, {"hits": 1}, None),
        ("slow-recovery", CLIMB, {"hits": 1, "retransmitted": [1] * 10}, "lost nothing later"),
        ("slow-recovery", [0.3] * 10, {"hits": 1}, "kept climbing"),
        ("path-stalls", [1, 1, 0, *[1] * 7], {"stalled": 9}, None),
        ("path-stalls", [1] * 10, {"stalled": 9}, "stopped for a while"),
        ("path-stalls", [1, 1, *[0] * 8], {"stalled": 9}, "went on afterwards"),
        ("reverse-path", [0.1] * 10, {"back_wait_s": 0.3}, None),
        ("reverse-path", [0.1] * 10, {}, "ACKs queued"),
        ("per-flow-limit", [0.38] * 5 + [0.19] * 5, {}, None),
        ("per-flow-limit", [0.38] * 10, {}, "the last streams gained nothing"),
    ],
)
def test_a_run_counts_only_if_it_was_slow_in_the_way_of_its_cause(cause, shares, details, missing):
    assert verdict_on(replace(twins(cause), causes=(cause,)), shares, **details) == missing


def test_the_first_of_two_causes_must_cost_more():
    pair = twins("pacing-cap")
    pair = replace(
        pair,
        faulty=replace(pair.faulty, policed_bps=8e6, fault_at_s=7),
        causes=("pacing-cap", "policer"),
    )
    losses = {"retransmitted": [1] * 10, "hits": 99}
    assert verdict_on(pair, [0.26] * 7 + [0.05] * 3, **losses) is None
    early = replace(pair, faulty=replace(pair.faulty, fault_at_s=4), causes=pair.causes[::-1])
    assert verdict_on(early, [0.26] * 4 + [0.05] * 6, **losses) == "the first cause cost more"
