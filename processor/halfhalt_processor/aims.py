"""Whom an order reaches, worked out from the summaries by the rules that the engine follows.

A pause, wrap-up or cancel reaches the runs that it names and all their descendants. Any other reaches only those that
it names. A resume lifts the pauses that were given to its target, or to a single run that it names. One for a
whole namespace lifts them all.
"""

import asyncio
import math
from collections.abc import Iterable

from nats.aio.client import Client

from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.runs import OPEN, find_runs, is_traced, recent_runs
from halfhalt_processor.summaries import CommandInForce, RunSummary
from halfhalt_protocol.commands import INHERITED, Target

_AT_ONCE = 8


class Runs:
    """Some trees of one namespace."""

    def __init__(self, runs: Iterable[RunSummary]) -> None:
        self.by_id = {run.execution_id: run for run in runs}
        self._children: dict[str, list[RunSummary]] = {}
        for run in self.by_id.values():
            if run.execution_id != run.root_execution_id:
                # Whatever became of its parent, it descends from its root.
                parent = run.parent_execution_id if run.parent_execution_id in self.by_id else None
                self._children.setdefault(parent or run.root_execution_id, []).append(run)

    def named(self, target: Target, since: float = math.inf) -> list[RunSummary]:
        """The run with this id; or else those that are open, or were at some time after `since`."""
        if target.execution_id:
            runs = [self.by_id[target.execution_id]] if target.execution_id in self.by_id else []
        else:
            runs = [run for run in self.by_id.values() if run.status in OPEN or run.seen_at > since]
        return [run for run in runs if target.agent in (None, run.agent)]

    def reached(self, action: str, target: Target, since: float = math.inf) -> list[RunSummary]:
        """The open ones that take commands."""
        found = {run.execution_id: run for run in self.named(target, since)}
        if action in INHERITED:
            ids = list(found)
            if target.execution_id and target.execution_id not in self.by_id:  # a root with no summary
                ids.append(target.execution_id)
            for id in ids:  # grows; ids are the agents' own, and may form a ring
                children = {
                    run.execution_id: run for run in self._children.get(id, ()) if run.execution_id not in found
                }
                found |= children
                ids += children
        return [run for run in found.values() if run.status in OPEN and not is_traced(run)]

    def held_by(self, held: CommandInForce) -> list[RunSummary]:
        command = held.command
        return self.reached(command.action, command.target, held.expires_at - (command.duration or 0.0))

    def pauses_on(self, pauses: Iterable[CommandInForce]) -> dict[str, CommandInForce]:
        """For each run that any of them holds, the one that lasts longest."""
        ordered = sorted(pauses, key=lambda pause: pause.expires_at)
        return {run.execution_id: pause for pause in ordered for run in self.held_by(pause)}

    def lifted_by(self, resume: Target, pauses: Iterable[CommandInForce]) -> list[CommandInForce]:
        ids = {run.execution_id for run in self.named(resume, -math.inf)}
        return [one for one in pauses if resume.resumes(one.command.target, ids)]


async def read_runs(client: Client, namespace: str, target: Target, processors: Processors) -> Runs:
    """All that an order for `target` could reach, and their ancestors."""

    async def tree(root_id: str) -> list[RunSummary]:
        return await find_runs(client, root_id, namespace, processors, ("root_execution_id",))

    if id := target.execution_id:
        named = await find_runs(client, id, namespace, processors, ("execution_id",))
        return Runs(await tree(named[0].root_execution_id if named else id))
    recent = await recent_runs(client, None, namespace, processors)
    known = {run.execution_id for run in recent}
    # A parent that ended a while ago may be a named run, or all that links an open run to one.
    orphans = [run for run in recent if target.agent and run.depth and run.parent_execution_id not in known]
    broken = sorted({run.root_execution_id for run in orphans})
    older: list[RunSummary] = []
    for start in range(0, len(broken), _AT_ONCE):
        older += [run for runs in await asyncio.gather(*map(tree, broken[start : start + _AT_ONCE])) for run in runs]
    return Runs([*older, *recent])


def may_use(run: RunSummary, dependency: str | None) -> bool:
    """Whether the run has relied on it, as far as its summary tells."""
    return dependency is None or dependency in run.uses or bool(run.calls + run.steps and not run.uses)
