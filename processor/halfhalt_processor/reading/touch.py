"""Which runs a command or a silence has touched. Most name no run, so that has to be worked out."""

import math
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from halfhalt_processor.reading.audit import Intervention
from halfhalt_processor.reading.runs import OPEN
from halfhalt_processor.summaries import CommandInForce, RunSummary
from halfhalt_protocol.control import Control


class Run(NamedTuple):
    namespace: str
    id: str
    root_id: str
    agent: str
    emitter: str
    uses: Collection[str]
    """Its tools, models and dependencies."""
    start: float
    end: float

    @classmethod
    def of(cls, run: RunSummary) -> "Run":
        end = math.inf if run.status in OPEN else run.seen_at
        ids = run.namespace, run.execution_id, run.root_execution_id
        return cls(*ids, run.agent, run.emitter, run.uses, run.started_at, end)


class Touch:
    """What one command reached: the runs that it names or that answered, and those of the processes that answered."""

    def __init__(self, one: Intervention) -> None:
        self._one, self._target = one, (one.released or one.command).target
        self.runs = {receipt.execution_id for receipt in one.receipts} | {self._target.execution_id}
        self.processes = {receipt.emitter for receipt in one.receipts if receipt.execution_id is None}
        if one.command.releases and not one.released:  # there is no telling whom of a process it freed
            self.processes = set()

    def reached(self, run: Run) -> bool:
        one, target = self._one, self._target
        return one.namespace in (None, run.namespace) and (
            run.id in self.runs
            or (
                run.emitter in self.processes
                and target.agent in (None, run.agent)
                and (target.dependency is None or target.dependency in run.uses)
                and one.time < run.end
                and run.start <= one.until
            )
        )


class Pauses:
    """Those in force."""

    def __init__(self, commands: Iterable[CommandInForce]) -> None:
        pauses = (one for one in commands if one.command.action == "pause")
        self._aims = {(one.namespace, one.command.target.execution_id or one.command.target.agent) for one in pauses}

    def __bool__(self) -> bool:
        return bool(self._aims)

    def hold(self, namespace: str, agent: str, *ids: str | None) -> bool:
        """`ids` are those of a run and of its ancestors, as far as they are known."""
        return any((namespace, aim) in self._aims for aim in (None, agent, *ids))

    def mark(self, run: RunSummary) -> None:
        ids = run.execution_id, run.parent_execution_id, run.root_execution_id
        run.pausing = run.status == "running" and self.hold(run.namespace, run.agent, *ids)


def covers(silence: Control, run: Run) -> bool:
    """Whether it would mute a finding of this run, or one about a tool or dependency that the run has used."""

    def fits(pattern: str | None, names: Collection[str]) -> bool:
        return pattern is None or any(fnmatchcase(name, pattern) for name in names)

    return (
        silence.execution_id in (None, run.id, run.root_id)
        and fits(silence.namespace, [run.namespace])
        and fits(silence.agent, [run.agent])
        and fits(silence.tool_name, run.uses)
        and fits(silence.dependency, run.uses)
    )
