"""Reads the status and the delay of a failure, from the exceptions and responses of any client library."""

import time
from contextlib import suppress
from typing import Any

from halfhalt._values import count, name, number

_MAX_BODY = 2000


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


class FailedResponse(Exception):
    """An HTTP response that is retried though nothing was raised."""

    def __init__(self, response: Any, status_code: int) -> None:
        body = ""
        with suppress(Exception):  # only if it has been read: the body tells a spent quota from a rate limit
            body = response._content[:_MAX_BODY].decode("utf-8", "replace")
        super().__init__(f"HTTP {status_code} {body}".strip())
        self.status_code = status_code
        self.headers = _attribute(response, "headers")
        with suppress(Exception):
            self.retry_after = float(self.headers["retry-after-ms"]) / 1000


def failure_in(result: object) -> FailedResponse | None:
    """None for any other result: that is polling, and its text is no error."""
    status = count(_attribute(result, "status_code") or _attribute(result, "status"))
    return FailedResponse(result, status) if 400 <= status <= 599 else None
