"""The transfer as it is, which every other run is compared with."""

from tcpdiag.model.trial import Trial
from tcpdiag.probe.result import Result
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.wishes import Wishes

NEEDS: tuple[str, ...] = ()

# Congestion control finds its level in a few times the span that slow start needs.
_LONGER = 3
# Clearly above what counts as slower, and for longer than a token bucket commonly lasts.
_KEEPING_UP, _KEEPING_UP_S = 0.75, 2


def next_trial(runs: Runs, wishes: Wishes) -> Trial | None:
    return None if runs.baseline else like_it("baseline", runs, wishes)


def like_it(test: str, runs: Runs, wishes: Wishes) -> Trial:
    return Trial(test, wishes.seconds or runs.settling_s, wishes.streams)


def keeping_up(test: str, runs: Runs, wishes: Wishes) -> Trial:
    """Where the baseline met the path's limit, another need only show that it is no slower."""
    baseline = runs.baseline
    if (
        test in wishes.tests
        or not baseline
        or not (baseline.is_at_limit or runs.is_queued(baseline))
    ):
        return like_it(test, runs, wishes)
    pace_bps = _KEEPING_UP * baseline.rate_bps
    seconds = max(runs.seconds_to_reach(pace_bps / wishes.streams), _KEEPING_UP_S)
    return Trial(test, wishes.seconds or seconds, wishes.streams, pace_bps=pace_bps)


def again(runs: Runs, wishes: Wishes) -> Trial | None:
    tried = runs.tried("baseline")
    return like_it("baseline", runs, wishes) if len(tried) == 1 and tried[0].is_cut else None


def longer(runs: Runs, wishes: Wishes) -> Trial | None:
    if len(runs.of("baseline")) > 1:
        return None
    return Trial("baseline", max(wishes.seconds or 0, _LONGER * runs.settling_s), wishes.streams)


def result(runs: Runs) -> Result | None:
    return None
