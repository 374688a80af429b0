"""Fills a set with cases, and takes up where it left off."""

import os
import shutil
import time
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from benchmarks.accuracy import checks, truths
from benchmarks.accuracy.cases import FAMILIES, CaseSet, Slot, write_json
from benchmarks.accuracy.observers import observe
from tcpdiag.lab import meter
from tcpdiag.lab.experiment import Outcome, built
from tcpdiag.lab.sandbox import favour
from tcpdiag.lab.scenarios import SCENARIOS, twins
from tcpdiag.lab.scenarios.draws import Twins
from tcpdiag.model.units import format_rate


def _bite(family: str, scenario: str, pair: Twins, outcome: Outcome) -> checks.Bite:
    def run_twin() -> Outcome:
        with built(pair.healthy, pair.seconds) as experiment:
            return experiment.run()

    if family == "tidy" and SCENARIOS[scenario].draw:
        return checks.bite(
            scenario,
            pair.healthy,
            outcome,
            lambda: checks.undisturbed(run_twin)[0].measured.goodput_bps or 0,
        )
    unmet = truths.unmet(pair, outcome)
    return checks.Bite(not unmet, f"not shown: {unmet}" if unmet else "the course of the run")


def _figures(pair: Twins, outcome: Outcome) -> dict[str, Any]:
    course = outcome.course
    return {
        "goodput_bps": outcome.measured.goodput_bps,
        "capacity_bps": pair.healthy.capacity_bps,
        "plan": asdict(pair.faulty),
        "healthy_plan": asdict(pair.healthy),
        "stream_bps": outcome.measured.stream_bps,
        "relay": asdict(outcome.relay),
        "firewall": asdict(outcome.firewall),
        "step_s": meter.STEP_S,
        "arrived_bytes": [later - earlier for earlier, later in pairwise(course.arrived_bytes)],
        "retransmitted": [later - earlier for earlier, later in pairwise(course.retransmitted)],
    }


def _record_draw(case_set: CaseSet, slot: Slot, most_runs: int) -> None:
    began_s, style = time.monotonic(), FAMILIES[case_set.family].style
    seed = next(
        seed
        for seed in slot.seeds(case_set.name, style)
        if not case_set.discard_path(slot.cause, seed).exists()
    )
    pair, folder = twins(slot.cause, seed, style), case_set.folder / slot.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    outcome, reruns = checks.undisturbed(
        lambda: observe(pair.faulty, pair.seconds, folder), most_runs
    )
    bite = _bite(case_set.family, slot.cause, pair, outcome)
    facts = {
        "truth": pair.causes[0],
        "truths": pair.causes,
        "family": case_set.family,
        "mechanism": pair.mechanism,
        # Only a run with another number of streams could tell this from a limit on their sum.
        "or_unknown": bool(pair.faulty.flow_limit_bps and not pair.faulty.early_streams),
        "seed": seed,
        "seconds": pair.seconds,
        **asdict(bite),
        "reruns": reruns,
        "disturbed": outcome.relay.disturbed,
        **_figures(pair, outcome),
    }
    if bite.bit:
        write_json(folder / "case.json", facts)
    else:
        shutil.rmtree(folder)
        path = case_set.discard_path(slot.cause, seed)
        path.parent.mkdir(exist_ok=True)
        write_json(path, facts)
    goodput_bps = outcome.measured.goodput_bps
    print(
        f"{case_set.family}/{case_set.name}/{slot.name}:",
        f"{'kept' if bite.bit else 'discarded'} ({bite.check}),",
        f"{'no rate' if goodput_bps is None else format_rate(goodput_bps)}",
        f"of {format_rate(pair.healthy.capacity_bps)}, in {time.monotonic() - began_s:.1f} s",
        flush=True,
    )


def record(case_set: CaseSet, wanted: list[Slot], limit: int | None, most_runs: int) -> bool:
    """Runs at most `limit` draws. True once the set is whole."""
    favour(os.getpid())
    draws = 0
    for slot in wanted:
        while not case_set.holds(slot):
            if draws == limit:
                return False
            _record_draw(case_set, slot, most_runs)
            draws += 1
    return True
