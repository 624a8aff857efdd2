"""Our log. It is the host's to configure, and trouble that lasts must not flood it."""

import contextlib
import logging
import time
from collections.abc import Iterator

from halfhalt._errors import Refused
from halfhalt._host.threads import on_host

_logger = logging.getLogger("halfhalt")

_QUIET_FOR = 60.0
_logged_at: dict[object, float] = {}

collectors: list[list[BaseException]] = []
"""Lists in which `halfhalt.testing` gathers what is swallowed."""


def _is_due(key: object) -> bool:
    now = time.monotonic()
    if now - _logged_at.get(key, -_QUIET_FOR) < _QUIET_FOR:
        return False
    _logged_at[key] = now
    return True


def log(level: int, message: str, *values: object, error: BaseException | None = None) -> None:
    on_host(lambda: _logger.log(level, f"halfhalt: {message}", *values, exc_info=error))


def verdict(level: int, message: str, *values: object) -> None:
    """What befell a run. It has a logger of its own, for a host that tells of that in its own words."""
    on_host(lambda: _logger.getChild("verdicts").log(level, f"halfhalt: {message}", *values))


def warn(message: str, *values: object) -> bool:
    """Log a warning, at most once a minute for each `message`. Returns whether it did."""
    if due := _is_due(message):
        log(logging.WARNING, message, *values)
    return due


def swallow(what: str, error: BaseException) -> None:
    """Log an error that must not reach the agent."""
    for collector in collectors:
        collector.append(error)
    if _is_due((what, type(error))):
        log(logging.ERROR, "%s failed, and the agent carries on", what, error=error)


@contextlib.contextmanager
def swallowing(what: str) -> Iterator[None]:
    """Log an error in this block, and go on after it. Refusals and cancels pass. Keep the user's code outside."""
    try:
        yield
    except Refused:
        raise
    except Exception as error:
        swallow(what, error)


def reset() -> None:
    _logged_at.clear()
