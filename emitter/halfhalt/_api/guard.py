"""`guard`, for a framework with no adapter. A tool's result is then the only way to the model."""

import threading
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Generator
from contextlib import aclosing, closing
from types import CoroutineType
from typing import Any, TypeVar, cast, overload
from weakref import WeakKeyDictionary

from halfhalt import _log
from halfhalt._answers import refusal_text
from halfhalt._api.execution import TOOL_OPTIONS, Execution, note_result
from halfhalt._api.function import Function
from halfhalt._api.guarded_values import is_a_frameworks_tool, is_injected, package_of, room_in
from halfhalt._api.place import raise_instead
from halfhalt._api.scope import current_scope, state_of
from halfhalt._api.work import Kind, ToolCall
from halfhalt._errors import TOLD_TO_THE_MODEL, Cancelled
from halfhalt._host.loops import running_task

F = TypeVar("F", bound=Callable[..., Any])

_IGNORED = "_halfhalt_ignored"
"""The attribute in which a guarded function has the names of the arguments that are not reported."""
_MAX_ITEMS = 256
_UNREADABLE = iter(())
"""Stands for the rest of a long stream. Results that cannot be read whole are never taken for equal."""

_last_errors: WeakKeyDictionary[Execution, dict[str, type]] = WeakKeyDictionary()
"""By tool, what its latest call raised."""


@overload
def guard(
    fn: F,
    /,
    *,
    name: str | None = None,
    kind: Kind | None = None,
    dependency: str | None = None,
    deadline: float | None = None,
    ignore: Collection[str] = (),
) -> F: ...
@overload
def guard(
    *,
    name: str | None = None,
    kind: Kind | None = None,
    dependency: str | None = None,
    deadline: float | None = None,
    ignore: Collection[str] = (),
) -> Callable[[F], F]: ...


def guard(
    fn: F | None = None,
    /,
    *,
    name: str | None = None,
    kind: Kind | None = None,
    dependency: str | None = None,
    deadline: float | None = None,
    ignore: Collection[str] = (),
) -> F | Callable[[F], F]:
    """As `tool`, for a framework with no adapter: a refusal is the tool's result, and nudges are added to a result.

    `ignore` names arguments that the model does not choose. A framework's context is left out without it.
    """

    def decorate(fn: F) -> F:
        if is_a_frameworks_tool(fn):  # the framework would not know it again, and might make a tool with no schema
            raise TypeError(
                f"halfhalt.guard takes a tool's function, not a {type(fn).__name__}; "
                "put it below the framework's decorator, or on the method that does the work"
            )
        function = Function(fn, name)
        ignored = _checked(ignore, function) | (getattr(fn, _IGNORED) if is_guarded(fn) else set())
        inner = options if type(options := getattr(fn, TOOL_OPTIONS, None)) is tuple else (None, None, None)
        wrapper = _wrap(fn, function, ignored)
        given = zip((kind, dependency, deadline), inner, strict=True)
        setattr(wrapper, TOOL_OPTIONS, tuple(theirs if ours is None else ours for ours, theirs in given))
        setattr(wrapper, _IGNORED, ignored)
        return wrapper

    return decorate if fn is None else decorate(fn)


def is_guarded(fn: object) -> bool:
    return type(getattr(fn, _IGNORED, None)) is frozenset


def _checked(ignore: Collection[str], function: Function) -> frozenset[str]:
    names = frozenset([ignore] if isinstance(ignore, str) else ignore)
    if function.signature:
        parameters = function.signature.parameters
        if (unknown := names - parameters.keys()) and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            raise TypeError(f"`ignore` names {min(unknown)!r}, but {function.name} takes only {list(parameters)}")
    return names


def _wrap(fn: F, function: Function, ignored: frozenset[str]) -> F:
    def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
        """None if the call is not ours to report."""
        scope = current_scope()
        run = cast(Execution, scope.execution) if scope else None
        # Only the context tells whose call this is. The run in which the tool was made may have lent it to another.
        if run is None or (run.ended and not run.cancelled):
            _log.warn(
                "the guarded tool %r ran outside any execution, so nothing watches it; run the agent in `with "
                "halfhalt.execution(...)`, and if its tools run on other threads, give it `halfhalt.bind(tool)` there",
                function.name,
            )
            return None
        if isinstance(scope, ToolCall) and not scope.ended:  # an adapter, or a guard further out, answers for it
            with run.tool_call(function.name, fn=wrapper):
                return None
        named = {key: value for key, value in function.arguments(args, kwargs).items() if key not in ignored}
        injected = {package_of(type(named.pop(key))) for key in list(named) if is_injected(key, named[key], package)}
        return _Call(run, run.tool_call(function.name, named, fn=wrapper), package, injected - {package})

    def plain(*args: Any, **kwargs: Any) -> Any:
        call = prepare(args, kwargs)
        return call.run(lambda: fn(*args, **kwargs)) if call else fn(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        call = prepare(args, kwargs)
        return await (call.arun(lambda: fn(*args, **kwargs)) if call else fn(*args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call, items = prepare(args, kwargs), fn(*args, **kwargs)
        return (yield from call.stream(items) if call else items)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        call, items = prepare(args, kwargs), fn(*args, **kwargs)
        async with aclosing(call.astream(items) if call else items) as stream:
            async for item in stream:
                yield item

    package = function.package
    wrapper: Callable[..., Any] = function.wrap(plain, coroutine, generator, async_generator)
    return cast(F, wrapper)


class _Call:
    """One guarded call, from its gate to what the framework gets."""

    def __init__(self, run: Execution, call: ToolCall, application: str, frameworks: set[str]) -> None:
        self._run, self._call, self._application, self._frameworks = run, call, application, frameworks
        self._items: list[object] = []
        self._held: list[object] = []

    def run(self, work: Callable[[], Any]) -> Any:
        call = self._call
        try:
            call.begin()
            call.wait()
            with call.inside():
                result = work()
        except BaseException as error:
            return self._after_error(error, call.end(error, refused=self._deferral(error)))
        if type(result) is CoroutineType:  # a lambda or a decorator around an async function
            return self.arun(lambda: result, begun=True)
        note_result(call, result)
        return self._after_result(result, call.end())

    async def arun(self, work: Callable[[], Coroutine[Any, Any, Any]], begun: bool = False) -> Any:
        call = self._call
        try:
            if not begun:
                await call.abegin()
                await call.await_()
            with call.inside():
                result = await work()
        except BaseException as error:
            return self._after_error(error, await call.aend(error, refused=self._deferral(error)))
        note_result(call, result)
        return self._after_result(result, await call.aend())

    def stream(self, items: Any) -> Any:
        try:
            with closing(self._call.stream(items, self._note)) as stream:
                for item in stream:
                    yield from self._pass_on(item)
        except (Exception, Cancelled) as error:
            yield from self._held
            yield self._after_error(error, error)
        else:
            yield from self._after_items()

    async def astream(self, items: Any) -> Any:
        try:
            async with aclosing(self._call.astream(items, self._note)) as stream:
                async for item in stream:
                    for ready in self._pass_on(item):
                        yield ready
        except (Exception, Cancelled) as error:
            for ready in self._held:
                yield ready
            yield self._after_error(error, error)
        else:
            for ready in self._after_items():
                yield ready

    def _pass_on(self, item: object) -> list[object]:
        """The last item is the result, and there may be only one. So while a nudge waits, each awaits the next."""
        ready, self._held = [*self._held, item], []
        if state_of(self._run).run.has_nudges:
            self._held = [ready.pop()]
        return ready

    def _after_items(self) -> list[object]:
        self._succeeded()
        return [self._with_nudges(item) for item in self._held]

    def _note(self, item: object) -> None:
        if len(self._items) <= _MAX_ITEMS:
            self._items.append(item if len(self._items) < _MAX_ITEMS else _UNREADABLE)
            note_result(self._call, self._items)

    def _deferral(self, error: BaseException) -> str | None:
        """An error from the package that gave the tool its context is how the tool waits for a person."""
        return "deferred" if package_of(type(error)) in self._frameworks else None

    def _after_result(self, result: Any, outcome: BaseException | None) -> Any:
        if outcome:
            return self._after_error(outcome, outcome)
        self._succeeded()
        return self._with_nudges(result)

    def _succeeded(self) -> None:
        self._check_cancel()
        _last_errors.get(self._run, {}).pop(self._call.name, None)

    def _after_error(self, error: BaseException, outcome: BaseException | None) -> Any:
        raised = outcome or error
        if isinstance(raised, Exception | Cancelled):
            self._check_cancel()
        if isinstance(raised, Exception):
            if isinstance(raised, TOLD_TO_THE_MODEL):
                return self._with_nudges(refusal_text(raised))
            # Some frameworks hide an error from the model, and some end on it, so it cannot carry a nudge. One that
            # has come before does not end the run, so a result can stand for it, without the message.
            errors, kind = _last_errors.setdefault(self._run, {}), type(raised)
            is_known, errors[self._call.name] = errors.get(self._call.name) is kind, kind
            if is_known and not self._deferral(raised) and (nudges := self._run.take_nudges()):
                return "\n\n".join([f"Error: this call failed with {kind.__name__}, as the last one did.", *nudges])
        raise_instead(raised, error)
        raise error

    def _check_cancel(self) -> None:
        try:
            self._run.check_cancel()
        except Cancelled as cancelled:
            is_elsewhere = running_task() or threading.current_thread() is not threading.main_thread()
            if is_elsewhere and state_of(self._run).canceller is None:
                # Nothing breaks into a sync block, and a framework may drop a cancelled worker and wait for ever.
                raise BaseExceptionGroup("the execution was cancelled", [cancelled]) from None
            raise

    def _with_nudges(self, result: Any) -> Any:
        if state_of(self._run).run.has_nudges:
            with _log.swallowing("adding a nudge to a result"):
                if (add := room_in(result, self._application)) is None:
                    _log.warn(
                        "the model has not had its nudge, because the %s from the guarded tool %r has no room for "
                        "text; the nudge waits for a result that has, such as a str or a dict",
                        type(result).__name__,
                        self._call.name,
                    )
                elif nudges := [text for text in self._run.take_nudges() if text is not result]:  # a wrap-up's refusal
                    return add("\n\n".join(nudges))
        return result
