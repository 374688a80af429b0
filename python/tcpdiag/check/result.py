"""What `check` concludes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tcpdiag.check.facts import Facts
from tcpdiag.diagnosis.advice import commands

# The worst first. None, for what could not be read, is never taken for fine.
Status = Literal["limit", "advice", None, "ok", "not-applicable"]
STATUSES: tuple[Status, ...] = ("limit", "advice", None, "ok", "not-applicable")
RateOrigin = Literal["given", "link", "assumed", "recorded", "recorded-path", "recorded-guess"]
RttOrigin = Literal["given", "assumed", "recorded"]


@dataclass(frozen=True)
class Target:
    rate_bps: float
    rtt_s: float
    rate_origin: RateOrigin = "given"
    rtt_origin: RttOrigin = "given"

    @property
    def bdp_bytes(self) -> float:
        return self.rate_bps / 8 * self.rtt_s


@dataclass(frozen=True)
class Fix:
    """A command that is right whatever the path. One that needs thought stays in the summary."""

    command: str
    setting: tuple[str, str] | None = None  # a sysctl and its value
    machine_wide: bool = False  # it can't be run inside a network namespace


def sysctl(name: str, value: str | int, *, machine_wide: bool = False) -> Fix:
    """For a switch or an algorithm."""
    return Fix(commands.choose_sysctl(name, value), (name, str(value)), machine_wide)


def raised_limit(
    name: str, wanted: Sequence[int | None], present: Sequence[int], *, machine_wide: bool = False
) -> Fix:
    return sysctl(name, commands.raised(wanted, present), machine_wide=machine_wide)


@dataclass(frozen=True)
class Item:
    id: str
    status: Status
    summary: str
    values: dict[str, Any] = field(default_factory=dict)
    fixes: tuple[Fix, ...] = ()
    device: str | None = None
    may_limit: bool = False  # only a transfer would tell


@dataclass(frozen=True)
class Ceiling:
    """For one direction."""

    window_bytes: float | None
    buffer_bps: float | None  # one stream, were the buffer its only limit
    stream_bps: float | None  # one stream, within the link, the bus and any shaper too
    streams: int | None  # to reach the target, or as much of it as the link carries
    terabyte_s: float | None  # with one stream, and no faster than the target


@dataclass(frozen=True)
class Figures:
    send: Ceiling
    receive: Ceiling
    terabyte_s: float  # with enough streams
    loss_share: float  # the most that leaves one stream the target rate
    loss_model: str  # the congestion control that this holds for


@dataclass(frozen=True)
class Fitness:
    facts: Facts
    target: Target
    now: Figures
    tuned: Figures  # once the sysctls among the fixes are set
    items: list[Item]  # the worst first

    @property
    def fit(self) -> bool | None:
        """None where something may limit, or the buffers or the link's speed are not known."""
        if any(item.status == "limit" for item in self.items):
            return False
        if any(item.may_limit for item in self.items):
            return None
        essential = ("send-buffer", "receive-buffer", "link")
        return all(item.status for item in self.items if item.id in essential) or None

    @property
    def fixes(self) -> list[Fix]:
        return list(dict.fromkeys(fix for item in self.items for fix in item.fixes))
