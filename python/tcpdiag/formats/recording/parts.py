"""A history is a folder of recordings that follow one another. Each is one of its parts."""

import re
import time
import zlib
from dataclasses import dataclass

from tcpdiag.model.batch import CaptureHeader

HISTORY_ID = "[0-9a-f]{8}"
PART_NAME = re.compile(rf"tcpdiag-({HISTORY_ID})-([0-9]{{6,18}})-[0-9]{{8}}T[0-9]{{6}}Z\.rec")

MARK = ".tcpdiag-history"  # the recorder's own notes, beside the parts


@dataclass(frozen=True)
class Part:
    """Where a file belongs. Its times and running totals are those of its whole capture."""

    history: str
    number: int  # rises by one from file to file, whatever the clock does
    boot: str
    epoch_s: float  # CLOCK_MONOTONIC at the capture's time 0
    from_s: float = 0.0  # this and the rest, when the file began
    lost_events: int = 0
    withheld_samples: int = 0

    @classmethod
    def implied_by(cls, header: CaptureHeader) -> "Part":
        """Of a single recording, which gets a second part if it is taken from its recorder."""
        return cls(f"{zlib.crc32(repr(float(header.started_at)).encode()):08x}", 1, "", 0.0)

    @property
    def capture(self) -> tuple[str, float]:
        return self.boot, self.epoch_s

    def file_name(self, unix_time: float) -> str:
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(unix_time))
        return f"tcpdiag-{self.history}-{self.number:06}-{date}.rec"
