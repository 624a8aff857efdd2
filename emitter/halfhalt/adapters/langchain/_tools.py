"""Makes each tool call that a model asks for a call, whether a `ToolNode` runs it or the user's own node."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from halfhalt import ToolCall
from halfhalt.adapters import Seams
from halfhalt.adapters.langchain._run import GraphRun, seen
from halfhalt.driver import TOLD_TO_THE_MODEL, current_scope, refusal_text, swallowing


def _call_of(run: GraphRun, tool: Any, id: str | None, name: str, args: object) -> ToolCall:
    if tool is not None:
        run.tool_names.add(name)
    return run.claim(id, name, args, getattr(tool, "coroutine", None) or getattr(tool, "func", None))


@contextlib.contextmanager
def _calling(run: GraphRun, call: ToolCall) -> Iterator[None]:
    try:
        yield
    except GraphInterrupt:
        run.defer(call)
        raise
    except GraphBubbleUp:  # such as a hand-off to the parent graph
        call.end()
        raise
    finally:
        run.tried.pop(call, None)


def _read(run: GraphRun, call: ToolCall, output: Any) -> Any:
    with swallowing("reading a result"):
        if isinstance(output, ToolMessage):
            run.results[call.id] = output
        elif isinstance(output, str):  # a node that runs tools itself makes the message
            run.results[call.id] = ToolMessage(output, tool_call_id=call.id, name=call.name)
        failed = isinstance(output, ToolMessage) and output.status == "error"
        call.record((failed and run.tried.get(call)) or seen(output, call.id), error=failed)
    return output


def _refusal(call: ToolCall, refusal: Exception, as_message: bool = True) -> object:
    text = refusal_text(refusal)
    return ToolMessage(text, tool_call_id=call.id, name=call.name, status="error") if as_message else text


def _call(run: GraphRun, call: ToolCall, work: Callable[[], Any], as_message: bool = True) -> Any:
    try:
        with call, _calling(run, call):
            return _read(run, call, work())
    except TOLD_TO_THE_MODEL as refusal:
        return _refusal(call, refusal, as_message)


async def _acall(run: GraphRun, call: ToolCall, work: Callable[[], Any], as_message: bool = True) -> Any:
    try:
        async with call:
            with _calling(run, call):
                return _read(run, call, await work())
    except TOLD_TO_THE_MODEL as refusal:
        return _refusal(call, refusal, as_message)


def _in_tool_node(through: Any, original: Any, node: Any, /, asked: Any, *args: Any, **options: Any) -> Any:
    """Around all middleware, so that its retries are attempts of one call."""
    if (run := GraphRun.here()) is None:
        return original(asked, *args, **options)
    call = _call_of(run, node.tools_by_name.get(asked["name"]), asked["id"], asked["name"], asked["args"])
    return through(run, call, lambda: original(asked, *args, **options))


def _asked_call(run: GraphRun, tool: Any, args: object, id: str | None) -> ToolCall | None:
    """For a node that runs tools itself, maybe without their ids. What no model asked for is the node's own work."""
    if id:
        return _call_of(run, tool, id, tool.name, run.asked.get(id, (None, args))[1])
    with swallowing("finding a call's id"):
        for id, asked in run.asked.copy().items():
            # Of threads that make the same call at once, only one can take each id.
            if asked == (tool.name, args) and run.asked.pop(id, None) is not None:
                return _call_of(run, tool, id, tool.name, args)
    return None


@contextlib.contextmanager
def _trying(run: GraphRun, call: ToolCall) -> Iterator[None]:
    """Keeps the tool's exception, of which a tool node or middleware leaves only text."""
    try:
        yield
        run.tried[call] = None
    except Exception as error:
        run.tried[call] = error
        raise


def _in_tool(
    through: Any, attempt: Any, original: Any, tool: Any, /, tool_input: Any, *args: Any, **options: Any
) -> Any:
    work, id, call = partial(original, tool_input, *args, **options), options.get("tool_call_id"), current_scope()
    if isinstance(call, ToolCall) and call.id == id and isinstance(call.execution, GraphRun):
        return attempt(call.execution, call, work)
    if (run := GraphRun.here()) and (asked := _asked_call(run, tool, tool_input, id)):
        return through(run, asked, work, as_message=bool(id))
    return work()


def _attempt(run: GraphRun, call: ToolCall, work: Callable[[], Any]) -> Any:
    with _trying(run, call):
        if call in run.tried:
            run.retry(run.tried[call], layer="langchain")
        return work()


async def _aattempt(run: GraphRun, call: ToolCall, work: Callable[[], Any]) -> Any:
    with _trying(run, call):
        if call in run.tried:
            await run.aretry(run.tried[call], layer="langchain")
        return await work()


SEAMS: Seams = {
    "langchain_core.tools.BaseTool.run": partial(_in_tool, _call, _attempt),
    "langchain_core.tools.BaseTool.arun": partial(_in_tool, _acall, _aattempt),
    "langgraph.prebuilt.ToolNode._run_one": partial(_in_tool_node, _call),
    "langgraph.prebuilt.ToolNode._arun_one": partial(_in_tool_node, _acall),
}
