"""Split text into JSON documents and the plain lines around them."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tcpdiag.formats import limits
from tcpdiag.model.errors import InputError

BLOCK_CHARS = 1 << 16
# A decoder that stops this near the end of the text may only lack the rest of a number or word.
LONGEST_TOKEN = 64
# iperf3's "start" object lists up to 256 connections.
LONGEST_START = 100_000

_OPENING = re.compile(rf'\{{\s{{0,64}}"[^"\n]{{0,40}}"\s?:|\[{{{limits.MOST_NESTING + 1}}}')
_NEW_DOCUMENT = re.compile(r'^\{(?=\s*"(?:start|event)")', re.MULTILINE)
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[][{}]', re.DOTALL)
# Old iperf3 prints these as C does, which is not JSON.
_NOT_A_NUMBER = re.compile(r"(?<=:\s)-?(?:nan|inf)\b")
_START = re.compile(r'\{\s*"start"\s*:\s*(?=\{)')
_INTERVALS = re.compile(r'\s*,\s*"intervals"\s*:\s*\[\s*')
_NEXT_INTERVAL = re.compile(r"\s*(?:,\s*)?(?=\{)")
_NEXT_KEY = re.compile(r'\s*,\s*"([^"\\]{0,64})"\s*:\s*')
_END_OF_ARRAY, _END_OF_OBJECT = re.compile(r"\s*\]"), re.compile(r"\s*\}")
_DECODER = json.JSONDecoder(strict=False)  # mail wraps long strings


@dataclass(frozen=True)
class Document:
    value: Any
    whole: bool = True  # or else the intact start of one that is cut or corrupted


@dataclass(frozen=True)
class Streamed:
    """iperf3's document, which may be of any length. `rest` reads on in the file: each
    ("interval", object), then the other keys with their values."""

    start: dict[str, Any]
    rest: Iterator[tuple[str, Any]]


class Scanner:
    """`read(count)` gives up to that many characters, and none at the end."""

    def __init__(self, read: Callable[[int], str]) -> None:
        self._read = read
        self._text = ""
        self._position = 0
        self._broken_documents = 0
        self._depth = 0  # of streamed documents
        self._is_broken = False  # the one that is being streamed

    def __iter__(self) -> Iterator[str | Document]:
        while True:
            while opening := _OPENING.search(self._text, self._position):
                yield from self._lines(opening.start())
                if streamed := self._streamed():
                    yield from self._drained(streamed)
                else:
                    yield self._document()
            # The last characters wait for the next block, since they may open a document.
            settled = len(self._text) - 2 * LONGEST_TOKEN
            yield from self._lines(self._text.rfind("\n", self._position, max(settled, 0)))
            _check_line(len(self._text) - self._position - 2 * LONGEST_TOKEN)
            if not self._extend(BLOCK_CHARS):
                yield from self._lines(len(self._text))
                return

    def _extend(self, count: int) -> bool:
        more = self._read(count)
        self._text = self._text[self._position :] + more
        self._position = 0
        return bool(more)

    def _lines(self, end: int) -> Iterator[str]:
        if end <= self._position:
            return
        lines = self._text[self._position : end].split("\n")
        self._position = end
        _check_line(max(map(len, lines)))
        yield from filter(str.strip, lines)

    def _look_ahead(self) -> None:
        while len(self._text) - self._position < LONGEST_START and self._extend(BLOCK_CHARS):
            pass

    def _skip(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self._look_ahead()
        if found := pattern.match(self._text, self._position):
            self._position = found.end()
        return found

    def _streamed(self) -> Streamed | None:
        self._look_ahead()
        if not (opening := _START.match(self._text, self._position)):
            return None
        try:
            start, end = _decode(self._text, opening.end())
        except json.JSONDecodeError:
            return None
        if not (intervals := _INTERVALS.match(self._text, end)):
            return None
        self._position = intervals.end()
        return Streamed(start, self._rest())

    def _drained(self, streamed: Streamed) -> Iterator[Document]:
        self._is_broken = False
        yield Document(streamed)
        deque(streamed.rest, maxlen=0)
        if self._is_broken:
            yield Document(None, whole=False)

    def _rest(self) -> Iterator[tuple[str, Any]]:
        self._depth += 1
        if self._depth > limits.MOST_NESTING:
            raise _too_deep()
        # A run that was killed may be followed at once by the next one.
        while self._skip(_NEXT_INTERVAL) and not _START.match(self._text, self._position):
            yield "interval", self._value()
            if self._is_broken:
                break
        self._is_broken = self._is_broken or not self._skip(_END_OF_ARRAY)
        while not self._is_broken and (key := self._skip(_NEXT_KEY)):
            if key[1] == "server_output_json" and (inner := self._streamed()):
                yield key[1], inner
                deque(inner.rest, maxlen=0)
            elif (value := self._value()) is not None:
                yield key[1], value
        self._is_broken = self._is_broken or not self._skip(_END_OF_OBJECT)
        self._depth -= 1

    def _value(self) -> Any:
        document = self._document()
        self._is_broken = not document.whole
        return document.value

    def _document(self) -> Document:
        while True:
            try:
                value, self._position = _decode(self._text, self._position)
                return Document(value)
            except json.JSONDecodeError as error:
                if _NOT_A_NUMBER.match(self._text, error.pos):
                    self._text = _NOT_A_NUMBER.sub("null", self._text[self._position :])
                    self._position = 0
                    continue
                size = len(self._text) - self._position
                intact = error.pos - self._position
                if size - intact < LONGEST_TOKEN or error.msg.startswith("Unterminated"):
                    limits.check_size(size, limits.MOST_JSON_BYTES, "one JSON document")
                    room = limits.MOST_JSON_BYTES + 1 - size
                    if self._extend(min(max(3 * size, BLOCK_CHARS), room)):
                        continue
                return self._salvage(self._position + intact)

    def _salvage(self, end: int) -> Document:
        self._broken_documents += 1
        if self._broken_documents > limits.MOST_BROKEN_DOCUMENTS:
            raise InputError(
                f"more than {limits.MOST_BROKEN_DOCUMENTS:,} broken JSON documents, which is the "
                "limit; keep only the tool's own output"
            )
        start = self._position
        following = _NEW_DOCUMENT.search(self._text, start + 1, end + LONGEST_TOKEN)
        self._position = following.start() if following else max(end, start + 1)
        closed = _closed(self._text[start : min(end, self._position)])
        try:
            return Document(_decode(closed, 0)[0], whole=False)
        except json.JSONDecodeError:
            return Document(None, whole=False)


def _check_line(length: int) -> None:
    if length > limits.MOST_LINE_BYTES:
        raise InputError(
            f"a line is longer than {limits.MOST_LINE_BYTES:,} characters, which is the limit; "
            "no tool that tcpdiag reads prints such lines"
        )


def _too_deep() -> InputError:
    return InputError(
        f"JSON is nested more than {limits.MOST_NESTING} levels deep, which is the limit; "
        "give the tool's own output"
    )


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise _too_deep() from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise InputError("a JSON number has thousands of digits; the file is corrupt") from None
    level = [value] if type(value) in (dict, list) else []
    for _ in range(limits.MOST_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return value, end
    raise _too_deep()


def _closed(start_of_document: str) -> str:
    """The text up to its last complete object or array, with what is open there closed."""
    closers = ""
    end, closers_at_end = 0, ""
    for token in _STRING_OR_BRACKET.finditer(start_of_document):
        if token[0] in "{[":
            closers = ("}" if token[0] == "{" else "]") + closers
            if len(closers) > limits.MOST_NESTING:
                raise _too_deep()
        elif token[0] in "}]":
            closers = closers[1:]
            end, closers_at_end = token.end(), closers
    return start_of_document[:end] + closers_at_end
