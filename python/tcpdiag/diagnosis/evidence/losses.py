"""Whether loss is what holds a transfer back, and how the losses lie."""

import numpy as np

from tcpdiag.diagnosis.evidence import loss_model
from tcpdiag.diagnosis.evidence.bottleneck import SHORT_QUEUE_S, bottleneck, shows_its_rtt
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import (
    NAN,
    Flags,
    divided,
    median,
    or_else,
    quantile,
    ratio,
    runs_of,
    total,
)
from tcpdiag.diagnosis.evidence.offload import clump_by_chance, loses_whole_bursts
from tcpdiag.diagnosis.evidence.sign import (
    COMMON,
    RARE,
    TELLING,
    UNIQUE,
    all_of,
    any_of,
    grade,
    once,
    sign,
    unless,
)
from tcpdiag.model.budget import Holder
from tcpdiag.model.series import Floats

# One or two losses may be the tail of slow start's overshoot.
LEAST_LOSS_EVENTS = 3
# A queue with this much of its usual peak has room, even for a burst.
_ROOMY = 0.5


@once
def loss_moments(case: Case) -> float:
    """Loss events, with those that several streams meet together counted once."""
    rows = case.rows
    lossy = (case.weights > 0) & (rows.rise("retransmitted_segments") > 0)
    if not case.lost_segments > 0:
        return case.lost_segments
    apart_s = max(or_else(case.rtt_s, 0), median(rows.seconds[lossy]))
    moments = len(np.unique(rows.to_s[lossy] // apart_s))
    runs = len(runs_of(np.nan_to_num(case.timeline.summed(1.0 * lossy)) > 0)[0])
    return min(
        case.loss_events,
        max(
            runs,
            moments / 2,
            case.loss_events / case.at_once * case.sees_socket,
            case.loss_events / case.at_once * (len(rows) < 3 * len(case.all_streams)),
        ),
    )


@sign(COMMON, "packets are lost again and again")
def loss_goes_on(case: Case) -> float:
    return grade(loss_moments(case), 0.5, 3.5)


@sign(COMMON, "packets are lost")
def has_lost(case: Case) -> float:
    return grade(case.whole.with_ramp.lost_segments, 0, 1)


@once
def queue_at_loss_s(case: Case) -> Floats:
    """For each row with a loss, what the RTT had risen by."""
    rows = case.rows
    at_loss_s = divided(rows.rise("loss_rtt_sum_us"), rows.rise("loss_runs")) / 1e6
    if np.isnan(at_loss_s).all() and shows_its_rtt(case):
        # A queue drains once the sender has heard of its overflow, so the sample before counts.
        at_loss_s = np.fmax(rows.rtt_s, rows.before("srtt_us") / 1e6)
    return np.where(rows.rise("retransmitted_segments") > 0, at_loss_s - case.floor_s, NAN)


@once
def roomy_s(case: Case) -> float:
    """Below this delay the narrowest link's queue is far from overflowing."""
    link = bottleneck(case)
    return max(_ROOMY * link.peak_s, min(link.noise_s, max(SHORT_QUEUE_S, link.noise_s / 2)))


@once
def unqueued(case: Case) -> Flags:
    """The rows whose losses came while the queue had room."""
    return queue_at_loss_s(case) < roomy_s(case)


def _events(case: Case) -> Floats:
    events = case.rows.rise("loss_clumps")
    return (
        np.minimum(case.rows.rise("retransmitted_segments"), 1)
        if np.isnan(events).all()
        else events
    )


@sign(TELLING, "packets are lost while no queue is full")
def loses_with_room(case: Case) -> float:
    events = np.minimum(_events(case), LEAST_LOSS_EVENTS)
    timed = events * (case.weights > 0) * ~np.isnan(queue_at_loss_s(case))
    if not case.lost_segments > 0:
        return NAN
    return grade(ratio(total(timed * unqueued(case)), total(timed)), 0.2, 0.6)


@once
def idle_loss_share(case: Case) -> float:
    """The share lost while the queue had room, from the start on. That loss is the path's own."""
    rows = case.rows
    chosen = (
        np.isin(rows.stream, case.streams) & (rows.to_s > case.from_s) & (rows.from_s < case.to_s)
    )
    highest_s = np.fmax(rows.at("rtt_high_us") / 1e6, rows.rtt_s)
    is_calm = chosen & (highest_s - case.floor_s < 1.5 * roomy_s(case))
    lost = total(
        np.fmax(
            rows.rise("retransmitted_segments") - np.nan_to_num(rows.rise("needless_segments")), 0
        )[is_calm]
    )
    sent = lost + total(rows.delivered_segments[is_calm])
    # With fewer packets than this, the usual share of them would not be missed.
    return lost / sent if sent * case.loss_share >= LEAST_LOSS_EVENTS else NAN


@sign(RARE, "the same share is lost whatever the load", is_symptom=True)
def loss_ignores_load(case: Case) -> float:
    """BBR keeps its rate and a queue through random loss. But an empty queue drops nothing."""
    if not (case.sees_sender and case.loss_events >= 4 * LEAST_LOSS_EVENTS):
        return NAN
    as_much = grade(ratio(idle_loss_share(case), case.loss_share), 0.3, 0.65)
    return all_of(as_much, unless(losses_clump(case)), loss_would_bind(case))


def cubic_bound_bps(case: Case) -> float:
    if not (case.loss_share > 0 and case.floor_s > 0):
        return NAN
    return case.at_once * loss_model.rate_bps(case.loss_share, case.floor_s, case.mss_bytes, None)


def loss_would_bind(case: Case) -> float:
    """Whether this much loss keeps cubic below the present rate. On a LAN it seldom does."""
    return grade(ratio(cubic_bound_bps(case), case.rate_bps), 3, 1.5)


@sign(COMMON, "that much loss holds congestion control to this rate")
def loss_explains_rate(case: Case) -> float:
    """The models are good to a factor of two or so, and timeouts take more away."""
    if case.uses_bbr:  # it ignores loss until that eats the quarter extra that it probes with
        return any_of(grade(case.loss_share, 0.02, 0.06), loss_ignores_load(case))
    if case.share(Holder.STALL) >= 0.2 or case.loss_share >= 0.05:
        return 1
    return grade(ratio(case.loss_bound_bps, case.rate_bps), 6, 2.5)


def clump_size(case: Case) -> float:
    """Segments lost together, as a multiple of what chance alone would put together."""
    # Stream by stream: losses that fall on a few of them lie closer than the overall share implies.
    shares = np.nan_to_num(divided(case.stream_lost, case.stream_sent))
    return ratio(total(case.stream_lost / clump_by_chance(shares)), case.count("loss_clumps"))


@sign(TELLING, "losses come in clumps")
def losses_clump(case: Case) -> float:
    # With few losses, those of the opening bursts say as much about their shape.
    if case.loss_events < LEAST_LOSS_EVENTS and case.skips_ramp:
        return losses_clump(case.with_ramp)
    if not case.lost_segments > 0:
        return NAN
    if np.isnan(clumps := case.count("loss_clumps")):
        # TCP slows once for each clump, so a rate above the loss model's shows how many went.
        each_bps = loss_model.rate_bps(
            case.loss_share, case.rtt_s or NAN, case.mss_bytes, case.congestion_control
        )
        return (
            NAN if case.uses_bbr else grade(ratio(case.rate_bps, case.at_once * each_bps), 1.4, 2.5)
        )
    # One pair among a few single losses is chance, but chance seldom takes neighbours.
    in_clumps = all_of(grade(clump_size(case), 1.25, 1.7), grade(case.lost_segments - clumps, 1, 3))
    neighbours = case.lost_segments - case.count("loss_runs")
    run_length = ratio(case.lost_segments, case.count("loss_runs")) * (
        1 - min(case.loss_share, 0.5)
    )
    in_runs = all_of(grade(run_length, 1.1, 1.3), grade(neighbours, 3, 7))
    return all_of(any_of(in_clumps, in_runs), not loses_whole_bursts(case))


@sign(TELLING, "losses come at the same load each time")
def loses_at_one_load(case: Case) -> float:
    """Under random loss, the windows at which it strikes vary by a third or more."""
    rows = case.rows
    lossy = (case.weights > 0) & (rows.rise("recoveries") > 0)
    loads = rows.at("loss_flight_bytes")[lossy]
    # Where something else caps the congestion window, it is always the same.
    if case.uses_bbr or len(loads) <= LEAST_LOSS_EVENTS or case.at_once > 1:
        return NAN
    return grade(ratio(quantile(loads, 0.85) - quantile(loads, 0.15), median(loads)), 0.45, 0.2)


@sign(UNIQUE, "retransmissions prove needless", is_symptom=True)
def resends_needlessly(case: Case) -> float:
    """Without them, TCP has learnt to wait and late packets cost nothing."""
    needless = case.count("needless_segments")
    overtaken = max(needless, or_else(case.count("reorder_events"), 0))
    # To a receiver a late packet is a gap as well as a duplicate.
    real = case.lost_segments if case.sees_sender else case.lost_segments / 2
    # After a timeout, a sender resends much that had arrived.
    in_long_runs = grade(ratio(needless, case.count("loss_runs")), 3, 6)
    after_timeouts = any_of(grade(case.share(Holder.STALL), 0.03, 0.15), in_long_runs)
    # Within a host they cost nothing, since each is undone within microseconds.
    crosses_a_path = grade(case.floor_s, 20e-6, 100e-6)
    return all_of(
        grade(needless, 2, 10),
        grade(overtaken / (real + 1), 0.4, 1.2),
        unless(after_timeouts),
        unless(1 - crosses_a_path),
    )


@sign(TELLING, "the handshake agreed on no SACK")
def lacks_sack(case: Case) -> float:
    return NAN if case.flow.facts.sack is None else not case.flow.facts.sack


def timeouts_per_loss(case: Case) -> float:
    return ratio(case.count("timeouts"), case.count("recoveries"))


@sign(UNIQUE, "each loss takes a timeout or many round trips to repair", is_symptom=True)
def repairs_slowly(case: Case) -> float:
    """With working SACK a timeout needs the retransmission, or a whole window, to be lost too."""
    if lacks_sack.shows(case):
        return any_of(
            loss_goes_on(case), grade(case.share(Holder.RECOVERY, Holder.STALL), 0.05, 0.2)
        )
    # A timeout that backs off is still the same one.
    first_timeouts = case.total(
        1.0 * ((case.rows.rise("timeouts") > 0) & ~(case.rows.before("backoffs") > 0))
    )
    often = all_of(grade(first_timeouts, 1, 4), grade(timeouts_per_loss(case), 0.3, 0.6))
    # Data that had arrived, and was acknowledged only after the timeout, shows as a huge RTT.
    longest_s = case.typical(case.rows.at("rtt_high_us"), 0.85) / 1e6
    had_arrived = grade(longest_s - case.floor_s, 0.1, 0.2)
    return all_of(
        often, had_arrived if case.sees_every_ack else grade(timeouts_per_loss(case), 0.6, 0.9)
    )
