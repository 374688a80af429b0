"""An outage that an end's own interface or routes account for, so that no middlebox is blamed."""

import shlex
from dataclasses import dataclass

from tcpdiag.diagnosis.evidence.case import Case
from tcpdiag.model.report import Where

# Links are read about once a second.
_READING_S = 1.5


@dataclass(frozen=True)
class OwnOutage:
    where: Where
    sentence: str
    fix: str


def own_outage(case: Case, from_s: float, to_s: float) -> OwnOutage | None:
    ends: dict[Where, str] = {"sender": case.sender_name, "receiver": case.receiver_name}
    for (where, host), flow in zip(ends.items(), (case.sender, case.receiver), strict=True):
        link = flow and flow.link and flow.link.between(from_s - _READING_S, to_s + _READING_S)
        if flow and link and (link.lowest("up") == 0 or link.total("carrier_changes")):
            device = flow.facts.interface or "its interface"
            fix = f"On {host}, find what took {shlex.quote(device)} down: `journalctl -k`"
            return OwnOutage(where, f"{device} on {host} went down at that time.", fix)
        if flow and flow.samples.between(from_s, to_s).highest("unroutable"):
            fix = f"On {host}, find what removed the route or the address: `ip monitor`"
            return OwnOutage(where, f"{host} had no route to its peer at that time.", fix)
    return None
