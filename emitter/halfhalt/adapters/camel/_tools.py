"""Makes each use of a tool a call, and leaves the tools themselves as they are.

CAMEL knows a call's id where it looks the tool up, and does not pass it on. So `expecting` notes the call, and the
agent's table of tools answers with a stand-in.
"""

import contextlib
import contextvars
import copy
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

from camel.agents import ChatAgent
from camel.toolkits import FunctionTool
from camel.utils import with_timeout
from camel.utils.tool_result import ToolResult

from halfhalt import ToolCall
from halfhalt.adapters import as_printed
from halfhalt.adapters.camel._run import ChatRun
from halfhalt.driver import swallowing

_expected: contextvars.ContextVar[ToolCall | None] = contextvars.ContextVar("halfhalt_camel_call", default=None)
_TIMEOUT_WRAPPER = with_timeout(lambda: None).__code__  # type: ignore[no-untyped-call]
_BAD_ARGUMENTS = "The arguments are not a JSON object."
_ASKS_A_PERSON = "ask_human_via_console"


class Tools(dict[str, FunctionTool]):
    def __getitem__(self, name: str) -> Any:
        tool, call = super().__getitem__(name), _expected.get()
        return tool if call is None else _StandIn(tool, call)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


@contextlib.contextmanager
def expecting(agent: ChatAgent, request: Any) -> Iterator[None]:
    """Around CAMEL's handling of one request, which is a dict when streaming."""
    call = None
    with swallowing("reading a CAMEL tool call"):
        run = ChatRun.of(agent)
        call = _prepare(run, request) if run else None
    token = _expected.set(call)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # an abandoned task, closed by the garbage collector
            _expected.reset(token)


def report_dropped(agent: ChatAgent, requests: dict[str, Any]) -> None:
    """When streaming, CAMEL drops a call to an unknown tool, or with broken arguments, without a word."""
    with swallowing("reading CAMEL's streamed tool calls"):
        run = ChatRun.of(agent)
        dropped = [request for request in requests.values() if "function" in request and not request.get("complete")]
        for request in dropped:
            if run and (call := _prepare(run, request)):
                call.report(_BAD_ARGUMENTS, error=True)


def _prepare(run: ChatRun, request: Any) -> ToolCall | None:
    """The call, unless it cannot reach its tool."""
    if isinstance(request, dict):
        name, args, id = request["function"]["name"], request["function"]["arguments"], request["id"]
    else:
        name, args, id = request.tool_name, request.args, request.tool_call_id
    tool = dict.get(run.chat.tool_dict, name)
    if name == _ASKS_A_PERSON:
        run.attachment.kinds.setdefault(name, "human")
    call = run.claim(id, name, args, getattr(tool, "func", None))
    if tool is None:
        call.report(f"There is no tool named {call.name!r}.", error=True, error_type="UnknownTool")
    elif not isinstance(call.args, dict):
        call.report(_BAD_ARGUMENTS, error=True)
    return None if call.ended else call


class _StandIn:
    """CAMEL tells the model of whatever exception leaves here, our refusals included."""

    def __init__(self, tool: FunctionTool, call: ToolCall) -> None:
        self._tool = tool
        self._call = call

    def __getattr__(self, name: str) -> Any:
        if name == "func":  # CAMEL would call it, and pass us by
            raise AttributeError(name)
        return getattr(self._tool, name)

    def __call__(self, /, **args: Any) -> Any:
        _expected.set(None)
        with self._call as call:
            try:
                return _note(call, _in_this_context(self._tool)(**args))
            except ValueError as error:
                # `FunctionTool` hides the tool's own error, and its HTTP status, in one that repeats the arguments.
                if str(error).startswith("Execution of function") and error.__context__ and not call.stopped:
                    call.end(error.__context__)
                raise

    async def async_call(self, /, **args: Any) -> Any:
        _expected.set(None)
        async with self._call as call:
            mcp_call = getattr(self._tool.func, "async_call", None)
            return _note(call, await (mcp_call or _in_this_context(self._tool).async_call)(**args))


def _note(call: ToolCall, result: Any) -> Any:
    with swallowing("reading a CAMEL tool's result"):
        call.record(result if isinstance(result, ToolResult) else as_printed(result))  # its images are sent too
    return result


def _in_this_context(tool: FunctionTool) -> FunctionTool:
    """The tool, made to keep the current context variables on whichever thread CAMEL runs it."""
    with swallowing("passing the context to a CAMEL tool"):
        func: Any = tool.func
        if not inspect.iscoroutinefunction(func):
            if inspect.ismethod(func) and getattr(func, "__code__", None) is _TIMEOUT_WRAPPER:
                # A toolkit's timeout starts one more thread, so the context has to go inside that wrapper.
                closure = inspect.getclosurevars(func).nonlocals
                limited = with_timeout(closure["timeout"])(_carry(closure["func"]))  # type: ignore[no-untyped-call]
                func = MethodType(limited, func.__self__)
            carrying = copy.copy(tool)
            carrying.func = _carry(func)
            return carrying
    return tool


def _carry(func: Callable[..., Any]) -> Callable[..., Any]:
    context, started_in = contextvars.copy_context(), threading.get_ident()

    @functools.wraps(func)
    def carried(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs) if threading.get_ident() == started_in else context.run(func, *args, **kwargs)

    return carried
