"""What throughput tools report, in the terms that they share."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tcpdiag.formats import limits
from tcpdiag.formats.samples import RowBudget, Samples, socket_columns
from tcpdiag.formats.values import Endpoint
from tcpdiag.model.trace import Source, Stated

# Intervals follow on each other exactly, but for rounding to a tenth of a second.
INTERVAL_SLACK_S = 0.11
# A server's log may hold thousands of different errors; a few tell the story.
MOST_NOTICES = 8
# Linux doubles the buffer size that a program asks for.
BUFFER_DOUBLING = 2

# Until a stream's direction and MSS are known, `acked_bytes` holds what moved either way and
# `cwnd_segments` holds bytes.
_COLUMNS = socket_columns(
    "acked_bytes",
    "retransmitted_segments",
    "cwnd_segments",
    "srtt_us",
    "peer_window_bytes",
    "flight_bytes",
)


class Interval(NamedTuple):
    start_s: float
    end_s: float
    bytes: float
    bps: float | None = None
    retransmits: int | None = None
    cwnd_bytes: float | None = None
    rtt_us: float | None = None
    peer_window_bytes: float | None = None
    flight_bytes: float | None = None
    omitted: bool = False

    def stated(self) -> Stated:
        seconds = max(self.end_s - self.start_s, 0)
        bps = 8 * self.bytes / seconds if self.bps is None and seconds else self.bps
        return Stated(round(self.bytes), seconds, bps, self.retransmits)


@dataclass(eq=False)
class Stream:
    """One direction of one connection, as the host that wrote the file saw it."""

    budget: RowBudget
    local: Endpoint = field(default_factory=Endpoint)
    remote: Endpoint = field(default_factory=Endpoint)
    sending: bool | None = None
    sent: Interval | None = None  # the sender's summary
    received: Interval | None = None  # the receiver's summary
    samples: Samples | None = None
    last: Interval | None = None
    bytes: float = 0
    retransmits: int | None = None
    seconds: float = 0
    first_bytes: float = 0  # of the first interval, in which a sender fills its buffer
    start_omitted: bool = False
    has_gaps: bool = False

    def has_data(self) -> bool:
        return bool(self.last or self.sent or self.received)

    def add(self, interval: Interval) -> None:
        if interval.omitted:
            self.start_omitted = True  # the tool leaves these out of its totals, and so do we
            return
        reached_s = self.last.end_s if self.last else 0.0
        if not self.last and self.start_omitted:
            interval = interval._replace(start_s=0.0)  # iperf3 may garble it as its clock restarts
        repeated = self.last and interval[:2] == self.last[:2] and interval.start_s < reached_s
        if repeated or interval.end_s < reached_s:
            return  # an interrupted iperf3 server prints its last interval twice
        if interval.start_s > reached_s + INTERVAL_SLACK_S:
            # Lines were left out. Closing the gap keeps it from looking like a stall.
            self.has_gaps = True
            reached_s = min(interval.start_s, interval.end_s)
        if self.samples is None:
            self.samples = self.budget.samples(_COLUMNS)
            self.first_bytes = interval.bytes
            retransmits = None if interval.retransmits is None else 0
            self.samples.add((0, 0, retransmits, None, None, None, None))
        self.seconds += interval.end_s - reached_s
        self.bytes += interval.bytes
        if interval.retransmits is not None:
            self.retransmits = (self.retransmits or 0) + interval.retransmits
        gauges = (
            interval.cwnd_bytes or None,  # tools print 0 where the system has no figure
            interval.rtt_us or None,
            interval.peer_window_bytes,
            interval.flight_bytes,
        )
        self.samples.add(
            (self.seconds, self.bytes, self.retransmits, *gauges),
            replace_last=bool(self.last) and interval.end_s == reached_s,
        )
        self.last = interval


class Cpu(NamedTuple):
    """A process's time, with all its threads, in percent of one core."""

    total: float
    system: float | None

    @classmethod
    def of(cls, total: float | None, system: float | None) -> "Cpu | None":
        return cls(total, system) if total else None  # 0 stands for an end that was not heard


@dataclass
class Settings:
    """What a run states about itself. "Local" is the host that wrote the file."""

    program: str | None = None
    pid: int | None = None
    version: tuple[int, ...] = ()
    started_at: float | None = None
    mss_bytes: int | None = None
    handshake_rtt_us: float | None = None
    target_bps: float | None = None
    pacing_cap_bps: float | None = None
    send_buffer_bytes: int | None = None  # as granted, and only where the tool set them
    receive_buffer_bytes: int | None = None
    dscp: int | None = None
    sender_congestion: str | None = None
    receiver_congestion: str | None = None
    block_bytes: int | None = None
    zerocopy: bool | None = None
    local_cpu: Cpu | None = None
    remote_cpu: Cpu | None = None


class Command(NamedTuple):
    source: Source
    is_server: bool
    peer: str | None
    reverse: bool
    repeats: bool  # it stands in a shell loop
    settings: Settings


@dataclass(eq=False)
class Run:
    source: Source
    budget: RowBudget
    is_server: bool | None = None
    settings: Settings = field(default_factory=Settings)
    streams: dict[str, Stream] = field(default_factory=dict)
    sums: dict[str, Stream] = field(default_factory=dict)  # the tool's own, for each direction
    peer: Endpoint = field(default_factory=Endpoint)  # for streams that name none
    protocol: str = "TCP"
    summarised: bool = False  # the tool printed its totals
    failed: bool = False  # or was interrupted; it may still have printed totals
    quoted: bool = False  # the server's output, inside that of the client before it
    heard_back: bool = False  # the other end's figures reached this one
    commands: list[Command] = field(default_factory=list)  # typed since the run before

    @property
    def completed(self) -> bool:
        return self.summarised and not self.failed

    def stream(self, name: str) -> Stream:
        if name not in self.streams:
            self.streams[name] = Stream(self.budget)
            limits.check_flow_count(len(self.streams))
        return self.streams[name]

    def sum(self, name: str = "") -> Stream:
        if name not in self.sums:
            self.sums[name] = Stream(self.budget)
        return self.sums[name]

    def has_data(self) -> bool:
        return any(stream.has_data() for stream in (*self.streams.values(), *self.sums.values()))


@dataclass
class Log:
    """Everything that one file holds."""

    budget: RowBudget
    runs: list[Run] = field(default_factory=list)
    # What to refuse the file with if it has nothing else to offer -> what to warn of if it has.
    problems: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    damaged: bool = False
    quote_next: bool = False  # the next run is the server's side of the last
    commands: list[Command] = field(default_factory=list)  # that no run has followed yet

    def typed(self, command: Command) -> None:
        self.commands = [*self.commands[-MOST_NOTICES:], command]

    def begin(self, source: Source, is_server: bool | None = None) -> Run:
        run = Run(source, self.budget, is_server, quoted=self.quote_next, commands=self.commands)
        self.runs.append(run)
        self.quote_next, self.commands = False, []
        limits.check_flow_count(len(self.runs))
        return self.runs[-1]

    def problem(self, refusal: str, warning: str) -> None:
        if len(self.problems) < MOST_NOTICES:
            self.problems[refusal] = warning

    def failure(self, tool: str, error: str | None) -> None:
        self.commands = []
        reason = error or "no reason given"
        self.problem(
            f"this is a failed {tool} test ({reason}); fix that and run it again",
            f"{tool} reported: {reason}.",
        )

    def other_protocol(self, name: str) -> None:
        refusal = f"this is a {name} test; tcpdiag explains TCP, so run it again over TCP"
        # First, because how such a test ended matters less.
        self.problems = {refusal: f"A {name} test was left out.", **self.problems}

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def damage(self, text: str) -> None:
        self.damaged = True
        self.warn(text)


def protocol_named(name: object) -> str:
    return next((known for known in ("UDP", "SCTP") if str(name).upper() == known), "TCP")
