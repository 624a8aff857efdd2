"""Event hooks for the HTTP client inside an openai or anthropic client. Both number their attempts in a header."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from halfhalt import _values, current
from halfhalt.adapters.retries import attempt_after
from halfhalt.driver import Attempt, Refused

_RETRIES_TAKEN = "x-stainless-retry-count"


@dataclass
class _Sent:
    retries_taken: int
    response: Any = None
    """Kept only if it failed."""
    answered_at: float | None = None


# All attempts of one request run in the caller's task or thread, and requests in parallel each have their own.
_sent: ContextVar[_Sent | None] = ContextVar("halfhalt_sent", default=None)


class _Hooks:
    def __init__(self, layer: str, dependency: str | None, unretried: Callable[[Refused], Exception] | None) -> None:
        self._layer = layer
        self._dependency = dependency
        self._unretried = unretried

    def request(self, request: Any) -> None:
        if attempt := self._report(request):
            try:
                attempt.begin()
                attempt.wait()
            except Refused as refusal:
                raise self._way_out(refusal) from None

    async def arequest(self, request: Any) -> None:
        if attempt := self._report(request):
            try:
                await attempt.abegin()
                await attempt.await_()
            except Refused as refusal:
                raise self._way_out(refusal) from None

    def response(self, response: Any) -> None:
        if (sent := _sent.get()) and _RETRIES_TAKEN in response.request.headers and response.status_code >= 400:
            sent.response, sent.answered_at = response, time.monotonic()

    async def aresponse(self, response: Any) -> None:
        self.response(response)

    def _way_out(self, refusal: Refused) -> Exception:
        return self._unretried(refusal) if self._unretried else refusal

    def _report(self, request: Any) -> Attempt | None:
        if _RETRIES_TAKEN not in request.headers or current() is None:
            return None
        last, taken = _sent.get(), _values.count(request.headers[_RETRIES_TAKEN])
        _sent.set(_Sent(taken))
        if not taken or (last and last.retries_taken == taken):  # a first attempt, or a redirect within one
            return None
        outcome = last.response if last else None
        if outcome is None:
            outcome = ConnectionError("no response: it timed out or was cut off")
        delay = time.monotonic() - last.answered_at if last and last.answered_at else None
        return attempt_after(outcome, taken + 1, self._layer, delay, self._dependency)


def is_attached(client: Any) -> bool:
    return any(map(_is_ours, client._client.event_hooks["request"]))


def _is_ours(hook: object) -> bool:
    return isinstance(getattr(hook, "__self__", None), _Hooks)


def add_hooks(
    client: Any, layer: str, dependency: str | None, unretried: Callable[[Refused], Exception] | None = None
) -> None:
    """`unretried` turns a refusal into one that the client lets through."""
    http: Any = getattr(client, "_client", None)
    if not hasattr(http, "event_hooks"):
        raise TypeError(f"attach needs a client of the {layer} package, not {type(client).__name__}")
    hooks = _Hooks(layer, dependency, unretried)
    is_async = hasattr(http, "aclose")
    own = {name: [hook for hook in listed if not _is_ours(hook)] for name, listed in http.event_hooks.items()}
    # Ours first: the user's request hooks see only what is sent, and one that raises hides no response from us.
    http.event_hooks = own | {
        "request": [hooks.arequest if is_async else hooks.request, *own["request"]],
        "response": [hooks.aresponse if is_async else hooks.response, *own["response"]],
    }
