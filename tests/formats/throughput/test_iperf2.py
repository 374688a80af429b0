import pytest

from tcpdiag.model.trace import Stated
from tests.formats.tool_files import (
    KIB,
    MIB,
    assert_same,
    jobs,
    load_content,
    load_file,
    refusal,
    sends,
    text_of,
)

OLD_SERVER = """\
Server listening on TCP port 5001
TCP window size: 85.3 KByte (default)
[  4] local 192.0.2.2 port 5001 connected with 192.0.2.1 port 40000
[  5] local 192.0.2.2 port 5001 connected with 192.0.2.1 port 40001
[  4]  0.0-10.0 sec   500 MBytes   419 Mbits/sec
[  5]  0.0-10.1 sec   600 MBytes   498 Mbits/sec
[SUM]  0.0-10.1 sec  1.07 GBytes   914 Mbits/sec
[  4] local 192.0.2.2 port 5001 connected with 192.0.2.1 port 40002
[  4]  0.0-10.0 sec   100 MBytes  83.9 Mbits/sec
"""
OLD_SERVER_CSV = """\
20240305140519,192.0.2.2,5001,192.0.2.1,40000,4,0.0-10.0,500000000,400000000
20240305140519,192.0.2.2,5001,192.0.2.1,40001,5,0.0-10.0,600000000,480000000
20240305140519,192.0.2.2,5001,192.0.2.1,0,-1,0.0-10.0,1100000000,879000000
20240305140540,192.0.2.2,5001,192.0.2.1,40002,6,0.0-10.0,100000000,80000000
20240305140600,192.0.2.2,5001,192.0.2.1,40003,4,0.0-10.0,200000000,160000000
"""


def directions(trace):
    return [(sends(flow), flow.job.totals.goodput_bps) for flow in trace.flows]


def test_summary_lines_are_not_taken_for_intervals():
    trace = load_file("iperf2-parallel.txt")
    assert jobs(trace)[0].totals == Stated(7.25 * MIB, 2.0652, 29.4e6, None)
    assert [list(flow.samples["time_s"]) for flow in trace.flows] == [[0, 1, 2]] * 2
    assert [flow.stated.goodput_bps for flow in trace.flows] == [15.3e6, 12.4e6]


def test_enhanced_output_gives_the_window_rtt_and_settings():
    (flow,) = load_file("iperf2-enhanced.txt").flows
    assert flow.samples.last("cwnd_segments") == pytest.approx(260 * KIB / 1448)
    assert list(flow.samples.known("srtt_us")) == [7688, 6998]
    assert flow.job.socket_buffer_bytes == 128 * KIB
    assert (flow.facts.pid, flow.facts.congestion_control) == (9613, "cubic")
    assert flow.facts.local_address == "192.0.2.1"


@pytest.mark.parametrize(
    ("columns", "cwnd_kib", "flight_kib"),
    [
        ("96/0   7   140K/2500 us  50.00", 140, None),
        ("96/0   7   140K(99)/2500(30) us  50", 140, None),
        ("96/0   7   70K(50)/140K(99)/2500(30) us  50", 140, 70),
        ("96/0   7   NA/2500(30)us  50", None, None),
        ("96/0   7   -1K/2500 us  50.00", None, None),
    ],
)
def test_every_version_s_enhanced_columns_are_read(columns, cwnd_kib, flight_kib):
    (flow,) = load_content(f"[  1] 0.00-1.00 sec  12.0 MBytes  101 Mbits/sec  {columns}").flows
    samples = flow.samples
    assert (samples.total("retransmitted_segments"), samples.last("srtt_us")) == (7, 2500)
    assert samples.last("cwnd_segments") == (cwnd_kib and pytest.approx(cwnd_kib * KIB / 1448))
    assert samples.last("flight_bytes") == (flight_kib and flight_kib * KIB)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("iperf2-parallel-server.txt", [(False, 28e6)] * 2),
        ("iperf2-reverse.txt", [(False, 26.9e6)]),
        ("iperf2-tradeoff.txt", [(True, 11e6), (False, 357e6)]),
        ("iperf2-duplex.txt", [(True, 12.4e6), (False, 144e6)]),
        ("iperf2-dual-server.txt", [(False, 35.6e6), (True, 18e6)]),  # its sum mixes the two
        ("iperf2-sum-only.txt", [(True, 35e6)]),
    ],
)
def test_each_direction_gets_its_own_total(name, expected):
    assert directions(load_file(name)) == expected


def test_a_server_s_log_is_split_into_runs():
    assert directions(load_content(OLD_SERVER)) == [(False, 914e6)] * 2 + [(False, 83.9e6)]


def test_rows_pasted_alone_are_still_split_into_runs():
    rows = "".join(line for line in OLD_SERVER.splitlines(keepends=True) if "sec" in line)
    assert [job.totals.goodput_bps for job in jobs(load_content(rows))] == [914e6, 83.9e6]


def test_client_and_server_in_one_file_give_the_receiver_s_total():
    trace = load_content(text_of("iperf2-parallel.txt") + text_of("iperf2-parallel-server.txt"))
    assert directions(trace) == [(True, 28e6), (False, 28e6)] * 2
    assert len(jobs(trace)) == 1


def test_csv_streams_add_up():
    trace = load_file("iperf2-client.csv")
    assert [flow.stated.goodput_bps for flow in trace.flows] == [11_490_454, 11_590_319]
    assert jobs(trace)[0].totals.bytes == 2 * 3_014_716


def test_csv_without_intervals_or_dates_keeps_a_run_together():
    trace = load_file("iperf2-reverse-server.csv")
    assert [(sends(flow), flow.facts.local_port) for flow in trace.flows] == [(True, 5001)] * 4
    assert len(jobs(trace)) == 1


def test_an_old_server_s_csv_lists_the_receiver_first():
    rates = [879e6, 879e6, 80e6, 160e6]
    assert directions(load_content(OLD_SERVER_CSV)) == [(False, rate) for rate in rates]


def test_enhanced_csv_is_read_by_its_header():
    (flow,) = load_content(
        "time,srcaddress,srcport,dstaddr,dstport,transferid,istart,iend,bytes,speed,"
        "writecnt,writeerr,tcpretry,tcpcwnd,tcppcwnd,tcprtt,tcprttvar\n"
        "+0000:20240305140519.250,192.0.2.1,40000,192.0.2.2,5001,1,0.0,1.0,1000000,8000000,"
        "8,0,5,140,99,2500,30\n"
    ).flows
    assert flow.stated == Stated(1_000_000, 1.0, 8e6, 5)
    assert flow.samples.last("srtt_us") == 2500


def test_csv_that_a_spreadsheet_saved_is_read_or_named():
    text = text_of("iperf2-client.csv")
    saved = text.replace(",", ";").replace(".0-", ",0-")
    assert_same(load_content(saved), load_content(text))
    assert "spreadsheet" in refusal(text.replace("5350", '"5,350"'))


def test_the_handshake_s_rtt_is_the_floor_under_a_standing_queue():
    (flow,) = load_content(
        "[  1] local 192.0.2.1 port 40000 connected with 192.0.2.2 port 5001 "
        "(icwnd/mss/irtt=14/1448/2100)\n"
        "[  1] 0.00-1.00 sec  12.0 MBytes  101 Mbits/sec  96/0   0   900K/70000 us  50\n"
    ).flows
    assert (flow.samples.lowest("min_rtt_us"), flow.samples.last("srtt_us")) == (2100, 70_000)


def test_the_command_line_gives_the_rate_in_iperf2_s_units():
    text = "$ iperf -c 192.0.2.2 -e -b 10M\n" + text_of("iperf2-enhanced.txt")
    assert jobs(load_content(text))[0].target_bps == 10 * 2**20
