"""Keeps a partition's summaries in KV up to date, in the background so that it never delays the reading of the log."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

import msgspec
import nats.errors

from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_detectors.journal import Output
from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_processor import summaries
from halfhalt_processor.blind_spots import blind_spots_of
from halfhalt_processor.connection import SetupError
from halfhalt_processor.daemon.fleet_summariser import FleetSummariser
from halfhalt_processor.daemon.lease import LeaseLost
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.observer import Observer
from halfhalt_processor.summaries import (
    CommandInForce,
    EmitterSummary,
    PartitionSummary,
    RunSummary,
    SilenceInForce,
    Trouble,
)
from halfhalt_protocol.audit import AnswerRecord, CommandRecord, FindingRecord, ReceiptRecord, Record
from halfhalt_protocol.commands import STOPS
from halfhalt_protocol.events import ExecutionEnded, ExecutionEvent, ExecutionStarted, Heartbeat, Waiting
from halfhalt_protocol.log import Batch, Entry, Forwarded

_EVERY = 0.5
_ROUTINE_EACH_TIME = 16  # so a small fleet is always fresh, and a large one costs no more
_IN_FLIGHT = 64
_MAX_WAITING = 50_000
_MAX_EMITTERS = 10_000
_BACKLOG = 10.0  # during a backlog, a run can end and be forgotten between two snapshots
_MAX_LISTED = 500
_MAX_MESSAGE_CHARS = 300
_NEWS = (ExecutionStarted, ExecutionEnded, Waiting)

_Runs = dict[int, tuple[Tree, Execution]]
T = TypeVar("T")


def summarise(link: Link, engine: BaseEngine) -> Observer:
    if isinstance(engine, FleetEngine):
        return FleetSummariser(link, engine)
    return _Summariser(link, engine) if isinstance(engine, Engine) else Observer()


class _Summariser(Observer):
    def __init__(self, link: Link, engine: Engine) -> None:
        self._link = link
        self._engine = engine
        # The engine keeps ended runs for a while, so this makes up for what the last owner had not written.
        trees = engine.runs.trees.values()
        self._urgent: _Runs = {id(one): (tree, one) for tree in trees for one in tree.executions.values()}
        self._routine: _Runs = {}
        self._lifted: dict[int, Tree] = {}
        self._emitters: dict[tuple[str, str], EmitterSummary] = {}
        self._changed = False
        self._lag = self._refreshed_at = self._written_at = 0.0
        self._writing: asyncio.Task[None] | None = None

    def applied(self, entry: Entry, output: Output) -> None:
        runs = self._engine.runs
        if type(entry) is Batch:
            for event in entry.events:
                if isinstance(event, ExecutionEvent):
                    if found := runs.find(entry.namespace, event.root_execution_id, event.execution_id):
                        if type(event) in _NEWS:
                            self._urgent[id(found[1])] = found
                        elif len(self._routine) < _MAX_WAITING:
                            self._routine[id(found[1])] = found
                elif isinstance(event, Heartbeat):
                    self._note_heartbeat(entry, event)
        elif type(entry) is Forwarded:
            self._changed = True
        for record in output.records:
            self._changed = True
            if tree := runs.trees.get((record.namespace or "", record.root_execution_id or "")):
                if execution := tree.executions.get(_execution_of(record) or ""):
                    self._urgent[id(execution)] = tree, execution
                else:
                    self._lifted[id(tree)] = tree

    async def flush(self, saving: bool) -> None:
        self._lag = max(0.0, time.time() - self._engine.journal.now)
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_all())
        if (saving and self._lag > _BACKLOG) or len(self._urgent) > _MAX_WAITING:
            await asyncio.wait([self._writing], timeout=4 * _EVERY)
            self._shed()

    def _shed(self) -> None:
        """The namespaces with the most waiting lose their oldest."""
        if len(self._urgent) <= _MAX_WAITING:
            return
        kept = set(islice(_in_turns(_by_namespace(reversed(self._urgent.items()))), _MAX_WAITING))
        dropped = Counter(self._urgent.pop(key)[0].namespace for key in self._urgent.keys() - kept)
        for namespace, count in dropped.items():
            self._engine.journal.exceed("summaries_dropped", namespace, count)

    def close(self) -> None:
        if self._writing:
            self._writing.cancel()

    def _note_heartbeat(self, batch: Batch, beat: Heartbeat) -> None:
        now = self._engine.journal.now
        self._emitters.pop((batch.namespace, batch.emitter), None)
        if len(self._emitters) >= _MAX_EMITTERS:  # far more than are listed
            del self._emitters[next(iter(self._emitters))]
        self._emitters[batch.namespace, batch.emitter] = EmitterSummary(
            namespace=batch.namespace,
            emitter=batch.emitter,
            host=beat.host,
            pid=beat.pid,
            cpu=beat.cpu,
            memory=beat.memory,
            dropped=beat.dropped,
            seen_at=now,
        )
        self._changed = True
        for one in beat.executions:  # it may have come back, or recovered from a stall
            found = self._engine.runs.find(batch.namespace, one.root_execution_id, one.execution_id)
            if found and len(self._routine) < _MAX_WAITING:
                self._routine[id(found[1])] = found

    async def _write_all(self) -> None:
        if (now := self._engine.journal.now) - self._refreshed_at > summaries.REFRESH_EVERY:
            self._refreshed_at, self._changed = now, True
            self._urgent |= _live(list(self._engine.runs.trees.values()))
        try:
            while self._urgent or self._routine or self._changed:
                await asyncio.sleep(self._written_at + _EVERY - time.monotonic())
                self._written_at = time.monotonic()
                await self._write_once()
                if not (self._urgent or self._changed):
                    break
        except (nats.errors.Error, LeaseLost, OSError, SetupError):  # what was not written is still waiting
            self._changed = True
            self._engine.journal.counts["summaries_delayed"] += 1

    async def _write_once(self) -> None:
        lifted, self._lifted = self._lifted, {}
        self._urgent |= {key: run for key, run in _live(list(lifted.values())).items() if run[1].finding_count}
        if not self._link.backlogs:  # or they would be out of date at once, and would hold up commands
            self._urgent |= dict(islice(self._routine.items(), _ROUTINE_EACH_TIME))
        for _ in range(0, len(self._urgent), _IN_FLIGHT):
            runs = dict(islice(self._urgent.items(), _IN_FLIGHT))
            for key in runs:
                self._urgent.pop(key)
                self._routine.pop(key, None)
            # An id that has passed to a new run is that run's to write.
            made = [
                _run_summary(tree, one, self._stopping(tree, one))
                for tree, one in runs.values()
                if tree.executions.get(one.id, one) is one
            ]
            stored = (
                self._link.put(summaries.run_subject(one), msgspec.json.encode(one), final=one.status != "running")
                for one in made
            )
            for result in await asyncio.gather(*stored, return_exceptions=True):
                if isinstance(result, BaseException):
                    self._urgent = runs | self._urgent
                    raise result
        if self._changed:
            self._changed = False
            await self._write_partition()

    def _stopping(self, tree: Tree, execution: Execution) -> str | None:
        """A budget's wrap-up may name a step that is still to come."""
        holding = [] if execution.ended else self._engine.dispatcher.commands.holding(tree.namespace, execution.id)
        due = {one.command.action for one in holding if (one.command.step or 0) <= execution.step + 1}
        return next((action for action in reversed(STOPS) if action in due), None)

    async def _write_partition(self) -> None:
        engine, now = self._engine, self._engine.journal.now
        self._emitters = {key: e for key, e in self._emitters.items() if now - e.seen_at < engine.policy.lost_after}
        emitters = sorted(self._emitters.values(), key=lambda emitter: -emitter.dropped)
        silences = [
            SilenceInForce(id=s.id, control=s.control, expires_at=s.expires_at)
            for s in engine.ladders.silences.values()
        ]
        in_force = _in_turns(engine.dispatcher.in_force(namespace) for namespace in engine.dispatcher.quota.held)
        active = [one for one in islice(in_force, _MAX_LISTED) if one.command.action != "nudge"]
        unlisted = max(0, len(engine.dispatcher.active) - _MAX_LISTED)
        commands = [
            CommandInForce(
                namespace=s.namespace, root_execution_id=s.root_id, command=s.command, expires_at=s.expires_at
            )
            for s in active
        ]
        listed = _MAX_LISTED
        while True:
            summary = PartitionSummary(
                v=summaries.SUMMARY_VERSION,
                partition=engine.journal.partition,
                time=now,
                lag=self._lag,
                commands=commands[:listed],
                silences=silences[:listed],
                emitters=emitters[:listed],
                left_out=unlisted + sum(max(0, len(items) - listed) for items in (commands, silences, emitters)),
            )
            if len(data := msgspec.json.encode(summary)) <= self._link.max_bytes or not listed:
                break
            listed //= 2
        await self._link.put(summaries.partition_subject(summary.partition), data)


def _execution_of(record: Record) -> str | None:
    """None for a lift, which names only its tree."""
    if isinstance(record, FindingRecord):
        return record.finding.execution_id
    if isinstance(record, CommandRecord):
        return record.command.target.execution_id
    return record.execution_id if isinstance(record, ReceiptRecord | AnswerRecord) else None


def _by_namespace(runs: Iterable[tuple[int, tuple[Tree, Execution]]]) -> Iterable[list[int]]:
    keys: dict[str, list[int]] = {}
    for key, (tree, _) in runs:
        keys.setdefault(tree.namespace, []).append(key)
    return keys.values()


def _in_turns(groups: Iterable[Iterable[T]]) -> Iterable[T]:
    """Take one from each group in turn, so that cutting the result short costs the largest group most."""
    waiting = deque(map(iter, groups))
    while waiting:
        group = waiting.popleft()
        for item in islice(group, 1):
            waiting.append(group)
            yield item


def _live(trees: list[Tree]) -> _Runs:
    return {id(one): (tree, one) for tree in trees for one in tree.executions.values() if not one.ended}


def _run_summary(tree: Tree, execution: Execution, stopping: str | None) -> RunSummary:
    finding = execution.last_finding
    return RunSummary(
        v=summaries.SUMMARY_VERSION,
        namespace=tree.namespace,
        execution_id=execution.id,
        root_execution_id=tree.root_id,
        parent_execution_id=execution.parent_id,
        correlation_id=execution.correlation_id,
        session_id=execution.session_id,
        trace_id=execution.trace_id,
        agent=execution.agent,
        labels=execution.labels,
        depth=execution.depth,
        emitter=execution.emitter,
        status=execution.status,
        waiting=None if execution.ended else execution.waiting,
        doing=next((call.tool_name for call in execution.calls.values()), None),
        started_at=execution.started_at,
        seen_at=execution.seen_at,
        steps=execution.turns,
        calls=execution.call_count,
        tokens=execution.tokens,
        cost=execution.cost,
        findings=execution.finding_count,
        troubled=execution.status == "lost" or bool(execution.escalations),
        last_finding=Trouble(
            detector=finding.detector,
            kind=finding.kind,
            message=finding.message[:_MAX_MESSAGE_CHARS],
            time=finding.time,
        )
        if finding
        else None,
        last_action=execution.last_action,
        prompt=execution.prompt.preview[:_MAX_MESSAGE_CHARS] if execution.prompt else "",
        uses=tuple(execution.uses),
        stopping=stopping,
        wrapped_up=execution.wrapped_up,
        group=tree.group,
        blind_spots=blind_spots_of(execution),
    )
