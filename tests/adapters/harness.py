"""What the conformance suite needs from each framework.

A module `harnesses/<name>.py` defines `harness`, an instance of a `Harness` subclass. The suite finds it by itself.
`harnesses/plain.py` is the shortest example. To run one: `pytest tests/adapters --adapter <name>`.
"""

import asyncio
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

MODES = ("sync", "async", "stream", "astream")
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
"""The usage that a harness's model reports for every reply."""


@dataclass
class Call:
    name: str
    id: str
    args: dict = field(default_factory=lambda: {"query": "q"})


@dataclass
class Reply:
    text: str = ""
    calls: list[Call] = field(default_factory=list)


class Message(NamedTuple):
    """One message of a request. A tool's result has the role "tool", and is one message for each call."""

    role: str
    text: str


class Model:
    """A script. The harness wraps it in the framework's model class, which calls `reply` or `areply`.

    An entry is the final text, a `Call`, a list of calls, an exception to raise, or a function that returns one of
    those (an async one only in the async modes).
    """

    def __init__(self, *script):
        self.script = iter(script[0]) if len(script) == 1 and hasattr(script[0], "__next__") else iter(script)
        self.requests: list[list[Message]] = []

    def reply(self, messages: list[Message]) -> Reply:
        return _as_reply(self._next(messages))

    async def areply(self, messages: list[Message]) -> Reply:
        entry = self._next(messages)
        return _as_reply(await entry if asyncio.iscoroutine(entry) else entry)

    def _next(self, messages):
        self.requests.append(list(messages))
        entry = next(self.script, AssertionError("the model was called once too often"))
        return entry() if callable(entry) else entry


def _as_reply(entry):
    if isinstance(entry, BaseException):
        raise entry
    if isinstance(entry, str):
        return Reply(text=entry)
    return Reply(calls=[entry] if isinstance(entry, Call) else list(entry))


class Harness:
    modes: ClassVar = MODES
    """Those in which the framework can run an agent."""

    doc: ClassVar = None
    """The adapter's page, such as "docs/adapters/camel.md"."""

    cannot: ClassVar = {}
    """Cases that the framework cannot meet: {"test_name" or "test_name[mode]": reason}. `doc` must have the reason."""

    def build(self, model: Model, tools: list, approve: tuple = (), **options):
        """Return an agent with halfhalt attached by `attach(..., **options)`. May be async.

        Each tool is a function `(query: str) -> str` with a docstring: async in the async modes, unless the case is
        about sync tools. The tools named in `approve` need a person's approval, in the framework's own way. Allow
        at least 40 steps.
        """
        raise NotImplementedError

    def run(self, agent, prompt: str, stream: bool) -> str:
        """Run to the end and return the final text. The suite calls this on a thread with no event loop."""
        raise NotImplementedError

    async def arun(self, agent, prompt: str, stream: bool) -> str:
        """The same for the async modes. If the framework hands an approval back to the caller, just return."""
        raise NotImplementedError
