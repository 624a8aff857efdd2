"""The current execution, and how it travels to threads and other processes."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, cast
from urllib.parse import quote, unquote

from halfhalt import _values
from halfhalt._block import Task, current_block, innermost, running_task, shielded, shielded_tasks
from halfhalt._process import process

if TYPE_CHECKING:
    from halfhalt._execution import Execution

P = ParamSpec("P")
R = TypeVar("R")

_PREFIX = "halfhalt-"
_MAX_HEADER = 4096


def current() -> "Execution | None":
    """The execution that the calling code runs in."""
    block = innermost()
    return block._execution if block else None


def bind(fn: Callable[P, R]) -> Callable[P, R]:
    """Wrap `fn` so that it runs in the current execution and call, on any thread and any number of times."""
    block, shield = innermost(), shielded.get()

    def arrive() -> Callable[[], None]:
        first, second = current_block.set(block), shielded.set(shield)

        def leave() -> None:
            current_block.reset(first)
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
        task = running_task()
        self._task: Task | None = None
        if task and task not in shielded_tasks:
            self._task, shielded_tasks[task] = task, []

    def __exit__(self, *error: object) -> None:
        shielded.set(self._before)
        if self._task:
            for stop in shielded_tasks.pop(self._task):
                stop()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *error: object) -> None:
        self.__exit__()


class Parent(NamedTuple):
    """What a child needs to know of its parent. The field names, with dashes, are the headers."""

    namespace: str
    parent: str
    root: str
    depth: int = 0
    correlation: str | None = None
    session: str | None = None
    cancelled: str | None = None

    @classmethod
    def of(cls, run: "Execution") -> "Parent":
        cancelled = run._cancel.by if run._cancel and not shielded.get() else None
        return cls(process.namespace, run.id, run.root_id, run._depth, run.correlation_id, run.session_id, cancelled)

    @classmethod
    def read(cls, headers: Any) -> "Parent | None":
        """From HTTP headers or environment variables, in any letter case. None if they name no parent."""
        found = {}
        for key, value in headers.items() if hasattr(headers, "items") else headers:
            field = _text(key).lower().replace("_", "-").removeprefix("http-")
            if field.startswith(_PREFIX) and (text := _text(value).strip()):
                found[field.removeprefix(_PREFIX)] = _values.name(unquote(text))
        if "parent" not in found:
            return None
        return cls(
            found.get("namespace", process.namespace),
            found["parent"],
            found.get("root", found["parent"]),
            _values.count(found.get("depth")),
            found.get("correlation"),
            found.get("session"),
            found.get("cancelled"),
        )


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value[:_MAX_HEADER].decode("latin-1")
    return value[:_MAX_HEADER] if isinstance(value, str) else ""


def inject() -> dict[str, str]:
    """The current execution as HTTP headers, for `execution(parent=...)` elsewhere. Empty outside an execution."""
    run = current()
    fields = Parent.of(run)._asdict() if run else {}
    return {_PREFIX + field: quote(str(value), safe="") for field, value in fields.items() if value is not None}
