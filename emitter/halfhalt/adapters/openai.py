"""Reports the retries that an openai client makes by itself, and has them pass the gate."""

from typing import TypeVar

from halfhalt.adapters._http import attach_to

__all__ = ["attach"]

T = TypeVar("T")


def attach(client: T, *, dependency: str | None = None) -> T:
    """Attach to an `OpenAI` or `AsyncOpenAI`, and to its copies, and return it."""
    attach_to(client, "openai", dependency)
    return client
