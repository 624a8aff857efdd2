"""Reads the status and the delay of a failure, from the exceptions and responses of any client library.

Nothing here raises, reads a body that is still on the wire, or wakes a lazy object. So kinds are told by `type`,
since `isinstance` asks an object for its `__class__`, and attributes are read through `_read`.
"""

import time
from contextlib import suppress
from datetime import timedelta
from inspect import getattr_static
from itertools import islice
from types import MemberDescriptorType
from typing import Any, NamedTuple

from halfhalt._values import name, number
from halfhalt_protocol.content.faults import PASSING, classify
from halfhalt_protocol.content.text import edges

_MAX_BODY = 2000
_MAX_ERRORS = 16  # of those that one exception wraps
_MAX_ITEMS = 200  # headers or details
_EPOCH = 1e9  # a reset that is larger is a time, and not a number of seconds
_STATUS_FIELDS = ("status_code", "status", "http_status")


class _Reading(NamedTuple):
    """What one exception says, apart from those that it wraps."""

    status: int | None
    delay: float | None
    apparent: str
    """Its fault, as its name and message show it."""
    fault: str
    """Its fault, given also its base classes and its error code."""


def describe_error(error: object) -> tuple[str | None, int | None, float | None]:
    """The type, HTTP status and Retry-After of an exception from any client library, however it is wrapped.

    Only the outermost name and message are classed later. Where they hide that the error can pass, the delay is 0;
    where they hide a spent quota, the status is 402.
    """
    if not _is(error, BaseException):
        return None, None, None
    status = delay = None
    with suppress(Exception):
        outer = _read_error(error)
        found = _look_inside(error, outer, [error])
        status, delay = found.status, found.delay
        hidden = found.fault in PASSING and outer.apparent not in PASSING
        if hidden and classify(b"", None, status, delay) not in PASSING:
            status, delay = outer.status, 0.0
        elif found.fault == "quota" != outer.apparent:
            status = 402
    return name(type(error).__name__), status, delay


def _look_inside(error: Any, own: _Reading, seen: list[Any]) -> _Reading:
    """The reading that says most, of an exception and those that it wraps."""
    wrapped = [error.__cause__, *(error.exceptions if _is(error, BaseExceptionGroup) else error.args)[:_MAX_ERRORS]]
    # One that was only being handled at the time may be unrelated, so it does not overrule a clear error.
    if not error.__suppress_context__ and (own.fault == "unknown" or own.status):
        wrapped.append(error.__context__)
    inside = []
    for inner in wrapped:
        if _is(inner, BaseException) and len(seen) < _MAX_ERRORS and not any(inner is one for one in seen):
            seen.append(inner)
            inside.append(_look_inside(inner, _read_error(inner), seen))
    if (own.status or 0) >= 400 or own.delay is not None:
        delays = (one.delay for one in (own, *inside) if one.status == own.status and one.delay is not None)
        return own._replace(delay=next(delays, None))
    # Of a group's members, one that can pass is reason enough to try again.
    return max([own, *inside], key=lambda one: (one.fault in PASSING, one.delay or 0, bool(one.status)))


def _read_error(error: Any) -> _Reading:
    kind = type(error)
    response = _read(error, "response", "resp")
    if _is(response, dict) and "ResponseMetadata" in response:  # botocore
        metadata = response["ResponseMetadata"]
        status, headers = _as_status(metadata.get("HTTPStatusCode")), metadata.get("HTTPHeaders")
    else:
        status = _status(error) or _status(response)
        headers = _read(response, "headers")
        headers = _headers(response if headers is None else headers) or _headers(_read(error, "headers"))
    # Many an error's `code` is a number of its own; that of an HTTP client comes with a response or headers.
    if status is None and (headers or kind.__module__.startswith("google.")):
        status = _as_status(_read(error, "code"))
    text = _words(error.args[:_MAX_ERRORS]) or _words((_read(error, "message", "reason"),))
    if kind.__module__.startswith("grpc."):
        with suppress(Exception):
            text, headers = f"StatusCode.{error.code().name}".encode(), dict(tuple(error.trailing_metadata() or ()))
    delay = _seconds(_read(error, "retry_after")) or _retry_info(error) or _retry_after(_headers(headers), status)
    fault = apparent = classify(text, kind.__name__, status, delay)
    if fault == "unknown":
        bases = " ".join(base.__name__ for base in kind.__mro__[1:])
        fault = classify(_words((_read(error, "type"), _read(error, "code"))), bases, status, delay)
    return _Reading(status, delay, apparent, fault)


def _is(value: object, kinds: Any) -> bool:
    return issubclass(type(value), kinds)


def _read(owner: object, *fields: str) -> Any:
    """The first of these attributes that is set. The only code that runs is a property of an error or a response."""
    for field in fields if owner is not None else ():
        with suppress(Exception):
            value = getattr_static(owner, field, None)
            kind = type(value)
            if kind is MemberDescriptorType or (_is(owner, tuple) and hasattr(kind, "__get__")):
                value = value.__get__(owner)
            elif hasattr(kind, "__get__"):
                kept = getattr_static(owner, f"_{field}", None)
                if kept is not None and not hasattr(type(kept), "__get__"):
                    value = kept
                elif kind is property and (_is(owner, BaseException) or "Response" in type(owner).__name__):
                    value = value.__get__(owner)
                else:
                    value = None
            if value is not None:
                return value
    return None


def _words(values: tuple[Any, ...]) -> bytes:
    return edges(" ".join(value[:_MAX_BODY] for value in values if type(value) is str).encode("utf-8", "replace"))


def _seconds(value: Any) -> float | None:
    return number(value) if _is(value, int | float | str | bytes | timedelta) else None


def _as_status(value: Any) -> int | None:
    status = int(_seconds(value) or 0)
    return status if 100 <= status <= 599 else None


def _status(owner: object) -> int | None:
    return next(filter(None, (_as_status(_read(owner, field)) for field in _STATUS_FIELDS)), None)


def _headers(headers: Any) -> dict[str, Any]:
    with suppress(Exception):
        items = type(headers).items(headers)
        return {key.lower(): value for key, value in islice(items, _MAX_ITEMS)}
    return {}


def _retry_after(headers: dict[str, Any], status: int | None) -> float | None:
    for header in ("retry-after-ms", "x-ms-retry-after-ms", "grpc-retry-pushback-ms"):
        if (milliseconds := _seconds(headers.get(header))) is not None:
            return milliseconds / 1000
    value = headers.get("retry-after")
    if (seconds := _seconds(value)) is not None:
        return seconds
    if _is(value, str):
        from email.utils import mktime_tz, parsedate_tz  # slow to import, and dates are rare

        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(value):
                return max(0.0, mktime_tz(date) - time.time())
    # These come with every answer, and are the reason for it only if nothing remains.
    for prefix in ("x-ratelimit", "ratelimit") if status in (403, 429) else ():
        if _seconds(headers.get(f"{prefix}-remaining")) == 0 and (reset := _seconds(headers.get(f"{prefix}-reset"))):
            reset = reset / 1000 if reset > 1000 * _EPOCH else reset
            return max(1.0, reset - time.time()) if reset > _EPOCH else reset
    return None


def _retry_info(error: object) -> float | None:
    """Google's clients give the delay among an error's details: as JSON, or as protocol buffers."""
    if not type(error).__module__.startswith("google"):
        return None
    with suppress(Exception):
        details = _read(error, "details", "error_details")
        if _is(details, dict):
            details = details.get("error", details)["details"]
        for detail in details[:_MAX_ITEMS]:
            if _is(detail, dict) and "retryDelay" in detail:
                return _seconds(detail["retryDelay"].removesuffix("s"))
            if type(detail).__name__ == "RetryInfo":
                return _seconds(detail.retry_delay.ToTimedelta())
    return None


class FailedResponse(Exception):
    """An HTTP response that is retried though nothing was raised."""

    def __init__(self, response: Any, status_code: int) -> None:
        # Only if it has been read: the body tells a spent quota from a rate limit.
        kept = (getattr_static(response, field, None) for field in ("_content", "_body"))
        body = next((body[:_MAX_BODY].decode("utf-8", "replace") for body in kept if type(body) is bytes), "")
        super().__init__(f"HTTP {status_code} {body}".strip())
        self.status_code = status_code
        self.headers = _headers(_read(response, "headers"))


def failure_in(result: object) -> FailedResponse | None:
    """None for any other result: that is polling, and its text is no error."""
    status = _status(result) or 0
    return FailedResponse(result, status) if status >= 400 else None
