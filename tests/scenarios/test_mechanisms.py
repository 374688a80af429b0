"""The lab's faults are real: each is built on this kernel, and seen in the lab's own counters."""

from dataclasses import replace

import pytest

from tcpdiag.lab import firewall, shaping
from tcpdiag.lab.experiment import built
from tcpdiag.lab.scenarios import CAUSES, SCENARIOS, twins

pytestmark = pytest.mark.kernel


def run(name, seconds=1, **changes):
    plan = replace(twins(name).faulty, rtt_s=0.004, **changes)
    with built(plan, seconds) as experiment:
        return plan, experiment.run()


def test_the_kernel_takes_every_kind_of_rule_and_shaper():
    plans = [scenario.fixed.faulty for scenario in SCENARIOS.values()]
    plans += [twins(cause, seed, "untidy").faulty for cause in CAUSES for seed in range(8)]
    with built(twins("path-full").faulty, 1) as experiment:
        router, sender = experiment.network["router"], experiment.network["sender"]
        rulesets = {firewall.ruleset(plan) for plan in plans} - {None}
        router.run(
            ["nft", "--check", "--file", "-"],
            "".join(
                rules.replace("inet lab", f"inet lab{number}")
                for number, rules in enumerate(rulesets)
            ),
        )
        for host, device, shapers in (
            (sender, "eth0", map(shaping.sender_commands, plans)),
            (router, "to-receiver", map(shaping.router_commands, plans)),
        ):
            clear = [
                f"qdisc replace dev {device} root handle 9: pfifo",
                f"qdisc del dev {device} root",
            ]
            host.batch("tc", [line for lines in shapers if lines for line in (*clear, *lines)])
            assert "qdisc" in host.run(["tc", "qdisc", "show", "dev", device, "root"])
    assert len(rulesets) > 30


def test_each_connection_meets_its_early_losses_and_no_more():
    _, outcome = run("slow-recovery", streams=3, early_losses=2, rate_bps=20e6)
    assert outcome.firewall.hits == 6


def test_each_connection_is_policed_by_itself():
    plan, outcome = run("per-flow-limit", early_streams=0, bucket_bytes=400_000)
    allowed_bps = 1.4 * plan.flow_limit_bps + 8 * plan.bucket_bytes
    assert outcome.firewall.hits > 0
    assert max(outcome.measured.stream_bps.values()) < allowed_bps
    assert outcome.measured.goodput_bps > allowed_bps


def test_an_upload_queues_the_acks():
    _, outcome = run(
        "reverse-path", back_bps=5e6, back_queue_s=0.1, cross_udp_bps=8e6, cross_goes_back=True
    )
    assert outcome.relay.back_wait_s > 0.05


def test_nagle_holds_each_reply_for_a_delayed_ack():
    plan, outcome = run("nagle-delay", 0.5)
    assert 0 < outcome.measured.goodput_bps < 8 * plan.pattern_bytes / 0.03


def test_a_frozen_receiver_stops_the_transfer_until_it_wakes():
    _, outcome = run(
        "path-full",
        tool="mover",
        seconds=1.5,
        receive_buffer_limit_bytes=300_000,
        freeze_at_s=0.5,
        freeze_s=0.6,
    )
    assert outcome.course.rate_bps(0.8, 1) < 1e5 < outcome.course.rate_bps(1.2, 1.6)


def test_a_cap_begins_on_a_running_flow():
    plan, outcome = run(
        "pacing-cap", tool="mover", pacing_cap_bps=5e6, host_fault_at_s=0.4, seconds=1.3
    )
    assert outcome.course.rate_bps(0, 0.6) > 2 * plan.pacing_cap_bps
    assert 0 < outcome.course.rate_bps(1, 1.3) < 1.5 * plan.pacing_cap_bps


@pytest.mark.parametrize("ipv6", [False, True])
def test_on_a_fast_path_only_the_acks_cross_the_relay(ipv6):
    plan, outcome = run("path-full", 0.4, tool="mover", fast=True, ipv6=ipv6)
    segments = outcome.course.arrived_bytes[-1] / plan.mss_bytes
    assert 0 < outcome.relay.delivered < segments
