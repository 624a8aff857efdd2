"""Turns whatever an agent passes into values that the wire accepts. Nothing here raises."""

import sys
from contextlib import suppress
from itertools import islice
from typing import Any

from halfhalt_protocol.limits import MAX_LABELS, MAX_NAME_CHARS
from halfhalt_protocol.subjects import hash_id

_MAX_NUMBER = 2.0**53
_MAX_HASHED = 64 * 1024


def name(value: object) -> str:
    """An id, name or label. One that has to be changed gets a hash, so that two never become one."""
    if type(value) is str and len(value) <= MAX_NAME_CHARS and value.isascii():
        return value
    try:
        text = str.__str__(value if isinstance(value, str) else str(value))
    except Exception:
        return f"<{type(value).__name__}>"
    clean = text[: MAX_NAME_CHARS + 1].encode("utf-8", "replace").decode()
    if clean == text and len(text) <= MAX_NAME_CHARS:
        return clean
    sample = f"{len(text)} {text[:_MAX_HASHED]} {text[-_MAX_HASHED:]}"
    digest = hash_id(sample.encode("utf-8", "backslashreplace").decode())
    return f"{clean[: MAX_NAME_CHARS - len(digest) - 1]}~{digest}"


def optional_name(value: object) -> str | None:
    return None if value is None else name(value) or None


def labels(given: Any) -> dict[str, str] | None:
    try:
        return {name(key): name(value) for key, value in islice(given.items(), MAX_LABELS)} if given else None
    except Exception:
        return None


def size_of(labels: dict[str, str] | None) -> int:
    """The bytes of memory that the result of `labels` holds."""
    return sys.getsizeof(labels) + sum(map(sys.getsizeof, (*labels, *labels.values()))) if labels else 0


def number(value: Any) -> float | None:
    """A finite number that is not negative, or None."""
    if value is None or (isinstance(value, str | bytes) and len(value) > MAX_NAME_CHARS):
        return None
    try:
        result = float(value.total_seconds() if hasattr(value, "total_seconds") else value)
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
