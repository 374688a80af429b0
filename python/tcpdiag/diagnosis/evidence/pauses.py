"""What holds a sender that has room to send, told from the rhythm of its packets.

A capture can't see into the socket. But TCP sends a short segment only when its queue has run
dry, and what ends a pause shows what it waited for: an ACK that frees the send buffer, the
application's next write, or a pacer's clock.
"""

import numpy as np

from tcpdiag.diagnosis.evidence.bottleneck import is_full
from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import median, or_else, ratio, weighted_quantile
from tcpdiag.diagnosis.evidence.sign import once
from tcpdiag.model.budget import Holder
from tcpdiag.model.columns import Limit
from tcpdiag.model.series import Series

_MOSTLY, _PARTLY = 0.5, 0.2
_LEAST_PACKETS = 30
_MOST_STREAMS = 16
_PROMPT_S = 0.001  # a blocked writer wakes and sends within this of the ACK that made room
_PAUSE_RTT_SHARE = 1 / 8
# A pause can end at an ACK by chance, as often as ACKs happen to be arriving.
_ACKS_WAKE, _ACKS_DO_NOT_WAKE = 0.7, 0.3
# Behind a pacer the queue is never dry, and the rate is as constant as a clock.
_NEVER_DRY_PER_RTT, _PACED_SPREAD = 0.02, 0.08
# A congestion window that is still opening puts more in flight in the second half.
_LEVEL_FLIGHT = 1.15
_LEAST_LOSS_EVENTS = 3  # so many may be what holds the congestion window


@once
def rhythm(case: Case) -> Limit | None:
    """APPLICATION, SEND_BUFFER or PACING, where single packets were seen and show one."""
    senders = [stream.sender for stream in case.all_streams[:_MOST_STREAMS] if stream.sender]
    logs = [s.packets.between(case.steady_from_s, case.to_s) for s in senders if s.packets]
    logs = [packets for packets in logs if len(packets) > _LEAST_PACKETS]
    if not (logs and case.rtt_s > 0) or is_full(case):
        return None
    if case.share(Holder.PEER_WINDOW) >= _PARTLY or case.share(Holder.RECOVERY) >= _PARTLY:
        return None  # its pauses are TCP's
    dry, paused, woken = map(median, zip(*(_measure(case, log) for log in logs), strict=True))
    empty = case.share(Holder.APPLICATION)
    if paused >= _MOSTLY and woken <= _ACKS_DO_NOT_WAKE and dry > _NEVER_DRY_PER_RTT:
        return Limit.APPLICATION
    if empty >= _MOSTLY:
        # With ACKs that end its pauses, it could as well be the buffer.
        in_step = paused >= _MOSTLY and woken > _ACKS_DO_NOT_WAKE
        return None if in_step else Limit.APPLICATION
    if case.loss_events >= _LEAST_LOSS_EVENTS or or_else(case.count("ecn_marked_segments"), 0):
        return None
    if dry <= _NEVER_DRY_PER_RTT:
        even = case.timeline.spread(case.timeline.rate_bps) <= _PACED_SPREAD
        return Limit.PACING if even else None
    if paused >= _MOSTLY and woken >= _ACKS_WAKE and _flight_growth(case) <= _LEVEL_FLIGHT:
        # Where the peer's packets carry data, it may be that which the application waits for.
        replies = case.count("received_bytes") > 0
        return Limit.APPLICATION if replies else Limit.SEND_BUFFER
    return None


def _measure(case: Case, packets: Series) -> tuple[float, float, float]:
    """Short segments in each RTT, the share of the time paused, and the share that ACKs ended."""
    sizes, times = packets.steps("sent_bytes"), packets["time_s"][1:]
    prompted = packets["since_ack_us"][1:] < _PROMPT_S * 1e6
    # Nagle's algorithm lets a short segment go at an ACK, in the middle of a pause.
    own = ~(prompted & (sizes < case.mss_bytes))
    gaps, seconds = np.diff(times[own]), float(times[-1] - times[0])
    pauses = gaps > max(_PAUSE_RTT_SHARE * case.rtt_s, _PROMPT_S)
    paused_s, woken_s = float(gaps[pauses].sum()), float(gaps[pauses & prompted[own][1:]].sum())
    short = float(np.count_nonzero(sizes % case.mss_bytes))
    return ratio(short * case.rtt_s, seconds), ratio(paused_s, seconds), ratio(woken_s, paused_s)


def _flight_growth(case: Case) -> float:
    is_late = case.rows.to_s > (case.steady_from_s + case.steady_to_s) / 2
    late, early = (
        weighted_quantile(case.rows.flight_high_bytes, case.weights * half, 0.9)
        for half in (is_late, ~is_late)
    )
    return ratio(late, early)
