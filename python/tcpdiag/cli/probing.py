"""Setting a probe up, telling how it goes, and printing what it found."""

import os
import random
import shutil
import socket
import sys
from argparse import Namespace
from contextlib import ExitStack, suppress
from dataclasses import replace

from tcpdiag.capture.session import Capture
from tcpdiag.cli.output import Output, tell
from tcpdiag.cli.privilege import unprivileged
from tcpdiag.cli.probe import TESTS
from tcpdiag.cli.recorder import Recorder
from tcpdiag.cli.stopping import StopSignals
from tcpdiag.model.batch import Batch, CaptureHeader
from tcpdiag.model.errors import CaptureError, InputError
from tcpdiag.model.filters import Filters
from tcpdiag.probe.attempt import Client
from tcpdiag.probe.budget import Budget
from tcpdiag.probe.concluding import conclude
from tcpdiag.probe.driver import Driver
from tcpdiag.probe.planning import Step
from tcpdiag.probe.resolving import routes_to
from tcpdiag.probe.result import Probe
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests import addresses, families
from tcpdiag.probe.wishes import Wishes
from tcpdiag.views.probe import progress
from tcpdiag.views.safe import plain

_INTERVAL_MS = 100
# Below Linux's ephemeral ports, which other programs may hold at any time.
_FIRST_PORTS = range(20_000, 32_000)


def run_probe(args: Namespace, budget: Budget, recording: Output | None) -> Probe:
    if not (program := shutil.which("iperf3")):
        raise CaptureError("probe needs iperf3 on this host; install the iperf3 package")
    wishes = _wishes(args)
    # iperf3 reads what a remote host sends, and needs no privilege.
    options = unprivileged(os.environ)
    client = Client(
        program, args.port, options | ({"extra_groups": []} if "user" in options else {})
    )
    with (
        StopSignals() as stop,
        Capture(Filters(pids=(os.getpid(),)), _INTERVAL_MS, args.source) as capture,
        ExitStack() as stack,
    ):
        teller = _Teller(progress.plan(wishes, args.port))
        teller.record(stack, recording, capture.header)
        driver = Driver(capture, client, wishes, budget, stop.requested, teller)
        trace = driver.run(args.expect)
    probe = conclude(trace, args.expect)
    teller.say(progress.totals(probe.runs), "")
    return probe


def _wishes(args: Namespace) -> Wishes:
    family = socket.AF_INET if args.ipv4 else socket.AF_INET6 if args.ipv6 else socket.AF_UNSPEC
    wishes = Wishes(
        routes=routes_to(args.hosts, args.bind, args.port, family),
        first_port=random.choice(_FIRST_PORTS),
        tests=tuple(TESTS) if "all" in args.tests else tuple(args.tests),
        streams=args.streams,
        seconds=args.seconds,
        cap_bps=args.max_rate,
        budget_s=args.budget,
        grid_streams=args.grid_streams,
        grid_windows=args.grid_windows,
    )
    possible = {"addresses": addresses.others(wishes), "families": families.others(wishes)}
    if "addresses" in args.tests and not possible["addresses"]:
        raise InputError("--test addresses has one address; give a second HOST, or --bind twice")
    if "families" in args.tests and not possible["families"]:
        raise InputError(
            "--test families needs a route to both an IPv4 and an IPv6 address; give a name that "
            "has both, or one HOST of each"
        )
    return replace(wishes, tests=tuple(name for name in wishes.tests if possible.get(name, True)))


class _Teller:
    """Progress goes to stderr, and batches to the recording."""

    def __init__(self, plan: list[str]) -> None:
        self._plan = plan
        self._question = ""
        self._recorder: Recorder | None = None
        self._recording: tuple[ExitStack, Output, CaptureHeader] | None = None

    def record(self, stack: ExitStack, output: Output | None, header: CaptureHeader) -> None:
        self._recording = (stack, output, header) if output else None

    def say(self, *lines: str) -> None:
        with suppress(OSError):
            print(*map(plain, lines), sep="\n", file=sys.stderr, flush=True)

    def starts(self, step: Step, runs: Runs, wishes: Wishes) -> None:
        lines, self._plan = self._plan, []
        if step.question != self._question:
            self._question = step.question
            lines.append(f"{step.trial.test}: {step.question}")
        self.say(*lines, f"  {progress.starting(step.trial, runs, wishes)}")

    def ended(self, runs: Runs) -> None:
        self.say(f"    {progress.ended(runs)}")

    def tells(self, news: str) -> None:
        tell(news)

    def keep(self, batch: Batch) -> None:
        """The file begins with the first run, so that a probe which makes none leaves none."""
        try:
            if self._recording:
                (stack, output, header), self._recording = self._recording, None
                self._recorder = stack.enter_context(Recorder(output, header))
            if self._recorder:
                self._recorder(batch)
        except InputError as error:  # the verdict is still worth having
            self._recorder = None
            tell(str(error))
