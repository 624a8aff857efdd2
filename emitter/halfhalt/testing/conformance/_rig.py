"""Drives a harness, so that one case serves sync and async modes."""

import asyncio
import inspect
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import halfhalt
from halfhalt import (
    ExecutionEnded,
    ExecutionEvent,
    ExecutionStarted,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
)
from halfhalt.testing import send
from halfhalt.testing.conformance._harness import MODES, Harness, Message, Model, Tool

T = TypeVar("T")
E = TypeVar("E", bound=ExecutionEvent)

_STARTS = (ExecutionStarted, StepStarted, ToolStarted)
_ENDS = (ExecutionEnded, StepCompleted, StepFailed, ToolCompleted, ToolFailed)


def _runs_in(modes: tuple[str, ...], most: int | None = None) -> Callable[[T], T]:
    def mark(case: T) -> T:
        vars(case).update(modes=modes, most=most)
        return case

    return mark


async_modes, one_mode = _runs_in(("async", "astream")), _runs_in(MODES, most=1)


def needs(*abilities: str) -> Callable[[T], T]:
    def mark(case: T) -> T:
        vars(case).update(needs=abilities)
        return case

    return mark


async def until(check: Callable[[], T], timeout: float = 30) -> T:
    """Poll until `check()` is true. The limit is generous: it is no measure of speed."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, "timed out"
        await asyncio.sleep(0.005)
    return value


async def forever(*query: str) -> None:
    await asyncio.Event().wait()


def mentions(request: list[Message], text: str) -> int:
    return sum(text in message.text for message in request)


class Rig:
    """One harness in one mode. `events` is the list from `halfhalt.testing.capture`."""

    def __init__(self, harness: Harness, mode: str, events: list[ExecutionEvent]) -> None:
        self.harness, self.events = harness, events
        self.is_async = mode in ("async", "astream")
        self.streams = mode in ("stream", "astream")
        self.ran: list[tuple[str, str]] = []
        """The name and query of each tool that really ran."""

    def tool(self, name: str = "search", body: Tool = "found {}".format, sync: bool = False) -> Tool:
        """A tool that returns `body(query)`, which an async tool awaits if it can."""

        def sync_tool(query: str) -> Any:
            self.ran.append((name, query))
            return body(query)

        async def async_tool(query: str) -> Any:
            return await _settled(sync_tool(query))

        tool: Tool = async_tool if self.is_async and not sync else sync_tool
        tool.__name__ = tool.__qualname__ = name
        tool.__doc__ = "Look something up.\n\nArgs:\n    query (str): What to look for.\n"
        return tool

    async def unattached(self, model: Model, *tools: Tool, **settings: Any) -> Any:
        return await _settled(self.harness.build(model, list(tools), **settings))

    async def build(
        self, model: Model, *tools: Tool, approve: tuple[str, ...] = (), remember: bool = False, **options: Any
    ) -> Any:
        agent = await self.unattached(model, *tools, approve=approve, remember=remember)
        self.harness.attach(agent, **options)
        return agent

    async def run(self, agent: Any, prompt: str = "the question") -> Any:
        if self.is_async:
            return await self.harness.arun(agent, prompt, self.streams)
        return await asyncio.to_thread(self.harness.run, agent, prompt, self.streams)

    def delegate(self, agent: Any) -> Tool:
        """The tool "delegate", which runs another agent."""
        run: Tool = self.harness.arun if self.is_async else self.harness.run
        return self.tool("delegate", lambda query: run(agent, query, self.streams))

    async def play(self, model: Model, *tools: Tool, **options: Any) -> Any:
        return await self.run(await self.build(model, *tools, **options))

    def send(self, action: str, to: str | None = None, **options: Any) -> str:
        """Give a command to the execution with the id `to`; by default, to the first."""
        status = send(to or self.events[0].execution_id, action, **options)
        assert status == "applied"
        return status

    def send_at(self, kind: type[ExecutionEvent], action: str, **options: Any) -> None:
        """Give the command when the first event of this kind happens."""

        def once(event: ExecutionEvent) -> None:
            remove()
            self.send(action, event.execution_id, **options)

        remove = halfhalt.on(kind, once)

    def of(self, kind: type[E], /, **fields: object) -> list[E]:
        matching = (event for event in list(self.events) if isinstance(event, kind))
        return [event for event in matching if all(getattr(event, key) == value for key, value in fields.items())]

    def one(self, kind: type[E], /, **fields: object) -> E:
        (event,) = self.of(kind, **fields)
        return event

    def lifecycle(self) -> list[type]:
        return [type(event) for event in self.events if isinstance(event, _STARTS + _ENDS)]

    def check_pairs(self) -> None:
        """Every start must have had exactly one end."""
        opened, over = Counter[object](), set[str]()
        for event in [event for event in self.events if isinstance(event, _STARTS + _ENDS)]:
            assert event.execution_id not in over, f"after its execution's end: {event}"
            is_whole = isinstance(event, ExecutionStarted | ExecutionEnded)
            key = event.execution_id, None if is_whole else getattr(event, "tool_call_id", event.step)
            opened[key] += 1 if isinstance(event, _STARTS) else -1
            assert opened[key] in (0, 1), f"started or ended twice: {event}"
            if isinstance(event, ExecutionEnded):
                over.add(event.execution_id)
        assert not +opened, f"never ended: {list(+opened)}"


async def _settled(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
