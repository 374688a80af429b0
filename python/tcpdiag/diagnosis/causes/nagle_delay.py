from tcpdiag.diagnosis import proofs
from tcpdiag.diagnosis.cause import ALWAYS, SHARED, Cause, Verdict, facts, said, sentences
from tcpdiag.diagnosis.evidence import feeding
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import or_none, ratio
from tcpdiag.model.budget import Holder
from tcpdiag.model.report import Explanation
from tcpdiag.model.units import (
    format_seconds,
    format_share,
)

ABOUT = Explanation(
    cause="nagle-delay",
    title="Small writes wait for a delayed ACK",
    meaning="Nagle's algorithm holds a partial segment until the last is acknowledged, and the "
    "peer delays that ACK because it waits for the rest.",
    signature="A partial segment is held while all else is idle, about 40 ms for each exchange.",
    look_alikes={
        "app-window": "There nothing waits in the socket, and the tool waits for a reply."
    },
    remedy="Set TCP_NODELAY, or write each message in one call.",
    varies_with=("streams", "tool", "rtt_min_ms"),
)


def _verdict(case: Case) -> Verdict:
    share = case.share(Holder.NAGLE)
    delay_s = case.typical(case.rows.at("rtt_high_us")) / 1e6 - case.floor_s
    return Verdict(
        where="sender",
        summary=sentences(
            f"A partial segment was held in the socket {format_share(share)} of the time, while "
            "the application waited for it to arrive.",
            said("The peer delays its ACK by {}.", (format_seconds, delay_s)) * (delay_s > 0.01),
        ),
        evidence=facts(
            ("held_by_nagle", share, "share"),
            ("ack_delay_ms", delay_s * 1000, "ms"),
            ("rtt_floor_ms", case.floor_s * 1000, "ms"),
        ),
        fix=[
            f"On {case.sender_name}, have the application set TCP_NODELAY, or write each message "
            "with one call (writev)."
        ],
        proof=proofs.rtt(
            case,
            "The RTT against its floor",
            "What lies above the floor is the peer's wait before it acknowledges.",
        ),
        expected_bps=or_none(ratio(case.rate_bps, 1 - share)) if share < 0.9 else None,
    )


CAUSE = Cause(
    ABOUT,
    "fault",
    dict.fromkeys((Holder.NAGLE, Holder.APPLICATION), SHARED),
    {feeding.waits_on_nagle: ALWAYS},
    _verdict,
    test=lambda case: case.record_the_sender,
    prior=-3.5,
)
