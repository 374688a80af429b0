"""Feed each parser mutated inputs: `python -m benchmarks.fuzz [PARSER] --minutes 10`.

A failure is any exception but the one-line refusal, a warning, a hang or runaway memory. The
first input for each is saved, and `--replay FILE` runs it again. Any failure is exit status 1.
"""

import argparse
import random
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.fuzz import files, kernel, typed
from benchmarks.fuzz.trial import Target, failure_of, guarded

TARGETS = {**files.TARGETS, **typed.TARGETS, **kernel.TARGETS}
MOST_MUTATIONS = 4


def fuzz(name: str, target: Target, seed: int, cpu_s: float, folder: Path) -> int:
    seeds = target.seeds()
    for data in seeds:
        if not target.read(data):
            sys.exit(f"{name}: an intact input was refused: {data[:60]!r}")
    failures: Counter[str] = Counter()
    tried = accepted = 0
    end_s = time.process_time() + cpu_s
    while time.process_time() < end_s:
        draw = random.Random(f"{name} {seed} {tried}")
        data = draw.choice(seeds)
        for _ in range(draw.randint(1, MOST_MUTATIONS)):
            data = target.mutate(data, draw, seeds)
        tried += 1
        try:
            with guarded():
                accepted += target.read(data)
        except Exception as error:
            failure = failure_of(error)
            if failure not in failures:
                folder.mkdir(parents=True, exist_ok=True)
                path = folder / f"{name}-{seed}-{tried}"
                path.write_bytes(data)
                print(f"{path}: {failure}: {str(error)[:100]!r}", flush=True)
            failures[failure] += 1
    print(
        f"{name}: {tried:,} inputs in {cpu_s / 60:g} CPU-minutes, {accepted:,} read, "
        f"{failures.total():,} failed, {len(failures)} distinct failures",
        flush=True,
    )
    return len(failures)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    parser.add_argument("parser", nargs="?", choices=TARGETS, help="all, if none is named")
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time, for each parser")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for failing inputs")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved input")
    args = parser.parse_args()
    if args.replay:
        target = TARGETS[args.parser or args.replay.name.rsplit("-", 2)[0]]
        with guarded():
            print("read" if target.read(args.replay.read_bytes()) else "refused")
        return 0
    names = [args.parser] if args.parser else list(TARGETS)
    found = [fuzz(name, TARGETS[name], args.seed, 60 * args.minutes, args.out) for name in names]
    return int(any(found))


if __name__ == "__main__":
    sys.exit(main())
