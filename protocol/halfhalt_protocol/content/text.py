"""Content as bytes, and the quick ways to take it apart.

Fingerprints are made in the agent's process, so text is scanned with `translate`, `split` and patterns that begin with
a literal. `find` stands in for `in`, which first tries to read its bytes as a number and is several times slower.
Only ASCII rules apply to bytes, which also keeps the outcome the same in every version of Python.
"""

import json
import re
from collections.abc import Iterable
from string import ascii_letters, ascii_lowercase, digits
from typing import Any

import msgspec

from halfhalt_protocol.content.numbers import without_numbers as without_numbers  # the first release had it here

MARK = b"\x00"
"""Stands where something was masked."""
NEWLINE = ord("\n")
_EDGE = 200

_TOKENS = bytes(ord(chr(b).lower()) if chr(b) in ascii_letters + digits else b if b > 127 else 32 for b in range(256))
_WORDS = bytes(b if chr(b) in ascii_lowercase or b > 127 else 32 for b in _TOKENS)
_SCRIPT_ZEROS = (0x660, 0x6F0, 0x966, 0x9E6, 0xE50, 0xFF10)  # Arabic, Persian, Devanagari, Bengali, Thai, full width
_TO_ASCII = {zero + n: str(n) for zero in _SCRIPT_ZEROS for n in range(10)}
_TO_ASCII |= {0xFF08: "(", 0xFF09: ")", 0x3010: "[", 0x3011: "]", 0xFF05: "%"}
_HAS_ASCII_FORM = re.compile(f"[{''.join(map(chr, _TO_ASCII))}]")


class Vocabulary:
    """Words in several languages. Those of `anywhere` also count inside a word, for scripts without spaces or case."""

    def __init__(self, whole_words: str, anywhere: str = "", endings: str = "") -> None:
        suffixes = ["", *endings.split()]
        self._words = frozenset((word + suffix).encode() for word in whole_words.split() for suffix in suffixes)
        self._parts = [part.encode() for part in anywhere.split()]

    def found_in(self, text: bytes, said: Iterable[bytes]) -> list[bytes]:
        """`said` has the text's words."""
        found = [*self._words.intersection(said)]
        return found if text.isascii() else [*found, *filter(text.count, self._parts)]


def render(value: Any) -> bytes:
    """A copy's value as text. Structures become JSON with sorted keys.

    It is UTF-8 but for lone surrogates, which keep their own three bytes so that they stay distinct.
    """
    if isinstance(value, str):
        return value.encode("utf-8", "surrogatepass")
    try:
        return msgspec.json.encode(value, order="sorted")
    except UnicodeEncodeError:
        return render(json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":")))


def tidy(text: bytes) -> bytes:
    """One kind of digit and bracket, and one kind of line end, also inside JSON strings."""
    if not text.isascii() and _HAS_ASCII_FORM.search(decoded := text.decode("utf-8", "surrogatepass")):
        text = render(decoded.translate(_TO_ASCII))
    if text.startswith((b"{", b"[")) and ord("\\") in text:
        text = text.replace(b"\\n", b"\n")
    return text.replace(b"\r", b"").strip()


def edges(text: bytes) -> bytes:
    """The start and the end, where tools and harnesses say how a call went."""
    return text if len(text) <= 2 * _EDGE else text[:_EDGE] + b"\n" + text[-_EDGE:]


def cut(text: bytes, spans: list[tuple[int, int]]) -> bytes:
    """With a mark in place of each span. They must be in order."""
    if not spans:
        return text
    parts, position = [], 0
    for start, end in spans:
        parts.append(text[position:start])
        position = end
    parts.append(text[position:])
    return MARK.join(parts)


def words(text: bytes) -> list[bytes]:
    """In lower case, without digits."""
    return text.translate(_WORDS).split()


def spaced_words(text: bytes) -> bytes:
    """As long as `text`, with spaces in place of all but its words."""
    return text.translate(_WORDS)


def tokens(text: bytes) -> list[bytes]:
    """Words and numbers, in lower case."""
    return text.translate(_TOKENS).split()
