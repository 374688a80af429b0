"""Runs that move nothing, or die."""

from tcpdiag.diagnosis.advice import commands
from tcpdiag.diagnosis.evidence.parties import sysctl_of
from tcpdiag.diagnosis.verdict import facts
from tcpdiag.probe.judging import questions
from tcpdiag.probe.judging.findings import adopted, finding, open_verdict, unsure
from tcpdiag.probe.result import Judgement
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests import sizes


def judge(runs: Runs) -> Judgement | None:
    return _black_hole(runs) or _cut(runs)


def _black_hole(runs: Runs) -> Judgement | None:
    if not (baseline := runs.stalled):
        return None
    passed, vanished = sizes.bounds(runs)
    question = questions.SIZES if sizes.untried(runs) else questions.SETTLED
    if passed is None or vanished is None or passed >= vanished:
        summary = f"Connections open, but no packet of {vanished} B arrives."
        return open_verdict(summary, ["mtu-blackhole", "connection-cut"], question)
    setting = "net.ipv4.tcp_mtu_probing"
    present = sysctl_of(baseline.transfer.data_streams[0].flow, setting)
    command = commands.raise_sysctl(setting, 1, present)
    found = finding(
        "mtu-blackhole",
        "high",
        f"Packets of {passed} B pass. Those of {vanished} B and more vanish, and no ICMP message "
        f"says so. This host sends {sizes.packet_bytes(baseline)} B.",
        evidence=facts(("passing_bytes", passed, "B"), ("vanishing_bytes", vanished, "B")),
        fix=[
            f"Find the link with an MTU of about {passed}, or the filter that blocks ICMP.",
            *([f"Until then, on {baseline.client}: `{command}`"] if command else []),
        ],
    )
    return Judgement([found], question)


def _cut(runs: Runs) -> Judgement | None:
    """A server that dies looks like a cut, but does not come back to die again."""
    watched = [run for run in runs if run.trial.test in ("climb", "baseline")]
    cuts = [found for run in watched if run.is_cut and (found := run.finding("connection-cut"))]
    if len(cuts) > 1:
        again = "The server took a second connection, which died too."
        return Judgement([unsure(adopted(cuts[-1], again))])
    if watched and watched[-1].is_cut:
        summary = (
            "The run broke off. The server or its host may have stopped, or something on the path "
            "cut the connection."
        )
        return open_verdict(summary, ["connection-cut"], questions.AGAIN)
    return None
