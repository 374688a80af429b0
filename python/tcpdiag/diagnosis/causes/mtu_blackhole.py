from collections.abc import Iterable

from tcpdiag.diagnosis.advice import commands
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import known, or_else
from tcpdiag.diagnosis.evidence.parties import sysctl_of
from tcpdiag.diagnosis.evidence.stalls import Stall, stall_of
from tcpdiag.diagnosis.verdict import Verdict, facts, sure_if
from tcpdiag.model.report import Explanation
from tcpdiag.model.series import Series
from tcpdiag.model.transfer import Stream
from tcpdiag.model.units import counted, format_bytes, format_seconds

ABOUT = Explanation(
    cause="mtu-blackhole",
    title="Full-size packets vanish",
    meaning="A link on the path has a smaller MTU, and the ICMP message that says so never "
    "arrives.",
    signature="The handshake and small packets pass. The first full segment times out again and "
    "again.",
    look_alikes={"connection-cut": "There full segments had been passing."},
    remedy="Make the MTUs agree, or let ICMP 'fragmentation needed' and 'packet too big' through. "
    "net.ipv4.tcp_mtu_probing=1 works round it.",
)

# Greetings and a key exchange, all in small packets, stay below this.
_GREETING_MOST_BYTES = 16_000


def assess(case: Case) -> Verdict | None:
    stuck = _stuck(case.views)
    on_data = len(stuck) >= len(case.views) / 2
    if not on_data:
        if not all(stream.bytes <= _GREETING_MOST_BYTES for stream in case.views):
            return None
        # A receiver gets no data to judge by, but its own first long message is lost as well.
        stuck = _stuck(each for each in case.transfer.streams if each.role == "control")
    if not stuck:
        return None
    stall = max(stuck, key=lambda each: each.timeouts)
    mss = case.mss_bytes
    # ping's header is 8 bytes where TCP's, with timestamps, is 32.
    ping = f"ping -M do -s {mss + 24:.0f} {case.quoted_receiver}"
    setting = "net.ipv4.tcp_mtu_probing"
    probing = commands.raise_sysctl(setting, 1, sysctl_of(case.sender, setting))
    return Verdict(
        confidence=sure_if(on_data and stall.timeouts >= 3),
        where="path",
        summary=f"The handshake passed, but no {mss:.0f}-byte segment has, in "
        f"{format_seconds(stall.seconds)} and {counted(stall.timeouts, 'timeout')}. Only "
        f"{format_bytes(case.transfer.bytes)} arrived.",
        evidence=facts(
            ("mss_bytes", mss, "B"), ("timeouts", stall.timeouts), ("stalled_s", stall.seconds, "s")
        ),
        fix=[
            "Find the link with the smaller MTU, or the filter that blocks ICMP.",
            *([f"Until then, on {case.sender_name}: `{probing}`"] if probing else []),
        ],
        next_test=ping,
    )


def _stuck(streams: Iterable[Stream]) -> list[Stall]:
    senders = (stream.sender for stream in streams if stream.sender)
    stalls = (stall_of(flow) for flow in senders if _only_small_passed(flow.samples))
    return [stall for stall in stalls if stall]


def _only_small_passed(samples: Series) -> bool:
    acked, mss = known(samples.last("acked_bytes")), known(samples.last("mss_bytes"))
    segments = or_else(known(samples.last("delivered_segments")), 1)
    full_size_waits = known(samples.highest("flight_bytes")) >= mss
    return (
        full_size_waits and acked <= _GREETING_MOST_BYTES and acked < 0.7 * mss * max(segments, 1)
    )
