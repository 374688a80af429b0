"""Drops the low bits of noisy columns, which would be half of a recording and tell nothing."""

import math

import numpy as np
from numpy.typing import NDArray

from tcpdiag.model.batch import RawSamples
from tcpdiag.model.columns import Limit

Words = NDArray[np.uint64]
# For each column: the significant bits that are kept, and the most bits that are dropped.
Rounding = dict[str, tuple[int, int]]

MOST_DROPPED_BITS = 63
_ONE = np.uint64(1)
# Each is the value at one instant or an extreme, which the next ACK moves by more than rounding.
# A column from which the diagnosis subtracts another, such as unsent_bytes, may not be here.
_SIGNIFICANT_BITS = {
    # Within 1.6%: these are only compared with thresholds.
    **dict.fromkeys(("delivery_bps", "train_bps", "peer_window_low_bytes"), 6),
    **dict.fromkeys(("send_queue_bytes", "local_queue_bytes"), 6),
    # Within 0.4%: reports quote these.
    **dict.fromkeys(("srtt_us", "rtt_high_us", "pacing_bps"), 8),
    **dict.fromkeys(("flight_high_bytes", "written_high_bytes", "peer_window_bytes"), 8),
}
# Running totals that are read as shares of the time, so they need only 1/400 of an interval.
_TIMERS = (*(limit.column for limit in Limit), "backlogged_us", "unread_us")
_TIMER_STEPS_PER_INTERVAL = 400
_TIMER_BITS = 10  # so the short totals of a short flow lose less
# To 64 us at any size, since its zero is arbitrary. The peer's clock ticks in milliseconds.
_DELAYS = {"inbound_delay_low_us": (8, 6)}
# A rounded column, and a finer one that it never passes: from below (1) or from above (-1).
_BOUNDS = (
    ("peer_window_bytes", "peer_window_high_bytes", 1),
    ("peer_window_low_bytes", "peer_window_bytes", 1),
    ("flight_high_bytes", "flight_bytes", -1),
    ("written_high_bytes", "flight_high_bytes", -1),
    ("rtt_high_us", "rtt_low_us", -1),
    ("srtt_us", "min_rtt_us", -1),
)


def rounding_for(interval_ms: float) -> Rounding:
    """Whoever asks for every ACK gets every bit."""
    if interval_ms < 1:
        return {}
    dropped = round(math.log2(interval_ms * 1000 / _TIMER_STEPS_PER_INTERVAL))
    gauges = {name: (bits, MOST_DROPPED_BITS) for name, bits in _SIGNIFICANT_BITS.items()}
    return gauges | _DELAYS | dict.fromkeys(_TIMERS, (_TIMER_BITS, dropped))


def restore_order(samples: RawSamples, rounding: Rounding) -> None:
    """Where rounding took a value past its bound, as a lowest past a highest, puts it there."""
    for name, bound_name, side in _BOUNDS:
        if name in rounding and {name, bound_name} <= set(samples.dtype.names or ()):
            values, bounds = samples[name], samples[bound_name]
            lower, upper = (values, bounds)[::side]
            passed = (lower > upper) & (lower - upper <= bounds >> min(rounding[name][0], 63))
            values[passed] = bounds[passed]


def from_codes(codes: Words, rules: Words) -> Words:
    """`rules` holds the width in bytes, bits kept and most bits dropped, for each row of `codes`.

    Values with their top bit set, such as "not measured", stand for themselves.
    """
    widths, bits, most_dropped = rules.T[:, :, None]
    dropped = np.clip(codes >> (bits - _ONE), _ONE, _ONE + most_dropped) - _ONE
    values = (codes - (dropped << (bits - _ONE))) << dropped
    return np.where(codes >> (8 * widths - _ONE), codes, values)
