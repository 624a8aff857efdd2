"""Notices a reply that has fallen into repeating itself. The Go client's `repetition.go` must agree.

Such a reply is one *unit* of text again and again, byte for byte but for the numbers of its list items. So is a matrix
of zeros, or the end of a song. What the unit looks like therefore decides how long it may go on: see `_allowance`.
"""

import math
import re
import unicodedata

_KIB = 1024
_BLOCK = 128
_WINDOW = 8 * _KIB
"""The longest unit."""
_LINE_START = 48
"""A block never ends this soon after a line break, so the patterns for a line's start see all of it."""
_FENCE = re.compile(rb"\n[ \t]{0,8}(?:```|~~~)")
_ITEM = re.compile(rb"(\n[ \t*#-]{0,8}(?:[A-Za-z]{1,16} )?)([0-9]{1,6})([.):*][ *\n])")
_NUMBER = "\x01"
"""Stands for the number of an item."""

# Bytes that may repeat, besides three copies of the unit.
_PROSE = 1 * _KIB
_STANZAS = 3 * _KIB // 2
_ITEMS = 2 * _KIB
_ONE_LINE = 3 * _KIB
_CODE = _FILLER = 8 * _KIB
_SECTIONS = 16 * _KIB
_DATA = 64 * _KIB

_SHORT_LINE = 48
_SHORT_SECTION = 100
_SHORT_FILLER = 4
_FEW_LINES = 3
_MANY_COPIES = 160  # of one short line; people ask for a hundred or so

_SIGN_OF_DATA = re.compile(
    r"""[|{}<>=_\\\t]|["'][,:]|[A-Za-z][,;/][A-Za-z0-9]|\.\.\.\r?\n"""
    r"|\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL)\b|(?i:warning|error):"
    r"|(?i:\b(?:null|none|nil|nan|true|false)[^A-Za-z]+(?:null|none|nil|nan|true|false)\b)",
    re.ASCII,
)
_SENTENCE_END = re.compile(r"""[.?!]["'*)]*\s|[。\uff1f\uff01।]""", re.ASCII)


class Repetition:
    """Takes a reply piece by piece, in bounded memory. Its answer does not depend on where the pieces are cut."""

    def __init__(self) -> None:
        self.unit: str | None = None
        """The text that repeats, once it has gone on for too long."""
        self._pending = b"\n"
        self._window = b""
        self._in_code = False
        self._period = self._streak = 0
        """The last `_streak` bytes are the same as those `_period` bytes before them."""
        self._numbers: set[bytes] = set()
        self._allowed = 0.0
        """0 until the unit has been looked at."""

    def feed(self, text: str) -> bool:
        """Whether the reply so far has fallen into repeating itself."""
        if self.unit is None:
            pending, start = self._pending + text.encode("utf-8", "surrogatepass"), 0
            while (end := start + _BLOCK) <= len(pending) and self.unit is None:
                if (line := pending.rfind(b"\n", end - _LINE_START, end)) >= 0:
                    end = line
                self._read(pending[start:end])
                start = end
            self._pending = pending[start:] if self.unit is None else b""
        return self.unit is not None

    def _read(self, block: bytes) -> None:
        items = []
        if b"\n" in block:
            self._in_code ^= len(_FENCE.findall(block)) % 2 == 1
            if items := _ITEM.findall(block):
                block = _ITEM.sub(b"\\1\x01\\3", block)
        window = self._window = self._window[-_WINDOW:] + block
        if not (self._period and window.endswith(block, 0, -self._period)):
            earlier = window.rfind(block, 0, -1)
            self._period = 0 if earlier < 0 else len(window) - len(block) - earlier
            self._streak, self._allowed, self._numbers = 0, 0.0, set()
            if earlier < 0:
                return
        self._streak += len(block)
        excess = self._streak - 2 * self._period
        if not self._allowed:
            self._numbers.update(number for _, number, _ in items)
            if excess < _PROSE:
                return
            unit = self._unit()
            self._allowed = _allowance(unit, len(self._numbers) > unit.count(_NUMBER), self._in_code)
        if excess >= self._allowed:
            self.unit = self._unit().replace(_NUMBER, "1")

    def _unit(self) -> str:
        """From the start of a line or a sentence, if it has one."""
        unit = self._window[-self._period :]
        if line := unit.find(b"\n") + 1:
            start = line
        elif (sentence := unit.find(b". ")) >= 0:
            start = sentence + 2
        else:
            start = next((place for place, byte in enumerate(unit) if byte & 0xC0 != 0x80), 0)  # of a character
        return (unit[start:] + unit[:start]).decode("utf-8", "ignore")


def _allowance(unit: str, counts: bool, in_code: bool) -> float:
    """The more likely a healthy reply is to repeat such a unit, the more. `counts` says that its items count on."""
    size = len(unit.encode())
    letters = [unicodedata.category(character)[0] in "LM" for character in unit]
    if not any(letters):
        is_filler = len(unit) <= _SHORT_FILLER and not re.search(r"""[0-9\x01"',|\[\]{}]""", unit)
        return _FILLER if is_filler else math.inf
    has_fence = "```" in unit
    is_prose = has_fence or (not (in_code and "\n" in unit) and _reads_as_prose(unit, letters))
    lines = [line for line in unit.split("\n") if line.strip(" \t\r")]
    is_verse = "\n" in unit and size <= _SHORT_LINE * len(lines)
    if counts:
        # "Day 12" or "Row 12" says something new each time, and so may a short answer to question 12.
        if re.search(f"[A-Za-z] {_NUMBER}", unit):
            return _SECTIONS if is_prose and size > _SHORT_SECTION else math.inf
        return _ITEMS if is_prose and not is_verse else math.inf
    if not is_prose:
        return _CODE if in_code and "(" in unit and len(set(lines)) >= _FEW_LINES else _DATA
    if is_verse or has_fence:
        return _STANZAS if len(set(lines)) > 1 else min(_ONE_LINE, max(_PROSE, _MANY_COPIES * size))
    return _PROSE


def _reads_as_prose(unit: str, letters: list[bool]) -> bool:
    twice = unit * 2
    spaces = sum(map(unit.count, " \r\n"))
    has_words = any(map(all, zip(letters, letters[1:] + letters[:1], strict=True))) and (spaces or not unit.isascii())
    if not has_words or 2 * sum(letters) < len(unit) or _SIGN_OF_DATA.search(twice):
        return False
    return bool(_SENTENCE_END.search(twice)) or not re.search("[0-9:;]", unit)


def repeats_itself(text: str) -> bool:
    """For a whole reply."""
    return len(text) > _PROSE // 4 and Repetition().feed(text)
