"""Wraps one agent's methods, on the instance, so that each `step` is an execution."""

import contextvars
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from typing import Any

from camel.agents import ChatAgent

from halfhalt._context import current
from halfhalt._errors import Refused
from halfhalt.adapters._attachment import Attachment
from halfhalt.adapters._core import CANCELLED_TEXT, as_current, guard, read_args
from halfhalt.adapters.camel._model import watch_model
from halfhalt.adapters.camel._tools import Tools, expecting, report_dropped
from halfhalt.adapters.camel._turn import Turn

Method = Callable[..., Any]


class Watcher:
    def __init__(self, agent: ChatAgent, attachment: Attachment) -> None:
        self._agent = agent
        self.attachment = attachment
        self.parent: dict[str, str] | None = None
        """For runs that start outside any execution."""
        self._contexts: dict[int, contextvars.Context] = {}
        """For work that CAMEL hands to a thread pool, by the id of the argument that goes with it."""
        wrappers: dict[str, Method] = {
            "step": self._step,
            "astep": self._astep,
            "summarize": _unwatched,
            "asummarize": _aunwatched,
            "_step_impl": self._on_pool_thread,
            "_stream": self._stream,
            "_astream": self._astream,
            "_execute_tool": self._tool,
            "_aexecute_tool": self._atool,
            "_execute_tools_sync_with_status_accumulator": self._streamed_tools,
            "_execute_tools_async_with_status_accumulator": self._astreamed_tools,
            "_execute_tool_from_stream_data": self._streamed_tool,
            "_aexecute_tool_from_stream_data": self._atool,
        }
        if missing := [name for name in (*wrappers, "_internal_tools") if not hasattr(agent, name)]:
            raise RuntimeError(f"this version of CAMEL has no ChatAgent.{missing[0]}; install camel-ai 0.2.90")
        vars(agent).update({name: _wrap(getattr(agent, name), wrapper) for name, wrapper in wrappers.items()})

    def _turn(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Turn:
        agent, message = self._agent, _message(args, kwargs)
        with guard("preparing a CAMEL step"):  # each time, because either may have been replaced
            watch_model(agent.model_backend)
            if not isinstance(agent._internal_tools, Tools):
                agent._internal_tools = Tools(agent._internal_tools)
        parent = None if current() else self.parent
        return Turn(agent, self.attachment, prompt=getattr(message, "content", message), parent=parent)

    def _streams(self) -> bool:
        return bool(self._agent.model_backend.model_config_dict.get("stream"))

    def _step(self, original: Method, /, *args: Any, **kwargs: Any) -> Any:
        if self._streams():
            return original(*args, **kwargs)
        turn, key = self._turn(args, kwargs), id(_message(args, kwargs))
        with turn.run:
            if self._agent.step_timeout is not None:
                self._contexts[key] = contextvars.copy_context()
            try:
                return _read(turn, original(*args, **kwargs))
            finally:
                self._contexts.pop(key, None)
                _answer_open_calls(turn)

    async def _astep(self, original: Method, /, *args: Any, **kwargs: Any) -> Any:
        if self._streams():
            return await original(*args, **kwargs)
        turn = self._turn(args, kwargs)
        async with turn.run:
            try:
                return _read(turn, await original(*args, **kwargs))
            finally:
                _answer_open_calls(turn)

    def _stream(self, original: Method, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        return _follow(self._turn(args, kwargs), original(*args, **kwargs))

    def _astream(self, original: Method, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return _afollow(self._turn(args, kwargs), original(*args, **kwargs))

    def _on_pool_thread(self, original: Method, first: object, /, *args: Any, **kwargs: Any) -> Any:
        # A subclass's `step` may have passed on another message than it was given.
        contexts = self._contexts.copy()
        context = contexts.get(id(first)) or next(reversed(contexts.values()), None)
        return context.copy().run(original, first, *args, **kwargs) if context else original(first, *args, **kwargs)

    def _tool(self, original: Method, request: Any, /) -> Any:
        with expecting(self._agent, request):
            return original(request)

    async def _atool(self, original: Method, request: Any, /) -> Any:
        with expecting(self._agent, request):
            return await original(request)

    def _streamed_tools(self, original: Method, requests: dict[str, Any], /, *args: Any) -> Iterator[Any]:
        report_dropped(self._agent, requests)
        keys = [id(request) for request in requests.values()]
        self._contexts.update(dict.fromkeys(keys, contextvars.copy_context()))
        try:
            yield from original(requests, *args)
        finally:
            for key in keys:
                self._contexts.pop(key, None)

    def _astreamed_tools(self, original: Method, requests: dict[str, Any], /, *args: Any) -> Any:
        report_dropped(self._agent, requests)
        return original(requests, *args)

    def _streamed_tool(self, original: Method, request: Any, /) -> Any:
        return self._on_pool_thread(functools.partial(self._tool, original), request)


def _wrap(original: Method, wrapper: Method) -> Method:
    def plain(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(original, *args, **kwargs)

    return functools.wraps(original)(coroutine if inspect.iscoroutinefunction(wrapper) else plain)


def _message(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return args[0] if args else kwargs.get("input_message")


def _unwatched(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    """A summary is written with the agent's own model, but it is no step, and must not use up a nudge."""
    with as_current(None):
        return original(*args, **kwargs)


async def _aunwatched(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    with as_current(None):
        return await original(*args, **kwargs)


def _follow(turn: Turn, responses: Iterator[Any]) -> Iterator[Any]:
    with turn.run:
        try:
            for response in responses:
                yield _read(turn, response)
        except GeneratorExit:
            if turn.has_answer:  # the caller has left with the whole answer
                turn.run._end()
            raise
        finally:
            _answer_open_calls(turn)


async def _afollow(turn: Turn, responses: Any) -> AsyncIterator[Any]:
    async with turn.run, aclosing(responses):
        try:
            async for response in responses:
                yield _read(turn, response)
        except GeneratorExit:
            if turn.has_answer:
                await turn.run._aend()
            raise
        finally:
            _answer_open_calls(turn)


def _read(turn: Turn, response: Any) -> Any:
    """Note what a response, or a part of a streamed one, says about the run."""
    run = turn.run
    if isinstance(turn.model_error, Refused):
        raise turn.model_error
    with guard("reading a CAMEL response"):
        info = response.info
        for request in info.get("external_tool_call_requests") or ():
            turn.ask(request.tool_call_id, request.tool_name, request.args)
            turn.wait_for_person(request.tool_call_id)
        if response.terminated and "error" in info:
            error = turn.model_error or RuntimeError(info["error"])
            if turn.structured_step:
                turn.structured_step._end(error)
            run._end(error)
        elif "termination_triggered" in (info.get("termination_reasons") or ()):
            run._end(refused="cancelled")
        elif step := turn.structured_step:
            step.chunk()
            if not info.get("partial"):
                text, usage, turn.has_answer = response.msg.content, info["usage"], True
                step.record(text, input_tokens=usage["prompt_tokens"], output_tokens=usage["completion_tokens"])
                run.record(text)
                step._end()
    return response


def _answer_open_calls(turn: Turn) -> None:
    """After a cancel. Providers refuse a history in which a tool call has no result, so the agent would be spent."""
    if not turn.run.cancelled:
        return
    with guard("tidying a CAMEL agent's memory"):
        answered = set()
        for record in reversed(turn.agent.memory.retrieve()):
            message: Any = record.memory_record.to_openai_message()
            answered.add(message.get("tool_call_id"))
            if message["role"] == "assistant":
                for call in message.get("tool_calls") or ():
                    if call["id"] not in answered:
                        name, args = call["function"]["name"], read_args(call["function"]["arguments"])
                        args = args if isinstance(args, dict) else {}
                        turn.agent._record_tool_calling(name, args, CANCELLED_TEXT, call["id"])
                return
