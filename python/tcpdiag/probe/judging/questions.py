"""The causes that a verdict may leave open, and the command that would go on from there."""

import shlex

from tcpdiag.probe.run import Run
from tcpdiag.probe.runs import Runs

_USUAL_PORT = 5201
_LONGER = 3
# What the longest line of questions takes, in runs and in seconds.
_MOST_RUNS, _AMPLE_S = 12, 300

SETTLED: frozenset[str] = frozenset()
AGAIN = frozenset({"connection-cut"})
SIZES = frozenset({"mtu-blackhole"})
LONGER = frozenset({"reordering", "slow-recovery"})
STREAMS = frozenset({"path-full", "per-flow-limit"})
PORTS_AGAIN = frozenset({"path-loss", "bad-leg"})
PORTS = PORTS_AGAIN | {"cross-traffic", "reordering", "sack-broken"}
ALONE = SMOOTH = frozenset({"shallow-buffer"})
OVERLOAD = frozenset({"policer"})
BASELINE = STREAMS | PORTS


def command(run: Run) -> str:
    """A probe of that run's path, from its sender, and within the same cap."""
    trial = run.trial
    words = ["tcpdiag probe", shlex.quote(run.client if trial.reverse else run.server)]
    if trial.bound and not trial.reverse:
        words.append(f"--bind {shlex.quote(run.client)}")
    if not trial.reverse and (port := run.transfer.server_port) not in (None, _USUAL_PORT):
        words.append(f"--port {port}")
    if trial.streams > 1:
        words.append(f"--streams {trial.streams}")
    if trial.cap_bps:
        words.append(f"--max-rate {trial.cap_bps / 1e6:g}M")
    return " ".join(words)


def next_test(runs: Runs, open_causes: frozenset[str]) -> str:
    """Never just what has been run: with no question left, longer runs see more."""
    words = [command(runs.all[0]) if runs.all else "tcpdiag probe"]
    if open_causes in (SETTLED, LONGER):
        seconds = _LONGER * max((run.trial.seconds for run in runs), default=runs.settling_s)
        words.append(f"--seconds {seconds} --budget {max(_MOST_RUNS * seconds, _AMPLE_S)}")
    else:
        words.append(f"--budget {_AMPLE_S}")
    return " ".join(words)
