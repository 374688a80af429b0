"""The fuzzer runs outside CI. These keep it able to start, and to fail."""

import warnings

import pytest

from benchmarks.fuzz import trial
from benchmarks.fuzz.__main__ import TARGETS, fuzz


@pytest.mark.parametrize("name", TARGETS)
def test_each_parser_reads_its_first_seed(name):
    assert TARGETS[name].read(TARGETS[name].seeds()[0])


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda: [][0], "IndexError"),
        (lambda: warnings.warn("overflow", stacklevel=1), "UserWarning"),
        (lambda: bytes(2 * trial.MOST_NEW_BYTES), "MemoryError"),
        (spin, "HangError"),
    ],
)
def test_a_failing_input_is_named_and_saved(fault, kind, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(trial, "MOST_CPU_S", 0.05)
    target = trial.Target(lambda: [b"good"], lambda *_: b"bad", lambda d: d == b"good" or fault())
    assert fuzz("toy", target, 1, 0.02, tmp_path)
    assert kind in capsys.readouterr().out
    assert (tmp_path / "toy-1-1").read_bytes() == b"bad"
