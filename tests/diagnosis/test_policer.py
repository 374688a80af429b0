import math
import random
from dataclasses import replace

import pytest

from benchmarks import policing
from tcpdiag.diagnosis import diagnose
from tests.formats.pcap.simulation import FRAME_BITS, Path, simulate
from tests.formats.pcap.wire import Route, frames, pcap, read

POLICED = Path(rtt_s=0.03, policed_bps=8e6, bucket_packets=150, chunk_packets=4000, backoff=0.5)


def capture(path):
    return read(pcap(frames(simulate(path).at_sender)))


def sampled(trace):
    """What a source without single packets has."""
    return replace(trace, flows=[replace(flow, packets=None) for flow in trace.flows])


def policer(trace):
    findings = diagnose([trace]).diagnoses[0].findings
    return next((finding for finding in findings if finding.cause == "policer"), None)


def evidence(finding):
    return {item.name: item.value for item in finding.evidence}


def between(dice, low, high):
    return math.exp(dice.uniform(math.log(low), math.log(high)))


@pytest.mark.parametrize("seed", range(6))
def test_packets_and_samples_both_give_a_policers_rate_and_bucket(seed):
    dice = random.Random(seed)
    rate_bps, rtt_s = between(dice, 2e6, 10e6), between(dice, 0.005, 0.06)
    packets_per_s = rate_bps / FRAME_BITS
    bucket = packets_per_s * between(dice, 0.25, 1)
    path = Path(rtt_s, policed_bps=rate_bps, bucket_packets=bucket, backoff=0.5, seed=seed)
    trace = capture(replace(path, chunk_packets=round(7 * packets_per_s)))
    for source in (trace, sampled(trace)):
        found = evidence(policer(source))
        assert found["policed_bps"] == pytest.approx(rate_bps, rel=0.03)
        assert found["bucket_bytes"] == pytest.approx(bucket * FRAME_BITS / 8, rel=0.15)


def test_a_bucket_of_a_few_packets_is_found_from_packets():
    finding = policer(capture(Path(0.1, 1e9, policed_bps=0.5e6, bucket_packets=5.3)))
    assert evidence(finding)["policed_bps"] == pytest.approx(0.5e6, rel=0.05)


def test_a_bucket_that_refills_before_each_burst_gives_only_a_lower_bound():
    finding = policer(capture(Path(0.1, 1e9, policed_bps=10e6, bucket_packets=5.3)))
    assert finding.confidence == "medium"
    assert "policed_bps" not in evidence(finding)
    assert evidence(finding)["policed_least_bps"] < 10e6


def test_a_deep_bucket_that_empties_once_is_found():
    path = Path(0.1, 1e9, policed_bps=10e6, bucket_packets=1200, chunk_packets=1381, backoff=0.5)
    finding = policer(capture(replace(path, chunks=5, pause_s=0.5)))
    assert evidence(finding)["policed_bps"] == pytest.approx(10e6, rel=0.05)


def test_the_receivers_capture_shows_a_policer_too():
    packets = simulate(POLICED).at_receiver
    finding = policer(read(pcap(frames(packets, Route(sender_ttl=60, receiver_ttl=64)))))
    assert evidence(finding)["policed_bps"] == pytest.approx(8e6, rel=0.03)


def test_a_policer_for_each_connection_is_told_from_a_shared_one():
    runs = [simulate(replace(POLICED, rtt_s=0.03 + port / 100)).at_sender for port in (1, 2)]
    both = [f for port, run in enumerate(runs) for f in frames(run, Route(sender_port=4000 + port))]
    finding = diagnose([read(pcap(sorted(both)))]).diagnoses[0].findings[0]
    assert finding.cause == "per-flow-limit"
    assert evidence(finding)["stream_bps"] == pytest.approx(8e6, rel=0.1)


@pytest.mark.parametrize("seed", range(24))
def test_queues_of_any_depth_and_random_loss_are_no_policer(seed):
    dice = random.Random(seed)
    path = Path(
        rtt_s=between(dice, 0.003, 0.12),
        link_bps=between(dice, 5e6, 200e6),
        queue_packets=round(between(dice, 4, 300)),
        loss_share=dice.choice([0, between(dice, 0.001, 0.05)]),
        window_packets=dice.choice([5000, 5000, 20]),
        chunk_packets=2500,
        backoff=dice.choice([0.5, 0.7]),
        seed=seed,
    )
    trace = capture(path)
    assert policer(trace) is None
    assert policer(sampled(trace)) is None


@pytest.mark.skipif(not policing.SAMPLES.exists(), reason="needs the labelled traces")
@pytest.mark.parametrize("number", [1, 6, 9, 14, 16, 19, 24])
def test_a_real_routers_traces_get_their_label_and_rate(number):
    result = policing.judge(policing.SAMPLES, policing.labels(policing.SAMPLES)[number - 1])
    assert result.flagged == result.truth.startswith("policer")
    assert result.rate_is_right == result.flagged
