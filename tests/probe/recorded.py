"""Probes of the lab's paths, each named after its fault or its test.

Those in `climbing` begin with paced steps. The others are of a release that began flat out.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

from tcpdiag import formats
from tcpdiag.probe.concluding import conclude
from tcpdiag.probe.judging import judge
from tcpdiag.probe.planning import next_step
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.wishes import Route, Wishes

FOLDER = Path(__file__).with_name("recordings")
CAUSES = (
    "path-full",
    "path-loss",
    "bad-leg",
    "policer",
    "shallow-buffer",
    "cross-traffic",
    "reordering",
    "sack-broken",
    "mtu-blackhole",
)


@cache
def trace_of(name):
    return formats.load(str(FOLDER / f"{name}.rec"))


@cache
def probe_of(name):
    return conclude(trace_of(name))


def first_runs(name, count):
    return Runs(probe_of(name).runs.all[:count])


def wishes_of(name, **changes):
    first = probe_of(name).runs.all[0]
    return replace(Wishes((Route(first.server),), 20_000, streams=first.trial.streams), **changes)


def planned(runs, wishes):
    step = next_step(runs, wishes, judge(runs))
    return step and step.trial


def evidence(holder):
    return {each.name: each.value for each in holder.evidence}
