"""Waits that Nagle's rule caused, as bpf/nagle.h defines them and as far as packets show."""

# A held segment leaves in the same breath as the ACK that frees it. No application is that prompt.
PROMPT_S = 0.001
PROMPT_SHARE = 0.25  # of the wait


class NagleWaits:
    """A short segment, an ACK of it, at once another short one, and then only the peer's answer.

    A sender that writes on instead lost nothing by the wait.
    """

    __slots__ = ("_freed_s", "_held_s", "_waited_s")

    def __init__(self) -> None:
        self._freed_s = self._held_s = self._waited_s = 0.0

    def short_segment_acked(self, time_s: float, sent_s: float) -> None:
        self._freed_s, self._held_s = time_s, time_s - sent_s

    def sent(self, time_s: float, is_short: bool) -> None:
        is_prompt = time_s - self._freed_s < min(PROMPT_SHARE * self._held_s, PROMPT_S)
        self._waited_s = self._held_s if is_short and is_prompt else 0.0
        self._held_s = 0.0

    def answered(self) -> float:
        """The peer sent data. Returns the wait that this proves, in seconds."""
        waited_s, self._waited_s, self._held_s = self._waited_s, 0.0, 0.0
        return waited_s
