"""Flows are sampled at different instants. A grid of equal bins lets them be added up."""

from collections.abc import Iterable, Sequence

import numpy as np

from tcpdiag.model.series import Floats, Kind, Series
from tcpdiag.model.transfer import Stream, Transfer

MOST_BINS = 16_384  # several for each row that a reader keeps of a long flow
FEWEST_BINS = 20
BINS_PER_STEP = 3  # so that a dip of one sample fills a whole bin, and keeps its depth
LONGEST_BIN_S = 6.0  # among the long steps of a thinned recording, its dips are steps of 20 s
STREAMS_ASKED_FOR_STEP = 16


class Grid:
    """Results have a value for each bin, which is NaN where nothing was measured."""

    def __init__(self, start_s: float, end_s: float, bin_s: float, step_s: float) -> None:
        self.step_s = step_s  # the usual time between samples
        bins = int(np.clip(round((end_s - start_s) / bin_s), 1, MOST_BINS))
        self.edges = np.linspace(start_s, end_s, bins + 1)
        self.times = (self.edges[:-1] + self.edges[1:]) / 2
        self.bin_s = (end_s - start_s) / bins

    @classmethod
    def over(cls, transfers: Sequence[Transfer], round_trips: float = 1) -> "Grid | None":
        """As fine as the samples, but for rates over less than a round trip, which only show
        bursts. None where the source holds a single instant."""
        streams = [stream for transfer in transfers for stream in plotted_streams(transfer)]
        timed = [times for s in streams if (times := s.flow.samples["time_s"])[-1] > times[0]]
        if not timed:
            return None
        start, end = min(times[0] for times in timed), max(times[-1] for times in timed)
        steps = np.sort(np.concatenate([np.diff(t) for t in timed[:STREAMS_ASKED_FOR_STEP]]))
        elapsed = np.cumsum(steps)
        usual_step = float(steps[np.searchsorted(elapsed, elapsed[-1] / 2)])
        rtt_s = (transfers[0].rtt_min_ms or 0) / 1000
        if usual_step >= round_trips * rtt_s:
            return cls(start, end, min(usual_step / BINS_PER_STEP, LONGEST_BIN_S), usual_step)
        return cls(start, end, min(round_trips * rtt_s, (end - start) / FEWEST_BINS), usual_step)

    def nothing(self) -> Floats:
        return np.full(len(self.times), np.nan)

    def rise(self, counters: Iterable[tuple[Series, str]]) -> Floats:
        """How much the counters rose in each bin, together."""
        total = self.nothing()
        for series, name in counters:
            times, values = _known(series, name)
            if len(times) < 2:
                continue
            first = max(int(np.searchsorted(self.edges, times[0], side="right")) - 1, 0)
            last = int(np.searchsorted(self.edges, times[-1]))
            rises = np.diff(np.interp(self.edges[first : last + 1], times, values))
            total[first:last] = np.nan_to_num(total[first:last]) + rises
        return total

    def rate(self, counters: Iterable[tuple[Series, str]]) -> Floats:
        return self.rise(counters) / self.bin_s

    def goodput_bps(self, streams: Iterable[Stream]) -> Floats:
        streams = list(streams)
        # A sending tool's intervals count what it wrote, even where its total says none arrived.
        arriving = [stream for stream in streams if stream.bytes or not stream.flow.job]
        rates = 8 * self.rate((s.flow.samples, s.progress_column) for s in arriving or streams)
        return rates if arriving else 0 * rates

    def level(self, series: Series, *names: str) -> Floats:
        """The first of these columns that the series has. Rows in one bin give their extreme."""
        name = next((name for name in names if series.has(name)), None)
        if name is None:
            return self.nothing()
        times, values = series["time_s"], series[name]
        rows = np.searchsorted(times, self.times)
        level = values[np.minimum(rows, len(times) - 1)]
        level[(rows == 0) | (rows == len(times))] = np.nan
        inside = (times >= self.edges[0]) & (times <= self.edges[-1])
        bins = np.maximum(np.searchsorted(self.edges, times[inside]) - 1, 0)
        is_low = series.schema.columns[series.schema.position[name]].kind is Kind.LOW
        (np.fmin if is_low else np.fmax).at(level, bins, values[inside])
        return level

    def levels(self, many: Iterable[Series], *names: str) -> Floats:
        """A row of levels for each series."""
        return np.array([self.level(series, *names) for series in many] or [self.nothing()])


def plotted_streams(transfer: Transfer) -> list[Stream]:
    """The data streams, largest first; the control connection where that is all there is."""
    return sorted(transfer.data_streams or transfer.streams, key=lambda stream: -stream.bytes)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    quotient = np.full(np.shape(numerator), np.nan)
    np.divide(numerator, denominator, out=quotient, where=denominator > 0)
    return quotient


def total(rows: Floats) -> Floats:
    return np.where(np.isnan(rows).all(axis=0), np.nan, np.nansum(rows, axis=0))


def mean(rows: Floats) -> Floats:
    return ratio(np.nansum(rows, axis=0), (~np.isnan(rows)).sum(axis=0))


def lowest(rows: Floats) -> Floats:
    return np.asarray(np.fmin.reduce(rows, axis=0))


def highest(rows: Floats) -> Floats:
    return np.asarray(np.fmax.reduce(rows, axis=0))


def _known(series: Series, name: str) -> tuple[Floats, Floats]:
    measured = ~np.isnan(series[name])
    return series["time_s"][measured], series[name][measured]
