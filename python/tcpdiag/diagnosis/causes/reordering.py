from tcpdiag.diagnosis import proofs
from tcpdiag.diagnosis.cause import (
    ALWAYS,
    LOSS,
    NEVER,
    SELDOM,
    Cause,
    Verdict,
    facts,
    said,
)
from tcpdiag.diagnosis.evidence import bottleneck, losses, stalls, trials, windows
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import or_else, ratio
from tcpdiag.model.report import Explanation
from tcpdiag.model.units import (
    format_share,
    significant,
)

ABOUT = Explanation(
    cause="reordering",
    title="The path reorders packets",
    meaning="Packets arrive after later ones, and TCP takes them for lost.",
    signature="Retransmissions prove needless: the receiver reports that it had the data (DSACK).",
    look_alikes={"path-loss": "There the retransmissions were needed."},
    remedy="Find what spreads one flow over several links or queues, and make it hash by flow.",
    varies_with=("streams", "retransmitted_share", "rtt_min_ms", "congestion_control"),
)


def _verdict(case: Case) -> Verdict:
    needless, rows = case.count("needless_segments"), case.rows
    resent = case.count("retransmitted_segments") + needless * (not case.sees_sender)
    resent = max(needless, or_else(resent, 0))
    share = ratio(needless, resent)
    lines = {
        "needless": rows.rise("needless_segments"),
        "all retransmitted": rows.rise("retransmitted_segments"),
    }
    return Verdict(
        where="path",
        summary=said(
            "{} of {} retransmissions were needless: the packet was late, not lost. TCP slows "
            "down for each one all the same.",
            (format_share, share),
            (significant, resent),
        ),
        evidence=facts(
            ("needless_retransmissions", needless),
            ("needless_share", share, "share"),
            ("reorder_events", case.count("reorder_events")),
        ),
        fix=[
            "Look for per-packet balancing on the path (a balance-rr bond, ECMP by packet, a "
            "firewall cluster), and hash by flow."
        ],
        proof=proofs.totals(
            case,
            "Segments sent again needlessly",
            "",
            "These had arrived after all, out of order.",
            lines,
        ),
    )


CAUSE = Cause(
    ABOUT,
    "fault",
    LOSS,
    {
        losses.resends_needlessly: ALWAYS,
        losses.repairs_slowly: NEVER,
        stalls.path_goes_silent: NEVER,
        windows.reader_lags: SELDOM,
        bottleneck.rate_is_clipped: SELDOM,
    },
    _verdict,
    test=lambda case: case.active_test("ports"),
    trials={
        trials.packets_overtake: ALWAYS,
        trials.others_queue: NEVER,
        trials.losses_time_out: NEVER,
    },
    prior=-3.0,
)
