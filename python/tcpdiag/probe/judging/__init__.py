"""One verdict from all of a probe's runs, and the causes that it leaves open. Pure."""

from dataclasses import replace

from tcpdiag.model.report import Finding
from tcpdiag.probe.judging import breaks, elsewhere, hosts, questions, under_load, unloaded
from tcpdiag.probe.judging.findings import got, open_verdict, so_far, spanning, unsure
from tcpdiag.probe.result import Judgement
from tcpdiag.probe.run import Run
from tcpdiag.probe.runs import Runs
from tcpdiag.probe.tests import streams

_NO_FAULT = ("path-full", "unknown")


def judge(runs: Runs) -> Judgement:
    judgement = breaks.judge(runs) or _outward(runs)
    findings = elsewhere.amended(runs, judgement.findings)
    is_open = judgement.open_causes or judgement.cause == "unknown"
    if is_open and judgement.cause == findings[0].cause and not findings[0].next_test:
        next_test = questions.next_test(runs, judgement.open_causes)
        findings[0] = replace(findings[0], next_test=next_test)
    return Judgement([spanning(runs, finding) for finding in findings], judgement.open_causes)


def _outward(runs: Runs) -> Judgement:
    if not (baseline := runs.baseline):
        return _climbing(runs)
    held = hosts.limits(runs, baseline, runs.flood)
    if held and hosts.is_the_whole_story(runs, held[0], baseline):
        return Judgement(held)
    path = _path(runs, baseline)
    if not held:
        return path
    return Judgement(_ranked(held, path.findings, baseline), path.open_causes)


def _climbing(runs: Runs) -> Judgement:
    if not (step := runs.plain):
        summary = "No run has finished, so there is nothing to judge by."
        return open_verdict(summary, ["connection-cut", "mtu-blackhole"], questions.BASELINE)
    competes = runs.fell_short(step) and not any(map(hosts.is_local, step.findings))
    if competes and (shared := unloaded.cross_traffic(runs, step)):
        return Judgement([shared])
    summary = f"Paced, {got(step)}. No run has yet shown what holds the transfer back."
    return open_verdict(
        summary, ["cross-traffic" if runs.shared else "path-full"], questions.BASELINE
    )


def _path(runs: Runs, baseline: Run) -> Judgement:
    if shared := unloaded.cross_traffic(runs, baseline):
        return Judgement([shared])
    if each := under_load.limit_for_each(runs, baseline):
        return Judgement([each])
    ceiling = streams.ceiling(runs)
    if not ceiling or not runs.of("ports"):
        return so_far(runs, questions.BASELINE)
    found = unloaded.judge(runs, baseline, ceiling)
    if not found or found.is_harmless:
        loaded = under_load.judge(runs, baseline, runs.flood)
        found = replace(loaded, findings=loaded.findings + (found.findings if found else []))
    if found.cause != "cross-traffic" and runs.shared:
        doubt = "Other traffic queued on the path during the tests, which blurs them."
        first = unsure(replace(found.findings[0], summary=f"{found.findings[0].summary} {doubt}"))
        return replace(found, findings=[first, *found.findings[1:]])
    return found


def _ranked(held: list[Finding], path: list[Finding], baseline: Run) -> list[Finding]:
    """A sender that is busy with losses can look held back by a host."""
    named = {finding.cause for finding in held}
    faults = [each for each in path if each.cause not in (*_NO_FAULT, *named)]
    return faults + held if hosts.is_in_doubt(held[0], baseline) else held + faults
