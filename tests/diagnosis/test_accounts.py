"""The budget, the findings and the episodes each account for a transfer's time."""

from itertools import pairwise

import pytest
from pytest import approx

from tcpdiag.diagnosis import causes, diagnose
from tcpdiag.model.budget import Holder
from tests.diagnosis.recorded import TRUTH, recording
from tests.diagnosis.verdicts import only


def shares(cause, end="sender"):
    return dict(only(recording(cause, end)).budget.shares)


@pytest.mark.parametrize("cause", TRUTH)
def test_the_budget_and_the_episodes_cover_the_whole_transfer(cause):
    diagnosis = only(recording(cause))
    assert sum(shares(cause).values()) == approx(1)
    assert sum(finding.share for finding in diagnosis.findings) <= 1.001
    episodes = diagnosis.episodes
    assert all(earlier.to_s == approx(later.from_s) for earlier, later in pairwise(episodes))
    assert episodes[-1].to_s - episodes[0].from_s >= 0.9 * diagnosis.transfer.seconds


@pytest.mark.parametrize(
    ("cause", "holder"),
    [
        ("receive-window", Holder.PEER_WINDOW),
        ("slow-receiver", Holder.PEER_WINDOW),
        ("send-buffer", Holder.SEND_BUFFER),
        ("slow-sender", Holder.APPLICATION),
        ("mtu-blackhole", Holder.STALL),
    ],
)
def test_most_of_the_time_goes_to_what_the_lab_set(cause, holder):
    assert shares(cause)[holder] > 0.7


def test_a_stall_outranks_the_healthy_time_around_it_and_is_given_its_cost():
    diagnosis, truth = only(recording("path-stalls")), TRUTH["path-stalls"]
    assert [(each.cause, each.severity) for each in diagnosis.findings] == [
        ("path-stalls", "fault"),
        ("path-full", "none"),
    ]
    stall = max(diagnosis.episodes, key=lambda each: each.lost_s)
    assert stall.cause == "path-stalls"
    assert stall.from_s == approx(truth["stall_at_s"], abs=0.7)
    assert truth["stall_s"] <= stall.lost_s <= 2 * truth["stall_s"]  # timeouts back off


@pytest.mark.parametrize("cause", TRUTH)
def test_a_cause_that_the_engine_lacks_is_not_surely_taken_for_another(cause):
    rivals = [each for each in causes.ALL if each.id != cause]
    first = diagnose([recording(cause)], rivals=rivals).diagnoses[0].findings[0]
    assert first.confidence != "high"
    assert first.cause != "unknown" or first.next_test
