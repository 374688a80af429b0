"""Draws the proof that a finding carries, whatever its cause."""

from itertools import cycle

import numpy as np

from tcpdiag.model.proof import Proof
from tcpdiag.views.html.plot import Colour, Line, Plot, log_floor, rule

_REFERENCES: tuple[Colour, ...] = ("green", "orange", "purple", "teal", "yellow")
_DOTS: tuple[Colour, ...] = ("red", "purple")
_LEVELS: tuple[Colour, ...] = ("grey", "red", "teal")


def proof_plot(proof: Proof) -> Plot:
    if proof.times_s is None or not proof.lines:
        return _bars(proof)
    times = proof.times_s
    measured, *others = proof.lines.items()
    # What was measured lies on top, and what it is held against still shows where they coincide.
    lines = [
        Line(label, times, values, colour, "wide")
        for (label, values), colour in zip(others, cycle(_REFERENCES))
    ]
    lines.append(Line(measured[0], times, measured[1], "blue"))
    lines = [line for line in lines if np.isfinite(line.y).any()]
    # A window far above what is in flight would flatten it. Totals must stay straight lines.
    is_rising = all((np.diff(line.y[np.isfinite(line.y)]) >= 0).all() for line in lines)
    floor = None if is_rising else log_floor(lines)
    lines += [
        rule(label, times, level, colour)
        for (label, level), colour in zip(proof.levels.items(), cycle(_LEVELS))
    ]
    lines += [
        Line(label, times, values, colour, "dots")
        for (label, values), colour in zip(proof.dots.items(), cycle(_DOTS))
    ]
    return Plot(proof.title, proof.unit, lines, proof.caption, log_floor=floor)


def _bars(proof: Proof) -> Plot:
    def bars(label: str, is_marked: bool, colour: Colour) -> Line:
        places = [at for at, bar in enumerate(proof.bars) if bar.is_marked == is_marked]
        values = np.array([proof.bars[at].value for at in places], dtype=float)
        notes = tuple(proof.bars[at].note for at in places)
        return Line(label, np.array(places, dtype=float), values, colour, "bars", notes=notes)

    lines = [bars("affected", True, "red"), bars("others", False, "blue")]
    labels = [bar.label for bar in proof.bars]
    return Plot(proof.title, proof.unit, lines, proof.caption, x_unit="", categories=labels)
