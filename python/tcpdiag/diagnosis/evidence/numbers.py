"""Arithmetic in which NaN means "not measured".

Every comparison with NaN is false, so what was not measured can prove nothing.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tcpdiag.model.series import Floats, Indexes

NAN = math.nan
Flags = NDArray[np.bool_]


def known(value: float | None) -> float:
    return NAN if value is None else value


def or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def or_else(value: float, fallback: float) -> float:
    return fallback if math.isnan(value) else value


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else NAN


def quantile(values: Floats | Iterable[float], share: float) -> float:
    """Interpolated as NumPy does, which takes ten times as long on short arrays."""
    ordered = np.sort(_measured(values))
    if not ordered.size:
        return NAN
    below, part = divmod(share * (ordered.size - 1), 1)
    low = float(ordered[int(below)])
    return low + part * (float(ordered[int(below) + 1]) - low) if part else low


def median(values: Floats | Iterable[float]) -> float:
    return quantile(values, 0.5)


def _measured(values: Floats | Iterable[float]) -> Floats:
    array = values if isinstance(values, np.ndarray) else np.fromiter(values, float)
    return array[~np.isnan(array)]


def mean(values: Floats | Iterable[float]) -> float:
    measured = _measured(values)
    return ratio(float(measured.sum()), measured.size)


def total(values: Floats | Iterable[float]) -> float:
    measured = _measured(values)
    return float(measured.sum()) if measured.size else NAN


def spread(values: Floats) -> float:
    """The range of the middle 80%, as a share of the median."""
    return ratio(quantile(values, 0.9) - quantile(values, 0.1), median(values))


def running_median(values: Floats, reach: int) -> Floats:
    """Keeps a lasting change sharp, and drops a hiccup of up to `reach` values."""
    if len(values) < 2:
        return values
    padded = np.pad(values, reach, mode="reflect")
    smooth: Floats = np.median(sliding_window_view(padded, 2 * reach + 1), axis=1)
    return smooth


def divided(parts: Floats, wholes: Floats) -> Floats:
    return parts / np.where(wholes > 0, wholes, NAN)


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    counted = (weights > 0) & ~np.isnan(values)
    if not counted.any():
        return NAN
    values, weights = values[counted], weights[counted]
    order = values.argsort()
    running = weights[order].cumsum()
    return float(values[order[min(running.searchsorted(share * running[-1]), len(order) - 1)]])


def weighted_mean(values: Floats | Flags, weights: Floats) -> float:
    counted = (weights > 0) & ~np.isnan(values)
    return ratio(float(values[counted] @ weights[counted]), float(weights[counted].sum()))


def runs_of(flags: Flags) -> tuple[Indexes, Indexes]:
    """Where each run of true values starts, and where it stops."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def zeroed(values: Floats) -> Floats:
    """With 0 for what was not measured."""
    return np.where(np.isnan(values), 0.0, values)


def sums_by(groups: Indexes, amounts: Floats, count: int = 0) -> Floats:
    return np.bincount(groups, amounts, count).astype(float, copy=False)
