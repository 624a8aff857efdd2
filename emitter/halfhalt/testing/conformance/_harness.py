"""What the suite needs from each framework, and the scripted model that it gives in return."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import pytest

from halfhalt.adapters import Attachment, Seams

MODES = ("sync", "async", "stream", "astream")
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
"""The usage that a harness's model reports for every reply."""

Tool = Callable[..., Any]


@dataclass
class Call:
    name: str
    id: str
    args: Any = field(default_factory=lambda: {"query": "q"})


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
    those (an async one only in the async modes). One iterator of entries will do too.
    """

    def __init__(self, *script: Any) -> None:
        self.script = script[0] if len(script) == 1 and isinstance(script[0], Iterator) else iter(script)
        self.requests: list[list[Message]] = []

    def reply(self, messages: Sequence[Message]) -> Reply:
        return _as_reply(self._next(messages))

    async def areply(self, messages: Sequence[Message]) -> Reply:
        entry = self._next(messages)
        return _as_reply(await entry if asyncio.iscoroutine(entry) else entry)

    def _next(self, messages: Sequence[Message]) -> Any:
        self.requests.append(list(messages))
        entry = next(self.script, AssertionError("the model was called once too often"))
        return entry() if callable(entry) else entry


def _as_reply(entry: Any) -> Reply:
    if isinstance(entry, BaseException):
        raise entry
    if isinstance(entry, str):
        return Reply(text=entry)
    return Reply(calls=[entry] if isinstance(entry, Call) else list(entry))


class Harness:
    """Makes and runs the agents of one framework. The last three methods are optional."""

    modes: Sequence[str] = MODES
    """Those in which the framework can run an agent."""
    seams: Seams = MappingProxyType({})
    """The adapter's own dict, which its `attach` installs."""
    cannot: Mapping[str, str] = MappingProxyType({})
    """Cases that the framework cannot meet, as "test_name" or "test_name[mode]", each with the reason."""

    def build(self, model: Model, tools: list[Tool], approve: Sequence[str] = (), remember: bool = False) -> Any:
        """Return an agent that is not attached, and that may take at least 40 steps. May be async.

        Each tool is a function `(query: str) -> str` with a docstring: async in the async modes, unless the case is
        about sync tools. Those named in `approve` need a person's approval, in the framework's own way. With
        `remember`, the agent's runs share a stored history.
        """
        raise NotImplementedError

    def attach(self, agent: Any, **options: Any) -> Attachment:
        """Call the adapter's `attach`."""
        raise NotImplementedError

    def run(self, agent: Any, prompt: str, stream: bool) -> Any:
        """Run to the end and return the final text. The suite calls this on a thread with no event loop."""
        raise NotImplementedError

    async def arun(self, agent: Any, prompt: str, stream: bool) -> Any:
        """The same for the async modes. If the framework hands an approval back to the caller, just return."""
        raise NotImplementedError

    async def arun_approved(self, agent: Any, prompt: str, stream: bool, ask: Callable[[], Awaitable[None]]) -> Any:
        """As `arun`, but for each request for approval, await `ask()`, approve, and resume."""
        pytest.skip("the harness has no `arun_approved`")

    async def stored(self, agent: Any) -> tuple[list[str], list[str]]:
        """The ids of the calls, and of the results, in the history of an agent that was built to `remember`."""
        pytest.skip("the harness has no `stored`")

    def with_extras(self, text: str, unseen: str) -> object:
        """A tool's result of which the model sees `text`. It carries `unseen` as metadata, and any fresh ids."""
        pytest.skip("the harness has no `with_extras`")
