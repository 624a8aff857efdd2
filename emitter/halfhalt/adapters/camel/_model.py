"""Makes each call of an agent's model a step."""

import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any

from camel.models import ModelManager
from openai import RateLimitError
from openai.types.chat import ChatCompletion

from halfhalt.adapters import Seams, nudge_text, patch
from halfhalt.adapters.camel._run import ChatRun
from halfhalt.driver import swallowing


class _Nudge(dict[str, str]):
    """The message with our nudges."""


def _keep_nudge_last(preprocess: Any, _: object, /, messages: Any) -> Any:
    """CAMEL's own sorting would move it up, to just after the first of a series of tool calls."""
    if messages and isinstance(messages[-1], _Nudge):
        return [*preprocess(messages[:-1]), messages[-1]]
    return preprocess(messages)


def _ask(original: Any, manager: ModelManager, /, messages: Any, *args: Any, **kwargs: Any) -> Any:
    run = ChatRun.here()
    if run is None or run.chat.model_backend is not manager:
        return original(messages, *args, **kwargs)
    if isinstance(run.model_error, RateLimitError):
        run.retry(run.model_error, layer="camel")
    reply = _Reply(run)
    try:
        reply.step.begin()
        reply.step.wait()
        with reply.step.inside():
            response = original(reply.request(messages), *args, **kwargs)
    except BaseException as error:
        reply.step.end(reply.failure(error))
        raise
    if inspect.isgenerator(response) or _has(response, "__iter__", "__enter__"):
        return _stream(reply, iter(response))
    if reply.read_whole(response):
        reply.step.end()
    return response


async def _aask(original: Any, manager: ModelManager, /, messages: Any, *args: Any, **kwargs: Any) -> Any:
    run = ChatRun.here()
    if run is None or run.chat.model_backend is not manager:
        return await original(messages, *args, **kwargs)
    if isinstance(run.model_error, RateLimitError):
        await run.aretry(run.model_error, layer="camel")
    reply = _Reply(run)
    try:
        await reply.step.abegin()
        await reply.step.await_()
        with reply.step.inside():
            response = await original(reply.request(messages), *args, **kwargs)
    except BaseException as error:
        await reply.step.aend(reply.failure(error))
        raise
    if inspect.isasyncgen(response) or _has(response, "__aiter__", "__aenter__"):
        return _astream(reply, aiter(response))
    if reply.read_whole(response):
        await reply.step.aend()
    return response


def _stream(reply: "_Reply", chunks: Iterator[Any]) -> Iterator[Any]:
    try:
        while not reply.over:
            with reply.step.inside():
                chunk = next(chunks, None)
            if reply.read_chunk(chunk):
                yield chunk
    except BaseException as error:
        reply.step.end(reply.failure(error))
        raise
    reply.step.end()
    yield from reply.held


async def _astream(reply: "_Reply", chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    try:
        while not reply.over:
            with reply.step.inside():
                chunk = await anext(chunks, None)
            if reply.read_chunk(chunk):
                yield chunk
    except BaseException as error:
        await reply.step.aend(reply.failure(error))
        raise
    await reply.step.aend()
    for chunk in reply.held:
        yield chunk


def _has(response: object, *methods: str) -> bool:
    return not isinstance(response, ChatCompletion) and all(hasattr(response, method) for method in methods)


class _Reply:
    """Gathers a model's reply for its step.

    CAMEL runs the tools as soon as it sees a stream's finish reason, and the usage comes after that. So the last
    chunks are held back until the step has ended.
    """

    def __init__(self, run: ChatRun) -> None:
        self._run = run
        run.model_error, run.has_answer = None, False
        model = None
        with swallowing("reading a CAMEL model"):
            for backend in run.chat.model_backend.models:
                patch(type(backend), "preprocess_messages", _keep_nudge_last)
            model_type = run.chat.model_backend.model_type
            model = getattr(model_type, "value", model_type)
        self.step = run.step(model)
        self.held: list[Any] = []
        self.over = False
        self._text: list[str] = []
        self._has_calls = False

    def request(self, messages: Any) -> Any:
        return [*messages, _Nudge(role="user", content=nudge_text(self.step))] if self.step.nudges else messages

    def failure(self, error: BaseException) -> BaseException:
        if isinstance(error, Exception):
            self._run.model_error = error
        return error

    def read_whole(self, response: Any) -> bool:
        """Returns whether the step is over."""
        if _has(response, "__enter__") or _has(response, "__aenter__"):
            self._run.structured_step = self.step
            return False
        with swallowing("reading a CAMEL reply"):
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
        with swallowing("reading a CAMEL chunk"):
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
        self._run.has_answer = not self._has_calls
        self.step.record(text)
        self._run.record(text)


SEAMS: Seams = {"camel.models.ModelManager.run": _ask, "camel.models.ModelManager.arun": _aask}
