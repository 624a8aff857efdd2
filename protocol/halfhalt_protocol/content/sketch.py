"""Small stand-ins for a text, which can tell that another text says the same in a different order or window."""

import re
import struct
from array import array
from itertools import repeat
from typing import Any
from zlib import crc32

from halfhalt_protocol.content.text import NEWLINE, render, tokens

SKETCH_LINES = 48
_MAX_ECHOES = 8
_MIN_RANKED = 3
_MAX_ECHO_CHARS = 300
_OBJECT_ENDS = re.compile(rb"\}(?:\]|, ?\{)?")
_STRING_ENDS = re.compile(rb'"(?:, ?"(?=[^"]{0,200}+"[,\]])|\])')
_FIRST_RANK = re.compile(rb"1(?<![^\n \[]1)[.)\]] ")
_RANK = re.compile(rb"\n[ \[]{0,4}[0-9]{1,2}[.)\]] ")
_SCORE_WORDS = frozenset(b"score relevance similarity distance".split())
_SCORE = re.compile(rb"0\.[0-9]+")
_AFTER_SPACE = repeat(crc32(b" "))
"""So that a word has another hash than a line of that word alone."""
_SCRIPT_CHANGE = re.compile(rb"[\x80-\xff]+|[^\x80-\xff]+")


def line_hashes(text: bytes, said: set[bytes], ranked: bool) -> list[int]:
    """One for each distinct line, in ascending order. Items of a JSON list are lines; ranks and scores go."""
    if text.startswith((b"{", b"[")) and NEWLINE not in text:
        text = _OBJECT_ENDS.sub(b"\n", text).replace(b"[{", b"\n").replace(b"[ {", b"\n")
        if text.find(b'["') >= 0:
            text = _STRING_ENDS.sub(b"\n", text.replace(b'["', b"\n"))
    elif _FIRST_RANK.search(text, 0, 200):
        text = _RANK.sub(b"\n", b"\n" + text)
    elif NEWLINE not in text:
        text = text.replace(b"; ", b"\n").replace(b" | ", b"\n")
    if not _SCORE_WORDS.isdisjoint(said) or (ranked and text.count(b"0.") >= _MIN_RANKED):
        text = _SCORE.sub(b"", text)
    hashes = set(map(crc32, text.split(b"\n")))
    hashes.discard(0)
    return sorted(hashes)


def is_list(text: bytes) -> bool:
    return text.count(b"\n") >= _MIN_RANKED or text.find(b"[{") >= 0 or text.find(b'["') >= 0


def pack_sketch(hashes: list[int]) -> bytes:
    """Keeps the lowest hashes, so that texts which share lines tend to keep the same ones."""
    kept = hashes[:SKETCH_LINES]
    return array("H", struct.pack(f"<{len(kept)}I", *kept))[::2].tobytes()  # the low half of each


def of_words(text: bytes) -> bytes:
    """A sketch in which each word stands for a line."""
    return pack_sketch(sorted(set(map(crc32, tokens(text), _AFTER_SPACE))))


def unpack_sketch(sketch: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{min(len(sketch) // 2, SKETCH_LINES)}H", sketch)


def marked(sketch: bytes, mark: int) -> bytes:
    """A sketch that shares lines only with those that have the same mark."""
    lines = unpack_sketch(sketch)
    return struct.pack(f"<{len(lines)}H", *(line ^ mark & 0xFFFF for line in lines))


def without_echoes(text: bytes, args: Any) -> bytes:
    """Take out the arguments that a result quotes whole: as they are, in lower case, or in a URL."""
    values = list(args.values()) if isinstance(args, dict) else [args]
    quotable = [value for value in values if isinstance(value, str) and 3 <= len(value) <= _MAX_ECHO_CHARS]
    for value in sorted(quotable, reverse=True)[:_MAX_ECHOES]:
        echo = render(value)
        text = text.replace(echo, b"")
        if " " in value:
            for form in (echo.lower(), echo.replace(b" ", b"+"), echo.replace(b" ", b"%20")):
                text = text.replace(form, b"")
    return text


def cause_of(error: bytes, args: bytes) -> bytes:
    """An error's words, but for numbers, ids and those that came from the arguments."""
    if not error.isascii():
        error = b" ".join(_SCRIPT_CHANGE.findall(error))
    said = set(tokens(error)).difference(tokens(args))
    # Short words go too: long arguments hold some of them by chance, and different ones each time.
    return b" ".join(sorted(word for word in said if len(word) > 3 and (word.isalpha() or not word.isascii())))
