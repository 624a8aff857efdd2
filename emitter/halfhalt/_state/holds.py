"""Blocks, throttles and pauses that are in force. Each runs out by itself, so a dead daemon holds no one for ever."""

import math
import time
from collections.abc import Iterable

from halfhalt_protocol.commands import Command

VERDICT = "verdict"
"""In place of an action: a short wait to hear whether a command is coming."""
_MAX_HOLDS = 1024


class Hold:
    """One command. Executions that it covers share the object, so they share its rate and its end."""

    __slots__ = ("command", "next_slot", "until")

    def __init__(self, command: Command, seconds: float = math.inf) -> None:
        self.command = command
        self.until = time.monotonic() + seconds
        self.next_slot = -math.inf

    def lift(self) -> None:
        self.until = -math.inf

    def covers(self, agent: str, dependency: str, above: Iterable[str] = ()) -> bool:
        """`above` are the agents of the run's ancestors, for whom a pause holds it too."""
        target = self.command.target
        named = target.execution_id is not None or target.agent in (None, agent)
        inherited = self.command.action == "pause" and not named and any(one == target.agent for one in above)
        return (named or inherited) and target.dependency in (None, dependency)


class Holds(dict[str, Hold]):
    """By command id. Change it only under the lock."""

    def add(self, hold: Hold) -> None:
        self.setdefault(hold.command.id, hold)
        if len(self) > _MAX_HOLDS:
            del self[min(self, key=lambda id: self[id].until)]

    def in_force(self, now: float) -> list[Hold]:
        for id in [id for id, hold in self.items() if hold.until <= now]:
            del self[id]
        return list(self.values())

    def pauses(self) -> list[Hold]:
        return [hold for hold in self.values() if hold.command.action == "pause"]
