"""The benchmark's own arithmetic and rules: a wrong figure is a wrong claim."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.accuracy import checks
from benchmarks.accuracy.cases import SETS, Case, slots
from benchmarks.accuracy.figures import wilson
from benchmarks.accuracy.repairs import repair
from benchmarks.accuracy.verdicts import Verdict
from tcpdiag.lab.experiment import Outcome
from tcpdiag.lab.firewall import FirewallCounts
from tcpdiag.lab.plan import Plan
from tcpdiag.lab.relay import RelayCounts
from tcpdiag.lab.scenarios import CAUSES, HEALTHY, twins
from tcpdiag.lab.tools import Measured
from tcpdiag.model.report import Finding

PLAN = Plan()
CLEAN = RelayCounts(100_000, 0, 0, 0, 0, unintended_drops=0, late=0, worst_lateness_s=0.001)


def outcome(share, streams=None, bad_ports=(), relay=CLEAN):
    measured = Measured(share * PLAN.capacity_bps, streams or {})
    return Outcome(measured, "", relay, FirewallCounts(0, bad_ports))


def twin_at(share):
    return lambda: share * PLAN.capacity_bps


def finding(cause, where="path", **fields):
    return Finding(cause, "", "high", where, 0, 10, "", **fields)


def judged(truth, said, *others, **facts):
    usual = {"truth": truth, "truths": [truth], "all_on_bad_leg": False, "or_unknown": False}
    return Verdict(Case(Path(), usual | facts), said, others=others)


@pytest.mark.parametrize(
    ("hits", "total", "interval"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (29, 29, (0.8830, 1))],
)
def test_wilson_intervals_match_known_values(hits, total, interval):
    assert wilson(hits, total) == pytest.approx(interval, abs=1e-4)


def test_any_prefix_of_the_order_is_balanced():
    order = slots(per_cause=20, healthy=150)
    assert len(set(order)) == len(order) == 20 * (len(CAUSES) - 1) + 150
    for length in range(1, len(order)):
        counts = Counter(slot.cause for slot in order[:length])
        faulty = [counts[cause] for cause in CAUSES if cause != HEALTHY]
        assert max(faulty) - min(faulty) <= 1
        assert abs(counts[HEALTHY] - length * 150 / len(order)) < 2


@pytest.mark.parametrize("style", ["tidy", "untidy"])
def test_no_seed_serves_two_sets_or_two_slots(style):
    own = [slot for slot in slots(1, 500) if slot.cause == HEALTHY]
    seeds = [seed for name in SETS for slot in own for seed in slot.seeds(name, style)]
    assert len(set(seeds)) == len(seeds)


def test_slots_take_the_mechanisms_in_turn_and_keep_theirs_after_a_discard():
    drawn = [
        {twins("path-loss", seed, "untidy").mechanism for seed in slot.seeds("fresh", "untidy")[:5]}
        for slot in slots(3, 0, ("path-loss",))
    ]
    assert drawn == [{"loss-under-bbr"}, {"loss-in-runs"}, {"fades"}]


def test_a_draw_is_discarded_only_if_its_twin_was_no_faster():
    assert checks.bite("policer", PLAN, outcome(0.3), lambda: pytest.fail("needless twin")).bit
    assert checks.bite("policer", PLAN, outcome(0.8), twin_at(0.95)).bit
    assert not checks.bite("policer", PLAN, outcome(0.8), twin_at(0.81)).bit


def test_a_bad_leg_is_judged_by_the_streams_that_took_it():
    def bite(share, bad_ports):
        run = outcome(share, {1: 1e6, 2: 9e6}, bad_ports)
        result = checks.bite("bad-leg", PLAN, run, twin_at(1))
        return result.bit, result.all_on_bad_leg

    control_port = 3
    assert bite(1, (1,)) == (True, False)
    assert bite(1, (2,)) == (False, False)
    assert bite(1, (control_port,)) == (False, False)
    assert bite(0.2, (1, 2)) == (True, True)


def test_a_disturbed_run_is_repeated_and_counted():
    runs = iter([outcome(0.1, relay=replace(CLEAN, unintended_drops=1)), outcome(0.9)])
    assert checks.undisturbed(lambda: next(runs)) == (outcome(0.9), 1)


def test_path_loss_stands_for_a_bad_leg_only_with_every_stream_on_it_and_a_test_proposed():
    with_test = finding("path-loss", next_test="tcpdiag probe 192.0.2.2")
    assert judged("bad-leg", with_test, all_on_bad_leg=True).right
    assert not judged("bad-leg", with_test).right
    assert not judged("bad-leg", finding("path-loss"), all_on_bad_leg=True).right


def test_unknown_is_never_right_and_narrows_only_to_three():
    few = judged("policer", finding("unknown", candidates=["path-loss", "policer"]))
    assert (few.right, few.right_or_narrowed, few.names_a_fault) == (False, True, False)
    assert not judged("policer", finding("unknown", candidates=list(CAUSES))).right_or_narrowed
    assert not judged("policer", finding("unknown", candidates=["path-loss"])).right_or_narrowed
    assert not judged("policer", None).right_or_narrowed


def test_unknown_is_right_only_where_no_input_could_tell_and_it_holds_the_truth():
    open_verdict = finding("unknown", candidates=["path-full", "per-flow-limit"])
    assert judged("per-flow-limit", open_verdict, or_unknown=True).right
    assert not judged("per-flow-limit", open_verdict).right
    assert not judged("per-flow-limit", finding("unknown"), or_unknown=True).right
    assert judged("per-flow-limit", finding("path-full"), or_unknown=True).wrong


def test_two_faults_are_scored_for_their_order_and_for_both_names():
    truths = ["policer", "send-buffer"]
    swapped = judged("policer", finding("send-buffer"), finding("policer"), truths=truths)
    alone = judged("policer", finding("policer"), truths=truths)
    assert (swapped.right, swapped.names_all) == (False, True)
    assert (alone.right, alone.names_all) == (True, False)


def test_a_printed_command_runs_on_the_host_that_it_names_and_inside_the_lab_only():
    fix = [
        'On 198.51.100.2: `sysctl -w net.ipv4.tcp_rmem="4096 131072 999" net.core.rmem_max=9`.',
        "Run `sysctl -w net.core.wmem_max=9`, then `tc qdisc del dev eth0 root` on the sender.",
    ]
    assert repair(finding("receive-window", "receiver", fix=fix), PLAN, PLAN).commands == [
        ("receiver", ["sysctl", "-w", "net.ipv4.tcp_rmem=4096 131072 999"]),
        ("sender", ["tc", "qdisc", "del", "dev", "eth0", "root"]),
    ]


def test_a_sentence_mends_only_what_it_names():
    pair = twins("pacing-cap")

    def mended(sentence):
        return repair(finding("pacing-cap", fix=[sentence]), pair.faulty, pair.healthy).plan

    assert mended("Stop setting SO_MAX_PACING_RATE.") == pair.healthy
    assert mended("Stop setting SO_SNDBUF.") == pair.faulty
