"""Has an anthropic client fill in the step that it is called in, report its own retries, and pass them by the gate."""

from typing import TypeVar

from anthropic import AnthropicError

import halfhalt
from halfhalt.adapters._clients import watch_clients
from halfhalt.adapters._http import add_hooks
from halfhalt.driver import Refused

__all__ = ["attach"]

T = TypeVar("T")


def attach(client: T, *, dependency: str | None = None) -> T:
    """Attach to an `Anthropic` or `AsyncAnthropic`, and to its copies, and return it."""
    add_hooks(client, "anthropic", dependency, _unretried)
    watch_clients()
    return client


# The client takes any exception but its own for a lost connection, and tries again.
class Throttled(halfhalt.Throttled, AnthropicError):
    pass


class ToolBlocked(halfhalt.ToolBlocked, AnthropicError):
    pass


def _unretried(refusal: Refused) -> Exception:
    return Throttled(refusal.retry_after) if isinstance(refusal, halfhalt.Throttled) else ToolBlocked(*refusal.args)
