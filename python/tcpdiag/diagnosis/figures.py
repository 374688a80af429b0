"""Words and evidence that several causes give alike."""

from tcpdiag.diagnosis.cause import facts, said, sentences
from tcpdiag.diagnosis.evidence import windows
from tcpdiag.diagnosis.evidence.bottleneck import bottleneck
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import ratio
from tcpdiag.model.report import Evidence
from tcpdiag.model.units import format_bytes, format_rate, format_seconds, format_share


def window_sentences(case: Case) -> str:
    window = format_bytes, windows.top_bytes(case)
    each = " for each stream" * (case.at_once > 1)
    allowed = (format_seconds, case.rtt_s), (format_rate, ratio(8 * window[1], case.rtt_s))
    return sentences(
        said(
            f"The window never grew past {{}}, and {{}} every {{}} is {{}}{each}.",
            window,
            window,
            *allowed,
        ),
        said(
            "It held the transfer back {} of the time.", (format_share, windows.window_share(case))
        )
        * (window[1] > 0),
    )


def window_evidence(case: Case) -> list[Evidence]:
    is_seen = windows.top_bytes(case) > 0
    return facts(
        ("window_bytes", windows.top_bytes(case), "B"),
        ("rtt_ms", case.rtt_s * 1000, "ms"),
        ("window_limited", windows.window_share(case) if is_seen else None, "share"),
    )


def loss_evidence(case: Case) -> list[Evidence]:
    return facts(
        ("loss", case.loss_share, "share"),
        ("loss_events", case.loss_events if case.sees_packets else None),
        ("segments_per_clump", ratio(case.lost_segments, case.count("loss_clumps"))),
        ("rtt_floor_ms", case.floor_s * 1000, "ms"),
        ("queue_at_loss_ms", max(bottleneck(case).at_loss_s, 0) * 1000, "ms"),
    )
