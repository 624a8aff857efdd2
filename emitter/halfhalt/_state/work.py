"""What steps and calls share, and the life of a call.

What is rarely set has its default on the class, which makes each one cheaper.
"""

import asyncio
from time import monotonic
from typing import Any

from halfhalt import _hooks, _values
from halfhalt._answers import Refuse, Stop
from halfhalt._errors import Refused, ToolBlocked, ToolInterrupted
from halfhalt._failures import describe_error
from halfhalt._host.tasks import cancel_error
from halfhalt._state.progress import ProgressLog
from halfhalt._state.run import Activity, Callbacks, Run
from halfhalt._state.wrap_up import WrapUp
from halfhalt_protocol.commands import Command
from halfhalt_protocol.content.copy import Copy, copy_of
from halfhalt_protocol.content.fingerprint import fingerprint_input
from halfhalt_protocol.events import (
    Retry,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
)

_UNSEEN = Copy("", 0, partial=True)
_MAX_LAYERS = 16
_COMPARED = 32  # of a batch's latest calls


class Work(Activity):
    """What steps and calls share: a gate, and a clock that shows a stall."""

    interrupted: type[Refused]
    tool: str | None = None
    dependency: str | None = None
    deadline: float | None = None
    step = 0
    attempt = 1
    attempts: dict[str | None, int] | None = None
    started: float | None = None
    since: float | None = None
    """The last sign of life. None until the gate is passed."""
    waits: frozenset[object] = frozenset()
    interrupt: Stop | None = None
    disturbed = False
    """An `on_cancel` callback has broken in."""
    listens_until = 0.0
    """Until then it waits to hear whether a command is coming."""
    _progress: ProgressLog | None = None

    @property
    def relies_on(self) -> str:
        """The dependency, with its default."""
        raise NotImplementedError

    @property
    def is_stopped(self) -> bool:
        return self.interrupt is not None or super().is_stopped

    def is_named_by(self, block: Command) -> bool:
        return False

    def meet(self, wrap_up: WrapUp) -> Refuse | None:
        """What a wrap-up says to this at its gate. It cancels a run that goes on."""
        raise NotImplementedError

    def pass_gate(self) -> None:
        self.started = self.since = monotonic()
        if self.deadline is not None:
            self.restart_clock()

    def try_again(self) -> None:
        self.attempt += 1
        self.restart_clock()

    def restart_clock(self) -> None:
        if self.since is not None:
            self.since = monotonic()
            if self.deadline is not None and (transport := self.run.registry.transport):
                transport.expect(self.since + self.deadline)

    def note_progress(self, text: object) -> None:
        """Any progress is a sign of life. Only news moves a deadline, or saying "still working" would lift it."""
        if self.deadline is not None:
            self._progress = self._progress or ProgressLog()
            if text is None or not self._progress.is_news(text, monotonic()):
                return
        self.restart_clock()

    def silence(self, now: float) -> float:
        return 0.0 if self.since is None or self.waits else max(0.0, now - self.since)

    def take_callbacks(self) -> Callbacks:
        callbacks = super().take_callbacks()
        self.disturbed |= bool(callbacks)
        return callbacks

    def outcome(self, error: BaseException | None, task_stopped: bool) -> BaseException | None:
        if not task_stopped and (not self.disturbed or isinstance(error, asyncio.CancelledError)):
            return error
        # Whatever a tool returns or raises after we have broken into it, such as a killed process's status, is noise.
        if self.run.cancel and not self.shielded:
            return cancel_error(self.run.cancel)
        return self.interrupted(self.interrupt.reason) if self.interrupt else error

    def _failure(self, error: object, refused: str | None) -> dict[str, Any]:
        """The fields that `StepFailed` and `ToolFailed` share."""
        kind = type(error)  # it may be a tool's result, and `isinstance` would evaluate a lazy one
        if self.disturbed:
            refused = "interrupted" if self.interrupt else "cancelled"
        elif issubclass(kind, Refused):
            refused = refused or kind.refused
        elif issubclass(kind, BaseException) and not issubclass(kind, Exception):
            refused = refused or "cancelled"
            _hooks.call_each(self.take_callbacks())
        error_type, status_code, retry_after = describe_error(error)
        if not refused:
            self.run.failed = self.tool, self.relies_on
        return {
            "execution_id": self.run.id,
            "root_execution_id": self.run.root_id,
            "dependency": self.dependency,
            "attempt": self.attempt,
            "error": error,
            "error_type": error_type,
            "status_code": status_code,
            "retry_after": retry_after,
            "refused": refused,
            "duration": None if self.started is None else monotonic() - self.started,
        }


class CallState(Work):
    interrupted = ToolInterrupted
    tool: str
    kind: str | None = None
    result: object = _UNSEEN
    failed = False
    error_type: str | None = None
    _copy: Copy | None = None
    _masked: int | None = None
    _begun_at = 0.0

    def __init__(self, run: Run, name: object, args: object, id: object) -> None:
        self.run, self.tool, self.args = run, _values.name(name), args
        self.id = "" if id is None else _values.name(id)

    @property
    def relies_on(self) -> str:
        return self.dependency or self.tool

    def is_named_by(self, block: Command) -> bool:
        # A batch's calls may all begin before any asks the gate. A block of its later copies must let the first run.
        if self.started is None and not self.listens_until and self._begun_at < (block.as_of or 0.0):
            return False
        named = [call.args for call in block.calls if call.tool_name == self.tool]
        if not named or 0 in named:
            return bool(named)
        if self._masked is None:
            asked = fingerprint_input(self._copy or copy_of({} if self.args is None else self.args))
            self._masked = 0 if asked.partial else asked.masked  # what we cannot see whole may be another call
        return self._masked in named

    def meet(self, wrap_up: WrapUp) -> Refuse | None:
        if not wrap_up.in_force:
            return None
        if not self.run.step:
            if not wrap_up.may_refuse((self.tool, self._copy or copy_of(self.args))):
                _hooks.call_each(self.run.cancel_family(wrap_up.stop))
                return None
            wrap_up.confirm()
        wrap_up.obey()
        return Refuse(ToolBlocked(wrap_up.text))

    def open(self) -> _hooks.Due | None:
        run = self.run
        self.id = self.id or f"call-{next(run.call_numbers)}"
        self.step = run.step
        if run.registry.transport and self.args is not None:
            self._copy = copy_of(self.args)
        run.open_work[self], self.ended = True, False
        event = ToolStarted(
            execution_id=run.id,
            root_execution_id=run.root_id,
            tool_name=self.tool,
            tool_call_id=self.id,
            args=self.args,
            kind=self.kind,
            dependency=self.dependency,
            deadline=self.deadline,
        )
        hooks = run.emit(event, self.step, self._copy)
        run.begun_at = self._begun_at = event.mono or 0.0
        # Where no steps are reported, a batch is the calls that overlap.
        if run.step or len(run.open_work) > 1:
            self._join_batch()
        return hooks

    def _join_batch(self) -> None:
        """The third copy of a call in one batch waits for a verdict, or all would have run before it came."""
        run, copy = self.run, self._copy
        if copy and copy.partial:
            return
        batch, call = run.batch, self._likeness()
        if not run.step:
            others = list(run.open_work)[-_COMPARED:]
            batch = [other._likeness() for other in others if type(other) is CallState and other is not self]
        if len(batch) >= 2 and batch.count(call) >= 2:
            if run.batch_verdict[0] != run.step or not run.step:
                run.batch_verdict = run.step, verdict_due(run)
            self.listens_until = run.batch_verdict[1]
        batch.append(call)
        if len(batch) > _COMPARED:
            del batch[:-_COMPARED]

    def _likeness(self) -> object:
        """The size is first, since it tells most calls apart at once."""
        return self._copy and self._copy.size, self.tool, self._copy

    def close(self, error: BaseException | None, refused: str | None = None) -> _hooks.Due | None:
        run = self.run
        if not run.open_work.pop(self, False):
            return None
        self.ended = True
        # A result that nobody recorded may differ each time, so it must not count as the same empty answer.
        result, stand_in = (None, _UNSEEN) if self.result is _UNSEEN else (self.result, None)
        if error is not None or refused or self.failed or self.disturbed:
            fields = self._failure(result if error is None else error, refused)
            failed = ToolFailed(tool_name=self.tool, tool_call_id=self.id, args=self.args, kind=self.kind, **fields)
            failed.error_type = failed.error_type or self.error_type
            return run.emit(failed, self.step, self._copy)
        run.failed = run.attempts = None
        event = ToolCompleted(
            execution_id=run.id,
            root_execution_id=run.root_id,
            tool_name=self.tool,
            tool_call_id=self.id,
            args=self.args,
            kind=self.kind,
            dependency=self.dependency,
            attempt=self.attempt,
            result=result,
            duration=None if self.started is None else monotonic() - self.started,
        )
        return run.emit(event, self.step, self._copy, stand_in)


def retry_event(
    run: Run, work: Work | None, error: object, attempt: object, dependency: object, layer: object, delay: object
) -> Retry:
    """Count an attempt to come. Between calls, it is about the step or call that failed last."""
    about = (work.tool, work.relies_on) if work else run.failed if dependency is None else None
    tool, relies_on = about or (None, None)
    layer_name, counter = _values.optional_name(layer), work or run
    attempts = counter.attempts = counter.attempts or {}
    number = _values.count(attempt) or attempts.get(layer_name, 1) + 1
    if len(attempts) < _MAX_LAYERS or layer_name in attempts:
        attempts[layer_name] = number
    if work:
        work.try_again()
    error_type, status_code, retry_after = describe_error(error)
    return Retry(
        execution_id=run.id,
        root_execution_id=run.root_id,
        attempt=number,
        tool_name=tool,
        tool_call_id=work.id if isinstance(work, CallState) else None,
        dependency=_values.dependency(dependency) or relies_on,
        layer=layer_name,
        delay=_values.number(delay),
        error=error,
        error_type=error_type,
        status_code=status_code,
        retry_after=retry_after,
    )


def verdict_due(run: Run) -> float:
    """Ask for a verdict on what the run has just reported. Returns the time until which it is worth waiting for."""
    transport = run.registry.transport
    seconds = transport.hurry() if transport else 0.0
    if run.max_wait is not None:
        seconds = min(seconds, run.max_wait)
    return monotonic() + seconds if seconds else 0.0


def open_work(run: Run) -> list[Work]:
    return [work for work in list(run.open_work) if isinstance(work, Work)]
