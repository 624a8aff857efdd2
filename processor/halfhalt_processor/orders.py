"""Stores an operator's order, and waits for what comes of it."""

import asyncio
import contextlib
from collections import Counter

import msgspec
from msgspec import Struct
from nats.aio.client import Client

from halfhalt_detectors.respond.orders import command_of
from halfhalt_processor.plans import Plan, Refused, describe_target, is_breakers, plan
from halfhalt_processor.reading.audit import follow_records, outcome_of
from halfhalt_processor.reading.runs import OPEN, recent_runs
from halfhalt_processor.reading.scan import explained
from halfhalt_processor.stream_names import AUDIT, EVENTS
from halfhalt_processor.summaries import RunSummary
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord, FalseAlarmRecord, ReceiptRecord, SilenceRecord
from halfhalt_protocol.control import Control, control_id
from halfhalt_protocol.log import Order

__all__ = ["NOT_SENT", "Answer", "Outcome", "Plan", "Refused", "describe_target", "give", "is_breakers", "plan"]

NOT_SENT = "no processor is running, so nothing was sent; start `halfhalt serve`"
_OVER = ("ended", "stale")

_Answerer = tuple[str, str | None]
"""An emitter, and one of its executions or none."""


class Answer(Struct, kw_only=True):
    emitter: str
    execution_id: str | None
    """None for a whole process."""
    status: str
    """A receipt's status, held (by another pause), ended (before the order reached it), or pending (no receipt yet)."""


class Outcome(Struct, kw_only=True):
    id: str
    action: str
    control: Control
    duration: float | None
    status: str
    """applied; accepted (a nudge or wrap-up waits for the model); in_force (nobody had to answer); queued (no processor
    has read it, and one will); pending (some have not answered, and it is still being sent); or else the most telling
    answer, such as stale or unsupported."""
    answers: list[Answer]
    runs: dict[str, int] = {}
    """How many runs have each answer, their own or their process's. A stale one counts as ended."""

    @property
    def ok(self) -> bool:
        return self.status in ("applied", "accepted", "in_force")


async def give(client: Client, planned: Plan, wait: float = 5.0) -> Outcome:
    """Store an order, and wait up to `wait` seconds for its answers."""
    action, control = planned.action, planned.control
    with explained():
        js = client.jetstream()
        before = (await js.stream_info(AUDIT)).state.last_seq
        ack = await js.publish(subjects.control(action), msgspec.json.encode(control), stream=EVENTS)
    id = control_id(ack.seq)
    answers = {_answerer(planned, run): "pending" for run in planned.told if planned.answered}
    taken = False
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(wait), contextlib.aclosing(follow_records(client, after=before)) as reading:
            async for records in reading:
                for record in records:
                    if isinstance(record, ReceiptRecord) and record.command_id == id:
                        key = record.emitter, record.execution_id
                        if key in answers or record.status != "stale":  # the plan knew that it had ended
                            answers[key] = record.status
                    taken = taken or _id_of(record) == id
                if taken and "pending" not in answers.values():
                    break
    if taken and "pending" in answers.values():
        await _excuse_ended(client, planned, answers)
    if not taken or "pending" in answers.values():
        status = "pending" if taken else "queued"
    else:
        # These have their effect whether or not a run is left to feel it.
        lasts = planned.per_process or action == "release"
        given = [status for status in answers.values() if not (lasts and status in _OVER)]
        status = outcome_of(given) if given else "in_force"
    return Outcome(
        id=id,
        action=action,
        control=control,
        duration=command_of(Order(action=action, control=control)).duration,
        status=status,
        answers=[Answer(emitter=key[0], execution_id=key[1], status=value) for key, value in answers.items()],
        runs=_count_runs(planned, answers),
    )


def _answerer(planned: Plan, run: RunSummary) -> _Answerer:
    by_process = planned.per_process and run.execution_id not in planned.descendants
    return run.emitter, None if by_process else run.execution_id


def _count_runs(planned: Plan, answers: dict[_Answerer, str]) -> dict[str, int]:
    by_run = {run.execution_id: answers[key] for run in planned.runs if (key := _answerer(planned, run)) in answers}
    by_run |= {id: status for (_, id), status in answers.items() if id}
    if planned.action == "release":  # its receipts tell only that this one pause is lifted
        by_run |= {id: "held" for id in planned.held if by_run.get(id) == "applied"}
    return dict(Counter("ended" if status in _OVER else status for status in by_run.values()))


def _id_of(record: object) -> str | None:
    if isinstance(record, CommandRecord):
        return record.command.id
    return record.id if isinstance(record, SilenceRecord | FalseAlarmRecord) else None


async def _excuse_ended(client: Client, planned: Plan, answers: dict[_Answerer, str]) -> None:
    """A run that ended by itself before the order came is sent nothing, and so never answers."""
    still_open = [run for run in await recent_runs(client, None, planned.told[0].namespace) if run.status in OPEN]
    expected = {run.execution_id for run in planned.told}
    may_answer = {
        (run.emitter, id) for run in still_open if run.execution_id in expected for id in (run.execution_id, None)
    }
    for key, status in answers.items():
        if status == "pending" and key not in may_answer:
            answers[key] = "ended"
