"""Steps, calls, retries and waits for a person, as agents and adapters use them."""

import sys
from time import monotonic
from typing import Literal, Self, cast

from halfhalt import _hooks, _values
from halfhalt._answers import GO_ON, Answer, Refuse, Wait
from halfhalt._api.place import shielded
from halfhalt._api.scope import Gated, Scope, current_scope, from_state, state_of
from halfhalt._errors import ReplyInterrupted
from halfhalt._host.loops import running_loop
from halfhalt._state.gate import Excuse, Gate
from halfhalt._state.holds import VERDICT
from halfhalt._state.run import Run
from halfhalt._state.step import StepState
from halfhalt._state.work import CallState, Work
from halfhalt_protocol.events import Retry

Kind = Literal["read", "write", "poll", "human"]


class _WorkScope(Scope):
    _state: Work
    _within: Scope

    @property
    def execution(self) -> Scope:
        return self._within

    def _open(self) -> _hooks.Due | None:
        return self._state.open()

    def _passes(self) -> bool:
        work = self._state
        run = work.run
        if run.cancel or run.holds or run.registry.holds or self._gate or run.wrap_up or work.listens_until:
            return False
        work.pass_gate()
        self._answer = GO_ON
        return True

    def _decide(self) -> tuple[Answer, _hooks.Due | None]:
        if self._passes():
            return GO_ON, None
        work = self._state
        answer, hooks = self._ask_gate(work, work.relies_on)
        if answer is GO_ON and (answer := _listen(work)) is GO_ON:
            work.pass_gate()
        return answer, hooks


def _listen(work: Work) -> Answer:
    left = work.listens_until - monotonic()
    if left > 0 and not shielded.get():
        return Wait(VERDICT, left)
    work.listens_until = 0.0
    return GO_ON


class Step(_WorkScope):
    """One model call."""

    _state: StepState

    def __init__(self, run: Scope, model: object, dependency: object, nudges: bool = True) -> None:
        state = self._state = StepState(state_of(run).run, model, dependency)
        self._within, state.shielded, state.takes_nudges = run, shielded.get(), nudges

    @property
    def model(self) -> str | None:
        return self._state.model

    @property
    def nudges(self) -> list[str]:
        """Text to add to the model's input. If the step fails, the next one has it again."""
        state = self._state
        if state.nudges and not state.nudges_read:
            state.nudges_read = True
            state.confirm_nudges()
        return state.nudges

    @nudges.setter
    def nudges(self, texts: list[str]) -> None:
        self._state.nudges = texts

    @property
    def final(self) -> bool:
        """Whether this is the run's last step, so that its request should turn tool use off. Known after the gate."""
        state = self._state
        if state.wrap_up and not state.final_read:
            state.final_read = True
            state.confirm_nudges()
        return state.wrap_up is not None

    def record(
        self,
        response: object = None,
        *,
        model: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cached_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cost: float | None = None,
    ) -> None:
        """Note the model's reply and what it cost. What is left out stays as it was.

        `input_tokens` includes those read from a cache or written to one, and `output_tokens` those of reasoning.
        `model` is the one that the reply names, for its price. The step's dependency stays as it was.
        """
        state = self._state
        if response is not None:
            state.response = response
        if model is not None and (named := _values.optional_name(model)):
            state.model, state.dependency = named, state.relies_on
        state.input_tokens = _values.count(input_tokens) or state.input_tokens
        state.output_tokens = _values.count(output_tokens) or state.output_tokens
        state.cached_tokens = _values.count(cached_tokens) or state.cached_tokens
        state.cache_write_tokens = _values.count(cache_write_tokens) or state.cache_write_tokens
        state.reasoning_tokens = _values.count(reasoning_tokens) or state.reasoning_tokens
        state.cost = _values.number(cost) or state.cost

    def chunk(self, text: str | None = None) -> None:
        """Note that a streamed reply is still arriving, with its new `text`.

        Raises `ReplyInterrupted` if the reply is to be cut, and `Cancelled` if the run is cancelled. On an event loop
        it does not wait for a verdict, and a later chunk raises in its place.
        """
        state = self._state
        _hooks.run(state.note_chunk(text))
        self.check_cancel()
        if (state.interrupt or state.listens_until) and not (type(self.ask()) is Wait and running_loop()):
            self.wait()

    async def achunk(self, text: str | None = None) -> None:
        """As `chunk`, for async code."""
        state = self._state
        await _hooks.arun(state.note_chunk(text))
        self.check_cancel()
        if state.interrupt or state.listens_until:
            self.ask()
            await self.await_()

    def _decide(self) -> tuple[Answer, _hooks.Due | None]:
        state = self._state
        if not state.streams:
            return super()._decide()
        # A reply that has begun is past the gate: no pause or throttle holds it.
        if state.run.cancel and not shielded.get():
            return state.run.cancel, None
        if not state.interrupt or state.ended:
            return _listen(state), None
        state.cut(state.interrupt)
        # The chunks may come in a callback, whose error would never reach the task that reads the stream.
        if (canceller := state.canceller) and not canceller.is_callers:
            canceller.stop(state.interrupt)
        return Refuse(ReplyInterrupted(state.interrupt.reason)), None


class ToolCall(_WorkScope):
    """One tool call."""

    _state: CallState
    name: str = from_state("tool")
    id: str = from_state("id")
    """The `tool_call_id`. If none was given, one is made when the call begins."""

    def __init__(
        self,
        run: Scope,
        name: object,
        args: object,
        tool_call_id: object,
        kind: object,
        dependency: object,
        deadline: object,
    ) -> None:
        state = self._state = CallState(state_of(run).run, name, args, tool_call_id)
        self._within, state.shielded = run, shielded.get()
        if kind is not None or dependency is not None or deadline is not None:
            state.kind, state.dependency = _values.optional_name(kind), _values.dependency(dependency)
            state.deadline = _values.number(deadline)

    @property
    def args(self) -> object:
        return self._state.args

    def record(
        self,
        result: object = None,
        *,
        error: bool = False,
        error_type: str | None = None,
        duration: float | None = None,
    ) -> None:
        """Note what the tool returned. With `error`, that is a failure which the tool reported and did not raise.

        `duration` is the seconds that it has taken, for a call that passed no gate and so was not timed.
        """
        state = self._state
        state.result, state.failed = result, error
        if duration is not None and (seconds := _values.number(duration)) is not None:
            state.started = monotonic() - seconds
        if error_type is not None:
            state.error_type = _values.optional_name(error_type)

    def report(
        self, result: object = None, *, error: bool = False, error_type: str | None = None, refused: str | None = None
    ) -> None:
        """Begin and end a call that has been dealt with already, where no gate could stand."""
        try:
            self.begin(ask=False)
            self.record(result, error=error, error_type=error_type)
        finally:
            self.end(refused=refused)

    def __enter__(self) -> Self:
        return self._join() or self._enter(sys._getframe(1))

    async def __aenter__(self) -> Self:
        return self._join() or await self._aenter(sys._getframe(1))

    def _join(self) -> Self | None:
        """The open call that this one is part of."""
        outer, state = current_scope(), self._state
        if type(outer) is not ToolCall or outer._state not in state.run.open_work or state.id not in ("", outer.id):
            return None
        self.check_cancel()
        if state.kind == "write":
            outer._state.kind = "write"
        return cast(Self, outer)


class Attempt(Gated):
    """A retry. `begin` reports it, before the back-off; its gate may be asked then, or after. It needs no end."""

    def __init__(self, run: Run, work: Work | None, event: Retry) -> None:
        self._state, self._work, self._event = run, work, event
        self._gate = Gate(run, work, event.dependency or "model", event.retry_after)

    @property
    def _run(self) -> Run:
        return self._state

    def _open(self) -> _hooks.Due | None:
        return self._state.emit(self._event)

    def _decide(self) -> tuple[Answer, _hooks.Due | None]:
        return self._ask_gate(self._work, self._event.dependency or "model")


class Standby:
    """A time in which a run waits for someone, and is not stalled. It is a `with` block, or has a begin and an end."""

    def __init__(self, excuse: Excuse, on: str, text: object) -> None:
        self._excuse, self._on, self._text = excuse, on, text

    def begin(self) -> None:
        _hooks.run(self._excuse.begin(self._on, self._text))

    def end(self) -> None:
        _hooks.run(self._excuse.end())

    def __enter__(self) -> None:
        self.begin()

    def __exit__(self, *error: object) -> None:
        self.end()

    async def __aenter__(self) -> None:
        try:
            await _hooks.arun(self._excuse.begin(self._on, self._text))
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *error: object) -> None:
        await _hooks.arun(self._excuse.end())
