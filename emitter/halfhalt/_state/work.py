"""The lives of steps and calls. What is rarely set has its default on the class, which makes each one cheaper."""

import asyncio
from time import monotonic
from typing import Any

from halfhalt import _hooks, _values
from halfhalt._answers import Refuse, Stop
from halfhalt._errors import Refused, ReplyInterrupted, ToolBlocked, ToolInterrupted
from halfhalt._failures import describe_error
from halfhalt._host.tasks import cancel_error
from halfhalt._host.threads import lock
from halfhalt._state.progress import ProgressLog
from halfhalt._state.run import Activity, Callbacks, Run
from halfhalt._state.wrap_up import WrapUp
from halfhalt_protocol.commands import Command
from halfhalt_protocol.content.copy import Copy, copy_of
from halfhalt_protocol.content.fingerprint import fingerprint_input
from halfhalt_protocol.content.repetition import Repetition
from halfhalt_protocol.events import (
    ReplyRepeating,
    Retry,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
)

_UNSEEN = Copy("", 0, partial=True)
_MAX_LAYERS = 16


class Work(Activity):
    """What steps and calls share: a gate, and a clock that shows a stall."""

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
        return ToolInterrupted(self.interrupt.reason) if self.interrupt else error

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


class StepState(Work):
    response: object = None
    input_tokens = output_tokens = cached_tokens = cache_write_tokens = reasoning_tokens = 0
    cost = 0.0
    takes_nudges = True
    nudges_read = completed = streams = was_cut = False
    wrap_up: WrapUp | None = None
    """Set if this is the final step."""
    final_read = False
    _repetition: Repetition | None = None

    def __init__(self, run: Run, model: object, dependency: object) -> None:
        self.run = run
        self.model = _values.optional_name(model)
        if dependency is not None:
            self.dependency = _values.dependency(dependency)
        self.nudges: list[str] = []

    @property
    def relies_on(self) -> str:
        return self.dependency or self.model or "model"

    def open(self) -> _hooks.Due | None:
        run = self.run
        if self.ended:  # it is entered again
            self.streams = self.was_cut = self.completed = False
            self.interrupt = self.wrap_up = self.since = None
        with lock:
            self.step = run.step = run.step + 1
        run.open_work[self], self.ended = True, False
        event = StepStarted(
            execution_id=run.id, root_execution_id=run.root_id, model=self.model, dependency=self.dependency
        )
        hooks = run.emit(event, self.step)
        run.begun_at = event.mono
        return hooks

    def meet(self, wrap_up: WrapUp) -> None:
        if self.since is not None or not self.takes_nudges or self.step < (wrap_up.from_step or 0):
            return
        if wrap_up.is_spent:
            _hooks.call_each(self.run.cancel_family(wrap_up.stop))
        elif wrap_up.from_step is not None:
            with lock:
                self.run.wrap_up_family(wrap_up.command)

    def pass_gate(self) -> None:
        super().pass_gate()
        run = self.run
        if self.takes_nudges:
            if run.nudges.waiting:
                self.nudges += run.nudges.take()
            if (wrap_up := run.wrap_up) and wrap_up.from_step is None and not (self.shielded or self.wrap_up):
                self.wrap_up = wrap_up
                self.nudges.append(wrap_up.text)
                wrap_up.obey()

    def note_chunk(self, text: object) -> _hooks.Due | None:
        """The reply is still arriving. If it has just fallen into repeating itself, that is reported."""
        self.since, self.streams, run = monotonic(), True, self.run
        if not issubclass(type(text), str) or self.ended:
            return None
        repetition = self._repetition = self._repetition or Repetition()
        if repetition.unit is not None or not repetition.feed(str.__str__(text)):
            return None
        event = ReplyRepeating(
            execution_id=run.id,
            root_execution_id=run.root_id,
            model=self.model,
            dependency=self.dependency,
            attempt=self.attempt,
            text=repetition.unit,
        )
        hooks = run.emit(event, self.step)
        self.listens_until = verdict_due(run)
        return hooks

    def cut(self, interrupt: Stop) -> Refuse:
        """The interrupt takes effect. The model is told why in its next step."""
        if not self.was_cut:
            self.was_cut = True
            self.run.nudges.confirm("applied", [interrupt.reason])
            self.run.nudges.put_back([interrupt.reason])
        return Refuse(ReplyInterrupted(interrupt.reason))

    def confirm_nudges(self) -> None:
        """The model has had them if the agent has looked at them, and the model has replied."""
        if self.nudges_read and self.completed:
            self.run.nudges.confirm("applied", self.nudges)
        if self.wrap_up and self.completed and (self.nudges_read or self.final_read):
            self.wrap_up.confirm()

    def close(self, error: BaseException | None, refused: str | None = None) -> _hooks.Due | None:
        run = self.run
        if not run.open_work.pop(self, False):
            return None
        self.ended, self._repetition, wrap_up = True, None, self.wrap_up
        if self.was_cut:
            refused = "interrupted"
        elif self.interrupt:
            run.nudges.confirm("stale", [self.interrupt.reason])
        if error is not None or refused or self.disturbed:
            run.nudges.put_back([text for text in self.nudges if not wrap_up or text != wrap_up.text])
            if wrap_up:
                wrap_up.failures += 1
            return run.emit(StepFailed(model=self.model, **self._failure(error, refused)), self.step)
        run.failed = run.attempts = None
        self.completed = True
        if wrap_up:
            wrap_up.answered = True
        if self.nudges or wrap_up:
            self.confirm_nudges()
        event = StepCompleted(
            execution_id=run.id,
            root_execution_id=run.root_id,
            model=self.model,
            dependency=self.dependency,
            attempt=self.attempt,
            response=self.response,
            duration=None if self.started is None else monotonic() - self.started,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cached_tokens=self.cached_tokens,
            cache_write_tokens=self.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens,
            cost=self.cost,
        )
        return run.emit(event, self.step)


class CallState(Work):
    tool: str
    kind: str | None = None
    result: object = _UNSEEN
    failed = False
    error_type: str | None = None
    _copy: Copy | None = None
    _masked: int | None = None

    def __init__(self, run: Run, name: object, args: object, id: object) -> None:
        self.run, self.tool, self.args = run, _values.name(name), args
        self.id = "" if id is None else _values.name(id)

    @property
    def relies_on(self) -> str:
        return self.dependency or self.tool

    def is_named_by(self, block: Command) -> bool:
        named = [call.args for call in block.calls if call.tool_name == self.tool]
        if not named or 0 in named:
            return bool(named)
        if self._masked is None:
            asked = fingerprint_input(self._copy or copy_of({} if self.args is None else self.args))
            self._masked = 0 if asked.partial else asked.masked  # what we cannot see whole may be another call
        return self._masked in named

    def meet(self, wrap_up: WrapUp) -> Refuse | None:
        if wrap_up.from_step is not None:
            return None
        if not self.run.step:
            if wrap_up.is_spent:
                _hooks.call_each(self.run.cancel_family(wrap_up.stop))
                return None
            wrap_up.refusals += 1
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
        run.begun_at = event.mono
        return hooks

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
        work.attempt += 1
        work.restart_clock()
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
    return monotonic() + seconds if seconds else 0.0


def open_work(run: Run) -> list[Work]:
    return [work for work in list(run.open_work) if isinstance(work, Work)]
