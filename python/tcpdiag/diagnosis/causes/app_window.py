import numpy as np

from tcpdiag.diagnosis import proofs
from tcpdiag.diagnosis.advice import buffers, tools
from tcpdiag.diagnosis.advice.prediction import next_limit
from tcpdiag.diagnosis.advice.tools import option
from tcpdiag.diagnosis.cause import (
    ALWAYS,
    CONGESTION,
    DISGUISED,
    NEVER,
    SHARED,
    USUALLY,
    Cause,
    Verdict,
    facts,
    said,
    sentences,
)
from tcpdiag.diagnosis.evidence import bottleneck, feeding, processes, turns, windows
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import or_else
from tcpdiag.model.budget import Holder
from tcpdiag.model.report import Explanation
from tcpdiag.model.units import (
    format_bytes,
    format_seconds,
    significant,
)

ABOUT = Explanation(
    cause="app-window",
    title="The tool has a window of its own",
    meaning="The tool waits for its peer after a fixed amount, as ssh, sftp, HTTP/2 and "
    "request-and-reply protocols do.",
    signature="Bytes in flight stop at a fixed size below every TCP limit, and sending resumes "
    "when the peer's data arrives.",
    look_alikes={"slow-sender": "There the peer sends nothing back, or the process is busy."},
    remedy="Raise the tool's own window or its number of outstanding requests, run several copies, "
    "or use a tool made for long paths.",
    ceiling="tool window",
)


def _verdict(case: Case) -> Verdict:
    rows, window_bytes = case.rows, feeding.tool_window_bytes(case)
    proof = proofs.per_stream(
        case,
        "What is outstanding against what TCP allows",
        "Room between the lines is capacity that the tool left unused.",
        {
            "in flight": proofs.flight(case),
            "TCP allows": np.fmin(rows.cwnd_bytes, rows.window_high_bytes),
        },
    )
    shared = facts(
        ("send_queue_empty", case.share(Holder.APPLICATION) if case.sees_sender else None, "share"),
        ("rtt_ms", case.rtt_s * 1000, "ms"),
    )
    if feeding.awaits_commands(case) >= 0.5:
        return Verdict(
            where="sender",
            summary=f"{significant(feeding.commands(case))} commands went over its control "
            "connection. It waits for a reply before each file.",
            evidence=facts(("commands_per_rtt", feeding.commands_per_rtt(case))) + shared,
            fix=[f"Send several files at once{option(case, 'files')}, or pack them into one."],
            proof=proof,
            is_in_doubt=True,
        )
    after, replies = next_limit(case, keeps_send_buffer=True), feeding.replies_per_rtt(case)
    size, trip = (format_bytes, window_bytes), (format_seconds, case.rtt_s)
    return Verdict(
        where="sender" if case.sees_sender else "receiver",
        summary=sentences(
            said(
                "It never has more than {} outstanding, and its peer answers {} times in each {} "
                "round trip.",
                size,
                (significant, replies),
                trip,
            )
            if case.sees_sender
            else said(
                "{} arrives in each {} round trip, "
                + (
                    "which is what ssh's own window allows."
                    if case.is_ssh
                    else "and this end answers in every one."
                ),
                size,
                trip,
            ),
            after.sentence(),
        ),
        evidence=facts(("tool_window_bytes", window_bytes, "B"), ("replies_per_rtt", replies))
        + shared,
        fix=_fix(case, or_else(window_bytes, 0)),
        proof=proof,
        expected_bps=after.expected_bps,
        at_least_bps=after.at_least_bps,
        next_test=None if case.sees_sender else case.record_the_sender,
        is_in_doubt=not case.sees_socket,
    )


def _fix(case: Case, window_bytes: float) -> list[str]:
    needed = format_bytes(2 * max(window_bytes, or_else(buffers.bdp_bytes(case), 0) / case.at_once))
    tool = tools.tool_of(case)
    fixed = "OpenSSH's window is fixed at 2 MB: use HPN-SSH or another tool."
    advice = f"Raise the tool's window or requests in flight to {needed}{option(case, 'window')}."
    if feeding.is_ssh_window(window_bytes) and tool in (tools.SSH, None):
        advice = fixed if tool else f"{advice} {fixed}"
    return [f"{advice} No sysctl helps.", *buffers.streams_fix(case)]


CAUSE = Cause(
    ABOUT,
    "limit",
    {Holder.APPLICATION: SHARED}
    | dict.fromkeys((*CONGESTION, Holder.SEND_BUFFER, Holder.NAGLE), DISGUISED),
    {
        feeding.tool_window_binds: ALWAYS,
        feeding.peer_replies: USUALLY,
        processes.sender_is_busy: NEVER,
        bottleneck.queue_stands: NEVER,
        windows.window_binds: NEVER,
        turns.comes_in_turns: NEVER,
        feeding.waits_on_nagle: NEVER,
    },
    _verdict,
    test=lambda case: f"tcpdiag run -- {case.test_command}",
)
