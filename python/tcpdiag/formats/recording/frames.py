"""The outer layer of a recording: checksummed frames that can be found again after damage."""

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import BinaryIO, NamedTuple

from tcpdiag.model.errors import InputError

MAGIC = b"\x89tcpdiag\r\n\x1a\n"
MARKER = b"\xf7tdF"
VERSION = 2
MOST_PAYLOAD_BYTES = 32 << 20

_HEAD = struct.Struct("<4sBBIII")  # marker, version, kind, number, payload length, payload CRC
_CRC = struct.Struct("<I")
HEAD_BYTES = _HEAD.size + _CRC.size
_FIRST_READ_BYTES, _READ_BYTES = 1 << 14, 1 << 20  # some callers want only the header
_MOST_FALSE_STARTS = 200_000  # more than two days' worth of frames


class FrameKind(IntEnum):
    FACTS = 1  # the header, and facts repeated in case their first copy is damaged
    BATCH = 2
    SUMMARY = 3  # stands in for a run of batches
    END = 4  # like FACTS, and the last frame
    PADDING = 5  # keeps a file that compresses very well from looking like a bomb
    CARRIED = 6  # the flows that were open when this file of a history began
    GAPS = 7


class Frame(NamedTuple):
    kind: int
    number: int  # counts from 0
    payload: bytes


def is_recording(head: bytes) -> bool:
    """Either the magic or the first frame's marker will do, since one may be damaged."""
    return head.startswith(MAGIC) or head.startswith(MARKER, len(MAGIC))


def find_frame(data: bytes) -> int | None:
    """Where the first frame with an intact head begins."""
    at = -1
    while 0 <= (at := data.find(MARKER, at + 1)) <= len(data) - HEAD_BYTES:
        if _is_head(data, at):
            return at
    return None


def _is_head(data: bytes, at: int) -> bool:
    (crc,) = _CRC.unpack_from(data, at + _HEAD.size)
    return data.startswith(MARKER, at) and zlib.crc32(data[at : at + _HEAD.size]) == int(crc)


def pack_frame(frame: Frame, version: int = VERSION) -> bytes:
    kind, number, payload = frame
    head = _HEAD.pack(MARKER, version, kind, number, len(payload), zlib.crc32(payload))
    return head + _CRC.pack(zlib.crc32(head)) + payload


class FrameScanner:
    """Yields the intact frames of a stream, in order, and notes what lay between them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._buffer = b""
        self._at = 0
        self._exhausted = False
        self._rescanned_bytes = 0
        self.read_bytes = 0
        self._has(len(MAGIC) + len(MARKER))
        if not is_recording(self._buffer):
            raise InputError("not a tcpdiag recording. Make one with `tcpdiag record -o FILE`.")
        self.damaged = not self._buffer.startswith(MAGIC)
        self._at = len(MAGIC)

    def __iter__(self) -> Iterator[Frame]:
        expected = false_starts = 0
        while self._has(HEAD_BYTES) and false_starts < _MOST_FALSE_STARTS:
            frame = self._take_frame()
            if frame is None:
                self.damaged = True
                false_starts += 1
                continue
            self.damaged |= frame.number != expected
            if frame.number >= expected:
                expected = frame.number + 1
                yield frame
            elif frame.number == 0:
                raise InputError(
                    "holds two recordings joined together. Give each as a file of its own."
                )
        self.damaged |= self._at < len(self._buffer)

    def _take_frame(self) -> Frame | None:
        _, version, kind, number, length, crc = _HEAD.unpack_from(self._buffer, self._at)
        if _is_head(self._buffer, self._at):
            if version > VERSION:
                raise InputError(
                    f"recorded in format {version}, which is newer than this tcpdiag reads "
                    f"({VERSION}). Upgrade tcpdiag."
                )
            if length <= MOST_PAYLOAD_BYTES:
                whole = self._has(HEAD_BYTES + length)
                payload = self._buffer[self._at + HEAD_BYTES : self._at + HEAD_BYTES + length]
                if whole and zlib.crc32(payload) == crc:
                    self._at += HEAD_BYTES + length
                    return Frame(kind, number, payload)
                # Bytes may be missing, so the next frame may start inside this one. Searching
                # every bad frame would let overlapping heads cost quadratic time.
                self._rescanned_bytes += len(payload)
                if self._rescanned_bytes > 2 * self.read_bytes:
                    self._at += len(payload)
        found = self._buffer.find(MARKER, self._at + 1)
        self._at = found if found >= 0 else max(len(self._buffer) - len(MARKER), self._at + 1)
        return None

    def _has(self, count: int) -> bool:
        missing = count - (len(self._buffer) - self._at)
        if missing > 0 and not self._exhausted:
            parts = [self._buffer[self._at :]]
            while missing > 0 and not self._exhausted:
                parts.append(self._file.read(_READ_BYTES if self.read_bytes else _FIRST_READ_BYTES))
                self._exhausted = not parts[-1]
                self.read_bytes += len(parts[-1])
                missing -= len(parts[-1])
            self._buffer, self._at = b"".join(parts), 0
        return missing <= 0
