"""Tells a step of the capturing host's clock from time that really passed."""

from collections.abc import Callable, Iterable
from math import log10

from tcpdiag.formats.pcap.segment import ACK, RST, SYN, Segment, distance, reverse
from tcpdiag.model.errors import InputError
from tcpdiag.model.units import format_seconds

# ntpd slews less than 128 ms. A NIC's queues stamp their packets a few ms out of turn.
LEAST_FORWARD_S, LEAST_BACK_S = 0.1, 0.02
LEAST_TICKS, LEAST_TICKING_S = 10, 0.05  # to measure how fast an end's timestamps run
UNTIMED_PAUSE_S = 3.0  # a TCP with data in flight would have sent it again by then
FAR_BACK_S = 1.0  # beyond any batch in which a capturing program writes one interface

# The first and the latest segment on a route, before the jump.
Before = Callable[[bytes], tuple[Segment, Segment] | None]


def step_s(jump_s: float, after: Iterable[Segment], before: Before) -> float:
    """How much of a jump between two frames was the clock's doing.

    The ends' TCP timestamps run on through a step, so every packet after it seems late, or early,
    by the same time. One packet that is on time disproves a step, and ends the reading of `after`.
    """
    late_s: dict[bytes, float] = {}
    untimed: list[tuple[Segment, Segment]] = []
    gaps_s, known, previous_s = [0.0], False, None
    for segment in after:
        if previous_s is not None:
            gaps_s.append(segment.time_s - previous_s)
        previous_s = segment.time_s
        if not (seen := before(segment.route)):
            continue
        first, latest = seen
        known = True
        if segment.place != latest.place or segment.flags & RST:
            continue
        passed_s = segment.time_s - latest.time_s
        if jump_s < 0 and _is_earlier(segment, latest):
            if passed_s < -LEAST_FORWARD_S:
                raise InputError(
                    f"the capture's packets are out of order by {format_seconds(-passed_s)}, as "
                    "when files are appended; give the files themselves, or sort it with reordercap"
                )
            return 0.0
        if segment.flags & SYN:
            continue
        if (ticked_s := _ticked_s(first, latest, segment)) is None:
            untimed.append((latest, segment))
            continue
        lateness_s = passed_s - ticked_s
        if ticked_s < 0 or lateness_s / jump_s < 0.5:
            return 0.0
        late_s[segment.route] = min(lateness_s, late_s.get(segment.route, lateness_s))

    # A queue can hold up the packets of one direction, but not the answers to them.
    if late_s and (jump_s < 0 or any(reverse(route) in late_s for route in late_s)):
        return min(*late_s.values(), jump_s)
    if jump_s > 0:
        stepped = jump_s > UNTIMED_PAUSE_S and _went_on_in_flight(untimed)
    elif untimed:
        stepped = all(later.time_s < latest.time_s - LEAST_BACK_S for latest, later in untimed[:2])
    else:
        stepped = not known and jump_s < -FAR_BACK_S
    # Erring long, so that no RTT across the step comes out too short.
    return jump_s - min(max(gaps_s), LEAST_FORWARD_S) if stepped else 0.0


def _is_earlier(segment: Segment, latest: Segment) -> bool:
    if segment.flags & SYN:
        return False  # of a new connection, perhaps
    if segment.stamp is not None and latest.stamp is not None:
        return distance(segment.stamp, latest.stamp) < -LEAST_TICKS
    return bool(segment.flags & latest.flags & ACK) and distance(segment.ack, latest.ack) < -(
        1 << 16
    )


def _ticked_s(first: Segment, latest: Segment, segment: Segment) -> float | None:
    """The most time that its sender's timestamps allow between `latest` and `segment`."""
    if first.stamp is None or latest.stamp is None or segment.stamp is None:
        return None
    ticks, span_s = distance(latest.stamp, first.stamp), latest.time_s - first.time_s
    if ticks < LEAST_TICKS or span_s < LEAST_TICKING_S:
        return None
    tick_s = span_s / ticks
    usual_s = 10.0 ** round(log10(tick_s))
    if 0.75 < tick_s / usual_s < 1.5:
        tick_s = usual_s
    return (distance(segment.stamp, latest.stamp) + 1) * tick_s


def _went_on_in_flight(pairs: list[tuple[Segment, Segment]]) -> bool:
    """Whether data that was in flight before the jump is acknowledged after it, and not resent."""
    firsts = {segment.route: (latest, segment) for latest, segment in reversed(pairs)}
    for route, (sent, following) in firsts.items():
        if sent.length > 1 and following.length and (answers := firsts.get(reverse(route))):
            end = sent.seq + sent.length & 0xFFFFFFFF
            earlier, later = answers
            if following.seq == end and distance(earlier.ack, later.ack) < 0 < distance(
                end, later.ack
            ):
                return True
    return False
