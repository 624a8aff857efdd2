"""Tokens that look like chance, as opposed to words, paths, identifiers and the usual hashes."""

import re
from collections.abc import Iterator
from itertools import pairwise, product
from string import ascii_lowercase, ascii_uppercase, digits

_MIN_CHARS = 20  # letters and digits
_MIN_WORD = 3
_MIN_HEX = 32
_GIT_HASH = 40
_MIN_CHANGES = 2
_CHARS_PER_POINT = 4  # chance scores about 0.8 for each character, and an identifier about -0.5

# Each letter with those that commonly follow it in English and in code.
_FOLLOWERS = (
    "abcdfgiklmnprstuvwxy baeilorsu cacehiklorstuy dabdeilorsu eabcdefghilmnopqrstuvwxy faefilortu gaeghilnorsu "
    "haeiortu iabcdefglmnoprstvxz jeou kaeis ladeilopstuy mabeilmopsu nacdefgiklnopstuvy oabcdfgiklmnoprstuvwx "
    "paehiloprstuy qu racdefgiklmnoprstuvy sacehiklmopstuwy tacdefhilmnoprstuwy uabcdegilmnprst vaeio waehinors "
    "xeipt yceilmnpst zaei"
)
_COMMON = {letters[0] + follower for letters in _FOLLOWERS.split() for follower in letters[1:]}


def _points(a: str, b: str) -> int:
    if a == b or (a + b).isdigit():
        return 0
    if a.isdigit() or b.isdigit() or (a.islower() and b.isupper()):
        return 1
    return -1 if (a + b).lower() in _COMMON else 2


_ALPHABET = ascii_lowercase + ascii_uppercase + digits
_POINTS = {(ord(a), ord(b)): _points(a, b) for a, b in product(_ALPHABET, repeat=2)}
_JOINERS = "+/_.~!@#$%^&*-"
_IN_TOKEN = bytes(ord("x" if chr(b) in _ALPHABET + _JOINERS else " ") for b in range(256))
_CLASSES = bytes.maketrans(_ALPHABET.encode(), b"a" * 26 + b"A" * 26 + b"0" * 10)
_TOKEN = re.compile(b"x" * _MIN_CHARS + b"+")
_PART = re.compile(rb"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[A-Za-z0-9]+")
_HEX = re.compile(rb"(?:0x)?([0-9a-fA-F-]{7,})")
_DIGEST_LABEL = re.compile(rb"(?i)(?:commit|sha-?\d*|md5|hash|digest|sum|etag|(?:\b|_)id)\W{1,6}$")


def random_tokens(text: bytes, within: int) -> Iterator[tuple[int, int]]:
    for token in _TOKEN.finditer(text.translate(_IN_TOKEN)):
        if token.start() > within:
            return
        # Most are paths or dotted names, which this passes over quickly.
        classes = text[token.start() : token.end()].translate(_CLASSES)
        changes = classes.count(b"aA") + classes.count(b"0a") + classes.count(b"0A")
        if changes >= _MIN_CHANGES or classes.lower().replace(b"0", b"a").find(b"a" * _MIN_CHARS) >= 0:
            yield from _random_stretches(text, *token.span())


def _random_stretches(text: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A stretch is the parts of a token between its words and hashes."""
    chars = score = first = last = 0
    for part in _PART.finditer(text, start, end):
        hexadecimal = _HEX.fullmatch(part[0])
        points = 0 if hexadecimal else sum(map(_POINTS.__getitem__, pairwise(part[0])))
        if hexadecimal or _is_word(part[0], points):
            if _is_random(chars, score):
                yield first, last
            if hexadecimal and _is_hex_key(text, hexadecimal[1], *part.span()):
                yield part.span()
            chars = score = 0
        else:
            if not chars:
                first, last = part.span()
            if not (len(part[0]) < _MIN_WORD and part[0].isalpha() and part[0].islower()):  # as an ending may be: .py
                last = part.end()
            chars, score = chars + len(part[0]), score + points
    if _is_random(chars, score):
        yield first, last


def _is_word(part: bytes, points: int) -> bool:
    """Also several words in camel case."""
    plain = part.isalpha() and (part[1:].islower() or part.isupper())
    return len(part) >= _MIN_WORD and (
        points < 0 if plain else len(part) >= 8 and points * _CHARS_PER_POINT <= -len(part)
    )


def _is_random(chars: int, score: int) -> bool:
    return chars >= _MIN_CHARS and score * _CHARS_PER_POINT >= chars


def _is_hex_key(text: bytes, value: bytes, start: int, end: int) -> bool:
    """Nothing tells a key from a hash but its length, a label, or the two spaces that `sha256sum` prints."""
    if len(value) < _MIN_HEX or len(value) == _GIT_HASH or b"-" in value or value.isdigit() or value.isalpha():
        return False
    return not (_DIGEST_LABEL.search(text[max(start - 16, 0) : start]) or text.startswith(b"  ", end))
