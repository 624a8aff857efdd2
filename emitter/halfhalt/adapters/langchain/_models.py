"""Makes each call of a chat model in a graph's node a step."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any

from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.messages.ai import add_ai_message_chunks

from halfhalt._process import process
from halfhalt.adapters._core import guard, nudge_text
from halfhalt.adapters._streams import astream_in, stream_in
from halfhalt.adapters.langchain._run import GraphRun, runs


class _ModelCall:
    def __init__(self, watch: GraphRun, model: Any, messages: list[Any], options: dict[str, Any]) -> None:
        self._watch, self._messages, name = watch, messages, None
        self._takes_nudges = True
        with guard("reading a request"):
            watch.go_on()
            watch.settle(messages)
            names = (getattr(model, field, None) for field in ("model_name", "model", "model_id", "_llm_type"))
            name = next((name for name in names if name and isinstance(name, str)), None)
            # A graph may also call models that summarise or grade, and a nudge is not for them.
            acts = options.get("tools") or any(isinstance(message, ToolMessage) for message in messages[-2:])
            self._takes_nudges = bool(acts) or not watch.uses_tools
        self.step = watch.run.step(name)

    def request(self) -> list[Any]:
        """Call once the gate is passed."""
        step = self.step
        if not self._takes_nudges:
            with process.lock:
                step._run._nudges[:0], step.nudges = step.nudges, []
        return [*self._messages, HumanMessage(nudge_text(step))] if step.nudges else self._messages

    def read(self, reply: Any) -> None:
        watch = self._watch
        for call in reply.tool_calls:
            watch.ask(call["id"], call["name"], call["args"])
            watch.uses_tools = True
        for call in reply.invalid_tool_calls:
            watch.ask(call["id"], call["name"], call["args"])
            watch.garbled[call["id"]] = call.get("error") or "The arguments are not valid JSON."
        usage = reply.usage_metadata or {}
        tokens = {key: usage.get(key) for key in ("input_tokens", "output_tokens")}
        self.step.record(str(reply.text), **tokens)

    def read_result(self, result: Any) -> Any:
        with guard("reading a reply"):
            self.read(result.generations[0][0].message)
        return result

    def read_chunks(self, chunks: list[Any]) -> None:
        with guard("reading a streamed reply"):
            self.read(add_ai_message_chunks(*chunks) if len(chunks) > 1 else chunks[0])


def _generate(original: Any) -> Any:
    def generate(self: Any, messages: Any, *args: Any, **options: Any) -> Any:
        if (watch := runs.here()) is None or len(messages) != 1:
            return original(self, messages, *args, **options)
        call = _ModelCall(watch, self, messages[0], options)
        with call.step:
            return call.read_result(original(self, [call.request()], *args, **options))

    return generate


def _agenerate(original: Any) -> Any:
    async def agenerate(self: Any, messages: Any, *args: Any, **options: Any) -> Any:
        if (watch := runs.here()) is None or len(messages) != 1:
            return await original(self, messages, *args, **options)
        call = _ModelCall(watch, self, messages[0], options)
        async with call.step:
            return call.read_result(await original(self, [call.request()], *args, **options))

    return agenerate


def _stream(original: Any) -> Any:
    def stream(self: Any, input: Any, *args: Any, **options: Any) -> Iterator[Any]:
        if (watch := runs.here()) is None:
            yield from original(self, input, *args, **options)
            return
        call, chunks = _ModelCall(watch, self, self._convert_input(input).to_messages(), options), list[Any]()

        def reply() -> Generator[Any, None, None]:
            yield from original(self, call.request(), *args, **options)
            call.read_chunks(chunks)

        yield from stream_in(call.step, reply(), chunks.append)

    return stream


def _astream(original: Any) -> Any:
    async def reply(call: _ModelCall, chunks: list[Any], start: Callable[[Any], Any]) -> AsyncGenerator[Any, None]:
        async with contextlib.aclosing(start(call.request())) as stream:
            async for chunk in stream:
                yield chunk
        call.read_chunks(chunks)

    async def astream(self: Any, input: Any, *args: Any, **options: Any) -> AsyncGenerator[Any, None]:
        def start(request: Any) -> Any:
            return original(self, request, *args, **options)

        if watch := runs.here():
            call, chunks = _ModelCall(watch, self, self._convert_input(input).to_messages(), options), list[Any]()
            stream = astream_in(call.step, reply(call, chunks, start), chunks.append)
        else:
            stream = start(input)
        async with contextlib.aclosing(stream):
            async for chunk in stream:
                yield chunk

    return astream


SEAMS: dict[str, Callable[[Any], Any]] = {
    "langchain_core.language_models.BaseChatModel.generate": _generate,
    "langchain_core.language_models.BaseChatModel.agenerate": _agenerate,
    "langchain_core.language_models.BaseChatModel.stream": _stream,
    "langchain_core.language_models.BaseChatModel.astream": _astream,
}
