"""Drives a harness, so that one test serves sync and async modes."""

import asyncio
import inspect
import time
from collections import Counter

import pytest

import halfhalt
import halfhalt.testing
from halfhalt import (
    ExecutionEnded,
    ExecutionStarted,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
)

STARTS = (ExecutionStarted, StepStarted, ToolStarted)
ENDS = (ExecutionEnded, StepCompleted, StepFailed, ToolCompleted, ToolFailed)


async def until(check, timeout=30):
    """Poll until `check()` is true. The limit is generous: it is no measure of speed."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, "timed out"
        await asyncio.sleep(0.005)
    return value


def make_tool(name, body, is_async):
    """A tool that returns `body(query)`, which an async tool awaits if it can."""

    def sync_tool(query: str) -> str:
        return body(query)

    async def async_tool(query: str) -> str:
        result = body(query)
        return await result if inspect.isawaitable(result) else result

    tool = async_tool if is_async else sync_tool
    tool.__name__ = tool.__qualname__ = name
    tool.__doc__ = "Look something up.\n\nArgs:\n    query (str): What to look for.\n"
    return tool


def rig_in(harness, *modes):
    """The `rig` fixture for one framework's own tests."""

    @pytest.fixture(params=modes)
    def rig(request, events):
        rig = Rig(harness, request.param, events)
        yield rig
        rig.check_pairs()

    return rig


def only(*modes):
    """Narrows a test that uses `rig_in`."""
    return pytest.mark.parametrize("rig", modes, indirect=True)


class Rig:
    def __init__(self, harness, mode, events):
        self.harness = harness
        self.is_async = mode in ("async", "astream")
        self.streams = mode in ("stream", "astream")
        self.events = events
        self.ran = []
        """The name and query of each tool that really ran."""

    def tool(self, name="search", body=lambda query: f"found {query}", sync=False):
        def noted(query):
            self.ran.append((name, query))
            return body(query)

        return make_tool(name, noted, self.is_async and not sync)

    async def build(self, model, *tools, **options):
        agent = self.harness.build(model, list(tools), **options)
        return await agent if inspect.iscoroutine(agent) else agent

    async def run(self, agent, prompt="the question"):
        if self.is_async:
            return await self.harness.arun(agent, prompt, self.streams)
        return await asyncio.to_thread(self.harness.run, agent, prompt, self.streams)

    def run_in_tool(self, agent, prompt):
        """For a tool's body to return."""
        return (self.harness.arun if self.is_async else self.harness.run)(agent, prompt, self.streams)

    async def play(self, model, *tools, **options):
        return await self.run(await self.build(model, *tools, **options))

    def send(self, action, to=None, **options):
        """Give a command to the execution with the id `to`; by default, to the first."""
        assert halfhalt.testing.send(to or self.events[0].execution_id, action, **options) == "applied"

    def send_at(self, kind, action, **options):
        """Give the command when the first event of this kind happens."""

        def once(event):
            remove()
            self.send(action, event.execution_id, **options)

        remove = halfhalt.on(kind, once)

    def of(self, kind, /, **fields):
        matching = (event for event in list(self.events) if isinstance(event, kind))
        return [event for event in matching if all(getattr(event, key) == value for key, value in fields.items())]

    def one(self, kind, /, **fields):
        (event,) = self.of(kind, **fields)
        return event

    def lifecycle(self):
        return [type(event) for event in self.of(STARTS + ENDS)]

    def check_pairs(self):
        opened, over = Counter(), set()
        for event in self.of(STARTS + ENDS):
            assert event.execution_id not in over, f"after its execution's end: {event}"
            if isinstance(event, ExecutionStarted | ExecutionEnded):
                key = (event.execution_id,)
            else:
                key = event.execution_id, getattr(event, "tool_call_id", event.step)
            opened[key] += 1 if isinstance(event, STARTS) else -1
            assert opened[key] in (0, 1), f"started or ended twice: {event}"
            if isinstance(event, ExecutionEnded):
                over.add(event.execution_id)
        assert not +opened, f"never ended: {list(+opened)}"
