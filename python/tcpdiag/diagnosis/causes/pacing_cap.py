from tcpdiag.diagnosis.advice import commands
from tcpdiag.diagnosis.advice.prediction import next_limit
from tcpdiag.diagnosis.advice.tools import option
from tcpdiag.diagnosis.evidence import ethernet
from tcpdiag.diagnosis.evidence.case import MOSTLY, Case
from tcpdiag.diagnosis.evidence.numbers import mean
from tcpdiag.diagnosis.evidence.parties import link_of
from tcpdiag.diagnosis.evidence.pauses import rhythm
from tcpdiag.diagnosis.verdict import Verdict, facts
from tcpdiag.model.columns import Limit
from tcpdiag.model.host import Link, Qdisc
from tcpdiag.model.report import Explanation
from tcpdiag.model.units import format_rate

ABOUT = Explanation(
    cause="pacing-cap",
    title="The sending host caps the rate",
    meaning="SO_MAX_PACING_RATE, fq's maxrate or a shaper on the sender holds the data back.",
    signature="The rate equals the cap, data waits on the sender, and the path has no queue.",
    look_alikes={
        "path-full": "There the queue is in the path, and no setting of this host matches the "
        "rate.",
        "slow-sender": "There no data waits.",
    },
    remedy="Raise or remove the cap. Some pacing, a little below the path's rate, is good.",
)

# Timers run late and headers count, so a capped flow stays a little under its cap.
_AT_CAP = (0.85, 1.05)


def assess(case: Case) -> Verdict | None:
    return _socket_cap(case) or _qdisc_cap(case) or _from_packets(case)


def _from_packets(case: Case) -> Verdict | None:
    if rhythm(case) is not Limit.PACING:
        return None
    return Verdict(
        confidence="low",
        where="sender",
        summary=f"Packets leave evenly spaced at {format_rate(case.rate_bps)}, and meet no queue "
        "or loss. A tool that keeps to a rate in small writes would look the same.",
        evidence=facts(("steady_bps", case.rate_bps, "bit/s")),
        fix=[
            f"On {case.sender_name}, look for a shaper or maxrate in `tc qdisc`, and for a pacing "
            "option of the tool."
        ],
        next_test=case.record_the_sender,
    )


def _at_cap(rate_bps: float, cap_bps: float) -> bool:
    return _AT_CAP[0] * cap_bps <= rate_bps <= _AT_CAP[1] * cap_bps


def _socket_cap(case: Case) -> Verdict | None:
    capped = mean(_at_cap(each.rate_bps, each.typical("pacing_cap_bps")) for each in case.streams)
    if not capped >= MOSTLY:
        return None
    cap_bps = case.typical(lambda stream: stream.typical("pacing_cap_bps"))
    fix = (
        f"On {case.sender_name}, stop the application from setting SO_MAX_PACING_RATE"
        f"{option(case, 'pacing')}, or raise it"
    )
    return _verdict(case, cap_bps, "SO_MAX_PACING_RATE", "each stream", fix)


def _qdisc_cap(case: Case) -> Verdict | None:
    link = link_of(case.sender)
    if not link or (case.time_share("backlogged_us") < MOSTLY and not case.is_full):
        return None
    for qdisc in link.qdiscs:
        if not qdisc.rate_bps or _stands_for_the_wire(qdisc, link):
            continue
        goodput_bps = ethernet.goodput_bps(qdisc.rate_bps, case.mss_bytes, case.is_ipv6, False)
        if qdisc.kind == "fq" and _at_cap(case.typical(lambda each: each.rate_bps), goodput_bps):
            fix = (
                f"On {case.sender_name}, lift the cap with `{commands.lift_fq_cap(link.name)}`, "
                "or raise maxrate"
            )
            return _verdict(
                case, qdisc.rate_bps, f"fq's maxrate on {link.name}", "each stream", fix
            )
        if qdisc.kind != "fq" and _at_cap(case.rate_bps, goodput_bps):
            remove = commands.remove_shaper(link.name)
            fix = f"On {case.sender_name}: `{remove}`, or raise its rate"
            shaper = f"the {qdisc.kind} shaper on {link.name}"
            return _verdict(case, qdisc.rate_bps, shaper, "the transfer", fix)
    return None


def _stands_for_the_wire(qdisc: Qdisc, link: Link) -> bool:
    """A shaper at the link's own speed takes nothing away."""
    return bool(qdisc.rate_bps and link.speed_bps and qdisc.rate_bps >= 0.95 * link.speed_bps)


def _verdict(case: Case, cap_bps: float, set_by: str, subject: str, fix: str) -> Verdict:
    per_stream = subject == "each stream"
    after = next_limit(case, keeps_send_buffer=True)
    next_bps = after.bps / (len(case.streams) if per_stream else 1)
    if next_bps > cap_bps:
        fix += f" to {format_rate(next_bps)}"
    return Verdict(
        confidence="high",
        where="sender",
        summary=f"The cap of {format_rate(cap_bps)} on {subject} comes from {set_by}, and the "
        f"transfer runs at {format_rate(case.rate_bps)}. {after.sentence()}",
        evidence=facts(
            ("cap_bps", cap_bps, "bit/s"),
            ("set_by", set_by),
            ("steady_bps", case.rate_bps, "bit/s"),
        ),
        fix=[f"{fix}."],
        expected_bps=after.expected_bps,
    )
