import json
import math
from dataclasses import asdict, replace

import numpy as np

from tcpdiag.model.report import Episode, Evidence
from tcpdiag.views.json import render_json
from tests.views.reports import FINDING, HOST, OPEN, budget, diagnosis, report, stream


def parsed(*diagnoses):
    return json.loads(render_json(report(*diagnoses)))


def assert_holds(found, **expected):
    assert {name: found[name] for name in expected} == expected


def test_the_published_fields_keep_their_names_and_values():
    document = parsed(diagnosis())
    assert_holds(document, schema=1, final=True)
    assert_holds(document["capture"], source="bpf", lost_events=0, damaged=False)
    (transfer,) = document["transfers"]
    figures = {"bytes": 15_500_000, "goodput_bps": 12.4e6, "rtt_min_ms": 40, "seconds": 10}
    assert_holds(transfer, sender="192.0.2.1", receiver="192.0.2.2", server_port=5201, **figures)
    assert_holds(transfer, process={"pid": 4242, "comm": "iperf3"}, seen_from="sender")
    assert_holds(transfer, retransmitted_segments=2, cause="receive-window")
    (finding,) = transfer["findings"]
    assert_holds(finding, cause="receive-window", confidence="high", where="receiver")
    assert_holds(finding, from_s=0, to_s=10, summary=FINDING.summary, fix=FINDING.fix)
    assert_holds(finding, expected_bps=940e6, next_test=FINDING.next_test)
    assert finding["evidence"][0] == {"name": "window_bytes", "value": 62_000, "unit": "B"}
    assert "candidates" not in finding
    (flow,) = transfer["flows"]
    assert_holds(flow, role="data", sender_port=40000, receiver_port=5201, **figures)
    assert_holds(flow, sent_segments=1000, retransmitted_segments=2, mss_bytes=1448)
    assert_holds(flow["sender_end"]["interface"], name="eth0", speed_bps=1e9, full_duplex=True)


def test_a_host_is_described_once_unless_its_settings_changed():
    hosts = [HOST, HOST, replace(HOST, cores=2), replace(HOST)]
    streams = [stream(port) for port in range(1, 5)]
    streams = [
        replace(each, sender=replace(each.sender, host=host))
        for each, host in zip(streams, hosts, strict=True)
    ]
    document = parsed(diagnosis(streams))
    assert [host["cores"] for host in document["hosts"]] == [None, 2]
    flows = document["transfers"][0]["flows"]
    assert [flow["sender_end"]["host"] for flow in flows] == [0, 0, 1, 0]


def test_what_was_not_measured_is_null():
    values = [math.nan, np.float64("inf"), np.int64(3), np.True_, [np.int32(4)]]
    finding = replace(FINDING, evidence=[Evidence("x", value) for value in values])
    seen = diagnosis([stream(receiver=True)], [finding], rtt_min_ms=math.nan, pid=None, comm=None)
    (transfer,) = parsed(seen)["transfers"]
    assert_holds(transfer, rtt_min_ms=None, process=None)
    assert_holds(transfer["flows"][0], sent_segments=None, timeouts=None, sender_end=None)
    evidence = transfer["findings"][0]["evidence"]
    assert [each["value"] for each in evidence] == [None, None, 3, True, [4]]


def test_an_unknown_verdict_lists_its_candidates_and_what_is_ruled_out():
    (finding,) = parsed(diagnosis(findings=[OPEN]))["transfers"][0]["findings"]
    assert_holds(finding, candidates=["path-loss"], ruled_out=OPEN.ruled_out, severity="none")


def test_a_budget_sums_to_one_although_its_shares_are_rounded():
    spent = budget(send_buffer=1, stall=1, unobserved=1, ramp=1e-9)
    assert parsed(diagnosis(budget=spent))["transfers"][0]["budget"] == [
        {"held_by": "send-buffer", "share": 0.333334},
        {"held_by": "stall", "share": 0.333333},
        {"held_by": "unobserved", "share": 0.333333},
    ]


def test_findings_and_episodes_say_how_bad_it_was():
    episode = Episode("path-stalls", "high", "fault", 2, 6, 3.5, None)
    seen = replace(diagnosis(findings=[replace(FINDING, at_least_bps=5e7)]), episodes=[episode])
    (transfer,) = parsed(seen)["transfers"]
    assert_holds(transfer["findings"][0], severity="fault", share=0.98, at_least_bps=50_000_000)
    assert transfer["episodes"] == [asdict(episode)]
