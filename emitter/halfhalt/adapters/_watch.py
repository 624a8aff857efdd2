"""For frameworks whose runs, model calls and tools can each be wrapped, but in different places."""

import asyncio
import contextlib
import functools
import pkgutil
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from typing import Any, TypeVar

from halfhalt import _hooks
from halfhalt._block import Block, current_block, innermost, running_task
from halfhalt._errors import ExecutionCancelled, Refused
from halfhalt._execution import Execution
from halfhalt._gate import Wait
from halfhalt._process import process
from halfhalt._work import ToolCall
from halfhalt.adapters._core import Attachment, Options, as_current, guard

T = TypeVar("T")

TOLD_TO_THE_MODEL = (Refused, ExecutionCancelled)
"""What fails a call and no more. An `ExecutionCancelled` here is a sub-agent's, and its parent goes on."""

_MAX_ASKED = 1024
_END: Any = object()
_wrapped: set[str] = set()


class Watch:
    """One execution, with the calls that its model has asked for and that have not begun.

    A framework answers some calls by itself: an unknown tool, bad arguments, a hand-off. They are reported from here.
    """

    def __init__(self, attachment: Attachment, **options: Any) -> None:
        self.attachment = attachment
        self.run = attachment.execution(**options)
        self.asked: dict[str, tuple[str, object]] = {}
        self._person = Wait(self.run, [])

    def ask(self, id: str | None, name: str, args: object) -> None:
        if id:
            self.asked[id] = name, args
        if len(self.asked) > _MAX_ASKED:
            self.asked.pop(next(iter(self.asked)), None)

    def call(self, id: str | None, name: str, args: object, fn: object = None) -> ToolCall:
        self.asked.pop(id or "", None)
        self.go_on()
        return self.attachment.tool_call(self.run, name, args, id, fn)

    def answered(self, id: str, result: object, *, error: bool = False, refused: str | None = None) -> None:
        """Start and end a call that the framework has dealt with, unless it was reported as it ran."""
        if asked := self.asked.pop(id, None):
            call = self.attachment.tool_call(self.run, *asked, id)
            with contextlib.suppress(Refused):
                call._begin()
            try:
                call.record(result, error=error)
            finally:
                call._end(refused=refused)

    def wait_for_person(self, *ids: str) -> None:
        """The run cannot go on without its caller, and neither can the calls with these ids."""
        _hooks.run(self._person.begin("person"))
        for id in ids:
            self.answered(id, None, refused="deferred")

    def defer(self, call: ToolCall) -> None:
        self.wait_for_person()
        call._end(refused="deferred")

    def go_on(self) -> None:
        if self._person in self.run._waits:
            _hooks.run(self._person.end())


class Watches(dict[Execution, T]):
    """An adapter's open executions, for its wrappers on the framework's classes to find."""

    @contextlib.contextmanager
    def holding(self, run: Execution, watch: T) -> Iterator[None]:
        self[run] = watch
        try:
            yield
        finally:
            del self[run]

    def here(self) -> T | None:
        """The one that the caller is directly in. What happens inside a step or call is part of that."""
        block = innermost()
        return self.get(block) if isinstance(block, Execution) else None


def wrap_all(seams: Mapping[str, Callable[[Any], Any]]) -> None:
    """Replace each of a framework's functions, by dotted name, with `wrapper(function)`: once, and all or none."""
    originals = {seam: pkgutil.resolve_name(seam) for seam in seams}
    owners = {seam: pkgutil.resolve_name(seam.rpartition(".")[0]) for seam in seams}
    with process.lock:
        for seam in seams.keys() - _wrapped:
            _wrapped.add(seam)
            setattr(owners[seam], seam.rpartition(".")[2], _wrap(originals[seam], seams[seam]))


def attach_to(agent: Any, name: str, options: Options, **wrappers: Callable[[Any], Any]) -> Attachment:
    """Wrap methods of one object, and leave the attachment in its `_halfhalt`.

    The object gets a subclass of its own: wrappers on the instance would be lost in a copy, or run the original.
    """
    base = type(agent)
    if isinstance(attachment := getattr(base, "_halfhalt", None), Attachment):
        attachment._update(options)
        return attachment
    attachment = Attachment(name, **options)
    with guard("attaching"):
        methods = {key: _wrap(getattr(base, key), wrapper) for key, wrapper in wrappers.items()}
        agent.__class__ = type(
            base.__name__, (base,), {"_halfhalt": attachment, "__module__": base.__module__} | methods
        )
    return attachment


def _wrap(original: Any, wrapper: Callable[[Any], Any]) -> Any:
    return functools.wraps(original)(wrapper(original))


def stream_in(
    block: Block, items: Generator[T, None, None], each: Callable[[T], None] | None = None
) -> Generator[T, None, None]:
    """Yield `items` inside `block`. It is current for them and never for the consumer, who may change threads."""
    outer = current_block.get()
    with block:
        current_block.set(outer)
        try:
            while True:
                block._execution._check_cancel()
                with as_current(block):
                    item = next(items, _END)
                if item is _END:
                    return
                _note(each, item)
                yield item
        finally:
            with as_current(block):
                items.close()


async def astream_in(
    block: Block, items: AsyncGenerator[T, None], each: Callable[[T], None] | None = None
) -> AsyncGenerator[T, None]:
    """The same for async code. A cancel breaks into the wait for an item, and never into the consumer's own code."""
    outer = current_block.get()
    async with block:
        current_block.set(outer)
        try:
            while True:
                block._execution._check_cancel()
                with as_current(block), _stoppable(block):
                    item = await anext(items, _END)
                if item is _END:
                    return
                _note(each, item)
                yield item
        finally:
            with as_current(block):
                await items.aclose()


def _note(each: Callable[[T], None] | None, item: T) -> None:
    if each:
        with guard("reading a stream"):
            each(item)


@contextlib.contextmanager
def _stoppable(block: Block) -> Iterator[None]:
    task: asyncio.Task[Any] | None = running_task()
    block._task, block._cancels = task, task.cancelling() if task else 0
    try:
        yield
    finally:
        if block._cancels_at_stop is None:  # or else the block's exit has our cancel to take back
            block._task = None
    block._execution._check_cancel()
