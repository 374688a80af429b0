"""What to say when no cause wins: what was seen, what is ruled out, and the test that decides."""

from tcpdiag.diagnosis import proofs
from tcpdiag.diagnosis.cause import Cause, Verdict, facts, said, sentences
from tcpdiag.diagnosis.causes import ALL
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.sign import COMMON
from tcpdiag.diagnosis.weighing import Contest, Weighed, is_ruled_out, signs
from tcpdiag.model.budget import Holder
from tcpdiag.model.report import Explanation, Finding, Where
from tcpdiag.model.units import format_bytes, format_rate, format_share

ABOUT = Explanation(
    cause="unknown",
    title="The evidence does not decide",
    meaning="No cause fits well enough to name. A wrong verdict costs more than none.",
    signature="The transfer is too short, the source shows too little, or the signs conflict.",
    look_alikes={},
    remedy="Run the test that the report proposes. It separates the candidates.",
)
_MOST_CANDIDATES = _MOST_SIGNS = 3
# A cause this far behind the likeliest is no candidate.
_OUT_OF_REACH = 7.0
_HELD_BY: dict[Holder, tuple[Where, str]] = {
    Holder.APPLICATION: ("sender", "TCP had nothing to send"),
    Holder.NAGLE: ("sender", "A partial segment waited for an ACK"),
    Holder.SEND_BUFFER: ("sender", "The send buffer was full"),
    Holder.LOCAL_QUEUE: ("sender", "Data waited inside the sender"),
    Holder.PEER_WINDOW: ("receiver", "The receiver's window was used up"),
    Holder.CONGESTION_CONTROL: ("path", "Congestion control held it back"),
    Holder.STALL: ("path", "Data went unanswered"),
    Holder.UNOBSERVED: ("path", "This source does not show what held the sender back"),
}


def unexamined(summary: str, next_test: str = "Pick it out with --host or --port.") -> Finding:
    likeliest = sorted(ALL, key=lambda cause: -cause.prior)[:_MOST_CANDIDATES]
    candidates = [cause.id for cause in likeliest]
    return Finding(
        ABOUT.cause,
        ABOUT.title,
        "low",
        "sender",
        0,
        0,
        summary,
        next_test=next_test,
        candidates=candidates,
    )


UNEXAMINED = unexamined("It is one of many transfers, and has not been examined yet.")


def verdict(span: Weighed, contests: list[Contest]) -> tuple[Verdict, list[str], list[str]]:
    """With the candidates, and the causes that are ruled out."""
    case, contest = span.case, max(contests, key=lambda each: each.seconds)
    ruled_out = [cause for cause in ALL if is_ruled_out(case, cause)]
    ranking = [each for each in contest.ranking if each[0] not in ruled_out] or contest.ranking
    candidates: list[Cause] = [
        cause for cause, score in ranking if score >= ranking[0][1] - _OUT_OF_REACH
    ]
    candidates = candidates[:_MOST_CANDIDATES] or list(ALL[:1])
    where, held = _HELD_BY[contest.holder or Holder.APPLICATION]
    seen = sorted((sign for sign in signs() if sign(case) > 0.7), key=lambda sign: sign.prior)
    clauses = [sign.clause for sign in seen if sign.prior < COMMON or len(seen) <= _MOST_SIGNS] or [
        sign.clause for sign in seen
    ]
    share = sum(each.seconds for each in contests if each.holder is contest.holder) / case.seconds
    summary = sentences(
        said(
            "It runs at {}.", (format_rate, case.rate_bps if case.transfer.bytes else float("nan"))
        )
        or f"{format_bytes(case.transfer.bytes)} arrived.",
        f"{held} for {format_share(min(share, 1))} of the time."
        if case.rows.has_clock
        else "It shows too little time to give a rate.",
        f"Seen: {'; '.join(clauses[:_MOST_SIGNS])}." if clauses else "",
    )
    found = Verdict(
        where=where,
        summary=summary,
        evidence=facts(
            ("steady_bps", case.rate_bps, "bit/s"),
            ("rtt_floor_ms", case.floor_s * 1000, "ms"),
            ("rtt_ms", case.rtt_s * 1000, "ms"),
            ("loss", case.loss_share, "share"),
        ),
        proof=proofs.rate(case, "The rate over time", "No cause's signature fits it."),
        next_test=_next_test(case, candidates[0]),
    )
    return (
        found,
        [cause.id for cause in candidates],
        [c.id for c in ruled_out if c not in candidates],
    )


def _next_test(case: Case, likeliest: Cause) -> str:
    if case.has_only_totals:
        return (
            f"Pick it out: `tcpdiag report FILE --port {case.transfer.server_port or 'PORT'}`, or "
            "capture it alone."
        )
    if not case.shows_the_total:
        return "Repeat it with a few dozen connections."
    return likeliest.test(case) if case.sees_every_ack else case.record_the_sender
