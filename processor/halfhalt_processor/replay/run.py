"""A recorded run, whatever its format was. Times are seconds from any origin."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from halfhalt_processor.replay.exported import ExportedTree
from halfhalt_protocol.content.copy import Copy

UNRECORDED = Copy({}, 0, partial=True)
"""Stands for arguments that the recording lacks. Two of them are not known to be equal."""

_LIMITS = ("step_limit", "cost_limit", "time_limit")


class Call(Struct, kw_only=True):
    tool: str
    args: Any = None
    result: Any = None
    error: bool = False
    answered: bool = True
    """False if the recording has no result for it."""
    start: float | None = None
    duration: float | None = None
    waits_on: str | None = None
    """person or sub-agent, if the call's time is theirs."""


class Step(Struct, kw_only=True):
    calls: list[Call] = []
    user_before: bool = False
    user_text: str | None = None
    """What arrived as a user's message before it, which need not be a person's. None if it was not recorded."""
    reply: str | None = None
    """None if it was not recorded, which is not the same as an empty reply."""
    start: float | None = None
    """When the model was asked. By default, as soon as it could have been."""
    replied: float | None = None
    """By default, when the first call began."""
    listed: bool = False
    """It has no call, and yet takes a place in its recording's list of calls."""
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float = 0.0


class Run(Struct, kw_only=True):
    id: str
    steps: Sequence[Step] = []
    """A list, or a `Spool` if the run is long."""
    agent: str = ""
    outcome: str = "unknown"
    """success, failure or unknown."""
    ended_by: str = ""
    line: int = 0
    """Where it begins in its file, if it is one JSON value."""
    exported: ExportedTree | None = None
    """In place of `steps`, for a tree from `halfhalt export`."""
    unseen_calls: int = 0
    """The number of calls that the model asked for, but that are otherwise missing from the recording."""
    damaged: bool = False
    """Whether some of its file had been left out by the time that it was read."""

    @property
    def went_wrong(self) -> bool:
        return self.outcome == "failure" or self.ended_by in _LIMITS
