"""Which sockets are subflows of one MPTCP connection."""

import numpy as np
from numpy.typing import NDArray

from tcpdiag.capture.sock_diag.samples import Flags
from tcpdiag.capture.sock_diag.wire import Sockets


def mark_by_inode(sockets: Sockets) -> None:
    """Most kernels give the token only with CAP_NET_ADMIN, but subflows alone share an inode."""
    inodes = np.sort(sockets["inode"])
    shared = inodes[1:][(inodes[1:] == inodes[:-1]) & (inodes[1:] != 0)]
    for inode in np.unique(shared).tolist() if not sockets["mptcp_token"].any() else ():
        places = np.flatnonzero(sockets["inode"] == inode)
        if np.ptp(sockets["cookie"][places]):  # a dump can give one socket twice
            sockets["mptcp_token"][places] = inode


def follow_chosen(sockets: Sockets, is_chosen: Flags, known: Sockets) -> Flags:
    """Those that go with a first subflow that is chosen now, or is known."""
    tokens = sockets["mptcp_token"]
    known_subflows = known["mptcp_token"] != 0
    if not (known_subflows.any() or tokens.any()):
        return np.zeros(len(sockets), bool)
    is_first = known["is_later_subflow"] == 0
    firsts = [
        tokens[is_chosen & (sockets["is_later_subflow"] == 0)],
        known["mptcp_token"][is_first],
    ]
    follows: Flags = (tokens != 0) & np.isin(tokens, np.concatenate(firsts))
    # Word of a closing has no token.
    return follows | np.isin(sockets["cookie"], known["cookie"][known_subflows])


def siblings(sockets: Sockets, places: NDArray[np.intp], among: Flags) -> list[tuple[int, int]]:
    """Those of the places that have a subflow of their connection `among`, each with its place."""
    tokens = sockets["mptcp_token"]
    others = np.flatnonzero(among & (tokens != 0))
    by_token = dict(zip(tokens[others].tolist(), others.tolist(), strict=True))
    subflows = places[np.isin(tokens[places], tokens[others])].tolist()
    return [(place, by_token[int(tokens[place])]) for place in subflows]
