"""Reports with known contents, for the views to draw."""

from dataclasses import replace

import numpy as np

from tcpdiag.model.budget import Budget, Holder
from tcpdiag.model.columns import SOCKET, Limit
from tcpdiag.model.host import Host, Link
from tcpdiag.model.report import Diagnosis, Evidence, Finding, Report
from tcpdiag.model.series import Series
from tcpdiag.model.trace import Flow, FlowFacts
from tcpdiag.model.transfer import Stream, Transfer

COMMAND = 'sysctl -w net.ipv4.tcp_rmem="4096 131072 33554432"'
FINDING = Finding(
    cause="receive-window",
    title="The receiver's window is too small",
    confidence="high",
    where="receiver",
    from_s=0.0,
    to_s=10.0,
    summary="It never grew past 62 KB, and 62 KB every 40 ms is 12.4 Mb/s. It held the transfer "
    "back 98% of the time. Nothing was lost or queued.",
    evidence=[Evidence("window_bytes", 62_000, "B"), Evidence("limited_share", 0.98, "share")],
    fix=[f"On 192.0.2.2, run `{COMMAND}` and start again.", "Or stop setting SO_RCVBUF."],
    expected_bps=940e6,
    next_test="iperf3 -c 192.0.2.2 -P 8",
    severity="fault",
    share=0.98,
)
OPEN = replace(
    FINDING,
    cause="unknown",
    title="The evidence does not decide",
    severity="none",
    fix=[],
    expected_bps=None,
    candidates=["path-loss"],
    ruled_out=["nagle-delay", "app-window", "link-speed", "pacing-cap", "shallow-buffer"],
)
HOST = Host(77, "dtn", links={"eth0": Link("eth0", speed_bps=1e9, full_duplex=True)})


def stream(port=40000, bps=12.4e6, *, ending=None, receiver=False, seconds=10, **columns):
    times = np.linspace(0, seconds, 10 * seconds + 1)
    facts = FlowFacts(port, "192.0.2.1", port, "192.0.2.2", 5201, False, 77, ending=ending)
    if receiver:
        facts = replace(facts, local_port=5201, remote_port=port, is_server=True)
        usual = {"received_bytes": times * bps / 8, "receive_window_bytes": 62_000}
    else:
        usual = {limit.column: 0 for limit in Limit} | {
            "acked_bytes": times * bps / 8,
            "srtt_us": 40_000,
            "cwnd_segments": 100,
            "mss_bytes": 1448,
            "pacing_bps": 35e6,
            "retransmitted_segments": np.floor(times / 5),
            Limit.PEER_WINDOW.column: times * 1e6,
        }
    samples = Series.of(SOCKET, {"time_s": times} | usual | columns)
    flow = Flow(replace(facts, interface="eth0"), samples, HOST)
    ends = (None, flow) if receiver else (flow, None)
    counts = (None, None) if receiver else (1000, 2)
    return Stream(
        *ends, "data", port, 5201, 0.0, seconds, int(seconds * bps / 8), bps, 40.0, *counts
    )


def budget(**seconds):
    """One holder after another, each for so many seconds."""
    holders = [Holder[name.upper()] for name in seconds]
    return Budget(np.cumsum([0.0, *seconds.values()]), np.eye(len(Holder))[holders])


BUDGET = budget(ramp=0.2, peer_window=9.8)


def diagnosis(streams=None, findings=(FINDING,), budget=BUDGET, **changes):
    streams = streams or [stream()]
    size = sum(each.bytes for each in streams)
    seen_from = "sender" if streams[0].sender else "receiver"
    whose = ("192.0.2.1", "192.0.2.2", 5201, 4242, "iperf3", seen_from)
    transfer = Transfer(*whose, 0.0, 10.0, size, size * 0.8, 40.0, 2 * len(streams), streams)
    return Diagnosis(replace(transfer, **changes), list(findings), budget=budget)


def report(*diagnoses, seconds=10.0, **fields):
    return Report("bpf", list(diagnoses), seconds=seconds, **fields)
