"""The hooks' decision, compiled for this machine, and sock_diag's, against one table."""

import random
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tcpdiag.capture.sock_diag import samples, wire
from tcpdiag.model.columns import Limit
from tests.limit_vectors import BURST_SEGMENTS, MSS, VECTORS, State

BPF = Path(__file__).parents[2] / "bpf"


def by_the_hooks(states, folder):
    def sender(state):
        fields = state._asdict() | {
            "mss_bytes": MSS,
            "burst_segments": BURST_SEGMENTS,
            "in_network_segments": state.in_network_segments,
            "has_lost": state.lost_segments > 0,
            "is_early": state.is_paced,
        }
        del fields["sacked_segments"], fields["lost_segments"]
        return "{" + ",".join(f".{name}={int(value)}" for name, value in fields.items()) + "}"

    program = f"""
        #include <stdio.h>
        #include "limit.h"
        struct sender all[] = {{{",".join(map(sender, states))}}};
        int main(void) {{ for (int i = 0; i < {len(states)}; i++) putchar(limit_of(all + i)); }}
    """
    build = ["cc", "-I", BPF, "-x", "c", "-", "-o", folder / "decide"]
    subprocess.run(build, input=program, text=True, check=True)
    return list(map(Limit, subprocess.check_output(folder / "decide")))


def by_sock_diag(states, _):
    sockets = np.zeros(len(states), wire.SOCKET)
    for socket, state in zip(sockets, states, strict=True):
        for name, value in {
            "state": wire.State.ESTABLISHED,
            "snd_mss": MSS,
            "snd_cwnd": state.cwnd_segments,
            "snd_wnd": state.peer_window_bytes,
            "unacked": state.unacked_segments,
            "sacked": state.sacked_segments,
            "lost": state.lost_segments,
            "notsent_bytes": state.unsent_bytes,
            "send_queue": state.flight_bytes + state.unsent_bytes,
            "retransmits": state.is_timing_out,
            "sndbuf": 3_000_000,
            "wmem_queued": 2_500_000 if state.is_buffer_full else 900_000,
            "wmem_alloc": 200_000 * state.is_throttled,
            "congestion_control": b"bbr" if state.is_paced else b"cubic",
            "pacing_rate": 10_000_000,
            "bytes_received": 50 * state.waits_for_nagle,
        }.items():
            socket[name] = value
    no = np.zeros(len(states), bool)
    before = samples.baselines(sockets["cookie"], sockets["time_s"])
    rows = samples.Sampler(wire.info_fields(1024)).rows(sockets, sockets, before, no, (no, no))
    return list(map(Limit, rows[:, samples.AT["limit"]]))


@pytest.mark.parametrize("decide", [by_the_hooks, by_sock_diag])
def test_each_state_gets_its_limit(decide, tmp_path):
    found = decide([state for state, _ in VECTORS.values()], tmp_path)
    assert dict(zip(VECTORS, found, strict=True)) == {
        name: limit for name, (_, limit) in VECTORS.items()
    }


def test_both_find_the_same_window_full_in_any_state(tmp_path):
    """Only the hooks see whether pacing or the qdisc holds a sender whose windows have room."""
    draw = random.Random(1)

    def any_state():
        segments = draw.choice([3, 30, 300])
        flight = draw.randint(1, segments)
        return State(
            cwnd_segments=draw.randint(1, 2 * segments),
            peer_window_bytes=draw.randint(0, 2 * segments) * MSS,
            flight_bytes=flight * MSS,
            sacked_segments=draw.choice([0, draw.randrange(flight)]),
            unsent_bytes=draw.choice([0, 200, 500_000]),
            is_timing_out=draw.random() < 0.1,
            is_buffer_full=draw.random() < 0.3,
        )

    states = [any_state() for _ in range(1000)]
    hooks, polls = (
        [Limit.PACING if each is Limit.LOCAL_QUEUE else each for each in decide(states, tmp_path)]
        for decide in (by_the_hooks, by_sock_diag)
    )
    assert [state for state, a, b in zip(states, hooks, polls, strict=True) if a != b] == []
