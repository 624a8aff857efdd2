"""Makes each call of an agent's model a step."""

import functools
import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from camel.models import ModelManager
from openai import RateLimitError
from openai.types.chat import ChatCompletion

from halfhalt._work import Step
from halfhalt.adapters._core import guard, inside, nudge_text
from halfhalt.adapters.camel._turn import Turn, current_turn

_WATCHED = "_halfhalt_watched"


def watch_model(manager: ModelManager) -> None:
    """Agents may share a manager, so its wrappers belong to none of them."""
    if not hasattr(manager, _WATCHED):
        run, arun = functools.partial(_run, manager, manager.run), functools.partial(_arun, manager, manager.arun)
        vars(manager).update({_WATCHED: True, "run": run, "arun": arun})
    for backend in manager.models:
        if not hasattr(backend, _WATCHED):
            preprocess = functools.partial(_keep_nudge_last, backend.preprocess_messages)
            vars(backend).update({_WATCHED: True, "preprocess_messages": preprocess})


class _Nudge(dict[str, str]):
    """The message with our nudges."""


def _keep_nudge_last(preprocess: Any, messages: Any) -> Any:
    """CAMEL's own sorting would move it up, to just after the first of a series of tool calls."""
    if messages and isinstance(messages[-1], _Nudge):
        return [*preprocess(messages[:-1]), messages[-1]]
    return preprocess(messages)


def _run(manager: ModelManager, original: Any, messages: Any, *args: Any, **kwargs: Any) -> Any:
    turn = current_turn()
    if turn is None or turn.agent.model_backend is not manager:
        return original(messages, *args, **kwargs)
    if isinstance(turn.model_error, RateLimitError):
        turn.run.retry(turn.model_error, layer="camel")
    reply = _Reply(turn)
    try:
        reply.step._begin()
        reply.step._gate()
        with inside(reply.step):
            response = original(reply.request(messages), *args, **kwargs)
    except BaseException as error:
        reply.step._end(reply.failure(error))
        raise
    if inspect.isgenerator(response) or _has(response, "__iter__", "__enter__"):
        return _stream(reply, iter(response))
    if reply.read_whole(response):
        reply.step._end()
    return response


async def _arun(manager: ModelManager, original: Any, messages: Any, *args: Any, **kwargs: Any) -> Any:
    turn = current_turn()
    if turn is None or turn.agent.model_backend is not manager:
        return await original(messages, *args, **kwargs)
    if isinstance(turn.model_error, RateLimitError):
        await turn.run.aretry(turn.model_error, layer="camel")
    reply = _Reply(turn)
    try:
        await reply.step._abegin()
        await reply.step._agate()
        with inside(reply.step):
            response = await original(reply.request(messages), *args, **kwargs)
    except BaseException as error:
        await reply.step._aend(reply.failure(error))
        raise
    if inspect.isasyncgen(response) or _has(response, "__aiter__", "__aenter__"):
        return _astream(reply, aiter(response))
    if reply.read_whole(response):
        await reply.step._aend()
    return response


def _stream(reply: "_Reply", chunks: Iterator[Any]) -> Iterator[Any]:
    try:
        while not reply.over:
            with inside(reply.step):
                chunk = next(chunks, None)
            if reply.read_chunk(chunk):
                yield chunk
    except BaseException as error:
        reply.step._end(reply.failure(error))
        raise
    reply.step._end()
    yield from reply.held


async def _astream(reply: "_Reply", chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    try:
        while not reply.over:
            chunk = await _next_chunk(reply.step, chunks)
            if reply.read_chunk(chunk):
                yield chunk
    except BaseException as error:
        await reply.step._aend(reply.failure(error))
        raise
    await reply.step._aend()
    for chunk in reply.held:
        yield chunk


async def _next_chunk(step: Step, chunks: AsyncIterator[Any]) -> Any:
    # A function of its own, because a cancel does not break into a block in a generator.
    with inside(step):
        return await anext(chunks, None)


def _has(response: object, *methods: str) -> bool:
    return not isinstance(response, ChatCompletion) and all(hasattr(response, method) for method in methods)


class _Reply:
    """Gathers a model's reply for its step.

    CAMEL runs the tools as soon as it sees a stream's finish reason, and the usage comes after that. So the last
    chunks are held back until the step has ended.
    """

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        turn.model_error, turn.has_answer = None, False
        model = None
        with guard("reading a CAMEL model's name"):
            model_type = turn.agent.model_backend.model_type
            model = getattr(model_type, "value", model_type)
        self.step = turn.run.step(model)
        self.held: list[Any] = []
        self.over = False
        self._text: list[str] = []
        self._has_calls = False

    def request(self, messages: Any) -> Any:
        return [*messages, _Nudge(role="user", content=nudge_text(self.step))] if self.step.nudges else messages

    def failure(self, error: BaseException) -> BaseException:
        if isinstance(error, Exception):
            self._turn.model_error = error
        return error

    def read_whole(self, response: Any) -> bool:
        """Returns whether the step is over."""
        if _has(response, "__enter__") or _has(response, "__aenter__"):
            self._turn.structured_step = self.step
            return False
        with guard("reading a CAMEL reply"):
            for choice in getattr(response, "choices", ())[:1]:
                self._read(choice.message)
            self._count(getattr(response, "usage", None))
            self._finish()
        return True

    def read_chunk(self, chunk: Any) -> bool:
        """Returns whether CAMEL may have it now. None is the end of the stream."""
        self.step.chunk()
        self.over = chunk is None
        last = bool(self.held)
        with guard("reading a CAMEL chunk"):
            if chunk is not None:
                for choice in (chunk.choices or ())[:1]:
                    last = last or bool(choice.finish_reason)
                    self._read(choice.delta)
                if chunk.usage and (last or not chunk.choices):  # where CAMEL itself stops reading
                    last = self.over = True
                self._count(chunk.usage)
            if self.over:
                self._finish()
        if last and chunk is not None:
            self.held.append(chunk)
        return not (last or self.over)

    def _read(self, message: Any) -> None:
        if message is not None:
            self._text.append(message.content or "")
            self._has_calls = self._has_calls or bool(message.tool_calls)

    def _count(self, usage: Any) -> None:
        if usage:
            self.step.record(input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)

    def _finish(self) -> None:
        text = "".join(self._text)
        self._turn.has_answer = not self._has_calls
        self.step.record(text)
        self._turn.run.record(text)
