"""Wraps the methods of `ChatAgent`, so that each `step` of an attached one is an execution."""

import contextvars
import functools
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from camel.agents import ChatAgent

from halfhalt import current
from halfhalt.adapters import CANCELLED_TEXT, WRAPPED_UP, Seams, attachment_of, read_args
from halfhalt.adapters.camel._run import ChatRun
from halfhalt.adapters.camel._tools import Tools, expecting, report_dropped
from halfhalt.driver import Refused, outside, swallowing

Method = Callable[..., Any]

PARENT = "_halfhalt_parent"
"""An agent's attribute, for its runs that start outside any execution."""
_ANONYMOUS = ("System", "assistant")  # the role names that CAMEL makes up

_contexts: dict[tuple[int, int], contextvars.Context] = {}
"""For work that CAMEL hands to a thread pool, by the ids of the agent and of the argument that goes with it."""


def name_of(agent: ChatAgent) -> str:
    return "camel" if agent.role_name in _ANONYMOUS else agent.role_name


def _run_for(agent: ChatAgent, streams: bool | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ChatRun | None:
    """None if the agent is not watched, its run has begun already, or it does not stream as `streams` says."""
    if ChatRun.of(agent) or not (attachment := attachment_of(agent, name_of(agent))):
        return None
    if streams is not None and streams != bool(agent.model_backend.model_config_dict.get("stream")):
        return None
    with swallowing("preparing a CAMEL step"):  # each time, because they may have been replaced
        if not isinstance(agent._internal_tools, Tools):
            agent._internal_tools = Tools(agent._internal_tools)
    message, parent = _message(args, kwargs), None if current() else getattr(agent, PARENT, None)
    run = attachment.execution(ChatRun, prompt=getattr(message, "content", message), parent=parent)
    run.chat = agent
    run.keep(lambda: _records_of(agent))
    return run


def _message(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return args[0] if args else kwargs.get("input_message")


def _step(original: Method, agent: ChatAgent, /, *args: Any, **kwargs: Any) -> Any:
    if (run := _run_for(agent, False, args, kwargs)) is None:
        return original(*args, **kwargs)
    with run, _carrying(agent, [] if agent.step_timeout is None else [_message(args, kwargs)]):
        try:
            return _read(run, original(*args, **kwargs))
        finally:
            _answer_open_calls(run)


async def _astep(original: Method, agent: ChatAgent, /, *args: Any, **kwargs: Any) -> Any:
    if (run := _run_for(agent, False, args, kwargs)) is None:
        return await original(*args, **kwargs)
    async with run:
        try:
            return _read(run, await original(*args, **kwargs))
        finally:
            _answer_open_calls(run)


def _stream(follow: Method, original: Method, agent: ChatAgent, /, *args: Any, **kwargs: Any) -> Any:
    run = _run_for(agent, None, args, kwargs)
    return follow(run, original(*args, **kwargs)) if run else original(*args, **kwargs)


@contextmanager
def _carrying(agent: ChatAgent, arguments: list[object]) -> Iterator[None]:
    keys = [(id(agent), id(argument)) for argument in arguments]
    _contexts.update(dict.fromkeys(keys, contextvars.copy_context()))
    try:
        yield
    finally:
        for key in keys:
            _contexts.pop(key, None)


def _on_pool_thread(original: Method, agent: ChatAgent, /, *args: Any, **kwargs: Any) -> Any:
    # A subclass's `step` may have passed on another message than it was given.
    contexts = {key[1]: context for key, context in _contexts.copy().items() if key[0] == id(agent)}
    context = contexts.get(id(_message(args, kwargs))) or next(reversed(contexts.values()), None)
    return context.copy().run(original, *args, **kwargs) if context else original(*args, **kwargs)


def _tool(original: Method, agent: ChatAgent, /, request: Any) -> Any:
    with expecting(agent, request):
        return original(request)


async def _atool(original: Method, agent: ChatAgent, /, request: Any) -> Any:
    with expecting(agent, request):
        return await original(request)


def _streamed_tools(original: Method, agent: ChatAgent, /, requests: dict[str, Any], *args: Any) -> Iterator[Any]:
    report_dropped(agent, requests)
    with _carrying(agent, list(requests.values()) if ChatRun.of(agent) else []):
        yield from original(requests, *args)


def _astreamed_tools(original: Method, agent: ChatAgent, /, requests: dict[str, Any], *args: Any) -> Any:
    report_dropped(agent, requests)
    return original(requests, *args)


def _streamed_tool(original: Method, agent: ChatAgent, /, request: Any) -> Any:
    return _on_pool_thread(functools.partial(_tool, original, agent), agent, request)


def _unwatched(original: Method, agent: ChatAgent, /, *args: Any, **kwargs: Any) -> Any:
    """A summary is written with the agent's own model, but it is no step, and must not use up a nudge."""
    with outside():
        return original(*args, **kwargs)


async def _aunwatched(original: Method, agent: ChatAgent, /, *args: Any, **kwargs: Any) -> Any:
    with outside():
        return await original(*args, **kwargs)


def _follow(run: ChatRun, responses: Iterator[Any]) -> Iterator[Any]:
    with run:
        try:
            for response in responses:
                yield _read(run, response)
        except GeneratorExit:
            if run.has_answer:  # the caller has left with the whole answer
                run.end()
            raise
        finally:
            _answer_open_calls(run)


async def _afollow(run: ChatRun, responses: Any) -> AsyncIterator[Any]:
    async with run, aclosing(responses):
        try:
            async for response in responses:
                yield _read(run, response)
        except GeneratorExit:
            if run.has_answer:
                await run.aend()
            raise
        finally:
            _answer_open_calls(run)


def _read(run: ChatRun, response: Any) -> Any:
    """Note what a response, or a part of a streamed one, says about the run."""
    if isinstance(run.model_error, Refused):
        raise run.model_error
    with swallowing("reading a CAMEL response"):
        info = response.info
        for request in info.get("external_tool_call_requests") or ():
            run.expect(request.tool_call_id, request.tool_name, request.args)
            run.wait_for_person(request.tool_call_id)
        if response.terminated and "error" in info:
            error = run.model_error or RuntimeError(info["error"])
            if run.reply:
                run.reply.end(error)
            run.end(error)
        elif "termination_triggered" in (info.get("termination_reasons") or ()):
            run.end(refused="cancelled")
        elif run.wrapped_up:
            info[WRAPPED_UP] = run.wrapped_up
    return response


def _records_of(agent: ChatAgent) -> list[Any]:
    return [found.memory_record for found in agent.memory.retrieve()]


def _answer_open_calls(run: ChatRun) -> None:
    """After a cancel. Providers refuse a history in which a tool call has no result, so the agent would be spent."""
    if not run.cancelled:
        return
    with swallowing("tidying a CAMEL agent's memory"):
        answered = set()
        for record in reversed(_records_of(run.chat)):
            message = record.to_openai_message()
            answered.add(message.get("tool_call_id"))
            if message["role"] == "assistant":
                for call in message.get("tool_calls") or ():
                    if call["id"] not in answered:
                        name, args = call["function"]["name"], read_args(call["function"]["arguments"])
                        args = args if isinstance(args, dict) else {}
                        run.chat._record_tool_calling(name, args, CANCELLED_TEXT, call["id"])
                return


_METHODS: Seams = {
    "step": _step,
    "astep": _astep,
    "summarize": _unwatched,
    "asummarize": _aunwatched,
    "_step_impl": _on_pool_thread,
    "_stream": functools.partial(_stream, _follow),
    "_astream": functools.partial(_stream, _afollow),
    "_execute_tool": _tool,
    "_aexecute_tool": _atool,
    "_execute_tools_sync_with_status_accumulator": _streamed_tools,
    "_execute_tools_async_with_status_accumulator": _astreamed_tools,
    "_execute_tool_from_stream_data": _streamed_tool,
    "_aexecute_tool_from_stream_data": _atool,
}
SEAMS = {f"camel.agents.ChatAgent.{name}": wrapper for name, wrapper in _METHODS.items()}
