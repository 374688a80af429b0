import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from tcpdiag.lab.experiment import built
from tcpdiag.lab.scenarios import SCENARIOS, twins
from tcpdiag.lab.wakefulness import cores_to_keep_awake, keep_awake
from tests.cli.support import wait_for

LAB = [sys.executable, "-m", "tcpdiag", "lab"]
PATIENCE_S = 30


def lab(*arguments, **options):
    return subprocess.run([*LAB, *arguments], capture_output=True, text=True, timeout=60, **options)


def made_by(pid):
    places = ("/run/netns", tempfile.gettempdir(), "/sys/fs/cgroup", "/sys/fs/cgroup/cpu")
    return [path for place in places for path in Path(place).glob(f"tcpdiag-{pid}-*")]


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.fixture
def start():
    with ExitStack() as stack:

        def started(*arguments, **options):
            process = subprocess.Popen(
                [*LAB, "--json", *arguments],
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
                **options,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield started


def last_report(process):
    output, _ = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0
    return json.loads(output.splitlines()[-1])


def test_the_list_names_every_scenario():
    assert [line.split()[0] for line in lab("--list").stdout.splitlines()] == list(SCENARIOS)


@pytest.mark.parametrize(
    ("arguments", "way_out"),
    [
        (["bad-legs"], "--list"),
        (["late-loss", "--seed", "1"], "Leave out --seed"),
        (["late-loss", "--duration", "3"], "above 5 s"),
        (["late-loss", "--untidy"], "fixed parameters only"),
        (["nagle-delay", "--fast"], "It has path-full"),
        (["--seed", "x"], "--help"),
    ],
)
def test_a_bad_argument_gets_one_line(arguments, way_out):
    result = lab(*arguments)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert way_out in result.stderr


@pytest.mark.kernel
def test_a_missing_program_is_named_with_its_package(tmp_path):
    result = lab(env=os.environ | {"PATH": str(tmp_path)})
    assert (result.returncode, result.stderr.count("\n")) == (3, 1)
    assert "iproute2" in result.stderr


@pytest.mark.kernel
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_behind(start, number):
    process = start("slow-receiver", "--duration", "60")
    while not json.loads(process.stdout.readline())["transfers"]:
        pass
    children = children_of(process.pid)
    assert len(made_by(process.pid)) == len(children) - len(cores_to_keep_awake()) == 4
    os.killpg(process.pid, number)  # as a terminal does
    if number == signal.SIGKILL:
        wait_for(lambda: not made_by(process.pid) and not any(map(alive, children)))
    else:
        assert last_report(process)["final"]
        assert not made_by(process.pid)
        assert not any(map(alive, children))


@pytest.mark.kernel
def test_two_labs_at_once_each_see_only_their_own_transfer(start):
    labs = {1: start("receive-window", "--duration", "2"), 8: start("bad-leg", "--duration", "2")}
    for streams, process in labs.items():
        (transfer,) = last_report(process)["transfers"]
        assert sum(flow["role"] == "data" for flow in transfer["flows"]) == streams


@pytest.mark.kernel
def test_a_run_that_the_machine_held_up_says_so(start):
    process = start("path-full", "--duration", str(PATIENCE_S), stderr=subprocess.PIPE)
    while not json.loads(process.stdout.readline())["transfers"]:
        pass
    (relay,) = (
        int(pid)
        for pid in children_of(process.pid)
        if Path(f"/proc/{pid}/comm").read_text() == "tcpdiag-relay\n"
    )
    os.kill(relay, signal.SIGSTOP)
    time.sleep(0.1)
    os.kill(relay, signal.SIGCONT)
    process.stdout.readline()
    process.terminate()
    _, complaint = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0
    assert "too busy to keep the lab's timing" in complaint


@pytest.mark.kernel
def test_a_core_is_kept_awake_at_the_lowest_priority_until_the_lab_ends():
    core = max(os.sched_getaffinity(0))
    with built(twins("path-full").faulty, 1) as experiment:
        before = set(children_of(os.getpid()))
        keep_awake({core}, experiment.sandbox, experiment.network["router"])
        (loop,) = map(int, set(children_of(os.getpid())) - before)
        assert os.sched_getaffinity(loop) == {core}
        assert os.sched_getscheduler(loop) == os.SCHED_IDLE
        assert os.getpriority(os.PRIO_PROCESS, loop) == 19
    assert not alive(loop)


@pytest.mark.kernel
def test_a_throttled_sender_keeps_to_its_rate_and_its_cgroup_goes():
    plan = replace(twins("slow-sender").faulty, tool="mover", hindrance="cgroup")
    with built(plan, 1) as experiment:
        goodput_bps = experiment.run().measured.goodput_bps
        assert any("cgroup" in path.parts for path in made_by(os.getpid()))
    assert 0 < goodput_bps < 1.5 * plan.application_bps
    assert not made_by(os.getpid())
