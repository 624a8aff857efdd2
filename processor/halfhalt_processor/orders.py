"""Operators' orders: see whom one would reach, store it, and wait for what comes of it.

A stored order is obeyed whenever a processor next reads the log. So `plan` refuses one that nobody would read now, or
that could only meet a later run by accident.
"""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from nats.aio.client import Client

from halfhalt_detectors.respond.orders import command_of
from halfhalt_processor.reading.audit import follow_records, outcome_of
from halfhalt_processor.reading.processors import Processors, read_processors
from halfhalt_processor.reading.runs import OPEN, find_runs, recent_runs
from halfhalt_processor.reading.scan import explained
from halfhalt_processor.reading.status import read_status
from halfhalt_processor.stream_names import AUDIT, EVENTS
from halfhalt_processor.summaries import BreakerSummary, RunSummary
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord, FalseAlarmRecord, ReceiptRecord, SilenceRecord
from halfhalt_protocol.commands import Command
from halfhalt_protocol.control import Control, control_id, decode_control
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.log import Order

NOT_SENT = "no processor is running, so nothing was sent; start `halfhalt serve`"
_LASTING = ("block", "throttle", "pause")
_INHERITED = ("cancel", "pause", "resume")


class Refused(Exception):
    """Nothing was stored. The message names the cause and the fix."""


class Plan(Struct, kw_only=True):
    action: str
    control: Control
    runs: list[RunSummary] = []
    """The open runs that it would reach now."""
    per_process: bool = False
    """It holds for whole processes, which answer once for all their runs."""


class Answer(Struct, kw_only=True):
    emitter: str
    execution_id: str | None
    """None for a whole process."""
    status: str
    """A receipt's status, ended (before the order reached it), or pending (no receipt yet)."""


class Outcome(Struct, kw_only=True):
    id: str
    action: str
    control: Control
    duration: float | None
    status: str
    """applied; accepted (a nudge waits for the model); in_force (nobody had to answer); queued (no processor has read
    it, and one will); pending (some have not answered, and it is still being sent); or else the most telling answer,
    such as stale or unsupported."""
    answers: list[Answer]

    @property
    def ok(self) -> bool:
        return self.status in ("applied", "accepted", "in_force")


async def plan(client: Client, action: str, control: Control, *, queue: bool = False) -> Plan:
    """Check an order. With `queue`, it may be left for a processor that starts later."""
    try:
        decode_control(action, msgspec.json.encode(control))
    except (ProtocolError, UnicodeError) as error:
        raise Refused(str(error)) from None
    processors = await read_processors(client)
    if not processors.running and not queue:
        raise Refused(processors.not_sent)
    if action in ("silence", "wrong"):
        return Plan(action=action, control=control)
    if action == "release":
        return await _plan_release(client, control, processors)
    runs = await _reached(client, action, control, processors)
    if not runs and (control.execution_id or action not in (*_LASTING, "resume")):
        raise Refused(f"no open run matches {describe_target(control)}, so nothing was sent; see `halfhalt ps`")
    if action == "resume" and control.execution_id:
        await _refuse_if_held_wider(client, runs[0])
    return _with_runs(Plan(action=action, control=control), runs, action in _LASTING and not control.execution_id)


async def give(client: Client, planned: Plan, wait: float = 5.0) -> Outcome:
    """Store an order, and wait up to `wait` seconds for its answers."""
    action, control = planned.action, planned.control
    with explained():
        js = client.jetstream()
        before = (await js.stream_info(AUDIT)).state.last_seq
        ack = await js.publish(subjects.control(action), msgspec.json.encode(control), stream=EVENTS)
    id = control_id(ack.seq)
    answers = {(run.emitter, None if planned.per_process else run.execution_id): "pending" for run in planned.runs}
    taken = False
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(wait), contextlib.aclosing(follow_records(client, after=before)) as reading:
            async for records in reading:
                for record in records:
                    if isinstance(record, ReceiptRecord) and record.command_id == id:
                        answers[record.emitter, record.execution_id] = record.status
                    taken = taken or _id_of(record) == id
                if taken and "pending" not in answers.values():
                    break
    if taken and "pending" in answers.values():
        await _excuse_ended(client, planned, answers)
    if not taken or "pending" in answers.values():
        status = "pending" if taken else "queued"
    else:
        # An order for whole processes also holds for the runs to come.
        given = [status for status in answers.values() if not (planned.per_process and status == "ended")]
        status = outcome_of(given) if given else "in_force"
    return Outcome(
        id=id,
        action=action,
        control=control,
        duration=command_of(Order(action=action, control=control)).duration,
        status=status,
        answers=[Answer(emitter=key[0], execution_id=key[1], status=value) for key, value in answers.items()],
    )


def describe_target(control: Control) -> str:
    named = {"run": control.execution_id, "agent": control.agent, "dependency": control.dependency}
    parts = [f"{name} {value}" for name, value in named.items() if value]
    if not parts or control.namespace not in (None, subjects.DEFAULT_NAMESPACE):
        parts.append(f"namespace {control.namespace or subjects.DEFAULT_NAMESPACE}")
    return ", ".join(parts)


def is_breakers(breaker: BreakerSummary, command_id: str) -> bool:
    """A breaker replaces its throttle every few seconds, and any throttle of the outage releases it."""
    return breaker.command_id is not None and command_id.startswith(breaker.command_id.rstrip("0123456789"))


def _with_runs(planned: Plan, runs: list[RunSummary], per_process: bool) -> Plan:
    """A lost run is listed for an hour, and must not make every wide order fail meanwhile."""
    planned.runs = [run for run in runs if not (per_process and run.status == "lost")]
    planned.per_process = per_process
    return planned


def _id_of(record: object) -> str | None:
    if isinstance(record, CommandRecord):
        return record.command.id
    return record.id if isinstance(record, SilenceRecord | FalseAlarmRecord) else None


async def _reached(client: Client, action: str, control: Control, processors: Processors) -> list[RunSummary]:
    namespace = control.namespace or subjects.DEFAULT_NAMESPACE
    runs: Sequence[RunSummary]
    if control.execution_id is None:
        runs = await recent_runs(client, None, namespace, processors)
        runs = [run for run in runs if control.agent in (None, run.agent)]
    else:
        runs = await find_runs(client, control.execution_id, namespace, processors, ("execution_id",))
        runs = [run for run in runs if control.agent in (None, run.agent)]
        if runs and action in _INHERITED:
            tree = await find_runs(client, runs[0].root_execution_id, namespace, processors, ("root_execution_id",))
            runs = _subtree(tree, runs[0])
    return [run for run in runs if run.status in OPEN]


def _subtree(tree: list[RunSummary], top: RunSummary) -> list[RunSummary]:
    if top.execution_id == top.root_execution_id:
        return tree
    children: dict[str | None, list[RunSummary]] = {}
    for run in tree:
        if run.execution_id != top.execution_id:
            children.setdefault(run.parent_execution_id, []).append(run)
    found = [top]
    for run in found:
        found += children.pop(run.execution_id, [])
    return found


async def _plan_release(client: Client, control: Control, processors: Processors) -> Plan:
    status = await read_status(client)
    planned = Plan(action="release", control=control)
    if any(is_breakers(one, control.command_id or "") for one in status.breakers):
        return planned  # this throttle may be replaced before the release is read, and then no one answers
    held = next((one for one in status.commands if one.command.id == control.command_id), None)
    if held and control.namespace in (None, held.namespace):
        if held.command.action in _LASTING:
            runs = await _reached(client, held.command.action, _aim(held.namespace, held.command), processors)
            return _with_runs(planned, runs, held.command.target.execution_id is None)
        return planned
    if control.command_id in [one.id for one in status.silences] or status.left_out or not processors.running:
        return planned
    raise Refused(f"{control.command_id} is not in force; `halfhalt commands` lists what is")


async def _refuse_if_held_wider(client: Client, run: RunSummary) -> None:
    """The run would answer that it has resumed, and stay where it is."""
    for held in (await read_status(client)).commands:
        pause, target = held.command, held.command.target
        covers = run.namespace == held.namespace and target.agent in (None, run.agent)
        if pause.action == "pause" and target.execution_id is None and covers:
            whom = describe_target(_aim(held.namespace, pause))
            raise Refused(f"the pause is on all of {whom}, so nothing was sent; `halfhalt release {pause.id}` lifts it")


def _aim(namespace: str, command: Command) -> Control:
    return Control(namespace=namespace, execution_id=command.target.execution_id, agent=command.target.agent)


async def _excuse_ended(client: Client, planned: Plan, answers: dict[tuple[str, str | None], str]) -> None:
    """A run that ended by itself before the order came is sent nothing, and so never answers."""
    still_open = [run for run in await recent_runs(client, None, planned.runs[0].namespace) if run.status in OPEN]
    expected = {run.execution_id for run in planned.runs}
    may_answer = {
        (run.emitter, id) for run in still_open if run.execution_id in expected for id in (run.execution_id, None)
    }
    for key, status in answers.items():
        if status == "pending" and key not in may_answer:
            answers[key] = "ended"
