"""Finds the secrets in a text: by their names, by their forms, by their randomness, and by their values.

The Go client has the same rules, and `tests/protocol/secrets.json` holds the two together. So the text is read as
bytes, and patterns keep to what Go's have. Every one takes linear time: a run that may fail once read is bounded.
"""

import re
import sys
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence

from halfhalt_protocol.content.secrets.forms import formed_secrets
from halfhalt_protocol.content.secrets.names import is_secret_variable, named_secrets
from halfhalt_protocol.content.secrets.randomness import random_tokens

_MAX_LAYERS = 4  # the text, and what it says with up to three layers of escapes undone
_MIN_KNOWN = 6  # a shorter value would be found in ordinary text
_KNOWN_BY = 48  # bytes, so that a long value is recognised where the text is cut inside it
_ESCAPE = re.compile(rb"""\\(?:u[0-9a-fA-F]{4}|["'\\/nrt])|%[0-9a-fA-F]{2}|&(?:amp|quot);""")
_BACKSLASH, _PERCENT, _AMPERSAND = b"\\%&"
_ESCAPED = {rb"\n": b"\n", rb"\r": b"\r", rb"\t": b"\t", b"&amp;": b"&", b"&quot;": b'"'}


def find_secrets(
    text: bytes, known: Sequence[bytes] = (), *, guess: bool = True, within: int = sys.maxsize
) -> list[tuple[int, int]]:
    """Their spans, in order and apart. Without `guess`, randomness alone makes no secret.

    One that begins after the first `within` bytes may be missed. The text beyond them only helps to recognise the rest.
    """
    merged: list[tuple[int, int]] = []
    for start, end in sorted(_find(text, known, guess, min(within, len(text)), _MAX_LAYERS)):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def secrets_among(variables: Mapping[str, str]) -> list[bytes]:
    """The values of the variables that are named as secrets, and the secrets inside others, such as a URL's."""
    found = []
    for name, text in variables.items():
        value = text.strip().encode("utf-8", "replace")
        found += [value[start:end] for start, end in find_secrets(value, guess=False)]
        if is_secret_variable(name.encode("utf-8", "replace"), value):
            found += [value, value.replace(b" ", b"+")]  # as a form is encoded
    found += [_ESCAPE.sub(_unescape, value) for value in found]
    return [value for value in dict.fromkeys(found) if len(value) >= _MIN_KNOWN]


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """Of the start that two texts have in common."""
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _find(text: bytes, known: Sequence[bytes], guess: bool, within: int, layers: int) -> list[tuple[int, int]]:
    lower = text.lower()
    spans = [*named_secrets(text, lower, within), *formed_secrets(text, lower, within)]
    if known:
        spans += _known_secrets(text, known)
    may_have_escapes = _BACKSLASH in text or _PERCENT in text or _AMPERSAND in text
    plain = _ESCAPE.sub(_unescape, text) if may_have_escapes and layers > 1 else text
    if len(plain) == len(text):
        return [*spans, *random_tokens(text, within)] if guess else spans
    inner = _find(plain, known, guess, within, layers - 1)  # undoing an escape moves nothing further from the start
    return spans + _before_unescaping(text, inner) if inner else spans


def _known_secrets(text: bytes, known: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    for value in known:
        end = 0
        while (start := text.find(value[:_KNOWN_BY], end)) >= 0:
            end = start + shared_length(value, text[start : start + len(value)])
            yield start, end


def _unescape(match: re.Match[bytes]) -> bytes:
    escape = match[0]
    if escape.startswith(b"%"):
        return bytes([int(escape[1:], 16)])
    if escape.startswith(rb"\u"):
        return chr(int(escape[2:], 16)).encode("utf-8", "replace")
    return _ESCAPED.get(escape, escape[1:])


def _before_unescaping(text: bytes, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Where the spans of the unescaped text lie in `text`."""
    ends, shifts = [0], [0]
    for match in _ESCAPE.finditer(text):
        shifts.append(shifts[-1] + len(match[0]) - len(_unescape(match)))
        ends.append(match.end() - shifts[-1])

    def place(offset: int) -> int:
        return offset + shifts[bisect_right(ends, offset) - 1]

    return [(place(start), place(end)) for start, end in spans]
