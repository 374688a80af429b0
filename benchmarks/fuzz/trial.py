"""One input to one parser, within bounds of time and memory."""

import resource
import signal
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import NamedTuple

# Inputs are under a megabyte, and take milliseconds.
MOST_CPU_S = 5.0
MOST_NEW_BYTES = 500 << 20

Mutator = Callable[[bytes, Random, Sequence[bytes]], bytes]


class Target(NamedTuple):
    seeds: Callable[[], list[bytes]]
    mutate: Mutator
    read: Callable[[bytes], bool]  # False for a proper refusal


class HangError(Exception):
    pass


def _hang(*_: object) -> None:
    raise HangError(f"more than {MOST_CPU_S:g} s of CPU time")


@contextmanager
def guarded() -> Iterator[None]:
    limits = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
    signal.signal(signal.SIGPROF, _hang)
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_S)
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MOST_NEW_BYTES, limits[1]))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def check_refusal(error: Exception) -> bool:
    if isinstance(error.__context__, MemoryError):
        raise error.__context__
    assert str(error).isprintable(), "the refusal is not one line"
    return False


def failure_of(error: Exception) -> str:
    """Its kind, and the last line of ours that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "/python/tcpdiag/" in frame.filename] or frames
    place = "/".join(Path(ours[-1].filename).parts[-2:])
    line = "" if isinstance(error, HangError) else f":{ours[-1].lineno}"
    return f"{type(error).__name__} at {place}{line}"
