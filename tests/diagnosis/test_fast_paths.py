"""10-100 Gb/s and long round trips, on modelled traces."""

import pytest
from pytest import approx

from tcpdiag.diagnosis import diagnose
from tcpdiag.model.columns import DropPlace
from tests.diagnosis.simulation import (
    GIB,
    MSS,
    PID,
    RECEIVER,
    SENDER,
    Path,
    Run,
    Stream,
    goodput_bps,
    recorded,
)
from tests.diagnosis.verdicts import advised_limit, advised_streams, evidence, only

OCEAN = Path(100e9, rtt_s=0.3)
CONTINENT = Path(10e9, rtt_s=0.09, queue_s=0.06)
OCEAN_BDP_BYTES = 100e9 / 8 * 0.3
SEEDS = pytest.mark.parametrize("seed", [1, 2, 3])


def first(*traces, expect_bps=None):
    return only(*traces, expect_bps=expect_bps).findings[0]


def to(address, **facts):
    return {"remote_address": address, **facts}


def test_a_full_path_is_healthy_and_its_totals_stay_exact_past_32_bits():
    run = Run(Path(100e9, 0.3, queue_s=0.04), [Stream()] * 4, seconds=13_000, interval_s=30)
    trace = recorded(run)
    assert all(flow.samples.total("sent_segments") > 2**32 for flow in trace.flows)
    diagnosis = only(trace, expect_bps=100e9)
    assert [finding.cause for finding in diagnosis.findings] == ["path-full"]
    assert diagnosis.transfer.bytes == run.delivered_bytes
    assert diagnosis.transfer.goodput_bps == approx(goodput_bps(100e9), rel=0.05)
    assert all(stream.sent_segments > 2**32 for stream in diagnosis.transfer.streams)


@SEEDS
def test_losses_at_a_full_queue_are_no_fault(seed):
    diagnosis = only(recorded(Run(OCEAN, [Stream()] * 8, seconds=120, seed=seed)))
    assert diagnosis.transfer.retransmitted_segments > 100
    assert [finding.cause for finding in diagnosis.findings] == ["path-full"]


@SEEDS
def test_one_loss_in_a_million_ruins_a_long_path(seed):
    diagnosis = only(recorded(Run(OCEAN, [Stream(loss=1e-6)], seconds=900, seed=seed)))
    assert diagnosis.cause == "path-loss"
    # Until its first loss, a lucky stream reaches the largest window.
    assert all(each.cause == "path-loss" or each.to_s < 90 for each in diagnosis.findings)
    seen = evidence(diagnosis.findings[0])
    assert seen["loss"] == approx(1e-6, rel=0.5)
    assert seen["loss_allows_bps"] == approx(diagnosis.transfer.goodput_bps, rel=0.5)
    assert diagnosis.transfer.goodput_bps < 10e9


@pytest.mark.parametrize(("link_bps", "loss"), [(100e9, 1e-6), (10e9, 46e-6)])
def test_the_same_loss_is_harmless_on_a_lan(link_bps, loss):
    lan = Path(link_bps, rtt_s=0.0002, queue_s=0.002)
    diagnosis = only(recorded(Run(lan, [Stream(loss=loss)], seconds=10)))
    assert diagnosis.transfer.goodput_bps > 0.97 * goodput_bps(link_bps)
    assert diagnosis.transfer.retransmitted_segments > 5
    assert [finding.cause for finding in diagnosis.findings] == ["path-full"]


@SEEDS
@pytest.mark.parametrize("end", ["sender", "receiver"])
def test_a_failing_line_card_is_found_from_either_end(seed, end):
    """ESnet's case: 0.0046% loss, at 90 ms."""
    run = Run(CONTINENT, [Stream(loss=46e-6)], seconds=120, seed=seed)
    finding = first(recorded(run, end=end), expect_bps=10e9)
    assert (finding.cause, finding.where) == ("path-loss", "path")
    assert evidence(finding)["loss"] == approx(46e-6, rel=0.5)
    assert finding.expected_bps == approx(goodput_bps(10e9), rel=0.05)
    assert finding.next_test.endswith("--test ports" if end == "sender" else "-R -P 16")


@pytest.mark.parametrize("ends", [["sender"], ["receiver"], ["sender", "receiver"]], ids="+".join)
def test_a_window_at_its_protocol_limit_needs_streams_and_no_sysctl(ends):
    run = Run(OCEAN, [Stream()], seconds=60)
    finding = first(*(recorded(run, end=end) for end in ends), expect_bps=100e9)
    assert finding.cause == "receive-window"
    assert evidence(finding)["window_bytes"] == GIB
    assert "sysctl" not in " ".join(finding.fix)
    assert advised_streams(finding) == 4
    fixed = only(recorded(Run(OCEAN, [Stream()] * 4, seconds=120)))
    assert finding.expected_bps == approx(fixed.transfer.goodput_bps, rel=0.1)


def test_a_small_window_on_the_longest_path_needs_both_a_sysctl_and_streams():
    finding = first(recorded(Run(OCEAN, [Stream(window_bytes=32 << 20)], seconds=60)))
    assert (finding.cause, finding.where) == ("receive-window", "receiver")
    assert evidence(finding)["bdp_bytes"] == approx(OCEAN_BDP_BYTES)
    assert advised_limit(finding, "tcp_rmem") == 2 * GIB - 1
    assert RECEIVER in finding.fix[0]
    assert advised_streams(finding) == 4


def test_the_advised_send_buffer_gives_the_predicted_rate():
    small = Stream(send_buffer_bytes=4 << 20)
    finding = first(recorded(Run(CONTINENT, [small], seconds=30)), expect_bps=10e9)
    assert (finding.cause, finding.where) == ("send-buffer", "sender")
    assert evidence(finding)["send_buffer_bytes"] == 4 << 20
    assert evidence(finding)["set_by"] == "net.ipv4.tcp_wmem"
    assert SENDER in finding.fix[0]
    for streams in (
        [Stream(send_buffer_bytes=advised_limit(finding, "tcp_wmem"))],
        [small] * advised_streams(finding),
    ):
        after = only(recorded(Run(CONTINENT, streams, seconds=30))).transfer
        assert finding.expected_bps == approx(after.goodput_bps, rel=0.1)


def test_advice_is_sized_for_the_expected_rate_and_not_for_a_faster_nic():
    trace = recorded(Run(CONTINENT, [Stream(window_bytes=3 << 20)], seconds=30), nic_bps=100e9)
    finding = first(trace, expect_bps=10e9)
    assert evidence(finding)["bdp_bytes"] == approx(10e9 / 8 * 0.09)
    assert advised_streams(finding) == 36


def test_an_expectation_that_is_already_exceeded_predicts_nothing():
    trace = recorded(Run(CONTINENT, [Stream(window_bytes=32 << 20)], seconds=30))
    finding = first(trace, expect_bps=1e9)
    assert (finding.cause, finding.expected_bps) == ("receive-window", None)


def test_no_fix_lowers_a_limit_that_is_large_enough():
    trace = recorded(Run(CONTINENT, [Stream(window_bytes=3 << 20)], seconds=30), end="receiver")
    trace.hosts[0].sysctls["net.ipv4.tcp_rmem"] = f"4096 131072 {GIB}"
    finding = first(trace, expect_bps=10e9)
    assert finding.cause == "receive-window"
    assert advised_limit(finding, "tcp_rmem") is None
    assert "tcp_moderate_rcvbuf" in finding.fix[0]


@pytest.mark.parametrize(("nic_bps", "where"), [(100e9, "path"), (10e9, "sender")])
def test_a_10g_port_is_a_fault_only_where_100g_is_expected(nic_bps, where):
    trace = recorded(Run(Path(10e9, 0.3), [Stream()] * 4, seconds=120), nic_bps=nic_bps)
    assert first(trace).cause == "path-full"
    finding = first(trace, expect_bps=100e9)
    assert (finding.cause, finding.where, finding.confidence) == ("link-speed", where, "high")
    assert evidence(finding)["link_bps"] == 10e9


def adjacent(slow, slow_address="198.51.100.3", slow_streams=1):
    path = Path(10e9, rtt_s=0.01, queue_s=0.01)
    streams = [Stream(**slow, facts=to(slow_address))] * slow_streams
    return diagnose([recorded(Run(path, [Stream()], 30), Run(path, streams, 30, first_id=2))])


def test_adjacent_addresses_that_differ_sharply_point_at_a_bad_leg():
    """QMUL's case: 9.6 Gb/s to one address, and 0.6 Gb/s to the next."""
    report = adjacent({"loss": 2e-4})
    fast, slow = report.diagnoses
    assert (fast.cause, slow.cause) == ("path-full", "bad-leg")
    assert evidence(slow.findings[0])["fast_stream_bps"] == approx(9.6e9, rel=0.05)
    assert evidence(slow.findings[0])["slow_stream_bps"] == approx(0.6e9, rel=0.25)
    (note,) = report.notes
    assert "198.51.100.3" in note and "198.51.100.2" in note


def test_a_lossy_path_to_another_subnet_is_no_bad_leg():
    report = adjacent({"loss": 2e-4}, slow_address="203.0.113.3")
    assert [each.cause for each in report.diagnoses] == ["path-full", "path-loss"]
    assert report.notes == []


@pytest.mark.parametrize(("slow", "streams"), [({}, 8), ({"writer_bps": 1e7}, 1)])
def test_more_streams_or_less_to_send_is_no_difference_between_addresses(slow, streams):
    assert adjacent(slow, slow_streams=streams).notes == []


def test_a_bad_member_of_a_local_bond_is_named():
    members = ["eth1", "eth2", "eth3", "eth4"] * 4
    streams = [
        Stream(loss=1e-4 * (name == "eth3"), facts={"bond_member": name}) for name in members
    ]
    finding = first(recorded(Run(Path(100e9, 0.09, 0.05), streams, seconds=60)))
    assert (finding.cause, finding.where) == ("bad-leg", "sender")
    assert evidence(finding)["bond_member"] == "eth3"
    assert evidence(finding)["slow_sender_ports"] == [40003, 40007, 40011, 40015]
    assert "eth3" in finding.fix[0]


SITES = ["198.51.100.2", "203.0.113.2", "192.0.2.200"]


@pytest.mark.parametrize(("nic_bps", "shared"), [(10e9, True), (100e9, False)])
def test_transfers_that_fill_the_local_link_together_are_said_to(nic_bps, shared):
    run = Run(CONTINENT, [Stream(facts=to(site)) for site in SITES], seconds=60)
    report = diagnose([recorded(run, nic_bps=nic_bps)])
    assert len(report.diagnoses) == 3
    assert ["3 transfers" in note and "10 Gb/s of eth0" in note for note in report.notes] == (
        [True] * shared
    )
    assert {each.cause for each in report.diagnoses} <= {"path-full", "cross-traffic"}


def test_a_trickle_beside_a_transfer_shares_nothing_with_it():
    run = Run(CONTINENT, [Stream(), Stream(writer_bps=1e5, facts=to(SITES[1]))], seconds=60)
    assert diagnose([recorded(run, nic_bps=10e9)]).notes == []


@pytest.mark.parametrize(("cores", "notes"), [((3, 3, 3), 1), ((1, 2, 3), 0)])
def test_transfers_on_one_saturated_core_are_said_to_share_it(cores, notes):
    streams = [Stream(writer_bps=8e9, facts=to(site, pid=pid)) for pid, site in enumerate(SITES, 1)]
    busy = {
        pid: {"running": 0.33, "runnable": 0.66, "core": core} for pid, core in enumerate(cores, 1)
    }
    report = diagnose([recorded(Run(OCEAN, streams, seconds=60), processes=busy)])
    assert [each.cause for each in report.diagnoses] == ["slow-sender"] * 3
    assert ["core 3 is saturated at 2" in note for note in report.notes] == [True] * notes


def test_cores_of_one_number_on_two_machines_are_not_shared():
    busy = {PID: {"running": 1.0}}
    sending = Run(OCEAN, [Stream(writer_bps=8e9)], seconds=30)
    reading = Run(OCEAN, [Stream(reader_bps=5e9, facts=to(SITES[1]))], seconds=30, first_id=2)
    traces = [recorded(sending, processes=busy), recorded(reading, end="receiver", processes=busy)]
    report = diagnose(traces)
    assert (len(report.diagnoses), report.notes) == (2, [])


@pytest.mark.parametrize("end", ["sender", "receiver"])
@pytest.mark.parametrize(
    ("shares", "state", "advice"),
    [
        ({"running": 0.99}, "cpu", "more processes or threads"),
        ({"running": 0.5, "runnable": 0.48}, "cpu", "a core of its own"),
        ({"running": 0.99, "softirq": 0.6}, "cpu", "interrupts"),
        ({"running": 0.4, "softirq": 0.59}, "cpu", "interrupts"),
        ({"running": 0.25, "runnable": 0.74, "throttled": 0.74}, "cgroup", "cpu.max"),
        ({"running": 0.1, "disk_wait": 0.85}, "disk", "iostat"),
        ({"running": 0.05}, "sleeping", "rate limit"),
        ({"running": 0.05, "softirq": 0.4}, "sleeping", "rate limit"),
    ],
)
def test_a_slow_process_is_told_by_what_it_waits_for(end, shares, state, advice):
    stream = Stream(writer_bps=5e9) if end == "sender" else Stream(reader_bps=5e9)
    finding = first(recorded(Run(OCEAN, [stream], seconds=30), end=end, processes={PID: shares}))
    assert (finding.cause, finding.where) == (f"slow-{end}", end)
    assert evidence(finding)["process_state"] == state
    assert advice in finding.fix[0]


def test_nothing_is_claimed_of_a_process_on_the_other_host():
    run = Run(OCEAN, [Stream(reader_bps=5e9)], seconds=30)
    finding = first(recorded(run, processes={PID: {"running": 1.0}}))
    assert finding.cause == "slow-receiver"
    assert "process_state" not in evidence(finding)


@pytest.mark.parametrize("ends", [["receiver"], ["sender", "receiver"]], ids="+".join)
@pytest.mark.parametrize(
    ("place", "advice"), [(DropPlace.SOCKET_MEMORY, "tcp_mem"), (DropPlace.NIC_RING, "ethtool -G")]
)
def test_drops_inside_the_receiver_are_placed(ends, place, advice):
    run = Run(CONTINENT, [Stream(loss=1e-4, lost_in=place)], seconds=120)
    finding = first(*(recorded(run, end=end) for end in ends))
    assert (finding.cause, finding.where) == ("local-drops", "receiver")
    assert evidence(finding)["place"] == place.name.lower()
    assert evidence(finding)["dropped_packets"] == approx(run.delivered_bytes / MSS * 1e-4, rel=0.6)
    assert advice in finding.fix[0]


def test_each_phase_of_an_hour_gets_its_cause_and_its_span():
    changes = {900: {"writer_bps": 4e9}, 1800: {"writer_bps": 1e12}, 2700: {"loss": 1e-4}}
    run = Run(CONTINENT, [Stream(changes=changes)], seconds=3600, interval_s=1)
    diagnosis = only(recorded(run))
    assert [each.cause for each in diagnosis.findings] == ["path-loss", "slow-sender", "path-full"]
    assert [(each.cause, each.from_s, each.to_s) for each in diagnosis.episodes] == [
        (cause, approx(from_s, abs=40), approx(to_s, abs=40))
        for cause, from_s, to_s in [
            ("path-full", 0, 900),
            ("slow-sender", 900, 1800),
            ("path-full", 1800, 2700),
            ("path-loss", 2700, 3600),
        ]
    ]


def test_a_transfer_that_fills_its_own_nic_is_healthy_without_a_queue():
    window_bytes = 0.99 * goodput_bps(10e9) / 8 * 0.09
    run = Run(Path(10e9, 0.09), [Stream(window_bytes=window_bytes)], seconds=30)
    assert first(recorded(run, nic_bps=10e9)).cause == "path-full"
    assert first(recorded(run, nic_bps=100e9)).cause == "receive-window"


def test_a_lossy_flow_far_below_its_link_does_not_fill_the_path():
    stream = Stream(loss=1e-5, send_buffer_bytes=4 << 20)
    findings = only(recorded(Run(Path(10e9, 0.05, 0.03), [stream], 60, seed=2))).findings
    assert findings[0].cause in ("send-buffer", "path-loss")
    assert "path-full" not in [finding.cause for finding in findings]
