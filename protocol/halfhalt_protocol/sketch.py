"""Small stand-ins for a text, which can tell that another text says the same in a different order or window."""

import re
import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any
from zlib import crc32

from halfhalt_protocol.masking import DIGITS, tokens

SKETCH_LINES = 48
SKETCH_RANGE = 1 << 15
_MAX_ECHOES = 16
_MAX_ECHO_CHARS = 300
_RANK = re.compile(rb"\n[ \[]{0,4}[0-9]{1,2}[.)\]] ")
_SCRIPT_CHANGE = re.compile(rb"[\x80-\xff]+|[^\x80-\xff]+")


def line_hashes(text: bytes) -> list[int]:
    """One for each distinct line, in ascending order. An item of a JSON list is a line, and its rank does not count."""
    if b"}," in text:
        text = text.replace(b"},", b"\n").replace(b"[{", b"\n{").replace(b"}]", b"\n").replace(b"\n {", b"\n{")
    if b"1. " in text[:200] or b"1] " in text[:200] or b"1) " in text[:200]:
        text = _RANK.sub(b"\n", b"\n" + text)
    hashes = set(map(crc32, text.split(b"\n")))
    hashes.discard(0)
    return sorted(hashes)


def pack_sketch(hashes: list[int]) -> bytes:
    """Keeps the lowest hashes, so that texts which share lines tend to keep the same ones."""
    kept = hashes[:SKETCH_LINES]
    return struct.pack(f"<{len(kept)}H", *[line % SKETCH_RANGE for line in kept])


def unpack_sketch(sketch: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{min(len(sketch) // 2, SKETCH_LINES)}H", sketch)


def without_echoes(text: bytes, args: Any) -> bytes:
    """Take out the arguments that a result quotes whole."""
    for value in islice(_strings(args), _MAX_ECHOES):
        if 3 <= len(value) <= _MAX_ECHO_CHARS:
            text = text.replace(value.encode("utf-8", "replace"), b"")
    return text


def cause_of(error: bytes, args: bytes) -> bytes:
    """An error's words, but for numbers, ids and those that came from the arguments."""
    if not error.isascii():
        error = b" ".join(_SCRIPT_CHANGE.findall(error))
    said = set(tokens(error)).difference(tokens(args))
    # Short words go too: long arguments hold some of them by chance, and different ones each time.
    return b" ".join(sorted(word for word in said if len(word) > 3 and word.translate(None, DIGITS) == word))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [value[key] for key in sorted(value)] if isinstance(value, dict) else value:
            yield from _strings(item)
