"""Where a transfer's time went. It is a measurement, and names no cause."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tcpdiag.model.series import Floats


class Holder(IntEnum):
    """What kept the sender from sending more."""

    APPLICATION = 0  # it had written nothing more, perhaps while it waited for its peer
    NAGLE = 1  # a partial segment waited for an ACK
    SEND_BUFFER = 2
    LOCAL_QUEUE = 3  # a pacing cap, a qdisc or the NIC
    PEER_WINDOW = 4
    RAMP = 5  # slow start
    CONGESTION_CONTROL = 6  # its window, or the pace that it chose
    RECOVERY = 7  # repairing a loss
    STALL = 8  # data was outstanding, and nothing came back
    UNOBSERVED = 9

    @property
    def id(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True, eq=False, slots=True)
class Budget:
    edges_s: Floats  # since the transfer began
    steps: Floats  # a row between each two edges, with each Holder's share of it

    @property
    def shares(self) -> dict[Holder, float]:
        """Of the whole transfer, the largest first. They sum to 1."""
        seconds = np.diff(self.edges_s) @ self.steps
        if not seconds.sum() > 0:
            return {Holder.UNOBSERVED: 1.0}
        order = np.argsort(-seconds, kind="stable")
        return {Holder(at): float(seconds[at] / seconds.sum()) for at in order if seconds[at] > 0}


UNSEEN = Budget(np.zeros(1), np.zeros((0, len(Holder))))
