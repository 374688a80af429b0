"""The plots that every transfer gets, on one time axis."""

from dataclasses import dataclass

import numpy as np

from tcpdiag.model.columns import Limit
from tcpdiag.model.report import Diagnosis
from tcpdiag.model.series import Floats
from tcpdiag.model.transfer import Transfer
from tcpdiag.views.html.budget import budget_plot
from tcpdiag.views.html.grid import Grid, highest, lowest, mean, plotted_streams, ratio, total
from tcpdiag.views.html.plot import Colour, Plot, log_floor, rule
from tcpdiag.views.html.signals import MOST_STREAMS, Signals, stream_name

MOST_LAYERS = 16  # more can't be told apart in a stack
MOST_PICKABLE = 8  # streams that can be viewed alone: the fastest and the slowest

# One stream's own timers, in the colours of the budget.
LIMITS: dict[Limit, tuple[str, Colour]] = {
    Limit.CWND: ("congestion window", "blue"),
    Limit.PEER_WINDOW: ("receiver's window", "green"),
    Limit.SEND_BUFFER: ("send buffer", "purple"),
    Limit.PACING: ("pacing", "teal"),
    Limit.LOCAL_QUEUE: ("local queue", "yellow"),
    Limit.APPLICATION: ("application", "brown"),
    Limit.TIMEOUT: ("timeout", "red"),
    Limit.NAGLE: ("Nagle's algorithm", "pink"),
}


@dataclass(frozen=True)
class View:
    """All streams together, or one alone."""

    name: str
    plots: list[Plot]
    left_out: list[str]


def timeline(diagnosis: Diagnosis, grid: Grid, with_single_streams: bool) -> list[View]:
    transfer = diagnosis.transfer
    streams = plotted_streams(transfer)
    names = [stream_name(stream, number) for number, stream in enumerate(streams[:MOST_STREAMS])]
    together, spent = Signals(grid, streams), budget_plot(diagnosis)
    views = [_view(f"all {len(streams)} streams", together, spent, transfer, names)]
    if with_single_streams and len(streams) > 1:
        numbers = range(len(streams))
        half = MOST_PICKABLE // 2
        for number in sorted({*numbers[:half], *numbers[-half:]}):
            name = stream_name(streams[number], number)
            alone = Signals(grid, [streams[number]])
            views.append(_view(name, alone, _limits(alone), transfer, [name]))
    return views


def _view(name: str, signals: Signals, spent: Plot, transfer: Transfer, names: list[str]) -> View:
    plots = [spent, *_goodput(signals, names)]
    if signals.senders:
        plots += [round_trip(signals, transfer), flight(signals)]
        plots += [_pacing(signals), _losses(signals)]
    else:
        plots += [round_trip(signals, transfer)]
    if signals.receivers:
        at_receiver = [receive_queue(signals), _arrivals(signals)]
        plots += [plot for plot in at_receiver if plot or not signals.senders]
    return View(name, [plot for plot in plots if plot], [p.title for p in plots if not p])


def _goodput(signals: Signals, names: list[str]) -> list[Plot]:
    whole = signals.goodput_bps()
    if len(signals.streams) == 1:
        return [Plot("Goodput", "b/s", [signals.line("goodput", whole, "blue")])]
    rates = [signals.grid.goodput_bps([stream]) for stream in signals.streams[:MOST_STREAMS]]
    each = [signals.line(names[n], rate, n, "thin") for n, rate in enumerate(rates)]
    layers = [
        signals.line(names[n], rate, n, "stack") for n, rate in enumerate(rates[:MOST_LAYERS])
    ]
    if rest := signals.streams[MOST_LAYERS:]:
        rate = signals.grid.goodput_bps(rest)
        layers.append(signals.line(f"{len(rest)} more", rate, "grey", "stack"))
    caption = f"The largest {len(each)}." if len(each) < len(signals.streams) else ""
    return [
        Plot("Goodput, stacked", "b/s", [*layers, signals.line("total", whole, "grey", "thin")]),
        Plot("Goodput of each stream", "b/s", each, caption),
    ]


def _limits(signals: Signals) -> Plot:
    times = np.array([signals.rate(signals.senders, limit.column) for limit in LIMITS])
    if np.isnan(times).all():
        now = signals.at_sender("limit")
        times = np.array([(now == limit).sum(axis=0) for limit in LIMITS], dtype=float)
    whole = total(times)
    lines = [
        signals.line(label, 100 * ratio(time, whole), colour, "stack")
        for time, (label, colour) in zip(times, LIMITS.values(), strict=True)
        if np.nansum(time) > 0
    ]
    return Plot("What limited this stream", "%", lines, short=True)


def round_trip(signals: Signals, transfer: Transfer) -> Plot:
    low, high = signals.rtt_low_ms(), signals.rtt_high_ms()
    lines = [signals.line("mean", signals.rtt_ms(), "blue")]
    if (high > low).any():
        lines.insert(0, signals.band("lowest to highest", low, high, "blue"))
    elif not signals.senders:
        lines.append(signals.line("lowest", low, "teal"))
    caption = "" if signals.senders else "As the receiver sees it, from timestamp echoes."
    plot = Plot("Round-trip time", "ms", lines, caption)
    if plot and transfer.rtt_min_ms is not None:
        plot.lines.append(rule("floor", signals.grid.edges, transfer.rtt_min_ms))
    return plot


def flight(signals: Signals) -> Plot:
    in_flight = signals.flight_bytes()
    lines = [
        signals.line("congestion window", mean(signals.cwnd_bytes()), "orange"),
        signals.line("receiver's window", mean(signals.offered_bytes()), "green"),
        signals.line("send buffer", mean(signals.at_sender("send_buffer_bytes")), "purple"),
        signals.line("in flight", mean(in_flight), "blue"),
    ]
    if len(in_flight) > 1:
        spread = signals.band(
            "least to most in flight", lowest(in_flight), highest(in_flight), "blue"
        )
        lines.insert(0, spread)
    plot = Plot("Bytes in flight and their limits", "B", lines, _mean_caption(signals))
    plot.log_floor = log_floor(plot.lines)
    return plot


def _pacing(signals: Signals) -> Plot:
    lines = [
        signals.line("pacing rate", mean(signals.at_sender("pacing_bps")), "teal"),
        signals.line("cap", mean(signals.at_sender("pacing_cap_bps")), "red", "dashed"),
        signals.line("delivery rate", mean(signals.at_sender("delivery_bps")), "blue"),
    ]
    plot = Plot("Pacing", "b/s", lines, _mean_caption(signals))
    plot.log_floor = log_floor(plot.lines)
    return plot


def _losses(signals: Signals) -> Plot:
    def rate(counter: str) -> Floats:
        return signals.rate(signals.senders, counter)

    retransmitted = signals.line("retransmitted", rate("retransmitted_segments"), "red")
    rare = [
        signals.line("needless", rate("needless_segments"), "purple"),
        signals.line("ECN-marked", rate("ecn_marked_segments"), "yellow"),
        signals.line("dropped by the sender", rate("local_drops"), "teal"),
    ]
    lines = [retransmitted, *(line for line in rare if np.nansum(line.y) > 0)]
    lines.append(signals.timeouts_on(retransmitted, "orange"))
    return Plot("Losses, in segments", "/s", lines, short=True)


def receive_queue(signals: Signals) -> Plot:
    lines = [
        signals.line("receive buffer", mean(signals.at_receiver("receive_buffer_bytes")), "purple"),
        signals.line("window offered", mean(signals.at_receiver("receive_window_bytes")), "green"),
        signals.line("unread", mean(signals.at_receiver("unread_bytes")), "orange"),
    ]
    return Plot("The receiver's window and unread data", "B", lines, _mean_caption(signals))


def _arrivals(signals: Signals) -> Plot:
    gaps = signals.line("gaps opened", signals.rate(signals.receivers, "gaps"), "red")
    if np.isnan(gaps.y).all():
        beyond = signals.rate(signals.receivers, "out_of_order_segments")
        gaps = signals.line("segments beyond a gap", beyond, "red")
    drops = signals.rate(signals.receivers, "local_drops")
    dropped = [signals.line("dropped by the receiver", drops, "teal")] if np.nansum(drops) else []
    return Plot("Gaps in the arriving data", "/s", [gaps, *dropped], short=True)


def _mean_caption(signals: Signals) -> str:
    if len(signals.streams) > MOST_STREAMS:
        return f"Per stream: the mean of the largest {MOST_STREAMS}."
    return "Per stream: the mean of all." if len(signals.streams) > 1 else ""
