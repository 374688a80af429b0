"""What a test, and a whole probe, conclude."""

from dataclasses import dataclass, field

from tcpdiag.model.report import Evidence, Finding, Report
from tcpdiag.probe.runs import Runs


@dataclass(frozen=True)
class Result:
    """What one test measured, whatever the verdict."""

    summary: str
    evidence: list[Evidence] = field(default_factory=list)


@dataclass(frozen=True)
class Standing:
    """All that planning is told of the verdict so far."""

    cause: str
    open_causes: frozenset[str]  # yet to be shown or ruled out; none once it is settled


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]  # at least one, the most important first
    open_causes: frozenset[str] = frozenset()
    is_harmless: bool = False  # the findings are flaws that cost the transfer nothing

    @property
    def cause(self) -> str:
        return self.findings[0].cause

    @property
    def standing(self) -> Standing:
        return Standing(self.cause, self.open_causes)


@dataclass(frozen=True, eq=False)
class Probe:
    report: Report  # with a diagnosis for each run
    runs: Runs
    findings: list[Finding]
    results: dict[str, Result]  # by test
