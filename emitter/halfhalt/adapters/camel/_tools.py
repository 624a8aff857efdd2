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

from halfhalt._execution import _unknown_tool
from halfhalt._work import ToolCall
from halfhalt.adapters._core import guard, report_call
from halfhalt.adapters.camel._turn import Turn, current_turn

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
    with guard("reading a CAMEL tool call"):
        turn = current_turn()
        call = _prepare(turn, request) if turn and turn.agent is agent else None
    token = _expected.set(call)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # an abandoned task, closed by the garbage collector
            _expected.reset(token)


def report_dropped(agent: ChatAgent, requests: dict[str, Any]) -> None:
    """When streaming, CAMEL drops a call to an unknown tool, or with broken arguments, without a word."""
    with guard("reading CAMEL's streamed tool calls"):
        turn = current_turn()
        dropped = [request for request in requests.values() if "function" in request and not request.get("complete")]
        for request in dropped:
            if turn and turn.agent is agent and (call := _prepare(turn, request)):
                report_call(call, _BAD_ARGUMENTS, error=True)


def _prepare(turn: Turn, request: Any) -> ToolCall | None:
    """The call, unless it cannot reach its tool."""
    if isinstance(request, dict):
        name, args, id = request["function"]["name"], request["function"]["arguments"], request["id"]
    else:
        name, args, id = request.tool_name, request.args, request.tool_call_id
    tool = dict.get(turn.agent.tool_dict, name)
    call = turn.attachment.tool_call(turn.run, name, args, id, getattr(tool, "func", None))
    if name == _ASKS_A_PERSON:
        call._kind = call._kind or "human"
    if tool is not None and isinstance(call._args, dict):
        return call
    report_call(call, _unknown_tool(call) if tool is None else _BAD_ARGUMENTS, error=True)
    return None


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
                if str(error).startswith("Execution of function") and error.__context__ and not call._disturbed:
                    call._end(error.__context__)
                raise

    async def async_call(self, /, **args: Any) -> Any:
        _expected.set(None)
        async with self._call as call:
            mcp_call = getattr(self._tool.func, "async_call", None)
            return _note(call, await (mcp_call or _in_this_context(self._tool).async_call)(**args))


def _note(call: ToolCall, result: Any) -> Any:
    with guard("reading a CAMEL tool's result"):
        call.record(result)
    return result


def _in_this_context(tool: FunctionTool) -> FunctionTool:
    """The tool, made to keep the current context variables on whichever thread CAMEL runs it."""
    with guard("passing the context to a CAMEL tool"):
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
