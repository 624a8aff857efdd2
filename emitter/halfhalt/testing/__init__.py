"""For testing agents that use halfhalt, with no broker."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from halfhalt import _hooks, _log
from halfhalt._api import client as _client
from halfhalt._api import instrument as _instrument
from halfhalt._api.execution import Execution
from halfhalt._api.scope import state_of
from halfhalt._state import commands
from halfhalt._state.work import CallState
from halfhalt_protocol.codec import WIRE_VERSION
from halfhalt_protocol.commands import Command, Delivery, Target
from halfhalt_protocol.events import ExecutionEvent
from halfhalt_protocol.findings import Evidence

__all__ = ["capture", "isolated", "send"]


@contextmanager
def capture() -> Iterator[list[ExecutionEvent]]:
    """Collect the events of all executions, with their real content, into a list."""
    events: list[ExecutionEvent] = []
    remove = _hooks.on(ExecutionEvent, events.append)
    try:
        yield events
    finally:
        remove()


def send(
    run: Execution | str,
    action: str,
    *,
    text: str = "",
    reason: str = "",
    tool_name: str | None = None,
    tool_call_id: str | None = None,
    dependency: str | None = None,
    duration: float | None = None,
    rate: float | None = None,
    step: int | None = None,
) -> str:
    """Give a run, or the open one with this id, a command, as an operator would. Returns the receipt's status.

    A block refuses every call of `tool_name`. An interrupt without a `tool_call_id` is for every open call; if there is
    none, or with `step`, it cuts the reply that is being streamed. For a wrap-up, `step` is the final one.
    """
    if action == "block" and not tool_name:
        raise ValueError("block needs `tool_name`")
    if isinstance(run, str):
        state = next((registry.by_id[run] for registry in _client.registries() if run in registry.by_id), None)
        if state is None:
            raise LookupError(f"no execution with the id {run!r} is open")
    else:
        state = state_of(run).run
    calls = [Evidence(tool_name=tool_name or "", tool_call_id=tool_call_id or "")]
    if action == "interrupt" and not tool_call_id:
        open_calls = [work for work in list(state.open_work) if isinstance(work, CallState)]
        calls = [Evidence(tool_name=call.tool, tool_call_id=call.id) for call in open_calls]
        if step is None and not calls:
            step = state.step
    command = Command(
        id=os.urandom(8).hex(),
        action=action,
        target=Target(execution_id=state.id, dependency=dependency),
        reason=reason,
        issuer="a test",
        duration=duration,
        text=text,
        calls=calls,
        rate=rate,
        step=step,
    )
    effects = commands.Effects()
    receipt = commands.receive(state.registry, Delivery(v=WIRE_VERSION, reply="", command=command), effects)
    effects.run_here()
    assert receipt
    return receipt.status


@contextmanager
def isolated() -> Iterator[list[BaseException]]:
    """Run a test with no connection, hooks or commands, and leave none behind.

    If halfhalt swallows an error meanwhile, its own or a hook's, the block raises it at its end. It yields the list
    of them, so that a test which expects one can take it out.
    """
    _reset()
    swallowed: list[BaseException] = []
    _log.collectors.append(swallowed)
    try:
        yield swallowed
    finally:
        _reset()
        _log.collectors[:] = [other for other in _log.collectors if other is not swallowed]
    if swallowed:
        raise AssertionError(f"halfhalt swallowed {len(swallowed)} error(s), first {swallowed[0]!r}") from swallowed[0]


def _reset() -> None:
    _client.reset()
    _hooks.everywhere.clear()
    _instrument.everywhere.clear()
    _log.reset()
