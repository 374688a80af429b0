"""The MSS of a run that does not state it. A congestion window is a whole number of segments."""

import numpy as np

from tcpdiag.model.series import Floats

# Of jumbo frames and of Ethernet: IPv4 with and without timestamps, and IPv6 with them.
USUAL_SIZES_BYTES = (8948, 8960, 8928, 1448, 1460, 1428)
# Windows are printed to three digits.
ROUNDING_SHARE = 0.005
MOST_COINCIDENCE = 0.011


def mss_of_windows(cwnd_bytes: Floats) -> int | None:
    """The usual MSS that divides all the windows, unless chance could explain that."""
    windows = np.unique(cwnd_bytes[cwnd_bytes > 0])
    for slack_bytes in (np.full(len(windows), 0.5), windows * ROUNDING_SHARE):
        for mss_bytes in USUAL_SIZES_BYTES:
            off_bytes = np.abs(windows - np.round(windows / mss_bytes) * mss_bytes)
            chance = np.prod(np.minimum(2 * slack_bytes / mss_bytes, 1))
            # A lone window tells only as the single segment that is left after a timeout.
            tells = len(windows) > 1 or np.all(windows < 2 * mss_bytes)
            if tells and chance <= MOST_COINCIDENCE and np.all(off_bytes <= slack_bytes):
                return mss_bytes
    return None
