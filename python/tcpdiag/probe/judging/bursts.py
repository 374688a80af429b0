"""A transfer that loses before any queue builds: does it get more once it is paced?"""

from tcpdiag.diagnosis.verdict import facts, sure_if
from tcpdiag.model.units import format_rate, format_share
from tcpdiag.probe.judging import questions
from tcpdiag.probe.judging.findings import MORE, finding, got, open_verdict, pacing_fix
from tcpdiag.probe.result import Judgement
from tcpdiag.probe.run import Run
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tally import chance_of_at_most
from tcpdiag.probe.tests import ramp

_CLEARLY_MORE = 1.25
# Random loss at the paced runs' share would strike the baseline so often only by this chance.
_BY_CHANCE = 0.01


def judge(runs: Runs, baseline: Run, flood: Run) -> Judgement:
    lost = baseline.whole_tally
    summary = (
        f"{got(baseline)}, and {format_share(lost.loss_share)} of packets are lost before any "
        "queue builds."
    )
    if lost.local_drops >= lost.lost / 2:
        return open_verdict(f"{summary} This host drops them.", ["local-drops"])
    steps = ramp.smoothed(runs)
    # A token bucket can pass a step of the climb, but not the longer runs too.
    borne_out = [
        run for run in runs.of("climb") if run.is_at_limit and run.rate_bps < MORE * runs.best_bps
    ]
    better = [
        run
        for run in (*steps, *ramp.lone(runs), *borne_out)
        if run.rate_bps >= _CLEARLY_MORE * baseline.rate_bps and _loses_less(runs, run, baseline)
    ]
    best = max(better, key=lambda run: (ramp.is_clean(run), run.rate_bps), default=None)
    if best is None:
        question = questions.SMOOTH if len(steps) < ramp.MOST_SMOOTHED else questions.SETTLED
        return open_verdict(summary, ["shallow-buffer", "path-loss", "policer"], question)
    # Paced, a stream gets more through a small token bucket too, but never more than many do.
    no_bucket = runs.is_queued(flood) or runs.best_bps >= _CLEARLY_MORE * flood.rate_bps
    if not no_bucket and any(run.finding("policer") for run in runs.outward):
        summary += f" Paced, it gets {format_rate(best.rate_bps)}."
        return open_verdict(summary, ["policer", "shallow-buffer"])
    sees_drops = baseline.transfer.data_streams[0].flow.samples.has("local_drops")
    each_bps = (best.trial.limit_bps or 0) / baseline.trial.streams
    found = finding(
        "shallow-buffer",
        sure_if(ramp.is_clean(best) and no_bucket and sees_drops),
        f"{summary} Paced, {got(best)} with "
        f"{format_share(best.tally.loss_share) if best.tally.lost else 'nothing'} lost. So the "
        "path has the room, but can't hold a burst.",
        evidence=facts(
            ("steady_bps", baseline.rate_bps, "bit/s"),
            ("loss", lost.loss_share, "share"),
            ("paced_bps", best.rate_bps, "bit/s"),
            ("paced_loss", best.tally.loss_share, "share"),
        ),
        fix=[
            *pacing_fix("Pace the sender.", baseline, each_bps),
            "Look for output drops on the switches and firewalls where a fast link meets a slower "
            "one.",
        ],
        expected_bps=best.rate_bps,
    )
    return Judgement([found])


def _loses_less(runs: Runs, paced: Run, baseline: Run) -> bool:
    """Under rare random loss, too, one short run is unlucky and the next is not."""
    tallies = [each for each in (paced.tally, runs.quiet) if each.sent]
    share = min((each.share(each.losses + 1) for each in tallies), default=1)
    own = baseline.whole_tally
    return 1 - chance_of_at_most(own.losses - 1, share * own.sent) < _BY_CHANCE
