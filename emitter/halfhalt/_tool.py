"""The decorators for a tool's function: `tool` for an agent of your own, and `guard` for any framework."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing, nullcontext
from typing import Any, TypeVar, cast, overload

from halfhalt import _log
from halfhalt._answers import refusal_text
from halfhalt._errors import TOLD_TO_THE_MODEL
from halfhalt._execution import TOOL_OPTIONS, Execution, current, note_result
from halfhalt._scope import current_scope
from halfhalt._work import Kind, ToolCall

F = TypeVar("F", bound=Callable[..., Any])
Options = tuple[Kind | None, str | None, float | None]


@overload
def tool(fn: F, /) -> F: ...
@overload
def tool(
    *, name: str | None = None, kind: Kind | None = None, dependency: str | None = None, deadline: float | None = None
) -> Callable[[F], F]: ...


def tool(
    fn: F | None = None,
    /,
    *,
    name: str | None = None,
    kind: Kind | None = None,
    dependency: str | None = None,
    deadline: float | None = None,
) -> F | Callable[[F], F]:
    """Make each call of a function a tool call of the current execution. Outside one, the function just runs."""
    if fn is None:
        return lambda fn: _report(fn, name, (kind, dependency, deadline))
    return _report(fn, name, (kind, dependency, deadline))


@overload
def guard(
    fn: F,
    /,
    *,
    name: str | None = None,
    kind: Kind | None = None,
    dependency: str | None = None,
    deadline: float | None = None,
) -> F: ...
@overload
def guard(
    *, name: str | None = None, kind: Kind | None = None, dependency: str | None = None, deadline: float | None = None
) -> Callable[[F], F]: ...


def guard(
    fn: F | None = None,
    /,
    *,
    name: str | None = None,
    kind: Kind | None = None,
    dependency: str | None = None,
    deadline: float | None = None,
) -> F | Callable[[F], F]:
    """As `tool`, for a framework with no adapter: a refusal is the tool's result, and nudges are added to a result."""
    if fn is None:
        return lambda fn: _guard(fn, name, (kind, dependency, deadline))
    return _guard(fn, name, (kind, dependency, deadline))


def _report(fn: F, name: str | None, options: Options) -> F:
    if not callable(fn):
        raise TypeError(f"halfhalt.tool and halfhalt.guard take a function; to name the tool, write name={fn!r}")
    tool_name = name or getattr(fn, "__name__", type(fn).__name__)
    positions = _positions(fn)

    def scope(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall | nullcontext[None]:
        run = current()
        if run is None:
            return nullcontext()
        named = {key: value for key, value in zip(positions, args, strict=False) if key not in ("self", "cls")}
        if len(args) > len(positions):
            named["*"] = args[len(positions) :]
        return run.tool_call(tool_name, named | kwargs, fn=wrapper)

    def plain(*args: Any, **kwargs: Any) -> Any:
        with scope(args, kwargs) as call:
            return note_result(call, fn(*args, **kwargs)) if call else fn(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with scope(args, kwargs) as call:
            return note_result(call, await fn(*args, **kwargs)) if call else await fn(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with scope(args, kwargs):
            return (yield from fn(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with scope(args, kwargs), aclosing(fn(*args, **kwargs)) as items:
            async for item in items:
                yield item

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(fn):
        wrapper = generator
    elif inspect.isasyncgenfunction(fn):
        wrapper = async_generator
    functools.update_wrapper(wrapper, fn)
    setattr(wrapper, TOOL_OPTIONS, options)
    return cast(F, wrapper)


def _guard(fn: F, name: str | None, options: Options) -> F:
    reported, made_in = _report(fn, name, options), current()
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError("halfhalt.guard needs a function that returns its result; for a generator, use halfhalt.tool")

    def execution() -> Execution | None:
        """Some frameworks run tools on threads that lack the caller's context."""
        run = current() or (made_in if made_in and not made_in.ended else None)
        if run is None:
            _log.warn(
                "the guarded tool %r ran outside any execution, so nothing watches it; run the agent in "
                "`with halfhalt.execution(...)`, and if the framework uses threads, call `guard` there too",
                name or getattr(fn, "__name__", ""),
            )
        return run

    def plain(*args: Any, **kwargs: Any) -> Any:
        if (run := execution()) is None or isinstance(current_scope(), ToolCall):  # an adapter answers for that call
            return reported(*args, **kwargs)
        try:
            with run.inside(stoppable=False):
                result = reported(*args, **kwargs)
        except TOLD_TO_THE_MODEL as refusal:
            result = refusal_text(refusal)
        except Exception as error:
            _add_to_error(error, run)
            raise
        return _with_nudges(result, run)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if (run := execution()) is None or isinstance(current_scope(), ToolCall):
            return await reported(*args, **kwargs)
        try:
            with run.inside(stoppable=False):
                result = await reported(*args, **kwargs)
        except TOLD_TO_THE_MODEL as refusal:
            result = refusal_text(refusal)
        except Exception as error:
            _add_to_error(error, run)
            raise
        return _with_nudges(result, run)

    return cast(F, functools.wraps(reported)(coroutine if inspect.iscoroutinefunction(reported) else plain))


def _with_nudges(result: Any, run: Execution) -> Any:
    """A result that has no room for text stays as it is, and the nudges wait for one that has."""
    kind = type(result)
    if not (kind is str or kind is dict or kind is list or result is None) or not (nudges := run.take_nudges()):
        return result
    text = "\n\n".join(nudges)
    if kind is dict:
        return result | {"halfhalt": text}
    return [*result, text] if kind is list else f"{result}\n\n{text}" if result else text


def _add_to_error(error: Exception, run: Execution) -> None:
    """Frameworks show the model an error's text, and a loop of failures needs its nudge too."""
    if len(error.args) == 1 and type(text := error.args[0]) is str and type(error).__str__ is Exception.__str__:
        error.args = (_with_nudges(text, run),)


def _positions(fn: Callable[..., Any]) -> list[str]:
    """Arguments are reported by name, so that `f(1)` and `f(x=1)` are the same call."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
