"""The time budget as one bar, and stacked over time."""

from typing import NamedTuple

import numpy as np

from tcpdiag.model.budget import Holder
from tcpdiag.model.report import Diagnosis
from tcpdiag.views.budget import NAMES, notable_shares
from tcpdiag.views.html.plot import Colour, Line, Plot

BINS = 1000  # one for each pixel, however long the transfer
_COLOURS: dict[Holder, Colour] = {
    Holder.APPLICATION: "brown",
    Holder.NAGLE: "pink",
    Holder.SEND_BUFFER: "purple",
    Holder.LOCAL_QUEUE: "yellow",
    Holder.PEER_WINDOW: "green",
    Holder.RAMP: "teal",
    Holder.CONGESTION_CONTROL: "blue",
    Holder.RECOVERY: "orange",
    Holder.STALL: "red",
    Holder.UNOBSERVED: "grey",
}


class Segment(NamedTuple):
    name: str
    share: float
    colour: Colour


def budget_bar(diagnosis: Diagnosis) -> list[Segment]:
    shares = notable_shares(diagnosis) if diagnosis.transfer.seconds else {}
    return [Segment(NAMES[holder], share, _COLOURS[holder]) for holder, share in shares.items()]


def budget_plot(diagnosis: Diagnosis) -> Plot:
    """Empty where the source shows none of it."""
    budget, lines = diagnosis.budget, []
    if budget_bar(diagnosis):
        # Steps differ in length, so each holder's seconds are shared out among equal bins.
        edges = np.linspace(budget.edges_s[0], budget.edges_s[-1], BINS + 1)
        times = diagnosis.transfer.start_s + (edges[:-1] + edges[1:]) / 2
        for holder in budget.shares:
            spent = np.append(0, np.cumsum(budget.steps[:, holder] * np.diff(budget.edges_s)))
            percent = 100 * np.diff(np.interp(edges, budget.edges_s, spent)) / np.diff(edges)
            if percent.max() >= 1:
                lines.append(Line(NAMES[holder], times, percent, _COLOURS[holder], "stack"))
    return Plot("Where the time went", "%", lines, short=True)
