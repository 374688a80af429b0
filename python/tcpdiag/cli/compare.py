"""`tcpdiag compare`: transfers side by side."""

import sys
from argparse import Namespace

from tcpdiag.cli.inputs import (
    add_input_options,
    add_rtt_option,
    load_excerpts,
    open_inputs,
    prepared,
)
from tcpdiag.cli.options import Subparsers, add_expect_option, add_force_option, add_format_options
from tcpdiag.cli.output import claim_page, tell

EXAMPLES = """\
examples:
  tcpdiag compare before.rec after.rec
  tcpdiag compare ipv4.json ipv6.json --html families.html
  tcpdiag compare nightly/*.json --by hour
"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "compare",
        help="say what changed between transfers, and whether that explains their rates",
        description="Say what changed between transfers, and whether that explains their rates.\n"
        "The first file is the baseline. One file will do if it holds several transfers.",
        usage="%(prog)s FILE FILE... [--json] [--html OUT] [OPTIONS] [FILTERS]",
        epilog=EXAMPLES,
    )
    add_format_options(parser)
    parser.add_argument(
        "--by",
        choices=("run", "path", "hour"),
        type=str.lower,
        help="each run against the first, tool by path, or by hour of day (default: what fits)",
    )
    add_force_option(parser)
    add_expect_option(parser)
    add_rtt_option(parser)
    add_input_options(parser)
    parser.set_defaults(handler=compare_files)


def compare_files(args: Namespace) -> int:
    from tcpdiag.diagnosis import diagnose
    from tcpdiag.diagnosis.compare import compare
    from tcpdiag.model.trace import Trace
    from tcpdiag.views.compare import render_comparison, render_comparison_json
    from tcpdiag.views.terminal import show

    with claim_page(args) as page:
        inputs = open_inputs(args.files)
        if len(inputs) == 1 < len(args.files):  # files of one history, to be set side by side
            inputs = args.files
        # Files are often named after their hosts.
        names = [f"file-{n}" if args.mask else str(each) for n, each in enumerate(inputs, 1)]
        parts = load_excerpts(args, inputs)
        by_input: list[list[Trace]] = [[] for _ in inputs]
        for part, trace in zip(parts, prepared([p.file.trace for p in parts], args), strict=True):
            by_input[part.number].append(trace)
        reports = [diagnose(traces, args.expect) for traces in by_input]
        comparison = compare(list(zip(names, reports, strict=True)), args.by)
        if page:
            from tcpdiag.views.html.compare import render_comparison_html

            page.write_text(render_comparison_html(comparison))
    if args.json:
        print(render_comparison_json(comparison))
        for warning in comparison.warnings:
            tell(f"warning: {warning}")
    elif not (page and page.is_stdout):
        show(render_comparison(comparison), sys.stdout)
    return 0
