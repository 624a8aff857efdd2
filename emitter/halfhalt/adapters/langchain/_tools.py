"""Makes each tool call that a model asks for a call, whether a `ToolNode` runs it or the user's own node."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command

from halfhalt._block import innermost
from halfhalt._work import ToolCall
from halfhalt.adapters._core import TOLD_TO_THE_MODEL, guard, refusal_text
from halfhalt.adapters.langchain._run import GraphRun, runs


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
    "langchain_core.tools.BaseTool.run": _run,
    "langchain_core.tools.BaseTool.arun": _arun,
    "langgraph.prebuilt.ToolNode._run_one": _in_tool_node(_call),
    "langgraph.prebuilt.ToolNode._arun_one": _in_tool_node(_acall),
}
