"""`tcpdiag export`: the samples, for other programs."""

import os
import shutil
import sys
from argparse import Namespace
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from tcpdiag.cli.inputs import add_input_options, check_stdin, load_excerpts, open_inputs
from tcpdiag.cli.options import Subparsers, add_force_option
from tcpdiag.cli.output import Output, tell
from tcpdiag.model.errors import InputError

EXAMPLES = """\
examples:
  tcpdiag export night.rec --format parquet -o night.parquet
  tcpdiag export night.rec --port 5201 --from 2h --to 3h --format csv -o -
  tcpdiag export dtn*.rec --format parquet --dataset -o fleet
"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "export",
        help="write samples as CSV or Parquet, or verdicts as a dataset",
        description="Write every sample as a row, for pandas, DuckDB or Spark.\n"
        "Column names end in their unit, and what was not measured is empty.",
        usage="%(prog)s FILE... --format csv|parquet -o OUT [OPTIONS] [FILTERS]",
        epilog=EXAMPLES,
    )
    parser.add_argument("--format", required=True, choices=("csv", "parquet"), type=str.lower)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="- is stdout")
    parser.add_argument(
        "--dataset",
        action="store_true",
        help="add transfers and findings to the folder OUT, by host and day",
    )
    add_force_option(parser)
    add_input_options(parser)
    parser.set_defaults(handler=export)


def export(args: Namespace) -> int:
    if args.dataset:
        from tcpdiag.cli.dataset import export_dataset

        return export_dataset(args)

    from tcpdiag.model.gaps import describe_gaps
    from tcpdiag.model.mask import Mask
    from tcpdiag.views.export import parquet_writer, table_rows, write_csv

    write = write_csv if args.format == "csv" else parquet_writer()
    with ExitStack() as stack:
        output = stack.enter_context(Output(args.output, args.force))
        if output.is_stdout and args.format == "parquet" and sys.stdout.isatty():
            raise InputError("Parquet is not for a terminal; give -o a file name")
        check_stdin(args.files)
        paths = [rereadable(name, stack) for name in args.files]
        try:
            inputs = open_inputs(paths)
            parts = load_excerpts(args, inputs)
        except InputError as error:
            raise InputError(renamed(str(error), paths, args.files)) from None

        mask = Mask([part.file.trace for part in parts]) if args.mask else None
        tables = []
        names = dict(zip(paths, args.files, strict=True))
        for part in parts:
            path, trace = part.file.path, part.file.trace
            name = names.get(str(path), str(path))
            name = f"file-{part.number + 1}" if mask else "stdin" if name == "-" else name
            gaps = describe_gaps(trace.gaps, trace.started_at)
            for warning in (mask.trace(trace) if mask else trace).warnings + gaps:
                tell(f"warning: {name}: {warning}")
            tables.append(table_rows(name, trace, part.file.pieces(), mask))
        write(chain(*tables), output.begin())
    return 0


def rereadable(name: str, stack: ExitStack) -> str:
    """A recording is read twice, for its flows and then its samples, so a pipe is copied."""
    from tempfile import NamedTemporaryFile

    if name == "-" and sys.stdin is not None and not sys.stdin.isatty():
        pipe = sys.stdin.buffer
    elif os.access(name, os.R_OK) and Path(name).is_fifo():
        pipe = stack.enter_context(Path(name).open("rb"))  # noqa: SIM115
    else:
        return name
    copy = stack.enter_context(NamedTemporaryFile(prefix="tcpdiag-"))  # noqa: SIM115
    shutil.copyfileobj(pipe, copy)
    copy.flush()
    return copy.name


def renamed(message: str, paths: list[str], names: list[str]) -> str:
    for path, name in zip(paths, names, strict=True):
        message = message.replace(path, "stdin" if name == "-" else name)
    return message
