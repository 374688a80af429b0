import json
from dataclasses import asdict
from functools import cache

import pytest

from tcpdiag.lab.describe import describe
from tcpdiag.lab.plan import Plan
from tcpdiag.lab.scenarios import CAUSES, FAST_CAUSES, HEALTHY, SCENARIOS, TWO_FAULTS, twins
from tcpdiag.lab.scenarios.draws import near_ethernet

SEEDS = range(60)


@cache
def draws(cause):
    return [twins(cause, seed) for seed in SEEDS]


@cache
def other_draws(name):
    styles = ["untidy", "fast"] if name in FAST_CAUSES else ["untidy"]
    return [twins(name, seed, style) for style in styles for seed in range(24)]


@pytest.mark.parametrize("cause", CAUSES)
def test_a_seed_always_draws_the_same_plan_and_another_seed_another(cause):
    assert draws(cause) == draws.__wrapped__(cause)
    assert len(set(draws(cause))) == len(SEEDS)


@pytest.mark.parametrize("cause", [cause for cause in CAUSES if SCENARIOS[cause].draw])
def test_draws_cover_every_algorithm_family_mtu_and_direction(cause):
    plans = [twins(cause, seed).healthy for seed in range(150)]
    assert {plan.congestion_control for plan in plans} == {"cubic", "reno", "bbr"}
    assert {plan.ipv6 for plan in plans} == {False, True}
    assert {plan.client for plan in plans} == {"sender", "receiver"}
    assert {plan.mtu for plan in plans} == ({1500} if cause == "link-speed" else {1500, 9000})
    assert all(0.001 <= plan.rtt_s <= 0.15 and 1 <= plan.streams <= 16 for plan in plans)


@pytest.mark.parametrize("name", SCENARIOS)
def test_only_the_healthy_scenario_equals_its_twin(name):
    for pair in [twins(name), *(draws(name) + other_draws(name) if name in CAUSES else [])]:
        assert (pair.faulty == pair.healthy) == (name == HEALTHY)
        assert (describe(pair.faulty) == describe(pair.healthy)) == (name == HEALTHY)


@pytest.mark.parametrize("cause", sorted(set(CAUSES) - {"link-speed"}))
def test_no_other_limit_lands_on_an_ethernet_rate(cause):
    for plan in (pair.faulty for pair in draws(cause)):
        capped_bps = plan.local_rate_bps if cause == "pacing-cap" else 0
        limits = (plan.rate_bps, plan.policed_bps, plan.application_bps, capped_bps)
        assert not any(map(near_ethernet, limits))


@pytest.mark.parametrize("cause", [*CAUSES, TWO_FAULTS])
def test_iperf3_is_asked_for_nothing_that_it_cannot_do(cause):
    pairs = draws(cause) + other_draws(cause)
    for plan in (pair.faulty for pair in pairs if pair.faulty.tool == "iperf3"):
        assert not plan.early_streams
        assert not plan.host_fault_at_s or plan.local_shaper
        assert plan.pattern == "bulk"
        assert not plan.pacing_cap_bps or plan.client == "sender"
        assert not plan.so_rcvbuf_bytes and not plan.so_sndbuf_bytes
        assert plan.slow_end is None or (plan.slow_end, plan.hindrance) == ("sender", "sleep")


@pytest.mark.parametrize("name", [*CAUSES, TWO_FAULTS])
def test_twins_share_what_makes_a_draw_untidy(name):
    def untidiness(plan):
        return plan.jitter_s, plan.ack_batch_s, plan.leg_spread_s, plan.merged_acks

    for pair in other_draws(name):
        assert untidiness(pair.healthy) == untidiness(pair.faulty)
        assert pair.faulty.fast or any(untidiness(pair.faulty))
        assert len(set(pair.causes)) == (2 if name == TWO_FAULTS else 1)


def test_a_fast_path_carries_two_gigabits_over_twenty_milliseconds():
    plans = [twins(cause, seed, "fast").healthy for cause in FAST_CAUSES for seed in range(5)]
    assert all(plan.capacity_bps > 2e9 and plan.rtt_s >= 0.02 for plan in plans)


def test_a_published_seed_keeps_its_plan():
    plan = twins("policer", 7).faulty
    assert (plan.rate_bps, plan.rtt_s, plan.policed_bps, plan.bucket_bytes) == (
        47700000.0,
        0.0033,
        20830000.0,
        114318,
    )


def test_a_plan_survives_json():
    for plan in (twins(cause, 1).faulty for cause in CAUSES):
        assert Plan(**json.loads(json.dumps(asdict(plan)))) == plan


def test_fast_ethernet_carries_its_known_goodput():
    assert Plan(rate_bps=100e6, framing_bytes=24).capacity_bps == pytest.approx(94.148e6, rel=1e-4)
