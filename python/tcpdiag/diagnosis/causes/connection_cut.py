from tcpdiag.diagnosis import proofs
from tcpdiag.diagnosis.advice.outage import own_outage
from tcpdiag.diagnosis.advice.tools import option
from tcpdiag.diagnosis.cause import (
    ALWAYS,
    OWN,
    Cause,
    Verdict,
    facts,
    sentences,
)
from tcpdiag.diagnosis.evidence import endings, trials
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import NAN
from tcpdiag.model.budget import Holder
from tcpdiag.model.report import Explanation
from tcpdiag.model.units import (
    format_bytes,
    format_seconds,
)

ABOUT = Explanation(
    cause="connection-cut",
    title="The connection was cut",
    meaning="A working connection was dropped or reset on the way, often by a firewall that forgot "
    "it or disliked its content.",
    signature="Progress, then only timeouts, or a reset in mid-flow.",
    look_alikes={
        "mtu-blackhole": "There no full segment ever passed.",
        "path-full": "Tools such as iperf3 end with a reset, but say so on their control "
        "connection.",
    },
    remedy="Read the firewall's log for that moment. For an idle connection, lengthen the "
    "firewall's timeout or send keepalives.",
    is_break=True,
)


def _verdict(case: Case) -> Verdict:
    cut = endings.cut(case.whole)
    assert cut  # nothing else speaks for this cause
    stream, was_idle = cut.stream, cut.idle_s >= endings.IDLE_S
    subject = "The control connection" if stream.role == "control" else "The connection"
    lasted = (
        f"lay idle for {format_seconds(cut.idle_s)}"
        if was_idle
        else f"ran for {format_seconds(max(cut.from_s - stream.start_s, 0))}"
    )
    own = own_outage(case, cut.from_s, cut.to_s)
    fix = (
        "Read the logs of the firewalls on the path for that moment, and exempt these hosts from "
        "inspection."
    )
    return Verdict(
        where=own.where if own else "path",
        summary=sentences(
            f"{subject} carried {format_bytes(stream.bytes)}"
            + (f" and {lasted}." if case.rows.has_clock else "."),
            cut.sentence,
            own.sentence if own else "",
        ),
        evidence=facts(
            ("bytes_before_cut", stream.bytes, "B"),
            ("cut_at_s", cut.from_s - case.transfer.start_s, "s"),
            ("idle_before_cut_s", cut.idle_s if was_idle else None, "s"),
            ("sender_port", stream.sender_port),
        ),
        fix=[own.fix if own else _keepalives(case, cut.idle_s) if was_idle else fix],
        proof=proofs.progress(case),
        next_test=None if cut.fit == 1 or own else _BOTH_ENDS,
        span=(cut.from_s, cut.to_s),
        is_in_doubt=cut.fit < 1,
    )


def _keepalives(case: Case, idle_s: float) -> str:
    """A firewall's timeout lies somewhere below the idle time that it did not outlast."""
    every_s = max(int(idle_s / 4), 1)
    if how := option(case, "keepalive", every_s):
        return f"Lengthen the firewall's idle timeout, or send keepalives{how}."
    return (
        "Lengthen the firewall's idle timeout, or have the tool send keepalives every "
        f"{format_seconds(every_s)} (SO_KEEPALIVE with TCP_KEEPIDLE)."
    )


_BOTH_ENDS = "Record on both hosts, and give `tcpdiag report` both files."
CAUSE = Cause(
    ABOUT,
    "fault",
    {Holder.STALL: OWN},
    {endings.is_cut: ALWAYS},
    _verdict,
    test=lambda _: _BOTH_ENDS,
    rate_bps=lambda case: (NAN, 0.1 * case.course.quantile(case.course.rate_bps, 1)),
    trials={trials.dies_again: ALWAYS},
    prior=-1.0,
    is_event=True,
)
