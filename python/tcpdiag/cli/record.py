"""`tcpdiag record`: capture to a file, with no view."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from tcpdiag.cli.bounds import Bounds, add_history_options, bounds_of
from tcpdiag.cli.clashes import is_stderr_stdout
from tcpdiag.cli.filters import live_filters
from tcpdiag.cli.metrics import add_metrics_option, serving_metrics
from tcpdiag.cli.options import Subparsers, add_capture_options, add_session_options
from tcpdiag.cli.output import Output, tell
from tcpdiag.cli.ready import ReadyFile
from tcpdiag.cli.stopping import StopSignals
from tcpdiag.model.errors import InputError

if TYPE_CHECKING:
    from tcpdiag.cli.history import HistoryFolder
    from tcpdiag.model.trace import Trace

_MOST_READ_BACK_BYTES = 200_000_000  # a service that is told to stop should do so in seconds

EXAMPLES = """\
examples:
  sudo tcpdiag record --port 50000-51000 -o gridftp.rec
  sudo tcpdiag record --interval 1000 --duration 8h -o night.rec
  sudo tcpdiag record --rotate-time 1h --keep-size 10GB -o history
"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "record",
        help="capture to a file with no view, for long runs",
        description="Capture to a file until Ctrl-C, SIGTERM or --duration, then print the report.",
        usage="%(prog)s [FILTERS] -o FILE [OPTIONS]",
        epilog=EXAMPLES,
    )
    add_capture_options(parser, output_required=True)
    add_metrics_option(parser)
    add_history_options(parser)
    add_session_options(parser)
    parser.set_defaults(handler=record)


def record(args: Namespace) -> int:
    filters = live_filters(args)
    with StopSignals() as stop, _claim(args) as output:
        file = output if isinstance(output, Output) else None
        to_stdout = bool(file and file.is_stdout)
        if to_stdout and sys.stdout.isatty():
            raise InputError("a recording is not text; give -o a file name, or redirect stdout")
        ready = ReadyFile(args.ready_file, args.force)

        from tcpdiag.capture.session import Capture
        from tcpdiag.cli.collecting import Memory, drain
        from tcpdiag.cli.recorder import Recorder

        with (
            Capture(filters, args.interval, args.source) as capture,
            serving_metrics(args, capture.header) as metrics,
            Recorder(output, capture.header) as recorder,
        ):
            # A file is read back at the end, so that nothing grows meanwhile. A pipe can't be.
            memory = Memory(capture.header) if file and not file.is_file else None
            ready.announce()
            if sys.stderr.isatty():
                tell(f"recording to {output.path}; Ctrl-C ends it with the report")
            sinks = [sink for sink in (recorder, memory, metrics) if sink is not None]
            drain(capture, sinks, stop.requested, args.duration)

        if to_stdout and is_stderr_stdout():  # the report would end up in the recording
            return 0

        from tcpdiag.cli.printing import print_text
        from tcpdiag.diagnosis import diagnose

        report = diagnose([memory.trace() if memory else _read_back(output)], args.expect)
        print_text(report, sys.stderr if to_stdout else sys.stdout)
    return 0


def _claim(args: Namespace) -> Output | HistoryFolder:
    bounds = bounds_of(args)
    if not bounds and args.output not in ("", "-") and os.path.isdir(args.output):  # noqa: PTH112
        from tcpdiag.formats.recording.parts import MARK

        if not os.path.lexists(Path(args.output, MARK)):
            raise InputError(
                f"{args.output} is a folder; name a file in it, or add --keep-size for a history"
            )
        bounds = Bounds()
    if bounds:
        from tcpdiag.cli.history import HistoryFolder

        return HistoryFolder(args.output, bounds)
    return Output(args.output, args.force)


def _read_back(output: Output | HistoryFolder) -> Trace:
    from tcpdiag.formats import load
    from tcpdiag.formats.histories import one_history

    if isinstance(output, Output):
        paths = [path for path, was in output.earlier if _is_still_there(path, was)]
        if len(paths) < len(output.earlier):
            tell("this report lacks what was recorded in the files that were taken away")
        # By its descriptor, since it may have been renamed in the last moment.
        return load(one_history([*paths, f"/proc/self/fd/{output.fileno()}"]))
    paths, is_all = output.newest(_MOST_READ_BACK_BYTES)
    if not is_all:
        tell(
            f"this report is of the newest files; `tcpdiag report {output.path}` reads all it keeps"
        )
    return load(one_history(paths))


def _is_still_there(path: str, was: os.stat_result) -> bool:
    """Its inode may have gone to another file since."""
    try:
        found = os.stat(path)  # noqa: PTH116 (Path takes "" for the current folder)
    except OSError:
        return False
    return os.path.samestat(found, was) and found.st_mtime_ns == was.st_mtime_ns
