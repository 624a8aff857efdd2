"""Follows a streamed reply that has a `response_format`. CAMEL reads that through a helper of the openai client."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from halfhalt.adapters import delta_of
from halfhalt.adapters.camel._reply import Reply


@contextmanager
def structured(reply: Reply, manager: Any) -> Iterator["_Events"]:
    try:
        with ExitStack() as stack:
            with reply.inside():  # only now is the request sent
                stream = stack.enter_context(manager)
            yield _Events(reply, stream)
    except BaseException as error:
        reply.end(reply.failure(error))
        raise


@asynccontextmanager
async def astructured(reply: Reply, manager: Any) -> AsyncIterator["_AsyncEvents"]:
    try:
        async with AsyncExitStack() as stack:
            with reply.inside():
                stream = await stack.enter_async_context(manager)
            yield _AsyncEvents(reply, stream)
    except BaseException as error:
        await reply.aend(reply.failure(error))
        raise


@dataclass
class _Events:
    reply: Reply
    stream: Any

    def __iter__(self) -> Iterator[Any]:
        for event in self.stream:
            self.reply.chunk(_text_in(event))
            yield event

    def get_final_completion(self) -> Any:
        self.reply.read_whole(completion := self.stream.get_final_completion())
        self.reply.end()
        return completion


@dataclass
class _AsyncEvents:
    reply: Reply
    stream: Any

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for event in self.stream:
            await self.reply.achunk(_text_in(event))
            yield event

    async def get_final_completion(self) -> Any:
        self.reply.read_whole(completion := await self.stream.get_final_completion())
        await self.reply.aend()
        return completion


def _text_in(event: Any) -> str | None:
    return "".join(delta_of(event.chunk)) if event.type == "chunk" else None
