"""Has an openai client fill in the step that it is called in, report its own retries, and pass them by the gate."""

from typing import TypeVar

from openai import OpenAIError

import halfhalt
from halfhalt.adapters._clients import watch_clients
from halfhalt.adapters._http import add_hooks
from halfhalt.driver import Refused

__all__ = ["attach"]

T = TypeVar("T")


def attach(client: T, *, dependency: str | None = None) -> T:
    """Attach to an `OpenAI` or `AsyncOpenAI`, and to its copies, and return it."""
    add_hooks(client, "openai", dependency, _unretried)
    watch_clients()
    return client


# An older client takes any exception but its own for a lost connection, and tries again.
class Throttled(halfhalt.Throttled, OpenAIError):
    pass


class ToolBlocked(halfhalt.ToolBlocked, OpenAIError):
    pass


def _unretried(refusal: Refused) -> Exception:
    return Throttled(refusal.retry_after) if isinstance(refusal, halfhalt.Throttled) else ToolBlocked(*refusal.args)
