"""Makes each call of a chat model in a graph's node a step."""

import contextlib
from collections.abc import AsyncGenerator, Generator, Iterator
from functools import partial
from typing import Any

from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.messages.ai import add_ai_message_chunks

from halfhalt.adapters import Seams, nudge_text
from halfhalt.adapters.langchain._run import GraphRun
from halfhalt.driver import swallowing


class _ModelCall:
    def __init__(self, run: GraphRun, model: Any, messages: list[Any], options: dict[str, Any]) -> None:
        self._run, self._messages, name = run, messages, None
        takes_nudges = True
        with swallowing("reading a request"):
            run.settle(messages)
            names = (getattr(model, field, None) for field in ("model_name", "model", "model_id", "_llm_type"))
            name = next((name for name in names if name and isinstance(name, str)), None)
            # A graph may also call models that summarise or grade, and a nudge is not for them.
            acts = options.get("tools") or any(isinstance(message, ToolMessage) for message in messages[-2:])
            takes_nudges = bool(acts) or not run.uses_tools
        self.step = run.step(name, nudges=takes_nudges)

    def request(self) -> list[Any]:
        """Call once the gate is passed."""
        step = self.step
        return [*self._messages, HumanMessage(nudge_text(step))] if step.nudges else self._messages

    def read(self, reply: Any) -> None:
        run = self._run
        run.results.clear()
        for call in reply.tool_calls:
            run.expect(call["id"], call["name"], call["args"])
            run.uses_tools = True
        for call in reply.invalid_tool_calls:
            run.expect(call["id"], call["name"], call["args"])
            run.garbled[call["id"]] = call.get("error") or "The arguments are not valid JSON."
        usage = reply.usage_metadata or {}
        tokens = {key: usage.get(key) for key in ("input_tokens", "output_tokens")}
        self.step.record(str(reply.text), **tokens)

    def read_result(self, result: Any) -> Any:
        with swallowing("reading a reply"):
            self.read(result.generations[0][0].message)
        return result

    def read_chunks(self, chunks: list[Any]) -> None:
        with swallowing("reading a streamed reply"):
            self.read(add_ai_message_chunks(*chunks) if len(chunks) > 1 else chunks[0])


def _generate(original: Any, self: Any, /, messages: Any, *args: Any, **options: Any) -> Any:
    if (run := GraphRun.here()) is None or len(messages) != 1:
        return original(messages, *args, **options)
    call = _ModelCall(run, self, messages[0], options)
    with call.step:
        return call.read_result(original([call.request()], *args, **options))


async def _agenerate(original: Any, self: Any, /, messages: Any, *args: Any, **options: Any) -> Any:
    if (run := GraphRun.here()) is None or len(messages) != 1:
        return await original(messages, *args, **options)
    call = _ModelCall(run, self, messages[0], options)
    async with call.step:
        return call.read_result(await original([call.request()], *args, **options))


def _streaming(follow: Any, original: Any, self: Any, /, input: Any, *args: Any, **options: Any) -> Any:
    if (run := GraphRun.here()) is None:
        return original(input, *args, **options)
    call = _ModelCall(run, self, self._convert_input(input).to_messages(), options)
    return follow(call, lambda: original(call.request(), *args, **options), [])


def _follow(call: _ModelCall, ask: Any, chunks: list[Any]) -> Iterator[Any]:
    def reply() -> Generator[Any, None, None]:
        yield from ask()
        call.read_chunks(chunks)

    return call.step.stream(reply(), chunks.append)


def _afollow(call: _ModelCall, ask: Any, chunks: list[Any]) -> AsyncGenerator[Any, None]:
    async def reply() -> AsyncGenerator[Any, None]:
        async with contextlib.aclosing(ask()) as stream:
            async for chunk in stream:
                yield chunk
        call.read_chunks(chunks)

    return call.step.astream(reply(), chunks.append)


SEAMS: Seams = {
    "langchain_core.language_models.BaseChatModel.generate": _generate,
    "langchain_core.language_models.BaseChatModel.agenerate": _agenerate,
    "langchain_core.language_models.BaseChatModel.stream": partial(_streaming, _follow),
    "langchain_core.language_models.BaseChatModel.astream": partial(_streaming, _afollow),
}
