"""Applies each printed fix in the lab, and compares the new rate with the prediction."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from benchmarks.accuracy.cases import Case, write_json
from benchmarks.accuracy.checks import undisturbed
from benchmarks.accuracy.figures import share, table
from benchmarks.accuracy.repairs import Repair, repair
from benchmarks.accuracy.verdicts import Verdict, verdict
from tcpdiag.lab.experiment import Outcome, built
from tcpdiag.lab.plan import Plan
from tcpdiag.lab.sandbox import favour
from tcpdiag.lab.scenarios.draws import RUN_S
from tcpdiag.model.errors import CaptureError
from tcpdiag.model.units import format_rate

PREDICTABLE = ("receive-window", "send-buffer", "no-window-scaling", "pacing-cap", "link-speed")
_TOLERANCE = 0.25


def close_enough(expected_bps: float, measured_bps: float) -> bool:
    return abs(expected_bps - measured_bps) <= _TOLERANCE * measured_bps


def _expected_bps(judged: Verdict) -> float | None:
    return judged.finding.expected_bps if judged.finding else None


def _foresees(judged: Verdict) -> bool:
    return bool(judged.finding and (judged.finding.expected_bps or judged.finding.at_least_bps))


def _repair(judged: Verdict) -> Repair:
    assert judged.finding
    plan, healthy = judged.case.plan, Plan(**judged.case.facts["healthy_plan"])
    # A fix is applied before the run, so what it undoes must be there by then.
    return repair(judged.finding, replace(plan, host_fault_at_s=0), healthy)


def _measured_bps(judged: Verdict) -> float | None:
    """From an earlier run, as long as the printed fix still comes to the same changes."""
    path = judged.case.folder / "fix.json"
    if not path.exists():
        return None
    saved = json.loads(path.read_text())
    same = saved["repair"] == json.loads(json.dumps(asdict(_repair(judged))))
    return float(saved["goodput_bps"]) if same else None


def _run_repaired(changes: Repair) -> Outcome:
    with built(changes.plan, RUN_S) as experiment:
        for end, command in changes.commands:
            try:
                experiment.network[end].run(command)
            except CaptureError:  # the run goes on, and shows what a fix that fails is worth
                print(f"  failed on the {end}: {' '.join(command)}")
        return experiment.run()


def _try_fix(judged: Verdict, expected_bps: float) -> None:
    changes = _repair(judged)
    outcome, _ = undisturbed(partial(_run_repaired, changes))
    goodput_bps = outcome.measured.goodput_bps or 0
    write_json(
        judged.case.folder / "fix.json", {"repair": asdict(changes), "goodput_bps": goodput_bps}
    )
    print(
        f"{judged.case.folder.name}: expected {format_rate(expected_bps)},",
        f"got {format_rate(goodput_bps)}",
        flush=True,
    )


def figures(verdicts: Sequence[Verdict]) -> list[tuple[str, str]]:
    """Over the findings of a predictable cause, on cases that have such a cause."""
    findings = [
        each for each in verdicts if each.cause in PREDICTABLE and each.case.truth in PREDICTABLE
    ]
    tried = [
        close_enough(expected_bps, measured_bps)
        for each in findings
        if (expected_bps := _expected_bps(each)) is not None
        and (measured_bps := _measured_bps(each)) is not None
    ]
    return [
        (
            "Window, buffer, pacing and link findings with a prediction",
            share(_expected_bps(each) is not None for each in findings),
        ),
        ("With that, or a proven lower bound", share(_foresees(each) for each in findings)),
        (f"Predictions tried that were within {_TOLERANCE:.0%}", share(tried)),
    ]


def try_fixes(cases: Sequence[Case], limit: int | None) -> bool:
    """Runs at most `limit` transfers. True once every prediction has been tried."""
    favour(os.getpid())
    verdicts, runs = [], 0
    # In the order of recording, so that a part of the work covers every cause.
    for case in sorted(cases, key=lambda case: case.facts["seed"]):
        if case.truth not in PREDICTABLE or len(case.truths) > 1:
            continue
        verdicts.append(judged := verdict("sender", case))
        expected_bps = _expected_bps(judged)
        if judged.cause in PREDICTABLE and expected_bps and _measured_bps(judged) is None:
            _try_fix(judged, expected_bps)
            runs += 1
            if runs == limit:
                return False
    print(table(("Figure", "Measured (count; 95% interval)"), figures(verdicts)))
    return True
