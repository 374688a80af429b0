"""What a connection's first packets tell: its options, and which end the capture is nearest."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from math import inf

from tcpdiag.formats.pcap.segment import (
    ACK,
    CWR,
    ECE,
    MSS,
    RST,
    SACK_PERMITTED,
    SYN,
    TIMESTAMPS,
    WINDOW_SCALE,
    Segment,
    distance,
    parse_options,
)

HOST_ANSWER_S = 0.001  # a host's own stack answers sooner; anything slower crossed a network
CLEARLY_NEARER = 2  # times sooner than the other end answers
LAN_ANSWER_S, CLEARLY_NEARER_ON_A_LAN = 50e-6, 4  # where the hosts' own delays count for more
INITIAL_TTLS = (64, 128, 255)  # a packet that still has one has passed no router
HANDSHAKE_PACKETS = 16  # hold the handshake, with retries, and the first answers after it
TELLING_PACKETS = 100  # a shorter connection's guess binds no other
LARGEST_SCALE = 14
STAMP_BYTES = 12
SMALLEST_MSS = 500  # shorter packets are an application's messages, not full segments
LARGEST_WIRE_MSS = 9200  # longer ones are offloaded, or on loopback
# Common MTUs less IPv4 or IPv6 and TCP headers, with and without timestamps.
USUAL_MSS = tuple(mtu - headers for mtu in (1500, 9000) for headers in (52, 72, 40, 60))

# Where earlier connections showed the nearer end: its packets' addresses, and their place.
NearHosts = set[tuple[bytes, int]]


@dataclass(frozen=True)
class End:
    """What one end sent. An option is None where its SYN was not captured whole."""

    segments: list[Segment]
    syn: Segment | None
    options: dict[int, bytes]
    first_seq: int | None  # of the first byte that the capture can account for
    next_seq: int | None  # of the first byte that it saw leave
    answer_s: float  # the soonest that it answered the other end, as timed at the capture

    def offers(self, option: int) -> bool | None:
        if option in self.options:
            return True
        return None if self.syn is None or self.syn.options_cut else False

    @property
    def mss(self) -> int | None:
        value = self.options.get(MSS, b"")
        return int.from_bytes(value, "big") or None if len(value) == 2 else None

    @property
    def scale(self) -> int | None:
        value = self.options.get(WINDOW_SCALE)
        return min(value[0], LARGEST_SCALE) if value else None

    @property
    def payload_bytes(self) -> int:
        return sum(segment.length for segment in self.segments)


@dataclass(frozen=True)
class Survey:
    local: End
    remote: End

    def agreed(self, option: int) -> bool | None:
        """A SYN-ACK offers only what the SYN did, but a firewall may strip either."""
        offers = (self.local.offers(option), self.remote.offers(option))
        if False in offers:
            return False
        answered = any(
            end.syn and end.syn.flags & ACK and end.offers(option)
            for end in (self.local, self.remote)
        )
        return True if answered else None

    def allowed(self, option: int) -> bool | None:
        """Whether the local end has an option on. A server can offer only what it was offered."""
        offered = self.local.offers(option)
        if offered is False and (
            self.detour_s or (self.is_server and not self.remote.offers(option))
        ):
            return None
        return offered

    @cached_property
    def _later(self) -> list[Segment]:
        both = self.local.segments + self.remote.segments
        return [segment for segment in both if not segment.flags & (SYN | RST)]

    @cached_property
    def timestamps(self) -> bool | None:
        later = self._later
        if any(segment.stamp is not None for segment in later):
            return True
        if any(not segment.options_cut for segment in later):
            return False
        return self.agreed(TIMESTAMPS)

    @property
    def sack(self) -> bool | None:
        return self.agreed(SACK_PERMITTED)

    @property
    def ecn(self) -> bool | None:
        for end in (self.local, self.remote):
            if end.syn and end.syn.flags & ACK:
                return bool(end.syn.flags & (ECE | CWR))
        return True if any(segment.tos & 3 for segment in self._later) else None

    @property
    def is_server(self) -> bool | None:
        if self.local.syn:
            return bool(self.local.syn.flags & ACK)
        return not self.remote.syn.flags & ACK if self.remote.syn else None

    def scale(self, end: End) -> int | None:
        """The shift of the windows that `end` offers."""
        return 0 if self.agreed(WINDOW_SCALE) is False else end.scale

    def mss(self, end: End) -> int | None:
        """The payload of a full segment from `end`, which offloading hides in multiples."""
        lengths = Counter(s.length for s in end.segments if s.length >= SMALLEST_MSS)
        plain = [s for s in end.segments if not s.flags & SYN and not s.options_cut]
        stamped = self.timestamps is not False if not plain else plain[0].stamp is not None
        offered = [mss for mss in (self.local.mss, self.remote.mss) if mss]
        limit = max(min(offered) - STAMP_BYTES * stamped, 1) if offered else None

        def explains(size: int) -> int:
            return sum(count for length, count in lengths.items() if length % size == 0)

        if limit and (explains(limit) or not any(length > limit for length in lengths)):
            return limit
        seen = [size for size, _ in lengths.most_common(8) if size <= LARGEST_WIRE_MSS]
        sizes = [size for size in (*USUAL_MSS, *sorted(seen)) if size <= (limit or size)]
        best = max(sizes, key=explains, default=0)
        return best if best and explains(best) >= 2 else limit

    @property
    def handshake_rtt_s(self) -> float | None:
        shaken = self.local.syn and self.remote.syn and self.remote.answer_s < inf
        return self.remote.answer_s + self.detour_s or None if shaken else None

    @property
    def is_coarse(self) -> bool:
        """Both ends answer in no time, so a round trip is shorter than a tick of the clock."""
        return self.local.answer_s == self.remote.answer_s == 0

    @property
    def at_host(self) -> bool:
        """No router lies between the capture and the local end, and one lies before the other."""
        ttls = [end.segments[0].ttl for end in (self.local, self.remote) if end.segments]
        return [ttl in INITIAL_TTLS for ttl in ttls] == [True, False]

    @property
    def detour_s(self) -> float:
        """The round trip from the capture to the local end, where a network lies between."""
        near_s = self.local.answer_s
        remote = HOST_ANSWER_S < near_s < inf and self.local.segments[0].ttl not in INITIAL_TTLS
        return near_s if remote else 0.0


def survey(segments: list[Segment], near_hosts: NearHosts) -> Survey:
    route = segments[0].route
    first, second = _end(segments, route, True), _end(segments, route, False)
    if (both := Survey(first, second)).timestamps is False:
        # Else only the handshake would time a sender, and a host may be slow to finish that.
        first, second = (
            _timed_by_window(end, segments, end is first, both.scale(other))
            for end, other in ((first, second), (second, first))
        )
    return (
        Survey(first, second)
        if _first_is_local(first, second, near_hosts)
        else Survey(second, first)
    )


def _end(segments: list[Segment], route: bytes, on_route: bool) -> End:
    own = [s for s in segments if (s.route == route) == on_route]
    other = (s for s in segments if (s.route == route) != on_route)
    syn = next((s for s in reversed(own) if s.flags & SYN), None)
    acked = next((s.ack for s in other if s.flags & ACK), None)
    sent = syn.seq + 1 & 0xFFFFFFFF if syn else next((s.seq for s in own), acked)
    behind = not syn and sent is not None and acked is not None and distance(acked, sent) < 0
    options = parse_options(syn.options) if syn else {}
    timed = segments[:HANDSHAKE_PACKETS] if segments[0].flags & SYN else segments
    answer_s = _answer_s(timed, route, on_route)
    return End(own, syn, options, acked if behind else sent, sent, answer_s)


def _timed_by_window(end: End, segments: list[Segment], is_first: bool, scale: int | None) -> End:
    if scale is None:
        return end
    answer_s = _window_answer_s(segments, segments[0].route, is_first, 1 << scale)
    return replace(end, answer_s=min(end.answer_s, answer_s))


def _answer_s(segments: list[Segment], route: bytes, on_route: bool) -> float:
    """An answer acknowledges a packet of the other end, or echoes its timestamp."""
    ends: dict[int, float] = {}
    stamps: dict[int, float] = {}
    soonest_s = inf
    for s in segments:
        if (s.route == route) != on_route:
            if size := s.length + bool(s.flags & SYN):
                end = s.seq + size & 0xFFFFFFFF
                ends[end] = s.time_s if s.flags & SYN else ends.get(end, s.time_s)
            if s.stamp:
                stamps.setdefault(s.stamp, s.time_s)
        elif s.flags & ACK:
            asked_s = max(ends.get(s.ack, -inf), stamps.get(s.echo, -inf))
            soonest_s = min(soonest_s, max(s.time_s - asked_s, 0.0))
    return soonest_s


def _window_answer_s(segments: list[Segment], route: bytes, on_route: bool, unit: int) -> float:
    """Data past the edge of a window answers the ACK that moved the edge."""
    origin = next((s.seq for s in segments if (s.route == route) == on_route), 0)
    edges: list[int] = []
    moved_s: list[float] = []
    soonest_s = inf
    for s in segments:
        if (s.route == route) != on_route:
            edge = distance(s.ack, origin) + s.window * (1 if s.flags & SYN else unit)
            if s.flags & ACK and (not edges or edge > edges[-1]):
                edges.append(edge)
                moved_s.append(s.time_s)
        elif s.length > 1 and 0 < (
            at := bisect_left(edges, distance(s.seq, origin) + s.length)
        ) < len(edges):
            soonest_s = min(soonest_s, max(s.time_s - moved_s[at], 0.0))
    return soonest_s


def _first_is_local(first: End, second: End, near_hosts: NearHosts) -> bool:
    """Where nothing tells, the sender counts as local: it knows most."""
    if not second.segments:
        return first.payload_bytes > 0
    hosts = [(end.segments[0].route[:-4], end.segments[0].place) for end in (first, second)]
    is_local = _first_is_plainly_nearer(first, second)
    if is_local is None and (hosts[0] in near_hosts) != (hosts[1] in near_hosts):
        return hosts[0] in near_hosts
    if is_local is None:
        is_local = _first_is_nearer_on_a_lan(first, second)
    if is_local is None:
        is_local = first.payload_bytes >= second.payload_bytes
        if len(first.segments) + len(second.segments) < TELLING_PACKETS:
            return is_local
    near_hosts.add(hosts[not is_local])
    return is_local


def _first_is_plainly_nearer(first: End, second: End) -> bool | None:
    near_s, far_s = sorted((first.answer_s, second.answer_s))
    if HOST_ANSWER_S < far_s < inf and far_s > CLEARLY_NEARER * near_s:
        return first.answer_s < second.answer_s
    for one, other in permutations((first.segments[0], second.segments[0])):
        is_routed = one.ttl + 1 in INITIAL_TTLS and other.ttl in INITIAL_TTLS
        if one.outgoing and other.outgoing is False and not is_routed:
            return one is first.segments[0]
    return None


def _first_is_nearer_on_a_lan(first: End, second: End) -> bool | None:
    near_s, far_s = sorted((first.answer_s, second.answer_s))
    first_is_sooner = first.answer_s < second.answer_s
    if LAN_ANSWER_S < far_s < inf and near_s < min(LAN_ANSWER_S, far_s / CLEARLY_NEARER_ON_A_LAN):
        return first_is_sooner
    unrouted = [end.segments[0].ttl in INITIAL_TTLS for end in (first, second)]
    if unrouted[0] != unrouted[1]:
        return unrouted[0]
    sender, receiver = sorted((first, second), key=lambda end: -end.payload_bytes)
    if receiver.answer_s < LAN_ANSWER_S and _arrives_from_a_queue(sender, receiver):
        return receiver is first
    return first_is_sooner if far_s == inf and near_s < HOST_ANSWER_S else None


def _arrives_from_a_queue(sender: End, receiver: End) -> bool:
    """Whether most data was sent before ACKs that had long passed the capture."""
    acks = [segment for segment in receiver.segments if segment.stamp is not None]
    times_s = [segment.time_s for segment in acks]
    stale = [
        distance(acks[at - 1].stamp or 0, segment.echo) > 0
        for segment in sender.segments
        if segment.length and (at := bisect_left(times_s, segment.time_s - LAN_ANSWER_S))
    ]
    return 2 * sum(stale) > len(stale) >= HANDSHAKE_PACKETS
