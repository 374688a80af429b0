import numpy as np

from tcpdiag.diagnosis import proofs
from tcpdiag.diagnosis.advice.outage import own_outage
from tcpdiag.diagnosis.cause import (
    ALWAYS,
    BEHIND_THE_NETWORK,
    CONGESTION,
    DISGUISED,
    SELDOM,
    SHARED,
    SOMETIMES,
    Cause,
    Verdict,
    facts,
    said,
    sentences,
)
from tcpdiag.diagnosis.evidence import bottleneck, buckets, losses, stalls, windows
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import NAN, median, or_none
from tcpdiag.model.budget import Holder
from tcpdiag.model.report import Explanation
from tcpdiag.model.units import (
    format_seconds,
)

ABOUT = Explanation(
    cause="path-stalls",
    title="The path stops for a while",
    meaning="The path stops delivering and then resumes, as with a flapping link, a failover, "
    "pause frames or a radio handover.",
    signature="All streams stop at once with data outstanding and the peer's window open. Timeouts "
    "follow, or one very long RTT.",
    look_alikes={
        "sack-broken": "There each stream times out by itself, after each loss.",
        "connection-cut": "There nothing ever comes back.",
        "slow-receiver": "A receiver that stops closes its window.",
    },
    remedy="Read the logs of the links and routers on the path for those moments.",
)
_MOST_LISTED = 5
# A timer fires up to its own length after the path is back.
_SAME_PERIOD = 0.25


def _verdict(case: Case) -> Verdict:
    found, start_s = stalls.outages(case), case.transfer.start_s
    if not found.from_s.size:
        found = stalls.silences(case)
    lengths_s, gaps_s = found.seconds, np.diff(found.from_s)
    longest = np.sort(np.argsort(-lengths_s)[:_MOST_LISTED])
    listed = [
        f"{format_seconds(lengths_s[at])} at {format_seconds(max(found.from_s[at] - start_s, 0))}"
        for at in longest
    ]
    period_s = (
        median(gaps_s)
        if len(gaps_s) >= 2 and np.ptp(gaps_s) <= 2 * _SAME_PERIOD * median(gaps_s)
        else NAN
    )
    span = (float(found.from_s[0]), float(found.to_s[-1])) if listed else None
    own = own_outage(case, *span) if span else None
    return Verdict(
        where=own.where if own else "path",
        summary=sentences(
            f"Nothing {'was acknowledged' if case.sees_sender else 'arrived'} for "
            f"{', '.join(listed)}"
            + f", and {len(lengths_s) - len(listed)} more times" * (len(lengths_s) > len(listed))
            + "."
            if listed
            else "",
            said("It comes every {}.", (format_seconds, period_s)),
            own.sentence if own else "",
        ),
        evidence=facts(
            ("stalls", len(lengths_s)),
            ("stalled_s", float(lengths_s.sum()), "s"),
            ("longest_stall_s", float(lengths_s.max(initial=0)), "s"),
            ("period_s", period_s, "s"),
            ("timeouts", case.with_ramp.count("timeouts")),
        ),
        fix=[
            own.fix
            if own
            else (
                "Read the logs of the links and routers on the path for those moments: flaps, "
                "failovers, pause frames."
            )
        ],
        proof=proofs.progress(case),
        expected_bps=or_none(bottleneck.bottleneck(case.whole).ceiling_bps),
        span=span,
        is_in_doubt=not case.sees_sender,
    )


CAUSE = Cause(
    ABOUT,
    "fault",
    {Holder.STALL: SHARED} | dict.fromkeys((*CONGESTION, *BEHIND_THE_NETWORK), DISGUISED),
    {
        stalls.path_goes_silent: ALWAYS,
        stalls.arrivals_pause: SOMETIMES,
        losses.lacks_sack: SELDOM,
        buckets.fits_a_bucket: SELDOM,
        windows.reader_lags: SELDOM,
        losses.repairs_slowly: SELDOM,
    },
    _verdict,
    test=lambda case: f"ping -D -i 0.2 {case.quoted_peer}",
    rate_bps=lambda case: (NAN, 0.5 * bottleneck.bottleneck(case).ceiling_bps),
    prior=-2.5,
)
