"""The time budget in words."""

from tcpdiag.model.budget import Holder
from tcpdiag.model.report import Diagnosis

NAMES = {
    Holder.APPLICATION: "application (nothing to send)",
    Holder.NAGLE: "Nagle's algorithm",
    Holder.SEND_BUFFER: "send buffer",
    Holder.LOCAL_QUEUE: "pacing cap or local queue",
    Holder.PEER_WINDOW: "receiver's window",
    Holder.RAMP: "slow start",
    Holder.CONGESTION_CONTROL: "congestion control",
    Holder.RECOVERY: "loss recovery",
    Holder.STALL: "stalls (no ACKs)",
    Holder.UNOBSERVED: "not seen",
}
LEAST_SHARE = 0.01  # a smaller one is left to JSON


def notable_shares(diagnosis: Diagnosis) -> dict[Holder, float]:
    """The largest first, and what was not seen last. Empty where nothing was."""
    shares = {h: share for h, share in diagnosis.budget.shares.items() if share >= LEAST_SHARE}
    unseen = shares.pop(Holder.UNOBSERVED, None)
    return shares | {Holder.UNOBSERVED: unseen} if shares and unseen else shares


def lead(diagnosis: Diagnosis) -> str:
    return "Time limited by: " if diagnosis.transfer.seconds else "At that instant, limited by: "


def parts(diagnosis: Diagnosis) -> list[str]:
    """Such as "receiver's window 97%". An instant has no time to share out."""
    shares = notable_shares(diagnosis)
    if not diagnosis.transfer.seconds:
        return [NAMES[holder] for holder in shares if holder is not Holder.UNOBSERVED]
    return [f"{NAMES[holder]} {share:.0%}" for holder, share in shares.items()]
