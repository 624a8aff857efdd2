"""The `tool` decorator."""

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing, nullcontext
from typing import Any, TypeVar, cast, overload

from halfhalt._context import current
from halfhalt._execution import TOOL_OPTIONS
from halfhalt._work import Kind, ToolCall

F = TypeVar("F", bound=Callable[..., Any])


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
        return lambda fn: _wrap(fn, name, (kind, dependency, deadline))
    if not callable(fn):
        raise TypeError(f"halfhalt.tool decorates a function; to name the tool, write tool(name={fn!r})")
    return _wrap(fn, name, (kind, dependency, deadline))


def _wrap(fn: F, name: str | None, options: tuple[object, object, object]) -> F:
    tool_name = name or getattr(fn, "__name__", type(fn).__name__)
    positions = _positions(fn)

    def block(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall | nullcontext[None]:
        run = current()
        if run is None:
            return nullcontext()
        named = {key: value for key, value in zip(positions, args, strict=False) if key not in ("self", "cls")}
        if len(args) > len(positions):
            named["*"] = args[len(positions) :]
        return ToolCall(run, tool_name, named | kwargs, None, *options)

    def plain(*args: Any, **kwargs: Any) -> Any:
        with block(args, kwargs) as call:
            return _note(call, fn(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        async with block(args, kwargs) as call:
            return _note(call, await fn(*args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with block(args, kwargs):
            return (yield from fn(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with block(args, kwargs), aclosing(fn(*args, **kwargs)) as items:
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


def _note(call: ToolCall | None, result: Any) -> Any:
    if call:
        call._result = result
    return result


def _positions(fn: Callable[..., Any]) -> list[str]:
    """Arguments are reported by name, so that `f(1)` and `f(x=1)` are the same call."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
