"""Whatever is done to a file, it gives a sound trace or one line of refusal."""

import json
import random
import re

import numpy as np
import pytest

from tcpdiag.model.columns import SOCKET
from tcpdiag.model.errors import InputError
from tcpdiag.model.series import Kind
from tests.formats.throughput.test_pscheduler import archived
from tests.formats.tool_files import FILES, load_traces

TEXTS = {path.name: path.read_text() for path in sorted(FILES.iterdir()) if path.suffix != ".md"}
TEXTS["pscheduler.json"] = json.dumps(archived(), indent=1)
ODD_VALUES = ["0", "-1", "1e999", "9" * 30, "nan", "", "null", "[]", "{}", '"x"', "true", "²", "\0"]
ROUNDS = 25


def mutate(text, draw):
    lines = text.splitlines(keepends=True) or [""]
    line, place = draw.randrange(len(lines)), draw.randrange(len(text) + 1)
    kind = draw.randrange(7)
    if kind == 0:
        return text[:place]
    if kind == 1:
        return "".join(lines[:line] + lines[line + draw.randint(1, 6) :])
    if kind == 2:
        return "".join([*lines[:line], draw.choice(lines), *lines[line:]])
    if kind == 3:
        return text[:place] + chr(draw.randrange(0x250)) + text[place + 1 :]
    if kind == 4:
        return text[:place] + draw.choice(list(TEXTS.values()))
    values = r'\d+(?:\.\d+)?|(?<=:\s)"[^"]*"|true|false'
    return re.sub(
        values, lambda old: draw.choice(ODD_VALUES) if draw.random() < 0.02 else old[0], text
    )


def assert_sound(trace):
    assert trace.flows
    assert len({flow.facts.id for flow in trace.flows}) == len(trace.flows)
    assert all(warning.isprintable() for warning in trace.warnings)
    for flow in trace.flows:
        rows = flow.samples.rows
        assert not np.isinf(rows).any()
        assert not (rows < 0).any()
        assert (np.diff(rows[:, 0]) >= 0).all()
        assert not (np.diff(rows[:, SOCKET.positions(Kind.COUNTER)], axis=0) < 0).any()


def check_mutations(name, seeds):
    for seed in seeds:
        draw = random.Random(f"{name} {seed}")
        text = TEXTS[name]
        for _ in range(draw.randint(1, 3)):
            text = mutate(text, draw)
        try:
            traces = load_traces(text)
        except InputError as error:
            assert str(error).isprintable()
        else:
            for trace in traces:
                assert_sound(trace)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TEXTS)
def test_a_mangled_file_gives_a_sound_trace_or_a_refusal(name):
    check_mutations(name, range(ROUNDS))
