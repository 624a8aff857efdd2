"""Which runs a command or a silence has touched. Most name no run, so that has to be worked out."""

import math
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from halfhalt_processor.reading.audit import Intervention
from halfhalt_processor.reading.lanes import Lane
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


def mark_pausing(runs: Mapping[tuple[str, str], RunSummary | Lane], commands: Iterable[CommandInForce]) -> None:
    """Notes in each run, given by namespace and id, whether a pause in force holds it or one of its ancestors."""
    aims = {
        (one.namespace, one.command.target.execution_id, one.command.target.agent)
        for one in commands
        if one.command.action == "pause"
    }
    children: dict[tuple[str, str | None], list[tuple[str, str]]] = {}
    held = []
    for key, run in runs.items():
        run.pausing = False
        if aims:
            namespace, parent = key[0], run.parent_execution_id
            children.setdefault((namespace, parent), []).append(key)
            ways = (key[1], None), (key[1], run.agent), (None, run.agent), (None, None), (parent, None)
            held += [key] * any((namespace, *way) in aims for way in ways)
    while held:
        key = held.pop()
        runs[key].pausing = runs[key].status == "running"
        held += children.pop(key, [])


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
