"""`tcpdiag report`: diagnose files."""

from argparse import Namespace
from dataclasses import replace

from tcpdiag.cli.inputs import (
    add_input_options,
    add_rtt_option,
    load_excerpts,
    open_inputs,
    prepared,
)
from tcpdiag.cli.options import Subparsers, add_expect_option, add_force_option, add_format_options
from tcpdiag.cli.output import claim_page

EXAMPLES = """\
examples:
  tcpdiag report night.rec --from 2h --to 3h
  tcpdiag report near.rec far.rec --mask --html report.html
  tcpdiag report /var/lib/tcpdiag --from 2030-01-31T14:00 --port 1094
  iperf3 -c 192.0.2.2 --json | tcpdiag report - --expect 10G
"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "report",
        help="diagnose recordings or other tools' files",
        description="Diagnose recordings, or files from iperf, ss, pScheduler or tcpdump.\n"
        "Recordings from the two ends of a transfer are joined.",
        usage="%(prog)s FILE... [--json] [--html OUT] [--mask] [OPTIONS] [FILTERS]",
        epilog=EXAMPLES,
    )
    add_format_options(parser)
    add_force_option(parser)
    add_expect_option(parser)
    add_rtt_option(parser)
    add_input_options(parser)
    parser.set_defaults(handler=report)


def report(args: Namespace) -> int:
    from tcpdiag.cli.printing import print_json, print_text
    from tcpdiag.cli.probe_output import print_probe, reopened
    from tcpdiag.diagnosis import diagnose

    with claim_page(args) as page:
        parts = load_excerpts(args, open_inputs(args.files))
        traces = prepared([part.trace for part in parts], args)
        if probe := reopened(traces, args):
            print_probe(probe, args.json, page)
            return 0
        result = diagnose(traces, args.expect)
        result = replace(result, joined_sources=tuple(trace.source for trace in traces[1:]))
        if span := parts[0].span:
            # The first file may have ended before the span did.
            seconds = max(trace.seconds or 0.0 for trace in traces) or result.seconds
            result = replace(result, from_s=max(span[0], 0.0), seconds=seconds)
        if page:
            from tcpdiag.views.html import render_html

            page.write_text(render_html(result))
    if args.json:
        print_json(result)
    elif not (page and page.is_stdout):
        print_text(result)
    return 0
