"""Find what belongs to one run: its command line, and the output of both its ends."""

from dataclasses import fields, replace
from itertools import pairwise

from tcpdiag.formats.throughput.runs import (
    INTERVAL_SLACK_S,
    Command,
    Interval,
    Run,
    Settings,
    Stream,
)

Pair = tuple[Run, Run | None]
# What holds for both ends of a run, whichever of them states it.
_SHARED = (
    "started_at",
    "mss_bytes",
    "target_bps",
    "pacing_cap_bps",
    "block_bytes",
    "zerocopy",
    "dscp",
    "sender_congestion",
    "receiver_congestion",
)


def apply_commands(runs: list[Run]) -> None:
    """A command line speaks for the next client's run, and for no later one unless it loops."""
    commands: list[Command] = []
    for run in runs:
        if typed := [command for command in run.commands if not command.is_server]:
            commands = typed
        if run.is_server and run.source != "pscheduler":
            continue
        fitting = [command for command in commands if _fits(command, run)]
        if not fitting or not run.has_data():
            continue
        # Of several different commands above one output, nothing tells which one made it.
        if all(command.settings == fitting[0].settings for command in fitting):
            names = tuple(each.name for each in fields(Settings))
            run.settings = _filled(run.settings, fitting[0].settings, names)
        commands = [command for command in commands if command.repeats]


def _fits(command: Command, run: Run) -> bool:
    hosts = {command.peer, run.peer.host} - {None}
    is_variable = "$" in (command.peer or "")
    return command.source == run.source and (len(hosts) < 2 or is_variable)


def _filled(settings: Settings, other: Settings, names: tuple[str, ...]) -> Settings:
    missing = [name for name in names if not getattr(settings, name)]
    known = {name: getattr(other, name) for name in missing if getattr(other, name) is not None}
    return replace(settings, **known)


def connection_of(stream: Stream) -> tuple[object, ...]:
    """The same at both ends. Ports suffice, and outlive a NAT more often than addresses."""
    ports = stream.local.port, stream.remote.port
    return ports if stream.sending else ports[::-1]


def pair_ends(runs: list[Run]) -> list[Pair]:
    """A file may hold both ends' output of one run, which is still one run. The client leads."""
    far_ends: dict[Run, Run | None] = {}
    waiting: dict[tuple[object, ...], Run] = {}
    for previous, run in pairwise([None, *runs]):
        assert run is not None
        connections = frozenset(map(connection_of, run.streams.values()))
        near = waiting.pop((connections, not run.is_server), None)
        if previous and previous in far_ends and _are_two_ends(previous, run):
            near = previous
        if near and far_ends[near] is None:
            far_ends[near] = run
        else:
            far_ends[run] = None
            if _has_ports(run):
                waiting[connections, bool(run.is_server)] = run
    return [_joined(near, far) if far else (near, None) for near, far in far_ends.items()]


def _has_ports(run: Run) -> bool:
    return all(None not in connection_of(stream) for stream in run.streams.values())


def _are_two_ends(earlier: Run, later: Run) -> bool:
    if later.quoted:
        return not earlier.is_server
    if _has_ports(earlier) and _has_ports(later):
        return False
    return _repeats_half(earlier, later) or _repeats_half(later, earlier)


def _repeats_half(server: Run, client: Run) -> bool:
    """An iperf3 client sums up both ends, and the server only its own, in the same figures."""
    if server.is_server is False or client.is_server or len(server.streams) != len(client.streams):
        return False
    return server.source == client.source == "iperf3" and all(
        far.sent
        and far.received
        and not (own.sent and own.received)
        and (_agree(own.sent, far.sent) or _agree(own.received, far.received))
        for own, far in zip(server.streams.values(), client.streams.values(), strict=True)
    )


def _agree(one: Interval | None, other: Interval) -> bool:
    return one is not None and (
        one.bytes == other.bytes and abs(one.end_s - other.end_s) < INTERVAL_SLACK_S
    )


def _joined(one: Run, other: Run) -> Pair:
    swapped = not other.quoted and (one.is_server or _repeats_half(one, other))
    client, server = (other, one) if swapped else (one, other)
    if _repeats_half(server, client) and not (_has_ports(client) and _has_ports(server)):
        client.is_server, server.is_server = False, True
        client_sends = not any(stream.sending for stream in server.streams.values())
        if len({stream.sending for stream in client.streams.values()}) == 1:
            for stream in (*client.streams.values(), *client.sums.values()):
                stream.sending = client_sends
    client.settings = _filled(client.settings, server.settings, _SHARED)
    client.settings.remote_cpu = client.settings.remote_cpu or server.settings.local_cpu
    return client, server
