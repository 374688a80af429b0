import random

import pytest

from tcpdiag.model.trace import Stated
from tests.formats.tool_files import KIB, MIB, jobs, load_content, load_file, sends, text_of


def only_lines_with(word, name):
    return "".join(line for line in text_of(name).splitlines(keepends=True) if word in line)


def test_verbose_output_gives_settings_as_well_as_intervals():
    trace = load_file("iperf3-capped.txt")
    (flow,) = trace.flows
    assert flow.job.totals == Stated(round(2.40 * MIB), 2.03, 9.91e6, 0)
    assert list(flow.samples["acked_bytes"]) == [0, 1.25 * MIB, 2.5 * MIB]
    assert flow.samples.last("cwnd_segments") == pytest.approx(25.5 * KIB / 1200)
    assert (flow.job.target_bps, flow.job.sender_cpu_share) == (10e6, 0.017)
    assert flow.facts.congestion_control == "bbr"
    assert trace.started_at == 1_798_198_043


def test_a_server_receives_and_counts_no_retransmissions():
    (flow,) = load_file("iperf3-server.txt").flows
    assert (flow.facts.is_server, sends(flow)) == (True, False)
    assert (flow.job.totals.goodput_bps, flow.job.totals.retransmitted_segments) == (130e6, None)


def test_each_direction_is_a_job():
    trace = load_file("iperf3-bidir.txt")
    assert list(map(sends, trace.flows)) == [True, True, False, False]
    assert [job.totals.goodput_bps for job in jobs(trace)] == [12e6, 51.4e6]


@pytest.mark.parametrize("first", ["0.00-1.00", "1.00-1.00"])
def test_omitted_seconds_are_left_out_however_the_clock_restarts(first):
    text = text_of("iperf3-omit.txt").replace("0.00-1.00   sec  12.9", f"{first}   sec  12.9")
    samples = load_content(text).flows[0].samples
    assert list(samples["time_s"]) == [0, 1, 2]
    assert samples.total("acked_bytes") == pytest.approx(29.7 * MIB)


def test_an_interrupted_client_s_zero_is_unknown_and_a_finished_one_s_is_real():
    assert jobs(load_file("iperf3-interrupted.txt"))[0].totals.goodput_bps == 23.1e6
    assert jobs(load_file("iperf3-black-hole.txt"))[0].totals == Stated(0, 2.05, 0, 3)


def test_an_interval_that_is_printed_twice_counts_once():
    (flow,) = load_file("iperf3-interrupted-server.txt").flows
    assert flow.samples.total("acked_bytes") == pytest.approx((3.31 + 2.42) * MIB)


def test_titles_timestamps_and_rates_in_bytes_are_read():
    assert jobs(load_file("iperf3-titled.txt"))[0].totals.goodput_bps == 730 * KIB * 8


def test_titles_tell_interleaved_clients_apart():
    one, other = (
        [f"{title}:  {line}\n" for line in text_of(name).splitlines()]
        for title, name in (("s1", "iperf3-client.txt"), ("s2", "iperf3-black-hole.txt"))
    )
    trace = load_content("".join(a + b for a, b in zip(one, other, strict=True)))
    assert [job.totals.goodput_bps for job in jobs(trace)] == [130e6, 0]


@pytest.mark.parametrize(
    "names",
    [
        ["iperf3-both-ends.txt"],
        ["iperf3-json-in-text.txt"],
        ["iperf3-client.txt", "iperf3-server.txt"],
        ["iperf3-server.txt", "iperf3-client.txt"],
    ],
)
def test_both_ends_of_a_run_are_one_job(names):
    one, other = load_content("".join(map(text_of, names))).flows
    assert one.job is other.job
    assert sends(one) != sends(other)
    assert one.facts.local_port == other.facts.remote_port


def test_an_old_server_s_empty_sender_line_is_no_figure():
    (flow,) = load_content(
        "Accepted connection from 192.0.2.1, port 40000\n"
        "[  5] local 192.0.2.2 port 5201 connected to 192.0.2.1 port 40002\n"
        "[  5]   0.00-10.04  sec  0.00 Bytes  0.00 bits/sec    0             sender\n"
        "[  5]   0.00-10.04  sec  1.10 GBytes   938 Mbits/sec                  receiver\n"
    ).flows
    assert not sends(flow)
    assert (flow.stated.goodput_bps, flow.stated.retransmitted_segments) == (938e6, None)


def test_pasted_summaries_are_runs_of_their_own():
    lines = only_lines_with("0.00-2.0", "iperf3-omit.txt")
    trace = load_content(lines + lines.replace("222", "111"))
    assert [job.totals.goodput_bps for job in jobs(trace)] == [222e6, 111e6]
    assert len(trace.flows) == 4


def test_sums_alone_are_shown_as_one_stream():
    trace = load_content(only_lines_with("SUM", "iperf3-omit.txt"))
    assert [flow.stated.goodput_bps for flow in trace.flows] == [222e6]
    assert "Only the sum" in trace.warnings[0]


def test_intervals_that_were_left_out_do_not_look_like_a_stall():
    trace = load_content(
        "[  5]   0.00-1.00   sec   112 MBytes   940 Mbits/sec    0    400 KBytes\n...\n"
        "[  5]   9.00-10.00  sec   112 MBytes   940 Mbits/sec    0    400 KBytes\n"
    )
    assert list(trace.flows[0].samples["time_s"]) == [0, 1, 2]
    assert trace.damaged


def test_a_rate_that_its_unit_rounds_away_comes_from_the_bytes():
    trace = load_content("[  5]   0.00-10.00  sec  5.00 MBytes  0.00 Gbits/sec   receiver\n")
    assert jobs(trace)[0].totals.goodput_bps == 4 * MIB


@pytest.mark.parametrize("seed", range(20))
def test_generated_logs_give_back_what_went_in(seed):
    draw = random.Random(seed)
    lines, expected = [], []
    for run in range(draw.randint(1, 4)):
        reverse, streams = draw.random() < 0.5, range(5, 5 + draw.randint(1, 5))
        sizes = {n: [draw.randint(100, 999) for _ in range(5)] for n in streams}
        lines += ["Connecting to host dtn.example.org, port 5201"]
        lines += ["Reverse mode, remote host dtn.example.org is sending"] * reverse
        for n in streams:
            port = 40_000 + 10 * run + n
            lines += [f"[{n:3}] local 192.0.2.1 port {port} connected to 192.0.2.2 port 5201"]
            expected += [(port, not reverse, sum(sizes[n]) * MIB)]
        for second in range(5):
            lines += [
                f"[{n:3}] {second:6.2f}-{second + 1:<6.2f} sec  {sizes[n][second]} MBytes  "
                f"{sizes[n][second] * 8.39:.0f} Mbits/sec"
                for n in streams
            ]
    flows = load_content("\n".join(lines)).flows
    assert [(f.facts.local_port, sends(f), f.stated.bytes) for f in flows] == expected


def test_a_real_zero_needs_no_closing_line():
    text = text_of("iperf3-black-hole.txt").replace("iperf Done.", "")
    trace = load_content(text)
    assert (jobs(trace)[0].totals.bytes, trace.warnings) == (0, [])


def test_a_zero_is_no_figure_if_more_was_written_than_a_buffer_holds():
    lines = text_of("iperf3-client.txt").splitlines()
    zero = "[  5]   0.00-2.00   sec  0.00 Bytes  0.00 bits/sec    receiver".replace(
        "5", lines[1][3]
    )
    (job,) = jobs(load_content("\n".join(zero if "receiver" in line else line for line in lines)))
    assert job.counts_written
    assert job.totals.bytes > 30 * MIB


HEADING = "[ ID] Interval           Transfer     Bitrate\n"
SENT = "[  {}]   0.00-10.00  sec  4.67 GBytes  4.00 Gbits/sec    7             sender\n"
RECEIVED = "[  {}]   0.00-10.04  sec  4.66 GBytes  3.98 Gbits/sec                  receiver\n"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("number", [4, 5])
def test_both_ends_summaries_are_one_run(order, reverse, number):
    client = HEADING + SENT.format(5) + RECEIVED.format(5)
    server = HEADING + (SENT if reverse else RECEIVED).format(number)
    (sender,) = load_content("".join([client, server][::order])).flows
    assert (sends(sender), sender.facts.is_server) == (True, reverse)
    assert sender.job.totals == Stated(round(4.66 * 2**30), 10.04, 3.98e9, 7)


@pytest.mark.parametrize("summary", [RECEIVED, SENT + RECEIVED])
def test_runs_that_merely_agree_stay_apart(summary):
    assert len(jobs(load_content((HEADING + summary.format(5, 5)) * 2))) == 2


def test_a_client_s_settings_hold_although_the_server_s_output_comes_first():
    command = "$ iperf3 -c 192.0.2.2 -b 1G\n"
    text = text_of("iperf3-server.txt") + command + text_of("iperf3-client.txt")
    assert [job.target_bps for job in jobs(load_content(text))] == [1e9]


@pytest.mark.parametrize(
    "command",
    [
        "me@a:~$ iperf3 -c 192.0.2.2 -b 1.5G --fq-rate 200m -w 4M -Z -C bbr | tee -b 1",
        "C:\\> .\\iperf3.exe --client=192.0.2.2 -b1500M/10 --fq-rate=0.2G -VZw4096k -Cbbr",
    ],
)
def test_the_command_line_gives_the_settings_of_the_next_run_only(command):
    runs = text_of("iperf3-client.txt") + text_of("iperf3-black-hole.txt")
    first, second = load_content(f"{command}\n{runs}").flows
    job = first.job
    assert (job.target_bps, job.pacing_cap_bps, job.send_buffer_bytes) == (1.5e9, 2e8, 8 * MIB)
    assert (job.zerocopy, job.congestion_control) == (True, "bbr")
    assert first.samples.last("pacing_cap_bps") == 2e8
    assert (second.job.target_bps, second.job.pacing_cap_bps) == (None, None)


@pytest.mark.parametrize(
    ("above", "target_bps"),
    [
        ("for n in 1 2; do iperf3 -c $host -b 5M; done", [5e6, 5e6]),
        ("iperf3 -c 192.0.2.9 -b 5M", [None, None]),
        ("iperf3 -c 192.0.2.2 -b 5M\niperf3 -c 192.0.2.2 -b 6M", [None, None]),
        ("iperf3 -c 192.0.2.2 -b 5M\niperf3: error - unable to connect", [None, None]),
    ],
)
def test_a_command_line_counts_only_for_runs_that_it_made(above, target_bps):
    runs = text_of("iperf3-client.txt") + text_of("iperf3-black-hole.txt")
    assert [job.target_bps for job in jobs(load_content(f"{above}\n{runs}"))] == target_bps


@pytest.mark.parametrize(
    ("windows_kib", "mss_bytes"),
    [(["8.74"], 8948), (["26.2", "87.4"], 8948), (["14.1", "28.3", "43.8"], 1448), (["874"], None)],
)
def test_small_windows_show_the_mss(windows_kib, mss_bytes):
    rows = (
        f"[  5]   {n}.00-{n + 1}.00   sec  1.00 MBytes  8.39 Mbits/sec    1   {size} KBytes\n"
        for n, size in enumerate(windows_kib)
    )
    assert jobs(load_content("".join(rows)))[0].mss_bytes == mss_bytes
