"""How the current execution travels to threads and other processes, and the shield for clean-up."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from halfhalt import _hooks
from halfhalt._api.place import Place, shielded
from halfhalt._api.scope import current_scope, state_of
from halfhalt._host.tasks import shield_task

P = ParamSpec("P")
R = TypeVar("R")


def bind(fn: Callable[P, R]) -> Callable[P, R]:
    """Wrap `fn` so that it runs in the current execution and call, on any thread and any number of times."""
    place, shield = Place.here(), shielded.get()

    def arrive() -> Callable[[], None]:
        first, second = _hooks.place.set(place), shielded.set(shield)

        def leave() -> None:
            _hooks.place.reset(first)
            shielded.reset(second)

        return leave

    @functools.wraps(fn)
    def bound(*args: P.args, **kwargs: P.kwargs) -> R:
        leave = arrive()
        try:
            return fn(*args, **kwargs)
        finally:
            leave()

    @functools.wraps(fn)
    async def bound_async(*args: P.args, **kwargs: P.kwargs) -> Any:
        leave = arrive()
        try:
            return await cast(Any, fn(*args, **kwargs))
        finally:
            leave()

    return cast(Callable[P, R], bound_async) if inspect.iscoroutinefunction(fn) else bound


class shield:
    """A block, for `with` or `async with`, in which clean-up passes every gate and no cancel breaks in."""

    def __enter__(self) -> None:
        self._before = shielded.get()
        shielded.set(True)
        scope = current_scope()
        self._unshield = shield_task(scope is not None and scope.stopped)

    def __exit__(self, *error: object) -> None:
        shielded.set(self._before)
        if self._unshield:
            self._unshield()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *error: object) -> None:
        self.__exit__()


def inject() -> dict[str, str]:
    """The current execution as HTTP headers, for `execution(parent=...)` elsewhere. Empty outside an execution."""
    scope = current_scope()
    return state_of(scope).run.as_parent(shielded.get()).headers() if scope else {}
