"""A congestion window that spends the run growing."""

import numpy as np

from tcpdiag.diagnosis.evidence.bottleneck import bottleneck, halted
from tcpdiag.diagnosis.evidence.case import SLOW_START_RTTS, Case
from tcpdiag.diagnosis.evidence.losses import loses_with_room, loss_goes_on
from tcpdiag.diagnosis.evidence.numbers import NAN, divided, or_else, ratio, weighted_mean
from tcpdiag.diagnosis.evidence.sign import RARE, all_of, grade, once, sign, unless
from tcpdiag.model.budget import Holder

# A rate, unlike a window, differs by this much from half to half without any trend.
_WAVERING = 1.05


@once
def climbing_share(case: Case) -> float:
    """The part of the time in long climbs: the window binds, and no loss or queue interrupts it."""
    rows = case.rows
    is_calm = ~(rows.rise("retransmitted_segments") > 0) & ~(rows.rise("ecn_marked_segments") > 0)
    is_calm &= ~(rows.at("cwnd_segments") < rows.before("cwnd_segments"))
    # A queue that the climb builds stays, where jitter comes and goes.
    is_delayed = rows.rtt_low_s - case.floor_s > bottleneck(case).noise_s
    is_calm &= ~(rows.run_seconds(is_delayed) >= SLOW_START_RTTS / 2 * case.rtt_s)
    # Under loss that goes on, no climb lasts for a good part of the run.
    is_long = rows.run_seconds(is_calm) >= max(
        min(case.whole.seconds / 3, 8), SLOW_START_RTTS * case.rtt_s
    )
    held = (
        (Holder.RAMP, Holder.CONGESTION_CONTROL, Holder.LOCAL_QUEUE)
        if case.sees_sender
        else (Holder.UNOBSERVED,)
    )
    return float(case.held_s(*held) @ is_long / case.weights.sum())


@once
def growth(case: Case) -> float:
    """How far the rate rises over the steady part, counting only the rises between its cuts."""
    rows, timeline = case.rows, case.timeline
    steps = divided(rows.at("cwnd_segments"), rows.before("cwnd_segments"))
    if np.isnan(case.total(steps)):
        is_late = timeline.times_s > timeline.times_s.mean()
        early, late = (
            weighted_mean(timeline.rate_bps, timeline.seconds * (each & ~halted(timeline)))
            for each in (~is_late, is_late)
        )
        return ratio(late, _WAVERING * early) ** 2
    return float(np.exp(or_else(case.total(np.log(np.fmax(steps, 1))), 0) / case.at_once))


@sign(RARE, "the congestion window grows for most of the run, and meets no queue")
def still_climbs(case: Case) -> float:
    if case.uses_bbr:
        return 0  # it doubles its rate until the path pushes back, whatever it has lost
    if not case.rtt_s > 0 or len(case.timeline) < 4:
        return NAN
    whole = case.whole
    # Between losses that keep coming, a long climb is only luck.
    by_luck = all_of(case is not whole, loss_goes_on(whole), loses_with_room(whole))
    return all_of(
        grade(climbing_share(case), 0.35, 0.7), grade(growth(case), 1.0, 1.06), unless(by_luck)
    )
