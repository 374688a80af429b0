"""python -m benchmarks.accuracy record|score|fixes|open-world"""

import argparse
import sys
from pathlib import Path

from benchmarks.accuracy.cases import FAMILIES, FILES, SETS, CaseSet, slots
from benchmarks.accuracy.checks import MOST_RUNS
from tcpdiag.lab.scenarios import CAUSES
from tcpdiag.model.errors import TcpdiagError

_UNFINISHED = 75  # EX_TEMPFAIL


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy")
    commands = parser.add_subparsers(dest="command", required=True)
    record = commands.add_parser("record", help="run the transfers that a set still lacks")
    record.add_argument("--per-cause", type=int, metavar="N")
    record.add_argument("--healthy", type=int, metavar="N")
    record.add_argument(
        "--runs", type=int, default=MOST_RUNS, metavar="N", help="of a draw that is disturbed"
    )
    score = commands.add_parser("score", help="diagnose a set's files and print the figures")
    score.add_argument(
        "--source", choices=FILES, help="with its matrix; default: sender, receiver, iperf3"
    )
    score.add_argument("--misses", action="store_true", help="list the misses, not the matrix")
    score.add_argument("--live", action="store_true", help="replay for the time to a verdict")
    fixes = commands.add_parser("fixes", help="apply the printed fixes and run again")
    open_world = commands.add_parser("open-world", help="score without each case's true cause")
    open_world.add_argument("--source", choices=FILES, default="sender")
    for command in (record, score, fixes, open_world):
        command.add_argument("--set", choices=SETS, required=True)
        command.add_argument("--family", choices=FAMILIES, action="append", help="default: all")
        command.add_argument("--folder", type=Path, default=Path("build/accuracy"))
        command.add_argument("--cause", choices=CAUSES, action="append", help="only this cause")
    for command in (record, fixes):
        command.add_argument(
            "--limit", type=int, metavar="K", help=f"stop after K, with status {_UNFINISHED}"
        )
    return parser


def _record(options: argparse.Namespace, case_set: CaseSet) -> bool:
    from benchmarks.accuracy.record import record

    family = FAMILIES[case_set.family]
    per_cause = family.per_cause if options.per_cause is None else options.per_cause
    healthy = family.healthy if options.healthy is None else options.healthy
    wanted = [
        slot
        for slot in slots(per_cause, healthy, family.scenarios)
        if not options.cause or slot.cause in options.cause
    ]
    return record(case_set, wanted, options.limit, options.runs)


def _run(options: argparse.Namespace) -> bool:
    case_sets = [CaseSet(options.folder, options.set, each) for each in options.family or FAMILIES]
    if options.command == "record":
        return all(_record(options, case_set) for case_set in case_sets)
    causes = options.cause or CAUSES
    cases = [case for each in case_sets for case in each.cases() if case.truth in causes]
    if not cases:
        raise TcpdiagError(f"{options.folder} holds no such cases. Run `record` first.")
    if options.command == "fixes":
        from benchmarks.accuracy.fixes import try_fixes

        return try_fixes(cases, options.limit)
    if options.command == "open-world":
        from benchmarks.accuracy import open_world

        print(open_world.score(cases, options.source))
        return True
    from benchmarks.accuracy.score import score

    discards = [
        facts for each in case_sets for facts in each.discards() if facts["truth"] in causes
    ]
    print(score(cases, discards, options.source, misses=options.misses, live=options.live))
    return True


if __name__ == "__main__":
    try:
        sys.exit(0 if _run(_parser().parse_args()) else _UNFINISHED)
    except TcpdiagError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
