"""The next run: the lightest that bears on a cause that is still open. Pure.

It is told which causes those are, and otherwise reads only what the runs measured.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tcpdiag.model.trial import Trial
from tcpdiag.probe.result import Standing
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests import TESTS, baseline, climb, ports, ramp, sizes, streams
from tcpdiag.probe.wishes import Wishes


@dataclass(frozen=True)
class Step:
    question: str
    trial: Trial


@dataclass(frozen=True)
class _Rung:
    question: str
    next_trial: Callable[[Runs, Wishes], Trial | None]  # None if it has nothing more to show
    bears_on: tuple[str, ...] = ()  # with none, every cause


_QUESTIONS = {
    "climb": "At what rate does a queue or loss begin?",
    "baseline": "What does the transfer get?",
    "streams": "Do more streams get more?",
    "sizes": "Which packet sizes pass?",
    "ports": "Is anything lost or delayed at half the load?",
    "ramp": "How does the loss change with the rate?",
    "addresses": "Do other addresses get the same?",
    "families": "Do IPv4 and IPv6 get the same?",
    "directions": "Does the way back keep up?",
    "latency": "How long does the load delay others?",
    "dscp": "Do all classes get the same?",
    "windows": "Which setting fills the path?",
}
_WHATEVER_THE_LOAD = ("path-loss", "bad-leg", "cross-traffic", "reordering", "sack-broken")
_CEILINGS = ("path-full", "per-flow-limit", "link-speed", "policer", "cross-traffic")
# The lightest first, but each after those that give it its scale.
_LADDER = (
    _Rung("Do smaller packets pass?", sizes.smaller, ("mtu-blackhole",)),
    _Rung(_QUESTIONS["climb"], climb.next_trial),
    _Rung(_QUESTIONS["baseline"], baseline.next_trial),
    _Rung("Does it break again?", baseline.again, ("connection-cut",)),
    _Rung(_QUESTIONS["ports"], ports.first, _WHATEVER_THE_LOAD),
    _Rung("Does one gentle stream lose as much?", ramp.alone, ("shallow-buffer",)),
    _Rung("Do the same ports lose again?", ports.again, ("path-loss", "bad-leg")),
    _Rung(_QUESTIONS["streams"], streams.for_scale, _WHATEVER_THE_LOAD),
    _Rung(_QUESTIONS["streams"], streams.next_trial, (*_CEILINGS, "shallow-buffer")),
    _Rung("Does pacing end the loss?", ramp.smooth, ("shallow-buffer",)),
    _Rung("Does sending more deliver more?", ramp.overload, ("policer",)),
    _Rung("Does it get there in time?", baseline.longer, ("reordering", "slow-recovery")),
)
# Once the path under test is settled, these may yet change the verdict.
_AFTER = {
    "path-full": ("addresses", "families", "directions"),
    "unknown": ("addresses", "families"),
    "path-loss": ("addresses", "families"),
}


def agenda(wishes: Wishes) -> list[str]:
    """The tests that were asked for, after those that they need."""
    needed = {need for name in wishes.tests for need in (name, *TESTS[name].NEEDS)}
    return [name for name in TESTS if name in needed]


def next_step(runs: Runs, wishes: Wishes, standing: Standing) -> Step | None:
    if wishes.tests:
        step = _as_asked(runs, wishes)
    else:
        step = _lightest(runs, wishes, standing) or _elsewhere(runs, wishes, standing)
    if step is None:
        return None
    bound = wishes.routes[step.trial.route].source is not None
    return replace(step, trial=replace(step.trial, cap_bps=wishes.cap_bps, bound=bound))


def _as_asked(runs: Runs, wishes: Wishes) -> Step | None:
    names = agenda(wishes)
    if runs.stalled:
        # Nothing can be measured with packets that vanish, but the other family's may pass.
        names = ["sizes", *(["families"] if "families" in names else [])]
    return _first(names, runs, wishes)


def _lightest(runs: Runs, wishes: Wishes, standing: Standing) -> Step | None:
    for rung in _LADDER[:1] if runs.stalled else _LADDER:
        bears = standing.open_causes.intersection(rung.bears_on or standing.open_causes)
        if bears and (trial := rung.next_trial(runs, wishes)):
            return Step(rung.question, trial)
    return None


def _elsewhere(runs: Runs, wishes: Wishes, standing: Standing) -> Step | None:
    if not runs.baseline or runs.stalled:
        return None
    begun = [name for name in _AFTER["path-full"] if runs.tried(name)]
    cause = "path-full" if runs.baseline.is_at_limit else standing.cause
    return _first([*begun, *_AFTER.get(cause, ())], runs, wishes)


def _first(names: Iterable[str], runs: Runs, wishes: Wishes) -> Step | None:
    for name in names:
        if trial := TESTS[name].next_trial(runs, wishes):
            return Step(_QUESTIONS[name], trial)
    return None
