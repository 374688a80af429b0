"""All of a transfer's streams together, in steps that follow the samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tcpdiag.diagnosis.evidence.numbers import (
    NAN,
    divided,
    or_else,
    ratio,
    running_median,
    sums_by,
    weighted_quantile,
    zeroed,
)
from tcpdiag.diagnosis.evidence.rows import Rows
from tcpdiag.model.series import Floats, Indexes

# Delivery comes in one burst per round trip, so a rate is taken over a whole number of them, and
# over longer than a busy host or a batch of ACKs delays it.
_LEAST_RATE_RTTS, _LEAST_RATE_S = 2, 0.2
# About one retransmission timeout.
_HICCUP_S = 0.25


@dataclass(frozen=True, eq=False)
class Timeline:
    rows: Rows
    edges_s: Floats
    # Each overlap of a row with a step, in the order of the steps.
    row: Indexes
    step: Indexes
    overlap_s: Floats

    @classmethod
    def of(cls, rows: Rows) -> "Timeline":
        live = np.flatnonzero(rows.seconds > 0)
        from_s, to_s = rows.from_s[live], rows.to_s[live]
        start_s, end_s = from_s.min(), to_s.max()
        at_once = max(round(rows.seconds.sum() / (end_s - start_s)), 1)
        # Streams that take turns leave gaps, which are steps of their own.
        times_s = np.sort(np.append(to_s, from_s[np.diff(rows.stream[live], prepend=-1) > 0]))
        edges_s = np.unique(np.append(times_s[at_once - 1 :: at_once], [start_s, end_s]))
        first = edges_s.searchsorted(from_s, side="right") - 1
        counts = edges_s.searchsorted(to_s) - first
        step = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts - first, counts)
        order = step.argsort(kind="stable")
        row, step = np.repeat(live, counts)[order], step[order]
        overlap_s = np.minimum(rows.to_s[row], edges_s[step + 1])
        overlap_s -= np.maximum(rows.from_s[row], edges_s[step])
        return cls(rows, edges_s, row, step, overlap_s)

    def steps_between(self, from_s: float, to_s: float) -> slice:
        """Those that lie mostly in the span, and at least one."""
        start, stop = self.times_s.searchsorted([from_s, to_s])
        start = min(start, len(self) - 1)
        return slice(int(start), int(max(stop, start + 1)))

    def between(self, from_s: float, to_s: float) -> "Timeline":
        steps = self.steps_between(from_s, to_s)
        inside = slice(*self.step.searchsorted([steps.start, steps.stop]))
        edges_s = self.edges_s[steps.start : steps.stop + 1]
        step = self.step[inside] - steps.start
        return Timeline(self.rows, edges_s, self.row[inside], step, self.overlap_s[inside])

    def __len__(self) -> int:
        return len(self.edges_s) - 1

    @cached_property
    def seconds(self) -> Floats:
        return np.diff(self.edges_s)

    @cached_property
    def times_s(self) -> Floats:
        return self.edges_s[:-1] + self.seconds / 2

    def quantile(self, values: Floats, share: float) -> float:
        """Of a value for each step, by time."""
        return weighted_quantile(values, self.seconds, share)

    def spread(self, values: Floats) -> float:
        """The range of the middle 80% of the time, as a share of the median."""
        low, middle, high = (self.quantile(values, share) for share in (0.1, 0.5, 0.9))
        return ratio(high - low, middle)

    # From a value for each row to one for each step

    def summed(self, amounts: Floats) -> Floats:
        parts = amounts[self.row] * self.overlap_s / self.rows.seconds[self.row]
        if np.isnan(parts).all():
            return np.full(len(self), NAN)
        return sums_by(self.step, zeroed(parts), len(self))

    def mean(self, values: Floats) -> Floats:
        own = values[self.row]
        weights = np.where(np.isnan(own), 0, self.overlap_s)
        sums = sums_by(self.step, zeroed(own) * weights, len(self))
        return divided(sums, sums_by(self.step, weights, len(self)))

    def lowest(self, values: Floats) -> Floats:
        return self._extreme(values, np.fmin)

    def highest(self, values: Floats) -> Floats:
        return self._extreme(values, np.fmax)

    def _extreme(self, values: Floats, keep: np.ufunc) -> Floats:
        """A row counts in the step that holds its middle, so that it blurs no neighbour."""
        middles_s = self.rows.to_s[self.row] - self.rows.seconds[self.row] / 2
        holds = (middles_s >= self.edges_s[self.step]) & (middles_s < self.edges_s[self.step + 1])
        extremes = np.full(len(self), NAN)
        keep.at(extremes, self.step[holds], values[self.row[holds]])
        return extremes

    @cached_property
    def streams(self) -> Floats:
        """How many were under way."""
        return sums_by(self.step, self.overlap_s, len(self)) / self.seconds

    @cached_property
    def delivered_bytes(self) -> Floats:
        return zeroed(self.summed(self.rows.delivered_bytes))

    @cached_property
    def rtt_s(self) -> Floats:
        return self.mean(self.rows.rtt_s)

    @cached_property
    def rtt_low_s(self) -> Floats:
        return self.lowest(self.rows.rtt_low_s)

    @cached_property
    def rate_bps(self) -> Floats:
        return self.rate_of(self.delivered_bytes)

    def rate_of(self, moved_bytes: Floats) -> Floats:
        if not self.rows.has_clock:
            return np.full(len(self), NAN)
        rtt_s = or_else(self.quantile(self.rtt_s, 0.5), 0) or _LEAST_RATE_S / _LEAST_RATE_RTTS
        least_s = rtt_s * max(np.ceil(_LEAST_RATE_S / rtt_s), _LEAST_RATE_RTTS)
        start_s, end_s = self.edges_s[[0, -1]]
        over_s = np.clip(self.seconds, min(least_s, end_s - start_s), None)
        from_s = np.clip(self.times_s - over_s / 2, start_s, end_s - over_s)
        totals = np.append(0, moved_bytes.cumsum())
        moved = np.interp(from_s + over_s, self.edges_s, totals)
        rates: Floats = 8 * (moved - np.interp(from_s, self.edges_s, totals)) / over_s
        return rates

    @cached_property
    def smooth_rate_bps(self) -> Floats:
        reach = round(_HICCUP_S / self.quantile(self.seconds, 0.5))
        return running_median(self.rate_bps, min(max(reach, 1), len(self), 8))
