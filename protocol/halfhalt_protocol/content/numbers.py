"""The numbers of a text. Here a word with a digit in it, such as an id, is a number too."""

import re
from itertools import islice
from string import ascii_letters, digits, hexdigits
from zlib import crc32

_MAX_IDS = 16
_SHORT = 400  # bytes
_HEX_DIGITS = hexdigits.encode() + b".,"

CLASSES = bytes(ord("0" if chr(b) in digits else "a" if chr(b) in ascii_letters else " ") for b in range(256))
"""For `translate`: each byte becomes 0 for a digit, a for a letter, or else a space."""
_ZEROS = bytes.maketrans(digits.encode(), b"0" * 10)
_ZERO = ord("0")
# Searching from the first digit is many times quicker than trying every word. Both are matched against `_ZEROS`.
_FROM_DIGIT = re.compile(rb"0[0A-Za-z]*+(?:[.,]0++)*+")
_BACK_TO_START = re.compile(rb"0[A-Za-z]++")


def has_numbers(text: bytes) -> bool:
    return _ZERO in text.translate(_ZEROS)


def without_numbers(text: bytes) -> bytes:
    """Each becomes 0."""
    zeroed = text.translate(_ZEROS)
    if _ZERO not in zeroed:
        return text
    return _BACK_TO_START.sub(b"0", _FROM_DIGIT.sub(b"0", zeroed)[::-1])[::-1]


def ids_in(text: bytes) -> list[int] | None:
    """Short hashes of its numbers, by which a call shows that it feeds on the one before. None if there are many."""
    found = list(islice(_FROM_DIGIT.finditer(text.translate(_ZEROS)), _MAX_IDS + 1))
    if len(found) > _MAX_IDS:
        return None
    start_of = text.translate(CLASSES).rfind
    return (
        [crc32(text[start_of(b" ", 0, match.start()) + 1 : match.end()]) & 0xFFFF for match in found] if found else []
    )


def form_of(text: bytes, has_many: bool) -> bytes:
    """What stays when the numbers change. A long text has words enough to be known without its hexadecimal digits."""
    return text.translate(None, _HEX_DIGITS) if has_many and len(text) > _SHORT else without_numbers(text)
