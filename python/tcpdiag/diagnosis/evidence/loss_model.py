"""The rate that congestion control settles at under random loss."""

import math

_RENO_FACTOR = math.sqrt(1.5)  # Mathis et al., 1997
_CUBIC_C, _CUBIC_FACTOR = 0.4, 1.054  # RFC 9438, section 5, with beta = 0.7


def window_segments(loss_share: float, rtt_s: float, congestion_control: str | None) -> float:
    """The mean window. Cubic, the usual default, stands in for any that is not known."""
    if loss_share <= 0:
        return math.inf
    reno = _RENO_FACTOR / math.sqrt(loss_share)
    if congestion_control == "reno":
        return reno
    return max(reno, _CUBIC_FACTOR * math.pow(rtt_s / loss_share, 0.75))


def rate_bps(
    loss_share: float, rtt_s: float, mss_bytes: float, congestion_control: str | None
) -> float:
    return 8 * mss_bytes * window_segments(loss_share, rtt_s, congestion_control) / rtt_s


def climb_s(
    from_segments: float, to_segments: float, rtt_s: float, congestion_control: str | None
) -> float:
    """How long a window takes to grow so far after a loss, if it meets no other."""
    gain = max(to_segments - from_segments, 0)
    reno_s = gain * rtt_s
    return reno_s if congestion_control == "reno" else min(reno_s, math.pow(gain / _CUBIC_C, 1 / 3))
