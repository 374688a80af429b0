"""`tcpdiag probe`: active tests against an iperf3 server."""

import math
import re
from argparse import ArgumentTypeError, Namespace
from ipaddress import ip_address

from tcpdiag.cli import values
from tcpdiag.cli.options import Subparsers, add_expect_option, add_force_option, add_format_options
from tcpdiag.cli.output import STDOUT_NAMES, claim, claim_recording
from tcpdiag.model.errors import InputError
from tcpdiag.probe.budget import SHORTEST_BUDGET_S, Budget
from tcpdiag.probe.wishes import MANY_STREAMS, MOST_STREAMS, USUAL_BUDGET_S

TESTS = {
    "windows": "streams against window, and the smallest setting that fills the path",
    "ports": "a sweep of source ports, for a bad leg",
    "addresses": "the same for several addresses: give more than one HOST or --bind",
    "directions": "the way back",
    "families": "IPv4 against IPv6: give a name with both, or one HOST of each",
    "sizes": "packet sizes, for a black hole",
    "ramp": "paced rates, for random loss, a policer or a shallow buffer",
    "dscp": "DSCP classes side by side",
    "latency": "the RTT that the load adds for others",
}
EPILOG = (
    "tests:\n"
    + "".join(f"  {name:12}{about}\n" for name, about in TESTS.items())
    + """
examples:
  tcpdiag probe dtn.example.org
  tcpdiag probe 192.0.2.2 --max-rate 2G --budget 1m -o probe.rec --html probe.html
  tcpdiag probe 192.0.2.2 --test windows
"""
)
# iperf3's own limits.
_LARGEST_WINDOW_BYTES, _LONGEST_RUN_S = 512 << 20, 86400
_SMALLEST_WINDOW_BYTES = 4096
# The kernel does not pace a stream's first packets, and in a slower one those would break the cap.
_LOWEST_CAP_BPS_PER_STREAM = 312_500


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "probe",
        help="run the tests that settle an open verdict",
        description="Send test traffic to an iperf3 server, from a paced trickle upwards. Each\n"
        "run is announced first, and the probe stops once the verdict is settled.",
        usage="%(prog)s HOST... [--port N] [--json] [--html OUT] [-o FILE] [OPTIONS]",
        epilog=EPILOG,
    )
    add = parser.add_argument
    add(
        "hosts",
        metavar="HOST",
        nargs="+",
        help="runs `iperf3 -s`; any more are its other addresses",
    )
    add("-p", "--port", metavar="N", type=_port, default=5201, help="the server's (default 5201)")
    add(
        "--test",
        metavar="NAME",
        dest="tests",
        type=_tests,
        action="extend",
        default=[],
        help="run only these tests, or `all`",
    )
    add(
        "--budget",
        metavar="SECONDS",
        type=values.duration_s,
        default=USUAL_BUDGET_S,
        help="the most time to take (default 2m)",
    )
    add("--max-rate", metavar="RATE", type=values.rate_bps, help="pace every run at or below this")
    add("--streams", metavar="N", type=_streams, default=1, help="of your transfer (default 1)")
    add("--seconds", metavar="N", type=_seconds, help="of each run (default: from the RTT)")
    add(
        "--bind",
        metavar="ADDRESS",
        type=_address,
        action="append",
        default=[],
        help="send from this address; may be repeated",
    )
    family = parser.add_mutually_exclusive_group()
    family.add_argument("-4", dest="ipv4", action="store_true", help="use IPv4 only")
    family.add_argument("-6", dest="ipv6", action="store_true", help="use IPv6 only")
    add("--grid-streams", metavar="N,N", type=_stream_list, default=(), help="for --test windows")
    add("--grid-windows", metavar="SIZES", type=_windows, default=(), help="likewise: 256K,4M")
    add_format_options(parser)
    add("-o", "--output", metavar="FILE", help="write a recording, which `report` reopens")
    add_force_option(parser)
    add_expect_option(parser)
    add(
        "--source",
        choices=("auto", "bpf", "sock_diag"),
        type=str.lower,
        default="auto",
        help="how to capture (default auto)",
    )
    parser.set_defaults(handler=probe)


def probe(args: Namespace) -> int:
    if args.budget < SHORTEST_BUDGET_S:
        raise InputError(f"no run fits that --budget; give at least {SHORTEST_BUDGET_S} s")
    budget = Budget(args.budget)
    streams = max(MANY_STREAMS, args.streams, *args.grid_streams)
    if args.max_rate and args.max_rate < (lowest_bps := streams * _LOWEST_CAP_BPS_PER_STREAM):
        raise InputError(
            f"{streams} streams can't be paced within that --max-rate; give at least "
            f"{math.ceil(lowest_bps / 1e6)}M"
        )
    if args.json and args.html in STDOUT_NAMES:
        raise InputError("--json and --html both want stdout; give --html a file name")
    if (args.grid_streams or args.grid_windows) and not {"windows", "all"} & set(args.tests):
        args.tests.append("windows")
    with (
        claim_recording(args.output, args.force) as recording,
        claim(args.html, args.force) as page,
    ):
        from tcpdiag.cli.probe_output import print_probe
        from tcpdiag.cli.probing import run_probe

        print_probe(run_probe(args, budget, recording), args.json, page)
    return 0


def _whole(text: str, highest: int, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text.strip()) or not 1 <= int(text) <= highest:
        raise ArgumentTypeError(f"'{text}' is not {what} from 1 to {highest}")
    return int(text)


def _port(text: str) -> int:
    return _whole(text, 65535, "a port")


def _streams(text: str) -> int:
    return _whole(text, MOST_STREAMS, "a number of streams")


def _stream_list(text: str) -> tuple[int, ...]:
    return tuple({_streams(part) for part in text.split(",")})


def _seconds(text: str) -> int:
    seconds = values.duration_s(text)
    if seconds % 1 or seconds > _LONGEST_RUN_S:
        raise ArgumentTypeError(f"'{text}' is not a whole number of seconds, up to a day")
    return int(seconds)


def _tests(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    for name in names:
        if name not in (*TESTS, "all"):
            raise ArgumentTypeError(f"'{name}' is no test; choose from {', '.join(TESTS)}, all")
    return names


def _address(text: str) -> str:
    try:
        return str(ip_address(text.strip()))
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is not an IP address") from None


def _windows(text: str) -> tuple[int, ...]:
    """K, M and G are powers of 1024, as in iperf3's -w."""
    sizes = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,10}(?:\.[0-9]+)?) ?(?:([kmg])i?)?b?\s*", part.lower())
        size = round(float(match[1]) * 1024 ** " kmg".index(match[2] or " ")) if match else 0
        if not _SMALLEST_WINDOW_BYTES <= size <= _LARGEST_WINDOW_BYTES:
            raise ArgumentTypeError(f"'{part}' is not a window from 4K to 512M")
        sizes.add(size)
    return tuple(sizes)
