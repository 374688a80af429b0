from dataclasses import replace

import numpy as np

from tcpdiag.diagnosis.advice import commands
from tcpdiag.diagnosis.advice.tools import option
from tcpdiag.diagnosis.evidence.case import PARTLY, Case
from tcpdiag.diagnosis.evidence.numbers import known
from tcpdiag.diagnosis.evidence.parties import sysctl_of
from tcpdiag.diagnosis.evidence.stalls import stall_of
from tcpdiag.diagnosis.verdict import Verdict, facts, sure_if
from tcpdiag.model.report import Explanation
from tcpdiag.model.series import Series
from tcpdiag.model.trace import Flow
from tcpdiag.model.transfer import Stream
from tcpdiag.model.transfers.streams import waiting_bytes
from tcpdiag.model.units import counted, format_bytes, format_seconds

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
)

# A connection silent for this long may have outlived a firewall's memory of it.
_IDLE_S = 2.0
# Both ends of one reset see it within this, whatever the path.
_SAME_EVENT_S = 1.0
# A few round trips, perhaps through a full queue or a timeout.
_FAREWELL_S = 3.0
_STARVING_LOSS = 0.03
# A live peer answers within this many round trips, and the time that it may delay an ACK.
_ANSWER_RTTS, _ACK_DELAY_S = 2, 0.05


def assess(case: Case) -> Verdict | None:
    streams = case.transfer.streams
    data = case.transfer.data_streams
    cuts = [
        (stream, cut)
        for stream in streams
        if (cut := _timed_out(case, stream) or _fell_silent(case, stream) or _reset(case, stream))
    ]
    cut_data = [cut for stream, cut in cuts if stream.role == "data"]
    # Among many connections, one that fails is no account of the transfer's rate.
    last_running = sum(stream.end_s >= case.to_s - _SAME_EVENT_S for stream in data)
    control = next((cut for stream, cut in cuts if stream.role == "control"), None)
    if not (cut_data and len(cut_data) >= PARTLY * last_running):
        return control
    # While a tool waits on a dead control connection, its idle data connections are forgotten too.
    had_finished = any(each.name == "idle_before_cut_s" for each in cut_data[0].evidence)
    return control if control and had_finished else cut_data[0]


def _timed_out(case: Case, stream: Stream) -> Verdict | None:
    stall = next((found for flow in _ends(stream) if (found := stall_of(flow))), None)
    if not stall or (stream.role == "data" and _starved_by_loss(case)):
        return None
    silence = f"{format_seconds(stall.seconds)} and {counted(stall.timeouts, 'timeout')}"
    return _verdict(
        case,
        stream,
        f"Then nothing came back, through {silence}.",
        span=(stall.from_s, stall.from_s + stall.seconds),
        idle_s=stall.idle_before_s,
        is_sure=stall.timeouts >= 3,
    )


def _starved_by_loss(case: Case) -> bool:
    """Where other streams get through only with heavy loss, some draw timeout after timeout."""
    moving = [each for each in case.streams if not stall_of(each.stream.flow)]
    return bool(moving) and case.only(moving).loss_share >= _STARVING_LOSS


def _fell_silent(case: Case, stream: Stream) -> Verdict | None:
    """To a receiver, silence may be a sender with nothing to say, until it fails to answer."""
    if stream.sender or not stream.receiver:
        return None
    samples = stream.receiver.samples
    times, idle_s = samples["time_s"], known(samples.last("idle_us")) / 1e6
    asking = times[(times > times[-1] - idle_s) & (samples["flight_bytes"] > 0)]
    if not idle_s >= _IDLE_S:
        return None
    asked = asking.size and samples["flight_bytes"][-1] > 0
    if asked and stream.receiver.facts.ending in ("reset", "aborted"):
        answer = "When this end closed, the other no longer knew the connection."
    elif asked and times[-1] - asking[0] > _ANSWER_RTTS * case.rtt_s + _ACK_DELAY_S:
        answer = "This end's own packets got no answer either."
    elif stream.receiver.facts.ending is None and _stopped_in_mid_stream(samples):
        answer = "The last segment was a full one, so the sender had more to send."
    else:
        return None
    what = f"Then nothing arrived for {format_seconds(idle_s)}. {answer}"
    return _verdict(
        case, stream, what, span=(times[-1] - idle_s, times[-1]), idle_s=0, is_sure=False
    )


def _stopped_in_mid_stream(samples: Series) -> bool:
    """Data that runs out ends in a short segment, but for one time in an MSS."""
    arrived = samples.steps("received_bytes")
    arrived, mss = arrived[arrived > 0], int(samples.last("mss_bytes") or 0)
    # Files and blocks often come in powers of two, and so in whole segments of such a size.
    if not arrived.size or mss.bit_count() <= 1:
        return False
    has_room = known(samples.last("receive_window_bytes")) > mss + known(
        samples.last("unread_bytes")
    )
    return bool(has_room and arrived[-1] % mss == 0)


def _reset(case: Case, stream: Stream) -> Verdict | None:
    ends = _ends(stream)
    reset = next((flow for flow in ends if flow.facts.ending == "reset"), None)
    if not reset:
        return None
    at_s = float(reset.samples["time_s"][-1])
    if _receiver_hung_up(stream, at_s) or _ended_by_agreement(case, at_s):
        return None
    idle_s = known(reset.samples.last("idle_us")) / 1e6
    if len(ends) == 2:
        peer = ends[1] if ends[0] is reset else ends[0]
        if (
            peer.facts.ending in ("aborted", "closed", "gone")
            and peer.samples["time_s"][-1] <= at_s + _SAME_EVENT_S
        ):
            return None
        what = "Then came a reset that neither end sent."
        return _verdict(case, stream, what, span=(at_s, at_s), idle_s=idle_s, is_sure=True)
    if stream.role == "data":
        unfinished = reset is stream.receiver or _was_writing(reset)
    else:
        unfinished = idle_s >= _IDLE_S and waiting_bytes(reset.samples) > 1
    return _lone_reset(case, stream, reset, idle_s) if unfinished else None


def _lone_reset(case: Case, stream: Stream, reset: Flow, idle_s: float) -> Verdict:
    """From one end, only the number of hops that the reset came says who sent it."""
    at_s = float(reset.samples["time_s"][-1])
    hops = known(reset.samples.last("reset_ttl")) - known(reset.samples.last("received_ttl"))
    if abs(hops) > 0:
        what = "Then came a reset with another TTL than the peer's, so a middlebox sent it."
        return _verdict(case, stream, what, span=(at_s, at_s), idle_s=idle_s, is_sure=True)
    what = "Then came a reset: from a middlebox, unless the program at the other end gave up."
    if hops == 0:
        what = "Then came a reset with the peer's own TTL: most likely the program there gave up."
    verdict = _verdict(case, stream, what, span=(at_s, at_s), idle_s=idle_s, is_sure=False)
    if hops == 0:
        fix = ["Read the log of the program at the other end, then that of its firewall."]
        return replace(verdict, confidence="low", binding=0, fix=fix)
    return replace(verdict, binding=PARTLY)


def _receiver_hung_up(stream: Stream, at_s: float) -> bool:
    """Its kernel answers any data that still arrives with a reset."""
    receiver = stream.receiver
    return bool(
        receiver and receiver.samples.between(-np.inf, at_s + _SAME_EVENT_S).last("fin_queued")
    )


def _was_writing(flow: Flow) -> bool:
    """A receiver may hang up on the leftovers of a sender that has finished."""
    samples = flow.samples
    if samples.last("fin_queued") or waiting_bytes(samples) <= 1:
        return False
    written = samples["acked_bytes"] + samples["flight_bytes"] + samples["unsent_bytes"]
    blocked = samples.steps("backlogged_us")[-2:]
    return not (np.all(blocked == 0) and np.all(np.diff(written)[-2:] <= 1))


def _ended_by_agreement(case: Case, at_s: float) -> bool:
    """A tool that stops on purpose talks it over, both ways, on its control connection."""
    for stream in case.transfer.streams:
        if stream.role == "control":
            closing = stream.flow.samples.between(at_s - _SAME_EVENT_S, at_s + _FAREWELL_S)
            if (
                known(closing.total("sent_bytes")) > 1
                and known(closing.total("received_bytes")) > 1
            ):
                return True
    return False


def _ends(stream: Stream) -> list[Flow]:
    return [flow for flow in (stream.sender, stream.receiver) if flow]


def _verdict(
    case: Case,
    stream: Stream,
    what: str,
    *,
    span: tuple[float, float],
    idle_s: float,
    is_sure: bool,
) -> Verdict:
    was_idle = idle_s >= _IDLE_S
    subject = "The control connection" if stream.role == "control" else "The connection"
    lasted = (
        f"lay idle for {format_seconds(idle_s)}"
        if was_idle
        else f"ran for {format_seconds(span[0] - stream.start_s)}"
    )
    fix = [
        "Read the logs of the firewalls on the path for that moment, and exempt these hosts from "
        "inspection."
    ]
    if was_idle:
        every_s = max(int(idle_s / 4), 1)
        setting = "net.ipv4.tcp_keepalive_time"
        sooner = commands.shorten_sysctl(setting, every_s, sysctl_of(case.sender, setting))
        fix = [
            "Lengthen the firewall's idle timeout, or have the tool set SO_KEEPALIVE"
            + (f" and, on {case.sender_name}: `{sooner}`" if sooner else ".")
        ]
        if how := option(case, "keepalive", every_s):
            fix = [f"Lengthen the firewall's idle timeout, or send keepalives{how}."]
    return Verdict(
        confidence=sure_if(is_sure),
        where="path",
        summary=f"{subject} carried {format_bytes(stream.bytes)} and {lasted}. {what}",
        evidence=facts(
            ("bytes_before_cut", stream.bytes, "B"),
            ("cut_at_s", span[0] - case.transfer.start_s, "s"),
            ("idle_before_cut_s", idle_s if was_idle else None, "s"),
            ("sender_port", stream.sender_port),
        ),
        fix=fix,
        next_test=None
        if is_sure
        else "Record on both hosts, and give `tcpdiag report` both files.",
        span=span,
    )
