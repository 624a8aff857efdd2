"""Text that may leave the agent: short, and with secrets masked."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from halfhalt_protocol.content.secrets import find_secrets, shared_length
from halfhalt_protocol.limits import MAX_NAME_CHARS

MASK = "***"
# A secret that begins inside the preview must be seen whole enough to be recognised.
_LOOK_AHEAD = 200


class Masking(NamedTuple):
    """What a process adds to the built-in rules."""

    known: Sequence[bytes] = ()
    """The values of its secrets."""
    own: Callable[[str], str] | None = None
    """The user's function, which gets the text after those rules, so that it cannot weaken them."""


BUILT_IN = Masking()


def mask_secrets(text: str) -> str:
    """Mask what is named as a secret, has a well-known secret's form, or looks random. Anything else passes."""
    return _masked_start(text, len(text), ())


def preview(value: Any, limit: int, masking: Masking = BUILT_IN) -> str:
    """At most `limit` characters that show a copy's value."""
    if not isinstance(value, str):
        try:
            value = msgspec.json.encode(value).decode()
        except UnicodeEncodeError:
            value = ascii(value)
    wanted = limit + _LOOK_AHEAD if masking.own else limit
    for seen in (wanted, wanted + _LOOK_AHEAD):  # more, if masking has made room
        text = _masked_start(value, seen, masking.known)
        if len(text) >= wanted or len(value) <= seen:
            break
    if masking.own:
        given, text = text, masking.own(text)
        if len(value) > seen:  # the function may have drawn the end closer, where it was shown half of something
            text = text[: len(text) - shared_length(given[: -_LOOK_AHEAD - 1 : -1], text[::-1])]
    if len(value) > seen or len(text) > limit:
        text = text[: limit - 1] + "…"
    return _encodable(text)


def mask_label(name: str, value: str, masking: Masking = BUILT_IN) -> str:
    """Labels are there to carry ids, so one that only looks random stays."""
    named, data = _encode(f'"{name}":"'), _encode(value)
    spans = find_secrets(data, masking.known, guess=False)
    if (len(named), len(named + data)) in find_secrets(named + data, guess=False):
        spans = [(0, len(data))]
    text = _mask(data, spans)
    return _encodable(masking.own(text) if masking.own else text)[:MAX_NAME_CHARS]


def _masked_start(text: str, chars: int, known: Sequence[bytes]) -> str:
    shown = _encode(text[:chars])
    spans = find_secrets(shown + _encode(text[chars : chars + _LOOK_AHEAD]), known, within=len(shown))
    return _mask(shown, spans) if spans else shown.decode()


def _mask(data: bytes, spans: list[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in spans:
        if start < len(data):
            kept.append(data[position:start])
            position = end
    return MASK.encode().join([*kept, data[position:]]).decode("utf-8", "replace")


def _encode(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:  # half a surrogate pair, which is shown as U+FFFD
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _encodable(text: str) -> str:
    return text if text.isascii() else _encode(text).decode()
