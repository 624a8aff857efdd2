"""An execution or step that lasts as long as a stream does."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any, TypeVar

from halfhalt._block import Block, current_block, running_task
from halfhalt.adapters._core import as_current, guard

T = TypeVar("T")

_END: Any = object()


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
