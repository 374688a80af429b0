import json

import pytest

from tcpdiag.model.trace import Stated
from tests.formats.tool_files import assert_same, jobs, load_content, load_file, sends, text_of


def document_of(name):
    return json.loads(text_of(name))


def events_of(document):
    intervals = [("interval", interval) for interval in document["intervals"]]
    events = [("start", document["start"]), *intervals, ("end", document["end"])]
    return "".join(json.dumps({"event": name, "data": data}) + "\n" for name, data in events)


def test_a_sender_s_intervals_become_columns():
    document = document_of("iperf3-client.json")
    first, second = (interval["streams"][0] for interval in document["intervals"])
    (flow,) = load_file("iperf3-client.json").flows
    samples, facts = flow.samples, flow.facts
    assert list(samples["time_s"]) == pytest.approx([0, first["end"], second["end"]])
    assert list(samples["acked_bytes"]) == [0, first["bytes"], 37_623_384]
    assert samples.total("retransmitted_segments") == 137
    assert samples.last("cwnd_segments") * 1448 == pytest.approx(second["snd_cwnd"])
    assert samples.last("srtt_us") == second["rtt"]
    assert samples.last("peer_window_bytes") == second["snd_wnd"]
    assert not samples.has("sent_segments")
    assert (facts.local_address, facts.remote_port, facts.is_server) == ("192.0.2.1", 5315, False)
    assert (facts.comm, facts.congestion_control) == ("iperf3", "cubic")


def test_totals_are_the_receiver_s_with_the_sender_s_retransmissions():
    received = document_of("iperf3-client.json")["end"]["sum_received"]
    (job,) = jobs(load_file("iperf3-client.json"))
    assert job.totals == Stated(36_493_944, received["end"], received["bits_per_second"], 137)


def test_in_reverse_the_client_receives():
    trace = load_file("iperf3-reverse.json")
    (job,) = jobs(trace)
    assert not any(map(sends, trace.flows))
    assert sum(flow.samples.total("received_bytes") for flow in trace.flows) == 20_439_968
    assert job.receiver_cpu_share == pytest.approx(0.044, abs=0.001)


@pytest.mark.parametrize(
    ("name", "sending", "totals"),
    [
        ("iperf3-bidir.json", [True, False], [(20_992_464, 150), (19_724_176, 108)]),
        # A server prints zeros for the client's figures, which it never gets.
        ("iperf3-bidir-server.json", [False, True], [(20_992_464, None), (21_495_080, 108)]),
    ],
)
def test_each_direction_is_a_job(name, sending, totals):
    trace = load_file(name)
    assert list(map(sends, trace.flows)) == sending
    assert [(job.totals.bytes, job.totals.retransmitted_segments) for job in jobs(trace)] == totals


def test_omitted_seconds_are_left_out():
    flow = load_file("iperf3-omit.json").flows[0]
    assert flow.samples.total("acked_bytes") == 5_971_552
    assert flow.facts.joined_late


def test_an_interrupted_run_falls_back_on_the_sender_s_totals():
    trace = load_file("iperf3-interrupted.json")
    assert jobs(trace)[0].totals.bytes == 49_513_176
    assert "the client has terminated" in " ".join(trace.warnings)
    assert not trace.damaged


def test_the_rate_and_buffer_that_were_asked_for_are_kept():
    (flow,) = load_file("iperf3-capped.json").flows
    assert (flow.job.target_bps, flow.job.socket_buffer_bytes) == (10e6, 131_072)
    assert flow.facts.send_buffer_fixed
    assert flow.samples.last("mss_bytes") == 1200


def test_the_server_s_output_is_the_other_end_of_the_same_job():
    client, server = load_file("iperf3-both-ends.json").flows
    assert client.job is server.job
    assert (sends(client), sends(server)) == (False, True)
    assert server.facts.remote_port == client.facts.local_port
    assert server.samples.total("retransmitted_segments") == 10


@pytest.mark.parametrize("name", ["iperf3-client.json", "iperf3-bidir-server.json"])
def test_a_stream_of_events_reads_like_the_document(name):
    events = events_of(document_of(name))
    assert_same(load_content(events), load_file(name))
    assert_same(load_content(events + text_of(name)), load_file(name))


def test_version_3_0_has_no_direction_flags_and_one_connection_entry():
    document = json.loads(
        text_of("iperf3-reverse.json"),
        object_hook=lambda entry: {k: v for k, v in entry.items() if not isinstance(v, bool)},
    )
    document["start"]["connected"] = document["start"]["connected"][-1]
    trace = load_content(json.dumps(document))
    assert [(sends(flow), flow.facts.remote_port) for flow in trace.flows] == [(False, 5316)] * 2


def test_threads_share_the_stated_cpu_time():
    document = document_of("iperf3-omit.json")
    document["start"]["version"] = "iperf 3.17.1"
    document["end"]["cpu_utilization_percent"]["host_total"] = 120
    assert jobs(load_content(json.dumps(document)))[0].sender_cpu_share == pytest.approx(0.6)


def dated(name, seconds):
    document = document_of(name)
    document["start"]["timestamp"]["timesecs"] = 1_800_000_000 + seconds
    return json.dumps(document, indent=1)


@pytest.mark.parametrize("layout", ["{}{}{}", "[{},{},{}]", "run 1\n{}\n^C{}\ndone {}"])
def test_runs_in_one_file_follow_each_other(layout):
    runs = dated("iperf3-client.json", 0), dated("iperf3-udp.json", 0)
    trace = load_content(layout.format(*runs, dated("iperf3-reverse.json", 1)))
    assert [job.totals.bytes for job in jobs(trace)] == [36_493_944, 20_439_968]
    assert trace.flows[1].samples["time_s"][0] == trace.flows[0].samples["time_s"][-1]
    assert trace.warnings == ["A UDP test was left out."]


@pytest.mark.parametrize("earlier_s", [0, 60])
def test_dated_runs_take_their_place_in_time(earlier_s):
    trace = load_content(dated("iperf3-reverse.json", earlier_s) + dated("iperf3-client.json", 0))
    starts_s = {flow.job.totals.bytes: flow.samples.first_s for flow in trace.flows}
    assert starts_s == {36_493_944: 0, 20_439_968: earlier_s}
    assert trace.flows[-1].samples.first_s == earlier_s


def test_a_receiver_that_was_never_heard_has_no_total():
    document = document_of("iperf3-client.json")
    end = document["end"]
    end["cpu_utilization_percent"]["remote_total"] = 0
    for summary in (end["sum_received"], end["streams"][0]["receiver"]):
        summary.update(bytes=0, bits_per_second=0)
    trace = load_content(json.dumps(document))
    assert (jobs(trace)[0].totals.bytes, jobs(trace)[0].counts_written) == (37_623_384, True)
    assert "receiver's total is missing" in trace.warnings[0]


def test_more_than_a_core_shows_threads_at_an_end_of_unknown_version():
    document = document_of("iperf3-reverse.json")
    document["end"]["cpu_utilization_percent"].update(remote_total=180, remote_system=170)
    (job,) = jobs(load_content(json.dumps(document)))
    assert (job.sender_cpu_share, job.sender_kernel_share) == (0.9, 0.85)
    assert (job.sender_threads, job.receiver_threads) == (2, 1)


def test_a_cut_document_gives_its_whole_intervals():
    text = text_of("iperf3-client.json")
    trace = load_content(text[: text.index('"sum_sent"') // 2 + 400])
    assert trace.damaged
    assert jobs(trace)[0].totals.bytes == trace.flows[0].samples.total("acked_bytes") > 0


def test_the_failure_of_a_later_run_does_not_mark_a_finished_one():
    failure = '{"event":"error","data":"the server is busy"}\n{"event":"end","data":{}}\n'
    trace = load_content(events_of(document_of("iperf3-client.json")) + failure)
    assert trace.warnings == ["iperf3 reported: the server is busy."]
    assert trace.flows[0].facts.ending == "closed"


def test_a_duration_too_short_to_divide_by_is_no_figure():
    document = document_of("iperf3-client.json")
    document["end"]["sum_received"].update(end=1e-320, bits_per_second=None)
    assert jobs(load_content(json.dumps(document)))[0].totals.goodput_bps < 1e9
