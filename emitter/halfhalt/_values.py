"""Turns whatever an agent passes into values that the wire accepts. Nothing here raises."""

import sys
import time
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


def describe_error(error: object) -> tuple[str | None, int | None, float | None]:
    """The type, HTTP status and Retry-After of an exception from any client library."""
    if not isinstance(error, BaseException):
        return None, None, None
    response = _attribute(error, "response")
    statuses = (count(_attribute(owner, field)) for owner in (error, response) for field in ("status_code", "status"))
    status = next((status for status in statuses if 100 <= status <= 599), None)
    retry_after = number(_attribute(error, "retry_after"))
    if retry_after is None:
        retry_after = _retry_after(_attribute(response, "headers") or _attribute(error, "headers"))
    return name(type(error).__name__), status, retry_after


def _attribute(owner: object, field: str) -> Any:
    try:
        return getattr(owner, field, None)
    except Exception:
        return None


def _retry_after(headers: Any) -> float | None:
    if headers is None:
        return None
    with suppress(Exception):
        value = next(value for key, value in headers.items() if key.lower() == "retry-after")
        if (seconds := number(value)) is not None:
            return seconds
        from email.utils import mktime_tz, parsedate_tz  # slow to import, and dates are rare

        if date := parsedate_tz(value):
            return max(0.0, mktime_tz(date) - time.time())
    return None


def trace_id() -> str | None:
    """The active OpenTelemetry trace, if the host uses OpenTelemetry."""
    if trace := sys.modules.get("opentelemetry.trace"):
        with suppress(Exception):
            if active := trace.get_current_span().get_span_context().trace_id:
                return f"{active:032x}"
    return None
