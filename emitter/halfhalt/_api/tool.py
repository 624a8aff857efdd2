"""`tool`, the decorator for a tool's function in an agent of your own."""

from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing, nullcontext
from typing import Any, TypeVar, cast, overload

from halfhalt._api.execution import TOOL_OPTIONS, current, note_result
from halfhalt._api.function import Function
from halfhalt._api.guard import guard, is_guarded
from halfhalt._api.work import Kind, ToolCall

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

    def decorate(fn: F) -> F:
        if is_guarded(fn):  # the outermost wrapper has the call, so it must be the one that answers the model
            return guard(fn, name=name, kind=kind, dependency=dependency, deadline=deadline)
        wrapper = _report(fn, Function(fn, name))
        setattr(wrapper, TOOL_OPTIONS, (kind, dependency, deadline))
        return wrapper

    return decorate if fn is None else decorate(fn)


def _report(fn: F, function: Function) -> F:
    def scope(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall | nullcontext[None]:
        run = current()
        return run.tool_call(function.name, function.arguments(args, kwargs), fn=wrapper) if run else nullcontext()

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

    wrapper: Callable[..., Any] = function.wrap(plain, coroutine, generator, async_generator)
    return cast(F, wrapper)
