"""Signs that only a test can show, by sending what the transfer would not. `probe` makes them."""

from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.diagnosis.evidence.numbers import NAN
from tcpdiag.diagnosis.evidence.sign import UNIQUE, Sign
from tcpdiag.model.report import EvidenceValue


def _tested(clause: str) -> Sign:
    def measure(case: Case) -> float:
        outcome = case.outcomes.get(tested)
        return NAN if outcome is None else outcome.grade * (not outcome.is_harmless)

    tested = Sign(measure, UNIQUE, clause, is_symptom=False)
    return tested


only_small_packets_pass = _tested("small packets pass where large ones vanish")
dies_again = _tested("a second connection dies like the first")

# On a path that the test leaves half empty
others_queue = _tested("a queue comes and goes under a light load")
losses_time_out = _tested("losses end in timeouts on a half-empty path")
packets_overtake = _tested("packets overtake each other on a half-empty path")
all_ports_lose = _tested("all source ports lose packets on a half-empty path")
some_ports_lose = _tested("only some ports or addresses lose packets on a half-empty path")
WHATEVER_THE_LOAD = (
    others_queue,
    losses_time_out,
    packets_overtake,
    all_ports_lose,
    some_ports_lose,
)

# With more load than the transfer makes
more_streams_pass = _tested("more streams pass the transfer's ceiling with no queue or loss")
excess_is_dropped = _tested("all above one rate is dropped, and short bursts pass")
pacing_gets_more = _tested("paced, it gets more and loses less")
many_get_no_more = _tested("many streams get little more, behind a queue")
gives_way = _tested("pushed harder, the full path gives more")
UNDER_LOAD = (more_streams_pass, excess_is_dropped, pacing_gets_more, many_get_no_more, gives_way)

ALL = (only_small_packets_pass, dies_again, *WHATEVER_THE_LOAD, *UNDER_LOAD)


def figure(case: Case, name: str) -> EvidenceValue:
    """What a test measured under that name."""
    shown = (each for outcome in case.outcomes.values() for each in outcome.evidence)
    return next((each.value for each in shown if each.name == name), None)


def number(case: Case, name: str) -> float:
    value = figure(case, name)
    return float(value) if isinstance(value, int | float) else NAN
