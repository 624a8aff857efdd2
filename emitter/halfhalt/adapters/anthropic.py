"""Reports the retries that an anthropic client makes by itself, and has them pass the gate."""

from typing import TypeVar

from anthropic import AnthropicError

from halfhalt import _errors
from halfhalt.adapters._http import attach_to

__all__ = ["attach"]

T = TypeVar("T")


def attach(client: T, *, dependency: str | None = None) -> T:
    """Attach to an `Anthropic` or `AsyncAnthropic`, and to its copies, and return it."""
    attach_to(client, "anthropic", dependency, _unretried)
    return client


# The client takes any exception but its own for a lost connection, and tries again.
class Throttled(_errors.Throttled, AnthropicError):
    pass


class ToolBlocked(_errors.ToolBlocked, AnthropicError):
    pass


def _unretried(refusal: _errors.Refused) -> Exception:
    return Throttled(refusal.retry_after) if isinstance(refusal, _errors.Throttled) else ToolBlocked(*refusal.args)
