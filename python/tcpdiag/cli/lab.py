"""`tcpdiag lab`: a real transfer over a faulty path, watched live."""

import random
import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from tcpdiag.cli import values
from tcpdiag.cli.options import Subparsers, add_force_option
from tcpdiag.cli.output import claim_recording, tell
from tcpdiag.cli.stopping import StopSignals
from tcpdiag.model.errors import InputError

if TYPE_CHECKING:
    from tcpdiag.lab.plan import Plan

EXAMPLES = """\
examples:
  tcpdiag lab --list
  sudo tcpdiag lab bad-leg
  sudo tcpdiag lab policer --seed 7 -o policer.rec
  sudo tcpdiag lab path-stalls --untidy
"""
_PICKED_SEEDS = 10_000
_LONGEST_S = 86400  # iperf3's limit
_DISTURBED = (
    "this machine was too busy to keep the lab's timing, which may have changed the "
    "verdict. Run it again."
)


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "lab",
        help="watch a real transfer over a faulty path",
        description="Build a faulty path in throw-away namespaces, run a real transfer over it\n"
        "and watch it. The diagnosis is told nothing of the fault.",
        usage="%(prog)s [SCENARIO] [--seed N] [OPTIONS]",
        epilog=EXAMPLES,
    )
    parser.add_argument(
        "scenario",
        metavar="SCENARIO",
        nargs="?",
        default="receive-window",
        type=str.lower,
        help="default %(default)s",
    )
    parser.add_argument("--list", action="store_true", help="list the scenarios")
    parser.add_argument("--seed", metavar="N", type=int, help="draw the parameters at random")
    styles = parser.add_mutually_exclusive_group()
    for style, about in (
        ("untidy", "draw a path with jitter, batched ACKs, uneven legs or a late fault"),
        ("fast", "draw a path of over 2 Gb/s and 20 ms"),
    ):
        styles.add_argument(f"--{style}", action="store_true", help=about)
    parser.add_argument("--healthy", action="store_true", help="leave the fault out")
    parser.add_argument(
        "--duration",
        metavar="SECONDS",
        type=values.duration_s,
        help="of the transfer (default 10, or what a draw needs)",
    )
    parser.add_argument("--json", action="store_true", help="print a JSON report each second")
    parser.add_argument("-o", "--output", metavar="FILE", help="write a recording")
    add_force_option(parser)
    parser.set_defaults(handler=lab)


def lab(args: Namespace) -> int:
    from tcpdiag.lab.scenarios import SCENARIOS, Style, twins

    if args.list:
        width = max(map(len, SCENARIOS))
        for name, scenario in SCENARIOS.items():
            print(f"{name:{width}}  {scenario.about}")
        return 0
    style: Style = "fast" if args.fast else "untidy" if args.untidy else "tidy"
    if style != "tidy" and args.seed is None:
        args.seed = random.randrange(_PICKED_SEEDS)
    pair = twins(args.scenario, args.seed, style)
    if args.duration is None:
        args.duration = pair.seconds
    plan = pair.healthy if args.healthy else pair.faulty
    shortest_s = max(plan.onset_s, plan.watched_from_s)
    if not shortest_s < args.duration <= _LONGEST_S:
        raise InputError(
            f"this scenario needs a --duration above {shortest_s:g} s and of at most a day"
        )
    _watch(plan, args)
    return 0


def _introduce(plan: "Plan", title: str, as_json: bool) -> None:
    from tcpdiag.lab.describe import describe
    from tcpdiag.views.terminal import Lines, paragraph, show

    file = sys.stderr if as_json else sys.stdout
    print(title, file=file)
    rows = describe(plan).items()
    lines = Lines(
        lambda width: [
            line for label, text in rows for line in paragraph(text, width, f"  {label:10}")
        ]
    )
    show(lines, file)
    print(file=file, flush=True)


def _watch(plan: "Plan", args: Namespace) -> None:
    from tcpdiag.cli import watching
    from tcpdiag.cli.printing import print_json, print_text
    from tcpdiag.lab.experiment import built
    from tcpdiag.model.filters import Filters

    title = f"tcpdiag lab: {args.scenario}"
    title += ", fast" if args.fast else ", untidy" if args.untidy else ""
    title += "" if args.seed is None else f", seed {args.seed}"
    title += ", without its fault" if args.healthy else ""
    with StopSignals() as stop:
        with (
            claim_recording(args.output, args.force) as output,
            built(plan, args.duration) as experiment,
        ):
            _introduce(plan, title, args.json)
            ends = tuple(experiment.network[end].inode for end in ("sender", "receiver"))
            if plan.watched_from_s:
                experiment.start()
                time.sleep(plan.watched_from_s)
            report = watching.watch(
                Filters(namespaces=ends),
                until=lambda: stop.requested() or experiment.finished(),
                on_ready=(lambda: None) if plan.watched_from_s else experiment.start,
                output=output,
                as_json=args.json,
                title=title,
                subject="the lab's transfer",
            )
            outcome = experiment.outcome()  # fails if a part of the lab did, voiding the report
        if args.json:
            print_json(report, one_line=True)
        else:
            print_text(report)
        if outcome.relay.disturbed:
            tell(_DISTURBED)
