"""What the suite needs from each framework, and the scripted model that it gives in return."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import pytest

from halfhalt.adapters import Attachment, Seams

MODES = ("sync", "async", "stream", "astream")
INPUT_TOKENS, OUTPUT_TOKENS = 11, 7
"""The usage that a harness's model reports for every reply."""
CACHED_TOKENS, CACHE_WRITE_TOKENS, REASONING_TOKENS = 5, 3, 2
"""The parts of that usage, which a harness reports too if it `can` do "usage"."""
ABILITIES = ("words", "cut", "usage", "wrap_up", "messages", "long_runs")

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
    pieces: Iterator[str] | None = None
    """In place of `text`, for a stream that may have no end."""
    closed: bool = False

    def stream(self) -> Generator[str, None, None]:
        """The text, in the pieces that a harness is to send. It closes this when its own stream is closed."""
        try:
            yield from self.pieces or filter(None, (self.text[:2], self.text[2:]))
        finally:
            self.closed = True


class Message(NamedTuple):
    """One message of a request. A tool's result has the role "tool", and is one message for each call."""

    role: str
    text: str


class Model:
    """A script. The harness wraps it in the framework's model class, which calls `reply` or `areply`.

    An entry is the final text, a `Call`, a list of calls, a `Reply`, an exception to raise, or a function that returns
    one of those (an async one only in the async modes). One iterator of entries will do too.

    The harness passes `may_call=False` for a request that has no tools, or has their use turned off.
    """

    def __init__(self, *script: Any) -> None:
        self.script = script[0] if len(script) == 1 and isinstance(script[0], Iterator) else iter(script)
        self.requests: list[list[Message]] = []
        self.may_call: list[bool] = []

    def reply(self, messages: Sequence[Message], may_call: bool = True) -> Reply:
        return _as_reply(self._next(messages, may_call))

    async def areply(self, messages: Sequence[Message], may_call: bool = True) -> Reply:
        entry = self._next(messages, may_call)
        return _as_reply(await entry if asyncio.iscoroutine(entry) else entry)

    def _next(self, messages: Sequence[Message], may_call: bool) -> Any:
        self.may_call.append(may_call)
        self.requests.append(list(messages))
        entry = next(self.script, AssertionError("the model was called once too often"))
        return entry() if callable(entry) else entry


def _as_reply(entry: Any) -> Reply:
    if isinstance(entry, BaseException):
        raise entry
    if isinstance(entry, Reply):
        return entry
    if isinstance(entry, str):
        return Reply(text=entry)
    return Reply(calls=[entry] if isinstance(entry, Call) else list(entry))


class Harness:
    """Makes and runs the agents of one framework. The methods after `arun` are optional."""

    modes: Sequence[str] = MODES
    """Those in which the framework can run an agent."""
    seams: Seams = MappingProxyType({})
    """The adapter's own dict, which its `attach` installs."""
    cannot: Mapping[str, str] = MappingProxyType({})
    """Cases that the framework cannot meet, as "test_name" or "test_name[mode]", each with the reason."""
    can: Collection[str] = ()
    """Those of `ABILITIES` that the adapter and this harness have. The cases of the others are skipped."""
    model_name: str = "scripted"
    """That of the harness's model."""

    def build(self, model: Model, tools: list[Tool], approve: Sequence[str] = (), remember: bool = False) -> Any:
        """Return an agent that is not attached, and that may take 40 steps, or 250 with "long_runs". May be async.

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

    def wrapped_up(self, agent: Any) -> str | None:
        """What the result of the agent's latest run says of a wrap-up."""
        pytest.skip("the harness has no `wrapped_up`")

    async def arun_from(self, agent: Any, messages: list[Any], prompt: str) -> Any:
        """As `arun`, with the `messages` of another agent's `ExecutionCancelled` as the history."""
        pytest.skip("the harness has no `arun_from`")
