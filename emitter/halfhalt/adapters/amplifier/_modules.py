"""Wrappers on a session's providers, tools and approval system, for what Amplifier's events leave out.

They give us the model's call ids and the real exceptions, and let a cancel break in. Sessions may share these
objects, so a wrapper belongs to no session, and does nothing outside a watched one.
"""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from amplifier_core import Message, ToolResult

from halfhalt import Cancelled, ReplyInterrupted, ToolInterrupted, current
from halfhalt.adapters import CANCELLED_TEXT, field, nudge_text, patch
from halfhalt.adapters.amplifier._run import PromptRun, ProviderStep, end_with
from halfhalt.driver import refusal_text, swallowing

Method = Callable[..., Awaitable[Any]]


def wrap(owner: object, name: str, wrapper: Method) -> bool:
    """Patch one object's async method. False if it has none, or does not allow that."""
    with contextlib.suppress(AttributeError, TypeError):
        if inspect.iscoroutinefunction(getattr(owner, name)):
            patch(owner, name, wrapper)
            return True
    return False


def watch_modules(run: PromptRun) -> None:
    """Before each step, since modules can be mounted at any time."""
    coordinator = run.coordinator
    for provider in (coordinator.get("providers") or {}).values():
        wrap(provider, "complete", functools.partial(_complete, provider))
    tools = coordinator.get("tools") or {}
    run.watched_tools = {
        name for name, tool in tools.items() if wrap(tool, "execute", functools.partial(_execute, tool))
    }
    wrap(coordinator.approval_system, "request_approval", _request_approval)


async def _complete(provider: object, original: Method, _: object, /, request: Any, *args: Any, **kwargs: Any) -> Any:
    run = PromptRun.here()
    if run is None or (step := run.open_step) is None:
        return await original(request, *args, **kwargs)
    if asyncio.current_task() is not run.task:
        # Most likely a hook at work in the background, naming the session, say. Those ask for no tools.
        response = await original(request, *args, **kwargs)
        if field(response, "tool_calls"):
            run.read_reply(response)
        return response
    try:
        while True:
            try:
                with step.inside():
                    response = await original(_prepared(step, provider, request, kwargs), *args, **kwargs)
                break
            except ReplyInterrupted as cut:
                step = await run.ask_again(step, cut)
    except BaseException as error:
        run.provider_error = error
        raise
    run.read_reply(response)
    return response


def _prepared(step: ProviderStep, provider: object, request: Any, kwargs: dict[str, Any]) -> Any:
    """The first attempt has its nudges from the orchestrator."""
    with swallowing("preparing an Amplifier request"):
        step.served_by = kwargs.get("model") or field(request, "model") or getattr(provider, "default_model", None)
        changes: dict[str, Any] = {}
        if step.final:
            changes["tool_choice"] = "none" if request.tools else None
        if step.cuts and step.nudges:
            changes["messages"] = [*request.messages, Message(role="user", content=nudge_text(step))]
        return request.model_copy(update=changes) if changes else request
    return request


async def _execute(tool: object, original: Method, _: object, /, *args: Any, **kwargs: Any) -> Any:
    call, run = None, PromptRun.here()
    if run:
        names = [name for name, mounted in (run.coordinator.get("tools") or {}).items() if mounted is tool]
        tool_input = args[0] if args else kwargs.get("input")
        call = next(filter(None, (run.take_up(name, tool_input) for name in names)), None)
    if run is None or call is None:
        return await original(*args, **kwargs)
    try:
        with call.inside():
            result = await original(*args, **kwargs)
    except (Cancelled, ToolInterrupted) as stop:
        await call.aend(stop)
        # As a result, so that the conversation stays whole. After a cancel, the loop stops at its own next check.
        text = CANCELLED_TEXT if isinstance(stop, asyncio.CancelledError) else refusal_text(stop)
        return ToolResult(success=False, error={"message": text})
    except BaseException as error:
        await call.aend(error)
        raise
    await end_with(call, result)
    return result


async def _request_approval(original: Method, _: object, /, *args: Any, **kwargs: Any) -> Any:
    run = current()
    if not isinstance(run, PromptRun) or not run.begun or run.ended:
        return await original(*args, **kwargs)
    await run.approval_asked({})
    try:
        return await original(*args, **kwargs)
    finally:
        await run.approval_answered({})
