"""Makes up the heartbeats that a recording lacks.

A live process sends one every few seconds. But a heartbeat matters only when a time limit of the policy has been
passed, so only those are made, and a gap of an hour needs two or three.
"""

from collections.abc import Iterator

from msgspec import Struct

from halfhalt_detectors.builtin.budget import BudgetDetector, BudgetSettings
from halfhalt_detectors.builtin.stall import StallDetector, StallSettings
from halfhalt_detectors.policy import Policy
from halfhalt_protocol.events import (
    ExecutionEnded,
    ExecutionEvent,
    Heartbeat,
    OpenExecution,
    Progress,
    Retry,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolEvent,
    ToolStarted,
    Waiting,
)
from halfhalt_protocol.limits import MAX_NUMBER

_JUST_PAST = 0.1


class _Alive(Struct):
    latest: ExecutionEvent
    calls: dict[str, tuple[float, ToolStarted]] = {}
    """With the time from which each call's silence counts."""
    step_since: float | None = None
    waiting: bool = False


class Pulse:
    def __init__(self, policy: Policy, namespace: str) -> None:
        self._policy = policy
        self._namespace = namespace
        self._alive: dict[str, _Alive] = {}
        self._began: float | None = None
        self._now = 0.0
        self._owed = False

    def before(self, event: ExecutionEvent) -> Iterator[Heartbeat]:
        """The heartbeats between the last event and this one."""
        if event.mono is None or event.time <= self._now:
            return
        due = {moment for moment in self._limits() if self._now < moment < event.time}
        # One more after each gap lets the detector see that the trouble is over.
        moments = [self._now] * self._owed + sorted(due)
        self._owed = bool(due)
        for moment in moments:
            for alive in list(self._alive.values()):
                yield _heartbeat(alive, moment)

    def note(self, event: ExecutionEvent) -> None:
        if event.mono is None:
            return
        self._now = now = max(self._now, event.time)
        if self._began is None:
            self._began = now
        alive = self._alive.get(event.execution_id) or self._alive.setdefault(event.execution_id, _Alive(event))
        alive.latest = event
        if isinstance(event, ToolStarted):
            alive.calls[event.tool_call_id] = (now, event)
        elif isinstance(event, ToolEvent):
            alive.calls.pop(event.tool_call_id, None)
        elif isinstance(event, StepStarted):
            alive.step_since = now
        elif isinstance(event, StepCompleted | StepFailed):
            alive.step_since = None
        elif isinstance(event, ExecutionEnded):
            del self._alive[event.execution_id]
        elif isinstance(event, Waiting | Progress | Retry):
            alive.waiting = event.on is not None if isinstance(event, Waiting) else alive.waiting
            alive.calls = {id: (now, started) for id, (_, started) in alive.calls.items()}
            alive.step_since = None if alive.step_since is None else now

    def _limits(self) -> Iterator[float]:
        for alive in self._alive.values():
            agent = alive.latest.agent
            for since, call in alive.calls.values() or [(alive.latest.time, None)]:
                settings = self._policy.resolve(self._namespace, agent, call.tool_name if call else None).settings
                stall, budget = settings.get(StallDetector.name), settings.get(BudgetDetector.name)
                if call and call.deadline is not None:
                    yield since + call.deadline + _JUST_PAST
                elif isinstance(stall, StallSettings):
                    yield since + stall.report_after + _JUST_PAST
                    yield since + stall.interrupt_after + _JUST_PAST
                if isinstance(budget, BudgetSettings) and budget.time is not None:
                    yield (self._began or 0.0) + budget.time + _JUST_PAST


def _heartbeat(alive: _Alive, now: float) -> Heartbeat:
    latest = alive.latest
    beat = OpenExecution(
        execution_id=latest.execution_id,
        root_execution_id=latest.root_execution_id,
        calls={id: now - since for id, (since, _) in alive.calls.items()},
        step_silence=None if alive.step_since is None else now - alive.step_since,
        waiting=alive.waiting,
    )
    # These are few and made up, so the gaps between them must not pass for a frozen process.
    return Heartbeat(time=now, mono=(latest.mono or 0.0) + now - latest.time, executions=[beat], interval=MAX_NUMBER)
