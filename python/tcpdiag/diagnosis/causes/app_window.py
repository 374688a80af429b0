from tcpdiag.diagnosis.advice import buffers, tools
from tcpdiag.diagnosis.advice.prediction import next_limit
from tcpdiag.diagnosis.evidence.activity import activity
from tcpdiag.diagnosis.evidence.case import MOSTLY, PARTLY, Case
from tcpdiag.diagnosis.evidence.feeding import feeding
from tcpdiag.diagnosis.evidence.numbers import known, mean, median, or_else, ratio, spread, total
from tcpdiag.diagnosis.evidence.pauses import rhythm
from tcpdiag.diagnosis.verdict import Verdict, facts, sure_if
from tcpdiag.model.columns import Limit
from tcpdiag.model.report import Explanation
from tcpdiag.model.units import format_bytes, format_rate, format_seconds, format_share, significant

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
)

# A turn of the window takes one to three round trips.
_LEAST_TURNOVER = 0.3
# The peak moves by one message of the tool.
_FIXED_SPREAD = 0.35
# A tool may also pause, as between files, and still spend most of its time at its ceiling.
_AT_CEILING, _USUALLY = 0.95, 0.6
# ssh renews its window a few packets late, and adds a little to each.
_AT_SSH_WINDOW = (0.8, 1.05)
# A file's turn takes a few round trips, while progress marks come seconds apart.
_LEAST_COMMANDS_PER_RTT, _LEAST_COMMANDS = 0.15, 5


def assess(case: Case) -> Verdict | None:
    return _fixed_window(case) or _ssh_at_the_receiver(case) or _waits_for_its_control(case)


def _fixed_window(case: Case) -> Verdict | None:
    replies = case.replies_per_rtt
    empty, waits, inferred = feeding(case)
    waits = or_else(waits, 0)
    if not case.peer_replies or waits >= MOSTLY or case.is_full:
        return None
    # In a packet capture, Nagle's algorithm can hide that the queue is empty.
    if not (empty >= PARTLY or rhythm(case) is Limit.APPLICATION):
        return None
    column = (
        "written_high_bytes"
        if case.streams[0].samples.has("written_high_bytes")
        else "flight_high_bytes"
    )
    peaks = case.only(case.streams[:1]).timeline.highest(column)
    window_bytes = case.streams[0].samples.highest(column) or 0
    turnover = ratio(case.streams[0].flight_bytes, window_bytes)
    process = activity(case, case.sender, case.sender_name, None)
    has_ceiling = mean(peaks >= _AT_CEILING * window_bytes) >= _USUALLY
    if not ((spread(peaks) <= _FIXED_SPREAD or has_ceiling) and turnover >= _LEAST_TURNOVER):
        return None
    if process.state not in (None, "sleeping"):
        return None
    after = next_limit(case, keeps_send_buffer=True)
    return Verdict(
        confidence=sure_if(
            process.state == "sleeping" and spread(peaks) <= _FIXED_SPREAD / 5 and not inferred
        ),
        where="sender",
        summary=f"It never has more than {format_bytes(window_bytes)} outstanding, although TCP "
        f"has room, and its peer answers {significant(replies)} times in each "
        f"{format_seconds(case.rtt_s)} round trip. {after.sentence()}",
        evidence=facts(
            ("tool_window_bytes", window_bytes, "B"),
            ("replies_per_rtt", replies),
            ("send_queue_empty", empty, "share"),
            ("rtt_ms", case.rtt_s * 1000, "ms"),
        ),
        fix=_fix(case, window_bytes),
        expected_bps=after.expected_bps,
        binding=1 - waits,
    )


def _ssh_at_the_receiver(case: Case) -> Verdict | None:
    """The sender's socket can't be seen, but the size of this tool's window is known."""
    if case.sees_sender or tools.tool_of(case) is not tools.SSH or not case.peer_replies:
        return None
    turn_bytes = median(case.timeline.rate_bps) / 8 * case.floor_s / len(case.streams)
    if not _is_ssh_window(turn_bytes) or case.is_full or case.lost_segments > 0:
        return None
    return Verdict(
        confidence="medium",
        where="receiver",
        summary=f"{format_bytes(turn_bytes)} arrives in each {format_seconds(case.floor_s)} round "
        "trip, which is what ssh's own window allows. TCP's window has room, and nothing is queued "
        "or lost.",
        evidence=facts(
            ("tool_window_bytes", tools.SSH_WINDOW_BYTES, "B"),
            ("replies_per_rtt", case.replies_per_rtt),
            ("rtt_ms", case.floor_s * 1000, "ms"),
        ),
        fix=_fix(case, turn_bytes),
        next_test=case.record_the_sender,
    )


def _waits_for_its_control(case: Case) -> Verdict | None:
    """FTP and its kin keep their data connections, and ask for each file on another."""
    empty = case.share(Limit.APPLICATION)
    talks = [
        stream.flow.samples.between(case.steady_from_s, case.steady_to_s)
        for stream in case.transfer.streams
        if stream.role == "control"
    ]
    sent, received = (
        total(known(talk.total(counter)) for talk in talks)
        for counter in ("sent_segments", "received_segments")
    )
    commands = min(sent, received)
    per_rtt = ratio(commands * case.rtt_s, case.steady_to_s - case.steady_from_s)
    if not (empty >= MOSTLY and commands >= _LEAST_COMMANDS and per_rtt >= _LEAST_COMMANDS_PER_RTT):
        return None
    if activity(case, case.sender, case.sender_name, None).state not in (None, "sleeping"):
        return None
    return Verdict(
        confidence="medium",
        where="sender",
        summary=f"It writes {format_rate(case.rate_bps)}, and TCP had nothing left to send "
        f"{format_share(empty)} of the time, while {significant(commands)} commands went over its "
        "control connection. It waits for a reply before each file.",
        evidence=facts(
            ("commands_per_rtt", per_rtt),
            ("send_queue_empty", empty, "share"),
            ("rtt_ms", case.rtt_s * 1000, "ms"),
        ),
        fix=[f"Send several files at once{tools.option(case, 'files')}, or pack them into one."],
        binding=empty,
    )


def _is_ssh_window(window_bytes: float) -> bool:
    return _AT_SSH_WINDOW[0] <= window_bytes / tools.SSH_WINDOW_BYTES <= _AT_SSH_WINDOW[1]


def _fix(case: Case, window_bytes: float) -> list[str]:
    needed = format_bytes(2 * max(buffers.bdp_bytes(case) / len(case.streams), window_bytes))
    tool = tools.tool_of(case)
    fixed = "OpenSSH's window is fixed at 2 MB: use HPN-SSH or another tool."
    advice = (
        f"Raise the tool's window or requests in flight to {needed}{tools.option(case, 'window')}."
    )
    if _is_ssh_window(window_bytes) and tool in (tools.SSH, None):
        advice = fixed if tool else f"{advice} {fixed}"
    return [f"{advice} No sysctl helps.", *buffers.streams_fix(case)]
