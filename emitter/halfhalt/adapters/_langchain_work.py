"""The steps and calls of a graph.

A node may call any model or tool in any way, and callbacks can neither change a request nor refuse a call. So the
methods in `SEAMS` are wrapped on their classes. Outside an attached graph's run they only call through.
"""

import contextlib
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.messages.ai import add_ai_message_chunks
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command

from halfhalt._block import innermost
from halfhalt._process import process
from halfhalt._work import ToolCall
from halfhalt.adapters._core import Attachment, guard, nudge_text, refusal_text
from halfhalt.adapters._watch import TOLD_TO_THE_MODEL, Watch, Watches, astream_in, stream_in


class GraphRun(Watch):
    def __init__(self, attachment: Attachment, **options: Any) -> None:
        super().__init__(attachment, **options)
        self.uses_tools = False
        self.garbled: dict[str, object] = {}
        """Calls whose arguments are not JSON, and so reach no tool, each with the parser's complaint."""
        self.tried: dict[ToolCall, Exception | None] = {}
        """The open calls whose tool has run, each with what it raised last."""

    def settle(self, messages: Sequence[Any]) -> None:
        """Report the calls that a node or middleware has answered by itself since the model's last reply."""
        garbled, self.garbled = self.garbled, {}
        for id, complaint in garbled.items():
            self.answered(id, complaint, error=True)
        answers = []
        for message in reversed(messages if self.asked else ()):
            if isinstance(message, AIMessage):
                break
            if isinstance(message, ToolMessage):
                answers.append(message)
        for answer in reversed(answers):
            self.answered(answer.tool_call_id, answer.content, error=answer.status == "error")


runs = Watches[GraphRun]()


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


def _call_of(watch: GraphRun, tool: Any, id: str | None, name: str, args: object) -> ToolCall:
    return watch.call(id, name, args, getattr(tool, "coroutine", None) or getattr(tool, "func", None))


@contextlib.contextmanager
def _calling(watch: GraphRun, call: ToolCall) -> Iterator[None]:
    try:
        yield
    except GraphInterrupt:
        watch.defer(call)
        raise
    except GraphBubbleUp:  # such as a hand-off to the parent graph
        call._end()
        raise
    finally:
        watch.tried.pop(call, None)


def _read(watch: GraphRun, call: ToolCall, output: Any) -> Any:
    with guard("reading a result"):
        if not isinstance(output, ToolMessage):
            call.record([output.update, output.goto] if isinstance(output, Command) else output)
        elif output.status == "error":
            call.record(watch.tried.get(call) or output.content, error=True)
        else:
            call.record(output.content)
    return output


def _refusal(call: ToolCall, refusal: Exception, as_message: bool = True) -> object:
    text = refusal_text(refusal)
    return ToolMessage(text, tool_call_id=call.id, name=call.name, status="error") if as_message else text


def _call(watch: GraphRun, call: ToolCall, work: Callable[[], Any], as_message: bool = True) -> Any:
    try:
        with call, _calling(watch, call):
            return _read(watch, call, work())
    except TOLD_TO_THE_MODEL as refusal:
        return _refusal(call, refusal, as_message)


async def _acall(watch: GraphRun, call: ToolCall, work: Callable[[], Any], as_message: bool = True) -> Any:
    try:
        async with call:
            with _calling(watch, call):
                return _read(watch, call, await work())
    except TOLD_TO_THE_MODEL as refusal:
        return _refusal(call, refusal, as_message)


def _in_tool_node(through: Callable[..., Any]) -> Callable[[Any], Any]:
    """Around all middleware, so that its retries are attempts of one call."""

    def wrapper(original: Any) -> Any:
        def run_one(self: Any, asked: Any, *args: Any, **options: Any) -> Any:
            if (watch := runs.here()) is None:
                return original(self, asked, *args, **options)
            call = _call_of(watch, self.tools_by_name.get(asked["name"]), asked["id"], asked["name"], asked["args"])
            return through(watch, call, lambda: original(self, asked, *args, **options))

        return run_one

    return wrapper


def _asked_call(watch: GraphRun, tool: Any, args: object, id: str | None) -> ToolCall | None:
    """For a node that runs tools itself, maybe without their ids. What no model asked for is the node's own work."""
    if id:
        return _call_of(watch, tool, id, tool.name, watch.asked.get(id, (None, args))[1])
    with guard("finding a call's id"):
        for id, asked in watch.asked.copy().items():
            # Of threads that make the same call at once, only one can take each id.
            if asked == (tool.name, args) and watch.asked.pop(id, None) is not None:
                return _call_of(watch, tool, id, tool.name, args)
    return None


def _open_call(id: str | None) -> tuple[GraphRun, ToolCall] | None:
    call = innermost()
    if isinstance(call, ToolCall) and call.id == id and (watch := runs.get(call._run)):
        return watch, call
    return None


@contextlib.contextmanager
def _attempt(watch: GraphRun, call: ToolCall) -> Iterator[None]:
    """Keeps the tool's exception, of which a tool node or middleware leaves only text."""
    try:
        yield
        watch.tried[call] = None
    except Exception as error:
        watch.tried[call] = error
        raise


def _run(original: Any) -> Any:
    def run(self: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        def work() -> Any:
            return original(self, tool_input, *args, **options)

        id = options.get("tool_call_id")
        if within := _open_call(id):
            watch, call = within
            with _attempt(watch, call):
                if call in watch.tried:
                    watch.run.retry(watch.tried[call], layer="langchain")
                return work()
        if (here := runs.here()) and (asked := _asked_call(here, self, tool_input, id)):
            return _call(here, asked, work, as_message=bool(id))
        return work()

    return run


def _arun(original: Any) -> Any:
    async def arun(self: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
        def work() -> Any:
            return original(self, tool_input, *args, **options)

        id = options.get("tool_call_id")
        if within := _open_call(id):
            watch, call = within
            with _attempt(watch, call):
                if call in watch.tried:
                    await watch.run.aretry(watch.tried[call], layer="langchain")
                return await work()
        if (here := runs.here()) and (asked := _asked_call(here, self, tool_input, id)):
            return await _acall(here, asked, work, as_message=bool(id))
        return await work()

    return arun


SEAMS: dict[str, Callable[[Any], Any]] = {
    "langchain_core.language_models.BaseChatModel.generate": _generate,
    "langchain_core.language_models.BaseChatModel.agenerate": _agenerate,
    "langchain_core.language_models.BaseChatModel.stream": _stream,
    "langchain_core.language_models.BaseChatModel.astream": _astream,
    "langchain_core.tools.BaseTool.run": _run,
    "langchain_core.tools.BaseTool.arun": _arun,
    "langgraph.prebuilt.ToolNode._run_one": _in_tool_node(_call),
    "langgraph.prebuilt.ToolNode._arun_one": _in_tool_node(_acall),
}
