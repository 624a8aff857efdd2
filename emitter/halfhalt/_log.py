"""Our log. It is the host's to configure, and trouble that lasts must not flood it."""

import logging
import time

logger = logging.getLogger("halfhalt")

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


def warn(message: str, *values: object) -> bool:
    """Log a warning, at most once a minute for each `message`. Returns whether it did."""
    if due := _is_due(message):
        logger.warning(f"halfhalt: {message}", *values)
    return due


def swallow(what: str, error: BaseException) -> None:
    """Log an error that must not reach the agent."""
    for collector in collectors:
        collector.append(error)
    if _is_due((what, type(error))):
        logger.error("halfhalt: %s failed, and the agent carries on", what, exc_info=error)


def reset() -> None:
    _logged_at.clear()
