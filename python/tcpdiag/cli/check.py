"""`tcpdiag check`: is this host fit for that path?"""

from __future__ import annotations

import os
import re
import socket
import sys
from argparse import ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tcpdiag.cli import values
from tcpdiag.cli.options import Subparsers
from tcpdiag.cli.output import tell
from tcpdiag.model.errors import InputError

if TYPE_CHECKING:
    from tcpdiag.check.target import Recorded

# From a loopback to two satellite hops with full queues.
_SHORTEST_RTT_S, _LONGEST_RTT_S = 1e-6, 10.0

EXAMPLES = """\
examples:
  tcpdiag check --rate 10G --rtt 90ms
  tcpdiag check slow.rec --interface bond0
  tcpdiag check --rate 100G --rtt 150ms --sysctl-conf >> 99-tcpdiag.conf
"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "check",
        help="say whether this host is fit for a path",
        description="Say whether this host is fit for a rate and an RTT, and what to change.\n"
        "It needs no root, changes nothing and sends nothing.",
        usage="%(prog)s [FILE] [--rate RATE] [--rtt TIME] [--interface IF] [OPTIONS]",
        epilog=EXAMPLES,
    )
    parser.add_argument(
        "file", metavar="FILE", nargs="?", help="take the rate and RTT from this recording"
    )
    parser.add_argument(
        "--rate",
        metavar="RATE",
        type=values.rate_bps,
        help="10G, 940Mbps, 125MB/s (default: the link's speed, or 10G)",
    )
    parser.add_argument(
        "--rtt", metavar="TIME", type=rtt_s, help="as ping shows it: 90ms (default 100ms)"
    )
    parser.add_argument(
        "--interface",
        metavar="IF",
        help="the one that transfers use (default: the default route's)",
    )
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print JSON instead of text")
    forms.add_argument(
        "--sysctl-conf", action="store_true", help="print a file for /etc/sysctl.d instead"
    )
    parser.set_defaults(handler=check)


def rtt_s(text: str) -> float:
    """A bare number is milliseconds, as ping prints them."""
    with suppress(ArgumentTypeError):
        seconds = values.duration_s(f"{text}ms" if re.fullmatch(r"[\d.\s]+", text) else text)
        if _SHORTEST_RTT_S <= seconds <= _LONGEST_RTT_S:
            return seconds
    raise ArgumentTypeError(f"'{text}' is not an RTT from 1 µs to 10 s; write it like 90ms or 0.2s")


def check(args: Namespace) -> int:
    from tcpdiag.check.judging import judge
    from tcpdiag.check.reading import read_facts
    from tcpdiag.check.target import Recorded, choose_target
    from tcpdiag.views.check.data import render_json, render_sysctl_conf
    from tcpdiag.views.check.text import render_fitness
    from tcpdiag.views.terminal import show

    file = Recorded() if args.file is None else _read(args)
    facts = read_facts(_interface_used(file) if args.interface is None else args.interface)
    fitness = judge(facts, choose_target(facts, args.rate, args.rtt, file))
    if args.json:
        print(render_json(fitness))
    elif args.sysctl_conf:
        print(render_sysctl_conf(fitness))
    else:
        show(render_fitness(fitness), sys.stdout)
    return 0


def _read(args: Namespace) -> Recorded:
    from tcpdiag.check.target import recorded
    from tcpdiag.formats import load_all

    traces = load_all(args.file)
    if any(trace.damaged for trace in traces):
        tell(f"warning: part of {args.file} is damaged; using what could be read")
    file = recorded(traces)
    if not (file.rate_bps or args.rate):
        raise InputError(f"{args.file} shows no transfer's rate; give it with --rate")
    if not (file.rtt_s or args.rtt):
        raise InputError(f"{args.file} shows no RTT; give it with --rtt")
    return file


def _interface_used(file: Recorded) -> str | None:
    """If the recording was made in this very namespace, and the interface is still there."""
    for end in file.ends:
        with suppress(OSError):
            here = os.uname().nodename, Path("/proc/self/ns/net").stat().st_ino
            if end.host and (end.host.name, end.host.netns) == here and end.facts.interface:
                socket.if_nametoindex(end.facts.interface)
                return end.facts.interface
    return None
