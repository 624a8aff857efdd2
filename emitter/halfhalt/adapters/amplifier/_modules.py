"""Wrappers on a session's providers, tools and approval system, for what Amplifier's events leave out.

They give us the model's call ids and the real exceptions, and let a cancel break in. Sessions may share these
objects, so a wrapper belongs to no session, and does nothing outside a watched one.
"""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from amplifier_core import ToolResult

from halfhalt._block import innermost
from halfhalt._errors import Cancelled, ToolInterrupted
from halfhalt.adapters._core import CANCELLED_TEXT, field, inside, refusal_text
from halfhalt.adapters.amplifier._turn import Turn, current_turn

Method = Callable[..., Awaitable[Any]]
_WRAPPED = "_halfhalt_wrapped"


def wrap(owner: object, name: str, wrapper: Method) -> bool:
    """Send calls of an async method through `wrapper(original, ...)`. False if the object does not allow that."""
    original = getattr(owner, name, None)
    if getattr(original, _WRAPPED, None) is True:
        return True
    if not inspect.iscoroutinefunction(original):
        return False

    @functools.wraps(original)
    async def wrapped(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(original, *args, **kwargs)

    setattr(wrapped, _WRAPPED, True)
    try:
        object.__setattr__(owner, name, wrapped)
    except (AttributeError, TypeError):
        return False
    return True


def watch_modules(turn: Turn) -> None:
    """Before each step, since modules can be mounted at any time."""
    coordinator = turn.coordinator
    for provider in (coordinator.get("providers") or {}).values():
        wrap(provider, "complete", _complete)
    tools = coordinator.get("tools") or {}
    turn.watched_tools = {
        name for name, tool in tools.items() if wrap(tool, "execute", functools.partial(_execute, tool))
    }
    wrap(coordinator.approval_system, "request_approval", _request_approval)


def _turn_at_rest() -> Turn | None:
    """The turn whose orchestrator is calling, and not one of its tools or providers."""
    turn = current_turn.get()
    return turn if turn and innermost() is turn.run and not turn.run._ended else None


async def _complete(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    turn = _turn_at_rest()
    if turn is None or turn.step is None:
        return await original(*args, **kwargs)
    if asyncio.current_task() is not turn.task:
        # Most likely a hook at work in the background, naming the session, say. Those ask for no tools.
        response = await original(*args, **kwargs)
        if field(response, "tool_calls"):
            turn.read_reply(response)
        return response
    try:
        with inside(turn.step):
            response = await original(*args, **kwargs)
    except BaseException as error:
        turn.provider_error = error
        raise
    turn.read_reply(response)
    return response


async def _execute(tool: object, original: Method, /, *args: Any, **kwargs: Any) -> Any:
    call, turn = None, _turn_at_rest()
    if turn:
        names = [name for name, mounted in (turn.coordinator.get("tools") or {}).items() if mounted is tool]
        tool_input = args[0] if args else kwargs.get("input")
        call = next(filter(None, (turn.claim(name, tool_input) for name in names)), None)
    if turn is None or call is None:
        return await original(*args, **kwargs)
    try:
        with inside(call):
            result = await original(*args, **kwargs)
    except (Cancelled, ToolInterrupted) as stop:
        await turn.end_call(call.id, error=stop)
        # As a result, so that the conversation stays whole. After a cancel, the loop stops at its own next check.
        text = CANCELLED_TEXT if isinstance(stop, asyncio.CancelledError) else refusal_text(stop)
        return ToolResult(success=False, error={"message": text})
    except BaseException as error:
        await turn.end_call(call.id, error=error)
        raise
    await turn.end_with(call, result)
    return result


async def _request_approval(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    turn = current_turn.get()
    if turn is None or not turn.begun or turn.run._ended:
        return await original(*args, **kwargs)
    await turn.approval_asked({})
    try:
        return await original(*args, **kwargs)
    finally:
        await turn.approval_answered({})
