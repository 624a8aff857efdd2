"""Cuts a text into JSON values: one a line, or indented. A run's long lists are read an item at a time."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from halfhalt_processor.replay.spool import spooled

DECODER = json.JSONDecoder(strict=False)
"""Takes what real writers produce: NaN, raw control characters, and half of an emoji."""

_PIECE = 256 * 1024
_HEAD = 64 * 1024
_LONGEST_TOKEN = 16
_LONG_LISTS = ("calls", "batches", "steps", "messages")
_TOKEN = re.compile(r"[^\s\ufeff]")  # files that were joined with `cat` have a mark at each seam
_EXTRA = re.compile(r"[ \t]*[^\s\ufeff{]")
_HALF_A_TOKEN = re.compile(r"[\w\\.+-]*\s*")


class NotJson(ValueError):
    def __init__(self, problem: str, line: int, cut: bool = False) -> None:
        super().__init__(problem)
        self.line = line
        self.cut = cut
        """Whether it is good JSON as far as it goes."""


class Values:
    def __init__(self, text: IO[str], max_chars: int) -> None:
        """`max_chars` is the most that is parsed in one piece."""
        self.head = ""
        """How the text begins."""
        self.by_line = False
        """Whether each value must end on its line, as the first did."""
        self._text, self._max_chars = text, max_chars
        self._buffer = ""
        self._position = self._counted = self._column = 0
        self._line = 1

    @property
    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted, self._position)
        self._counted = self._position
        return self._line

    def peek(self, within_value: bool = False) -> str:
        """Moves to the next character that is not blank. Empty at the end."""
        while not (token := _TOKEN.search(self._buffer, self._position)):
            self._position = len(self._buffer.removesuffix("\n")) if within_value else len(self._buffer)
            if not self._read_more():
                return ""
        self._position = token.start()
        return token[0]

    def take(self) -> Any:
        """The value that `peek` has found. Raises NotJson or RecursionError."""
        if self.by_line and self._buffer.endswith("\n"):
            value = self._whole()
        else:
            value = dict(self._members()) if self.peek() == "{" else self._list_or_whole()
        if _EXTRA.match(self._buffer, self._position):
            raise self._error("extra data", self._position)
        return value

    def skip_line(self) -> str:
        """Returns what was at hand of it."""
        start = self._buffer.rfind("\n", 0, self._position) + 1
        skipped = self._buffer[start:].partition("\n")[0]
        while (end := self._buffer.find("\n", self._position)) < 0:
            self._position = len(self._buffer)
            if not self._read_more():
                return skipped
        self._position = end + 1
        return skipped

    def is_indented(self) -> bool:
        return self._buffer[self._position - 1 : self._position] in (" ", "\t")

    def _members(self) -> Iterator[tuple[str, Any]]:
        for _ in self._entries("}"):
            if self.peek(True) != '"':
                raise self._error("expecting property name enclosed in double quotes", self._position)
            key = self._whole()
            self._expect(":")
            self.peek(True)
            yield key, self._list_or_whole() if key in _LONG_LISTS else self._whole()

    def _list_or_whole(self) -> Any:
        if self._buffer.startswith("[", self._position):
            while not (item := _TOKEN.search(self._buffer, self._position + 1)) and self._read_more():
                pass
            if item and item[0] in "{[":
                return spooled(self._whole() for _ in self._entries("]"))
        return self._whole()

    def _entries(self, closing: str) -> Iterator[None]:
        """Stops before each entry of the list or object that begins here."""
        self._position += 1
        if self.peek(True) == closing:
            self._position += 1
            return
        yield
        while self._expect("," + closing) == ",":
            self.peek(True)
            yield

    def _expect(self, marks: str) -> str:
        if not (mark := self.peek(True)) or mark not in marks:
            raise self._error(f"expecting '{marks[0]}' delimiter", self._position)
        self._position += 1
        return mark

    def _whole(self) -> Any:
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                open_ended = error.msg.startswith("Unterminated")
                if (open_ended or self._is_near_end(error.pos)) and self._read_more():
                    continue
                problem = error.msg.removesuffix(" at").removesuffix(" starting")
                raise self._error(problem[0].lower() + problem[1:], error.pos, open_ended) from None
            except ValueError:
                raise NotJson("not valid JSON: a number has too many digits", self.line) from None
            self._check_size(end)
            # A number may go on in the next piece.
            if self._buffer.endswith("\n") or not self._is_near_end(end) or not self._read_more():
                self._position = end
                return value

    def _is_near_end(self, position: int) -> bool:
        return len(self._buffer) - position < _LONGEST_TOKEN

    def _check_size(self, end: int) -> None:
        if end - self._position > self._max_chars:
            raise NotJson(
                f"one JSON value may have {self._max_chars >> 20} MiB; write one run or span a line", self.line
            )

    def _read_more(self) -> bool:
        """Doubles what is at hand, so that parsing it again and again takes linear time. A pipe may have one line."""
        rest = len(self._buffer) - self._position
        if self.by_line and rest and self._buffer.endswith("\n"):
            return False
        self._check_size(len(self._buffer))
        pieces, size = [], 0
        while size <= min(rest, self._max_chars - rest) and (piece := self._text.readline(_PIECE)):
            pieces.append(piece)
            size += len(piece)
            if len(self.head) < _HEAD:
                self.head += piece
            if self.by_line and piece.endswith("\n"):
                break
        if pieces:
            self._line, self._column = self.line, self._column_at(self._position)
            self._buffer = "".join([self._buffer[self._position :], *pieces])
            self._position = self._counted = 0
        return bool(pieces)

    def _column_at(self, position: int) -> int:
        start = self._buffer.rfind("\n", 0, position) + 1
        return position - start + (0 if start else self._column)

    def _error(self, problem: str, position: int, open_ended: bool = False) -> NotJson:
        cut = open_ended or (problem != "extra data" and bool(_HALF_A_TOKEN.fullmatch(self._buffer, position)))
        position = min(position, len(self._buffer.removesuffix("\n")))
        line = self.line + self._buffer.count("\n", self._position, position)
        return NotJson(f"not valid JSON: {problem} at column {self._column_at(position) + 1}", line, cut)
