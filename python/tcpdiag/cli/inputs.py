"""The files that a command reads, and the part of them that it looks at."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from tcpdiag.cli import values
from tcpdiag.cli.filters import add_filter_options, describe_filters, portable_filters
from tcpdiag.model.errors import InputError
from tcpdiag.model.filters import Filters

if TYPE_CHECKING:
    from tcpdiag.formats.dispatch import Input
    from tcpdiag.model.trace import Trace


def add_input_options(parser: ArgumentParser) -> None:
    """Adds `files`, `mask`, `since`, `until` and the filters."""
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        help="a recording, a history's folder or another tool's file; - is stdin",
    )
    parser.add_argument(
        "--from",
        dest="since",
        metavar="TIME",
        type=values.moment,
        help="start here: 90, 1.5m, 2h or 2030-01-31T14:05",
    )
    parser.add_argument("--to", dest="until", metavar="TIME", type=values.moment, help="end here")
    parser.add_argument(
        "--mask", action="store_true", help="replace addresses, host names and process names"
    )
    add_filter_options(parser)


def open_inputs(files: list[str]) -> list[Input]:
    """The files in their order, with the parts of one capture as one. `str` names each."""
    from tcpdiag.formats.dispatch import inputs_of

    check_stdin(files)
    return inputs_of(files)


def load_traces(args: Namespace, inputs: Sequence[Input] | None = None) -> list[list[Trace]]:
    """The traces of each input, cut to the span and filters, and masked."""
    if args.cgroup:
        raise InputError("files do not say which cgroup a flow was in; use --pid, --comm or --port")
    inputs = inputs or open_inputs(args.files)
    filters = replace(portable_filters(args), pids=tuple(args.pid))
    loaded = [_load(path, args, filters) for path in inputs]
    traces = [trace for each in loaded for trace in each]
    namespaces = [inode for name in args.netns for inode in _namespaces(name, traces)]
    filters = replace(filters, namespaces=tuple(namespaces))
    traces = [
        _selected(str(path), trace, filters, args)
        for path, each in zip(inputs, loaded, strict=True)
        for trace in each
    ]
    if args.mask:
        from tcpdiag.model.mask import mask

        traces = mask(traces)
    rest = iter(traces)
    return [[next(rest) for _ in each] for each in loaded]


def check_stdin(files: list[str]) -> None:
    if files.count("-") > 1:
        raise InputError("stdin can be read only once; give - once, and the others as files")


def _load(path: Input, args: Namespace, filters: Filters) -> list[Trace]:
    from tcpdiag.formats import load_all
    from tcpdiag.formats.histories import History

    if isinstance(path, History):
        return load_all(path, span_of(path.name, args, path.started_at), filters)
    if not any(isinstance(moment, datetime) for moment in (args.since, args.until)):
        return load_all(path, span_of(str(path), args, None), filters)
    # Only the file says when it began. The second reading keeps more detail within the span.
    traces = load_all(path, None, filters)
    span = span_of(str(path), args, traces[0].started_at)
    is_pipe = isinstance(path, str) and (path == "-" or not Path(path).is_file())
    return traces if is_pipe else load_all(path, span, filters)


def span_of(path: str, args: Namespace, started_at: float | None) -> tuple[float, float] | None:
    def seconds(moment: float | datetime | None, default: float) -> float:
        if not isinstance(moment, datetime):
            return default if moment is None else moment
        if started_at is None:
            raise InputError(
                f"{path} has no dates; give --from and --to as seconds since its start"
            )
        return moment.timestamp() - started_at

    if args.since is None and args.until is None:
        return None
    from_s, to_s = seconds(args.since, -math.inf), seconds(args.until, math.inf)
    if from_s >= to_s:
        raise InputError("--from is not before --to; give the earlier time to --from")
    if to_s <= 0:
        raise InputError(
            f"--to is not after the start of {path}{_date(started_at)}; give a later time"
        )
    return max(from_s, 0.0), to_s


def _date(started_at: float | None) -> str:
    from tcpdiag.views.words import format_date

    return "" if started_at is None else f" ({format_date(started_at)})"


def _selected(path: str, trace: Trace, filters: Filters, args: Namespace) -> Trace:
    span = span_of(path, args, trace.started_at)
    if span is None and filters == Filters():
        return trace

    from tcpdiag.model.select import select
    from tcpdiag.model.units import format_seconds

    from_s, to_s = span or (0.0, math.inf)
    if from_s and trace.seconds is not None and from_s >= trace.seconds:
        raise InputError(
            f"--from is past the end of {path}, {format_seconds(trace.seconds)} after its "
            f"start{_date(trace.started_at)}; give an earlier time"
        )
    chosen = select(trace, filters, from_s or None, None if math.isinf(to_s) else to_s)
    if (trace.flows or filters != Filters()) and not chosen.flows:
        what = "the filters" if args.mask else describe_filters(args)
        reasons = [what] * (filters != Filters()) + ["the time span"] * (span is not None)
        warning = f"No flow in the file matches {' and '.join(reasons)}."
        return replace(chosen, warnings=[*chosen.warnings, warning])
    return chosen


def _namespaces(text: str, traces: list[Trace]) -> set[int]:
    """By the name or inode number that was recorded: this machine's own mean nothing there."""
    names = {(host.netns, host.netns_name) for trace in traces for host in trace.hosts}
    inodes = {flow.facts.netns for trace in traces for flow in trace.flows}
    names |= {(inode, None) for inode in inodes - {inode for inode, _ in names} if inode}
    wanted = Path(text).name.removeprefix("net:[").removesuffix("]")
    if found := {inode for inode, name in names if wanted in (name, str(inode))}:
        return found
    choices = ", ".join(sorted({name or str(inode) for inode, name in names})[:8])
    way_out = (
        f"choose from {choices}" if choices else "none is named there, so use --host or --port"
    )
    raise InputError(f"no network namespace '{text}' was recorded; {way_out}")
