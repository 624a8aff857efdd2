"""Steps and calls."""

import asyncio
import sys
from collections.abc import Callable
from time import monotonic
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from halfhalt import _hooks, _values
from halfhalt._block import Block, Stop, Task, innermost, shielded
from halfhalt._errors import Refused, ToolInterrupted
from halfhalt._failures import describe_error
from halfhalt._gate import Gate, Wait
from halfhalt._process import process
from halfhalt_protocol.commands import Command
from halfhalt_protocol.events import StepCompleted, StepFailed, StepStarted, ToolCompleted, ToolFailed, ToolStarted
from halfhalt_protocol.fingerprint import fingerprint_input
from halfhalt_protocol.snapshot import Snapshot, snapshot

if TYPE_CHECKING:
    from halfhalt._execution import Execution

Kind = Literal["read", "write", "poll", "human"]

_NO_WAITS: frozenset[Wait] = frozenset()
_UNSEEN = Snapshot("", 0, partial=True)


class Work(Block):
    """What steps and calls share: a gate, a clock that shows a stall, and exactly one end."""

    __slots__ = (
        "_attempt",
        "_attempts",
        "_callbacks",
        "_deadline",
        "_dependency",
        "_disturbed",
        "_interrupt",
        "_run",
        "_shielded",
        "_since",
        "_started",
        "_step",
        "_waits",
    )

    def __init__(self, run: "Execution", dependency: object) -> None:
        Block.__init__(self)
        self._run = run
        self._dependency = None if dependency is None else _values.optional_name(dependency)
        self._attempt = 1
        self._attempts: dict[str | None, int] | None = None
        self._deadline: float | None = None
        self._started: float | None = None
        self._since: float | None = None
        """The last sign of life. None until the gate is passed."""
        self._waits = _NO_WAITS
        self._shielded = shielded.get()
        self._step = 0
        self._callbacks: tuple[Callable[[], object], ...] = ()
        self._interrupt: Stop | None = None
        self._disturbed = False

    @property
    def _execution(self) -> "Execution":
        return self._run

    @property
    def _relies_on(self) -> str:
        """The dependency, with its default."""
        raise NotImplementedError

    def _is_named_by(self, block: Command) -> bool:
        return False

    def _gate(self) -> None:
        run = self._run
        if run._cancel or run._holds or process.holds:
            Gate(run, self, self._relies_on).wait()
        self._pass()

    async def _agate(self) -> None:
        run = self._run
        if run._cancel or run._holds or process.holds:
            await Gate(run, self, self._relies_on).await_()
        self._pass()

    def _pass(self) -> None:
        self._started = self._since = monotonic()
        if self._deadline is not None:
            self._restart_clock()

    def _restart_clock(self) -> None:
        if self._since is not None:
            self._since = monotonic()
            if self._deadline is not None and (transport := process.transport):
                transport.expect(self._since + self._deadline)

    def _silence(self, now: float) -> float:
        return 0.0 if self._since is None or self._waits else max(0.0, now - self._since)

    def _on_stop(self, callback: Callable[[], object]) -> None:
        """Call `callback` once, from any thread, if this is cancelled or interrupted."""
        with process.lock:
            self._callbacks += (callback,)
            stopped = self._interrupt or (self._run._cancel and not self._shielded)
            callbacks = self._take_callbacks() if stopped else ()
        _hooks.call_each(callbacks)

    def _take_callbacks(self) -> tuple[Callable[[], object], ...]:
        with process.lock:
            callbacks, self._callbacks = self._callbacks, ()
            self._disturbed |= bool(callbacks)
        return callbacks

    def _is_shielded(self, task: Task, stop: Stop) -> bool:
        # Clean-up can hang too, and an interrupt names the very call.
        return not self._shielded and super()._is_shielded(task, stop)

    def _outcome(self, error: BaseException | None, task_stopped: bool) -> BaseException | None:
        if not task_stopped and (not self._disturbed or isinstance(error, asyncio.CancelledError)):
            return error
        # Whatever a tool returns or raises after we have broken into it, such as a killed process's status, is noise.
        if self._run._cancel and not self._shielded:
            return self._run._cancel.as_error()
        return ToolInterrupted(self._interrupt.reason) if self._interrupt else error

    def _failure(self, error: object, refused: str | None) -> dict[str, Any]:
        """The fields that `StepFailed` and `ToolFailed` share."""
        if self._disturbed:
            refused = "interrupted" if self._interrupt else "cancelled"
        elif isinstance(error, Refused):
            refused = refused or error.refused
        elif isinstance(error, BaseException) and not isinstance(error, Exception):
            refused = refused or "cancelled"
            _hooks.call_each(self._take_callbacks())
        error_type, status_code, retry_after = describe_error(error)
        if not refused:
            self._run._failed = self
        return {
            "execution_id": self._run.id,
            "root_execution_id": self._run.root_id,
            "dependency": self._dependency,
            "attempt": self._attempt,
            "error": error,
            "error_type": error_type,
            "status_code": status_code,
            "retry_after": retry_after,
            "refused": refused,
            "duration": None if self._started is None else monotonic() - self._started,
        }


class Step(Work):
    """One model call."""

    __slots__ = ("_cost", "_input_tokens", "_model", "_output_tokens", "_response", "nudges")

    def __init__(self, run: "Execution", model: object, dependency: object) -> None:
        super().__init__(run, dependency)
        self._model = _values.optional_name(model)
        self.nudges: list[str] = []
        """Text to add to the model's input. If the step fails, the next one has it again."""
        self._response: object = None
        self._input_tokens = self._output_tokens = 0
        self._cost = 0.0

    def record(
        self,
        response: object = None,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost: float | None = None,
    ) -> None:
        """Note the model's reply and what it cost. What is left out stays as it was."""
        if response is not None:
            self._response = response
        self._input_tokens = _values.count(input_tokens) or self._input_tokens
        self._output_tokens = _values.count(output_tokens) or self._output_tokens
        self._cost = _values.number(cost) or self._cost

    def chunk(self) -> None:
        """Note that a streamed reply is still arriving. Raises if the run is cancelled."""
        self._since = monotonic()
        self._run._check_cancel()

    @property
    def _relies_on(self) -> str:
        return self._dependency or self._model or "model"

    def _open(self) -> _hooks.Due | None:
        run = self._run
        with process.lock:
            self._step = run._step = run._step + 1
        run._open_work[self] = True
        event = StepStarted(
            execution_id=run.id, root_execution_id=run.root_id, model=self._model, dependency=self._dependency
        )
        hooks = run._emit(event, self._step)
        run._begun_at = event.mono
        return hooks

    def _pass(self) -> None:
        super()._pass()
        self.nudges += self._run.take_nudges()

    def _close(self, error: BaseException | None, refused: str | None = None) -> _hooks.Due | None:
        run = self._run
        if not run._open_work.pop(self, False):
            return None
        if error is not None or refused or self._disturbed:
            with process.lock:
                run._nudges[:0] = self.nudges
            return run._emit(StepFailed(model=self._model, **self._failure(error, refused)), self._step)
        run._failed = run._attempts = None
        event = StepCompleted(
            execution_id=run.id,
            root_execution_id=run.root_id,
            model=self._model,
            dependency=self._dependency,
            attempt=self._attempt,
            response=self._response,
            duration=None if self._started is None else monotonic() - self._started,
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            cost=self._cost,
        )
        return run._emit(event, self._step)


class ToolCall(Work):
    """One tool call."""

    __slots__ = ("_args", "_copy", "_error_type", "_failed", "_joined", "_kind", "_masked", "_result", "id", "name")

    def __init__(
        self,
        run: "Execution",
        name: object,
        args: object,
        tool_call_id: object,
        kind: object,
        dependency: object,
        deadline: object,
    ) -> None:
        Work.__init__(self, run, dependency)
        self.name = _values.name(name)
        self.id = "" if tool_call_id is None else _values.name(tool_call_id)
        """The `tool_call_id`. If none was given, one is made when the call begins."""
        self._args = args
        self._copy: Snapshot | None = None
        self._masked: int | None = None
        self._kind = None if kind is None else _values.optional_name(kind)
        if deadline is not None:
            self._deadline = _values.number(deadline)
        self._result: object = _UNSEEN
        self._failed = self._joined = False
        self._error_type: str | None = None

    def record(self, result: object = None, *, error: bool = False) -> None:
        """Note what the tool returned. With `error`, that is a failure which the tool reported and did not raise."""
        self._result, self._failed = result, error

    def on_cancel(self, fn: Callable[[], object]) -> None:
        """Call `fn`, from any thread, if the call is cancelled or interrupted. It should unblock the work."""
        self._on_stop(fn)

    def __enter__(self) -> Self:
        return self._join() or self._enter(sys._getframe(1))

    async def __aenter__(self) -> Self:
        return self._join() or await self._aenter(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not self._joined:
            Block.__exit__(self, kind, error, traceback)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not self._joined:
            await Block.__aexit__(self, kind, error, traceback)

    def _join(self) -> Self | None:
        """The open call that this one is part of."""
        outer = innermost()
        if type(outer) is not ToolCall or outer not in self._run._open_work or self.id not in ("", outer.id):
            return None
        self._run._check_cancel()
        self._joined = True
        if self._kind == "write":
            outer._kind = "write"
        return cast(Self, outer)

    @property
    def _relies_on(self) -> str:
        return self._dependency or self.name

    def _is_named_by(self, block: Command) -> bool:
        named = [call.args for call in block.calls if call.tool_name == self.name]
        if not named or 0 in named:
            return bool(named)
        if self._masked is None:
            self._masked = fingerprint_input(self._copy or snapshot({} if self._args is None else self._args)).masked
        return self._masked in named

    def _open(self) -> _hooks.Due | None:
        run = self._run
        self.id = self.id or f"call-{next(run._call_numbers)}"
        self._step = run._step
        if process.transport and self._args is not None:
            self._copy = snapshot(self._args)
        run._open_work[self] = True
        event = ToolStarted(
            execution_id=run.id,
            root_execution_id=run.root_id,
            tool_name=self.name,
            tool_call_id=self.id,
            args=self._args,
            kind=self._kind,
            dependency=self._dependency,
            deadline=self._deadline,
        )
        hooks = run._emit(event, self._step, self._copy)
        run._begun_at = event.mono
        return hooks

    def _close(self, error: BaseException | None, refused: str | None = None) -> _hooks.Due | None:
        run = self._run
        if not run._open_work.pop(self, False):
            return None
        # A result that nobody recorded may differ each time, so it must not count as the same empty answer.
        result, stand_in = (None, _UNSEEN) if self._result is _UNSEEN else (self._result, None)
        if error is not None or refused or self._failed or self._disturbed:
            fields = self._failure(result if error is None else error, refused)
            failed = ToolFailed(tool_name=self.name, tool_call_id=self.id, args=self._args, kind=self._kind, **fields)
            failed.error_type = failed.error_type or self._error_type
            return run._emit(failed, self._step, self._copy)
        run._failed = run._attempts = None
        event = ToolCompleted(
            execution_id=run.id,
            root_execution_id=run.root_id,
            tool_name=self.name,
            tool_call_id=self.id,
            args=self._args,
            kind=self._kind,
            dependency=self._dependency,
            attempt=self._attempt,
            result=result,
            duration=None if self._started is None else monotonic() - self._started,
        )
        return run._emit(event, self._step, self._copy, stand_in)
