"""Turns whatever an agent passes into values that the wire accepts. Nothing here raises.

To make a name or a number of an object, its `__str__` or `__float__` has to run. Content is never read this way.
"""

import sys
from contextlib import suppress
from itertools import islice
from typing import Any

from halfhalt_protocol.content.layout import find, name_of
from halfhalt_protocol.content.memory import TEXT_BYTES, bytes_of_characters
from halfhalt_protocol.content.preview import mask_label
from halfhalt_protocol.limits import MAX_LABELS, MAX_NAME_CHARS
from halfhalt_protocol.subjects import hash_id

_MAX_NUMBER = 2.0**53
_MAX_HASHED = 64 * 1024


def name(value: Any) -> str:
    """An id, name or label. One that has to be changed gets a hash, so that two never become one."""
    if type(value) is str and len(value) <= MAX_NAME_CHARS and value.isascii():
        return value
    try:
        text = str.__str__(value if issubclass(type(value), str) else str(value))
    except Exception:
        text = f"<{name_of(type(value))}>"
    clean = text[: MAX_NAME_CHARS + 1].encode("utf-8", "replace").decode()
    if clean == text and len(text) <= MAX_NAME_CHARS:
        return clean
    sample = f"{len(text)} {text[:_MAX_HASHED]} {text[-_MAX_HASHED:]}"
    digest = hash_id(sample.encode("utf-8", "backslashreplace").decode())
    return f"{clean[: MAX_NAME_CHARS - len(digest) - 1]}~{digest}"


def optional_name(value: object) -> str | None:
    return None if value is None else name(value) or None


def dependency(value: object) -> str | None:
    """It may be an address with a password in it. Throttles name it as it is sent, so it is masked from the start."""
    text = optional_name(value)
    return mask_label("", text) if text and ("@" in text or "=" in text) else text


def labels(given: Any) -> dict[str, str] | None:
    if given is None:
        return None
    try:
        return {name(key): name(value) for key, value in islice(given.items(), MAX_LABELS)} or None
    except Exception:
        return None


def size_of(labels: dict[str, str] | None) -> int:
    """The bytes of memory that the result of `labels` holds."""
    if not labels:
        return 0
    return sys.getsizeof(labels) + sum(TEXT_BYTES + bytes_of_characters(text) for text in (*labels, *labels.values()))


def number(value: Any) -> float | None:
    """A finite number that is not negative, or None."""
    if value is None:
        return None
    kind = type(value)
    try:
        if kind is not int and kind is not float:
            if issubclass(kind, str | bytes) and len(value) > MAX_NAME_CHARS:
                return None
            value = value.total_seconds() if find(kind, "total_seconds") else value
        result = float(value)
    except Exception:
        return None
    return result if 0 <= result <= _MAX_NUMBER else None


def count(value: Any) -> int:
    return int(number(value) or 0)


def trace_id() -> str | None:
    """The active OpenTelemetry trace, if the host uses OpenTelemetry."""
    if trace := sys.modules.get("opentelemetry.trace"):
        with suppress(Exception):
            if active := trace.get_current_span().get_span_context().trace_id:
                return f"{active:032x}"
    return None
