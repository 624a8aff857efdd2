"""Makes each call of an agent's model a step."""

import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from camel.models import ModelManager
from openai import RateLimitError
from openai.types.chat import ChatCompletion

from halfhalt import ReplyInterrupted
from halfhalt.adapters import Seams
from halfhalt.adapters.camel._reply import Reply
from halfhalt.adapters.camel._run import ChatRun
from halfhalt.adapters.camel._structured import astructured, structured


def _ask(original: Any, manager: ModelManager, /, *args: Any, **kwargs: Any) -> Any:
    run = ChatRun.here()
    if run is None or run.chat.model_backend is not manager:
        return original(*args, **kwargs)
    if isinstance(run.model_error, RateLimitError):
        run.retry(run.model_error, layer="camel")
    return _attempt(Reply(run, original, _request(*args, **kwargs)))


async def _aask(original: Any, manager: ModelManager, /, *args: Any, **kwargs: Any) -> Any:
    run = ChatRun.here()
    if run is None or run.chat.model_backend is not manager:
        return await original(*args, **kwargs)
    if isinstance(run.model_error, RateLimitError):
        await run.aretry(run.model_error, layer="camel")
    return await _aattempt(Reply(run, original, _request(*args, **kwargs)))


def _request(messages: Any, response_format: Any = None, tools: Any = None) -> tuple[Any, Any, Any]:
    return messages, response_format, tools


def _attempt(reply: Reply) -> Any:
    try:
        reply.begin()
        reply.wait()
        with reply.inside():
            response = reply.send()
    except BaseException as error:
        reply.end(reply.failure(error))
        raise
    if inspect.isgenerator(response) or _has(response, "__iter__", "__enter__"):
        return _stream(reply, response)
    if _has(response, "__enter__"):
        return structured(reply, response)
    reply.read_whole(response)
    reply.end()
    return response


async def _aattempt(reply: Reply) -> Any:
    try:
        await reply.abegin()
        await reply.await_()
        with reply.inside():
            response = await reply.send()
    except BaseException as error:
        await reply.aend(reply.failure(error))
        raise
    if inspect.isasyncgen(response) or _has(response, "__aiter__", "__aenter__"):
        return _astream(reply, response)
    if _has(response, "__aenter__"):
        return astructured(reply, response)
    reply.read_whole(response)
    await reply.aend()
    return response


def _stream(reply: Reply, response: Any) -> Iterator[Any]:
    chunks = iter(response)
    try:
        while not reply.over:
            with reply.inside():
                chunk = next(chunks, None)
            reply.chunk(reply.read_chunk(chunk))
            if not (reply.held or reply.over):
                yield chunk
    except BaseException as error:
        reply.end(reply.failure(error))
        reply.exchange.close()
        if close := getattr(getattr(response, "_stream", response), "close", None):
            close()
        raise
    reply.end()
    yield from reply.held


async def _astream(reply: Reply, response: Any) -> AsyncIterator[Any]:
    chunks = aiter(response)
    try:
        while not reply.over:
            with reply.inside():
                chunk = await anext(chunks, None)
            await reply.achunk(reply.read_chunk(chunk))
            if not (reply.held or reply.over):
                yield chunk
    except BaseException as error:
        await reply.aend(reply.failure(error))
        await reply.exchange.aclose()
        if close := getattr(getattr(response, "_stream", response), "aclose", None):
            await close()
        raise
    await reply.aend()
    for chunk in reply.held:
        yield chunk


def _gather(original: Any, agent: Any, /, stream: Any, text: Any, calls: Any, *args: Any) -> Any:
    """Where CAMEL puts a streamed reply together. One that is cut is forgotten, and asked for again."""
    while True:
        try:
            return (yield from original(stream, text, calls, *args))
        except ReplyInterrupted:
            if (reply := _second_try(agent, text, calls)) is None:
                raise
        stream = _attempt(reply)


async def _agather(original: Any, agent: Any, /, stream: Any, text: Any, calls: Any, *args: Any) -> Any:
    while True:
        try:
            async with aclosing(original(stream, text, calls, *args)) as items:
                async for item in items:
                    yield item
            return
        except ReplyInterrupted:
            if (reply := _second_try(agent, text, calls)) is None:
                raise
        stream = await _aattempt(reply)


def _second_try(agent: Any, text: Any, calls: Any) -> Reply | None:
    run = ChatRun.of(agent)
    if run is None or not run.reply.may_ask_again:
        return None
    text.reset_streaming_content()
    calls.clear()
    again: Reply = run.reply.again()
    return again


def _has(response: object, *methods: str) -> bool:
    return not isinstance(response, ChatCompletion) and all(hasattr(response, method) for method in methods)


SEAMS: Seams = {
    "camel.models.ModelManager.run": _ask,
    "camel.models.ModelManager.arun": _aask,
    "camel.agents.ChatAgent._process_stream_chunks_with_accumulator": _gather,
    "camel.agents.ChatAgent._aprocess_stream_chunks_with_accumulator": _agather,
}
