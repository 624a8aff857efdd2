"""Executions, as an agent uses them."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from types import CoroutineType, FrameType
from typing import Any, Self, TypeVar, cast, overload

from halfhalt import _hooks, _values
from halfhalt._answers import GO_ON, Answer, Stop, refusal_text
from halfhalt._api.client import Client, close_with_worker, default_client, registry_of
from halfhalt._api.place import shielded
from halfhalt._api.scope import Scope, current_scope, from_state, state_of
from halfhalt._api.work import Attempt, Kind, Standby, Step, ToolCall
from halfhalt._errors import ToolBlocked, ToolInterrupted
from halfhalt._host.loops import is_awaitable, running_loop
from halfhalt._host.threads import lock
from halfhalt._state.gate import Excuse
from halfhalt._state.holds import Hold
from halfhalt._state.parent import read_parent
from halfhalt._state.run import Run
from halfhalt._state.work import CallState, Work, open_work, retry_event
from halfhalt_protocol.commands import Command, Target
from halfhalt_protocol.events import Progress, UserMessage

R = TypeVar("R")

TOOL_OPTIONS = "_halfhalt_options"
"""The attribute in which `@halfhalt.tool` leaves its kind, dependency and deadline."""


class Execution(Scope):
    """One run of an agent, and a block for `with` or `async with`. Every method may be called from any thread.

    `parent` is by default the current execution; headers from `inject()` name one elsewhere, and `{}` names none.
    `max_wait` is the most seconds that throttles may hold one gate before it raises `Throttled`.
    `resumed` says that this carries on the earlier run with its `id`, whose budget and commands still apply.
    """

    _state: Run
    id: str = from_state("id")
    root_id: str = from_state("root_id")
    parent_id: str | None = from_state("parent_id")
    agent: str = from_state("agent")
    correlation_id: str | None = from_state("correlation_id")
    session_id: str | None = from_state("session_id")
    refuses_calls: bool = from_state("refuses_calls")
    """Set it to False if you see calls but cannot stop them. A block is then `unsupported`, and becomes a nudge."""

    def __init__(
        self,
        agent: str,
        *,
        id: str | None = None,
        parent: "Execution | Mapping[str, str] | None" = None,
        correlation_id: str | None = None,
        session_id: str | None = None,
        labels: Mapping[str, object] | None = None,
        prompt: object = None,
        max_wait: float | None = None,
        client: Client | None = None,
        resumed: bool = False,
    ) -> None:
        around = parent if isinstance(parent, Execution) else current()
        self._client: Client = client or (around._client if around else default_client)
        self.client = self._client
        id = _values.optional_name(id) or os.urandom(8).hex()
        run = self._state = Run(registry_of(self.client), _values.name(agent), id, _values.labels(labels))
        run.correlation_id, run.session_id = _values.optional_name(correlation_id), _values.optional_name(session_id)
        run.prompt, run.max_wait, run.resumed = prompt, _values.number(max_wait), bool(resumed)
        self._finds_parent = parent is None
        if parent is not None:
            run.given_parent = parent._state if isinstance(parent, Execution) else read_parent(parent)

    def __repr__(self) -> str:
        return f"<Execution {self.id} of {self.agent!r}>"

    @property
    def execution(self) -> Self:
        return self

    @property
    def cancelled(self) -> bool:
        return self._state.cancel is not None

    @property
    def wrapped_up(self) -> str | None:
        """The detector, or "operator", whose wrap-up has cut the run short."""
        return self._state.wrapped_up

    @property
    def stop_reason(self) -> str | None:
        """Why the run was cancelled or wrapped up, for the person whose run it is."""
        run = self._state
        stop = run.cancel or (run.wrap_up.stop if run.wrap_up and run.wrapped_up else None)
        return stop.reason if stop else None

    def _prepare(self) -> None:
        if self._state.started is not None:
            raise RuntimeError("an execution runs once; call halfhalt.execution() again for another")
        if self._finds_parent:
            around, self._finds_parent = current(), False
            self._state.given_parent = around._state if around else None

    def _enter(self, frame: FrameType) -> Self:
        self._prepare()
        return super()._enter(frame)

    async def _aenter(self, frame: FrameType) -> Self:
        self._prepare()
        return await super()._aenter(frame)

    def _open(self) -> _hooks.Due | None:
        self._prepare()
        close_with_worker()
        run = self._state
        run.loop, run.shielded, run.place = running_loop(), shielded.get(), self.inside(stoppable=False)
        return run.open()

    def begin(self, *, ask: bool = True) -> Answer:
        answer = super().begin(ask=ask)
        self._state.loop = None  # it may be a server's, whose lag says nothing about the agent that it speaks for
        return answer

    def _decide(self) -> tuple[Answer, _hooks.Due | None]:
        return (GO_ON if shielded.get() else self._state.cancel or GO_ON), None

    def step(self, model: str | None = None, *, dependency: str | None = None, nudges: bool = True) -> Step:
        """One model call. With `nudges=False`, as for a model that only summarises, they wait for a later step."""
        return Step(self, model, dependency, nudges)

    def tool_call(
        self,
        name: str,
        args: object = None,
        *,
        tool_call_id: str | None = None,
        kind: Kind | None = None,
        dependency: str | None = None,
        deadline: float | None = None,
        fn: object = None,
    ) -> ToolCall:
        """One tool call. As a block, it raises `ToolBlocked` or `ToolInterrupted` if the call is refused.

        `fn` is the tool's function: what `@halfhalt.tool` says of it fills in the keywords that are not given.
        """
        if fn is not None and type(options := getattr(fn, TOOL_OPTIONS, None)) is tuple:
            kind, dependency = kind or options[0], dependency or options[1]
            deadline = options[2] if deadline is None else deadline
        return ToolCall(self, name, args, tool_call_id, kind, dependency, deadline)

    def call(
        self,
        name: str,
        fn: Callable[..., R] | None,
        args: Mapping[str, Any] | None = None,
        *,
        tool_call_id: str | None = None,
        kind: Kind | None = None,
        dependency: str | None = None,
        deadline: float | None = None,
    ) -> R | str:
        """Run `fn(**args)` as a tool call. A refusal, or None for `fn` (an unknown tool), gives text for the model."""
        call = self.tool_call(
            name, args, tool_call_id=tool_call_id, kind=kind, dependency=dependency, deadline=deadline, fn=fn
        )
        try:
            with call as call:
                if fn is None:
                    return _unknown_tool(call)
                result = fn() if args is None else fn(**args)
                note_result(call, result)
                if type(result) is CoroutineType:
                    cast(Any, result).close()
                    raise TypeError(f"the tool {call.name!r} is async; use `await run.acall(...)`")
                return result
        except (ToolBlocked, ToolInterrupted) as refusal:
            return refusal_text(refusal)

    @overload
    async def acall(
        self,
        name: str,
        fn: Callable[..., Awaitable[R]],
        args: Mapping[str, Any] | None = None,
        *,
        tool_call_id: str | None = None,
        kind: Kind | None = None,
        dependency: str | None = None,
        deadline: float | None = None,
    ) -> R | str: ...

    @overload
    async def acall(
        self,
        name: str,
        fn: Callable[..., R] | None,
        args: Mapping[str, Any] | None = None,
        *,
        tool_call_id: str | None = None,
        kind: Kind | None = None,
        dependency: str | None = None,
        deadline: float | None = None,
    ) -> R | str: ...

    async def acall(
        self,
        name: str,
        fn: Callable[..., Any] | None,
        args: Mapping[str, Any] | None = None,
        *,
        tool_call_id: str | None = None,
        kind: Kind | None = None,
        dependency: str | None = None,
        deadline: float | None = None,
    ) -> Any:
        """As `call`, for async code. A sync `fn` runs on the event loop, as it would if you called it."""
        call = self.tool_call(
            name, args, tool_call_id=tool_call_id, kind=kind, dependency=dependency, deadline=deadline, fn=fn
        )
        try:
            async with call as call:
                if fn is None:
                    return _unknown_tool(call)
                result = fn() if args is None else fn(**args)
                return note_result(call, await result if is_awaitable(result) else result)
        except (ToolBlocked, ToolInterrupted) as refusal:
            return refusal_text(refusal)

    def retry(
        self,
        error: object = None,
        *,
        attempt: int | None = None,
        dependency: str | None = None,
        layer: str | None = None,
        delay: float | None = None,
    ) -> None:
        """Report that `error` is about to be retried, and pass the gate. It does not sleep for `delay`."""
        retry = self.attempt(error, number=attempt, dependency=dependency, layer=layer, delay=delay)
        retry.begin()
        retry.wait()

    async def aretry(
        self,
        error: object = None,
        *,
        attempt: int | None = None,
        dependency: str | None = None,
        layer: str | None = None,
        delay: float | None = None,
    ) -> None:
        """As `retry`, for async code."""
        retry = self.attempt(error, number=attempt, dependency=dependency, layer=layer, delay=delay)
        await retry.abegin()
        await retry.await_()

    def attempt(
        self,
        error: object = None,
        *,
        number: int | None = None,
        dependency: str | None = None,
        layer: str | None = None,
        delay: float | None = None,
    ) -> Attempt:
        """A retry of the current step or call, for code that reports it and passes its gate at different times."""
        run, work = self._state, self._current_work()
        return Attempt(run, work, retry_event(run, work, error, number, dependency, layer, delay))

    def record(self, response: object) -> None:
        """Note the run's final answer."""
        self._state.response = response

    def keep(self, messages: Iterable[Any] | Callable[[], Iterable[Any]]) -> None:
        """Name the conversation, or a function that returns it. If the run is cancelled, it is on the exception."""
        self._state.messages = messages

    def progress(self, text: object = None) -> None:
        """Say that the run has got somewhere. Inside a call, this concerns that call's clock; outside, every one's."""
        for work in self._concerned_work():
            work.note_progress(text)
        _hooks.run(self._state.emit(Progress(execution_id=self.id, root_execution_id=self.root_id, text=text)))

    def user_message(self, text: object = None) -> None:
        """Say that a person has spoken, so that earlier repetition no longer counts."""
        run = self._state
        run.nudges.confirm("stale", run.nudges.take())
        _hooks.run(run.emit(UserMessage(execution_id=self.id, root_execution_id=self.root_id, text=text)))

    def waiting(
        self, text: object = None, *, on: str = "person", work: Iterable[Step | ToolCall] | None = None
    ) -> Standby:
        """A block in which the run is not stalled, and neither is `work`: by default, the current step or call."""
        works = self._concerned_work() if work is None else [cast(Work, state_of(one)) for one in work]
        return Standby(Excuse(self._state, works), _values.name(on), text)

    @property
    def has_nudges(self) -> bool:
        """Whether a nudge or a wrap-up is waiting for the model."""
        return self._state.has_nudges

    def take_nudges(self) -> list[str]:
        """Remove and return the waiting nudges, to give them to the model. For an agent that reports no steps."""
        return self._state.take_nudges()

    def cancel(self, reason: str = "cancelled by the agent") -> None:
        """End the run and all its descendants."""
        _hooks.call_each(self._state.cancel_family(Stop("agent", str(reason))))

    def pause(self) -> None:
        """Hold the run, and its descendants in this process, at their next gates."""
        run, id = self._state, f"pause:{self.id}"
        with lock:
            run.holds.in_force(0.0)  # forgets an earlier, lifted pause
            run.hold(run.holds.get(id) or Hold(Command(id=id, action="pause", target=Target(execution_id=self.id))))

    def resume(self) -> None:
        """Lift the pauses of this run, whoever asked for them."""
        self._state.resume()

    def on(self, kind: type[_hooks.T], callback: Callable[[_hooks.T], object]) -> Callable[[], None]:
        """As `halfhalt.on`, for this run alone."""
        run = self._state
        run.hooks = run.hooks or _hooks.Hooks()
        return run.hooks.add(kind, callback)

    def _current_work(self) -> Work | None:
        state = state_of(scope) if (scope := current_scope()) else None
        return state if isinstance(state, Work) and state in self._state.open_work else None

    def _concerned_work(self) -> list[Work]:
        work = self._current_work()
        return [work] if work else open_work(self._state)


def current() -> Execution | None:
    """The execution that the calling code runs in."""
    scope = current_scope()
    return cast(Execution, scope.execution) if scope else None


def note_result(call: ToolCall, result: R) -> R:
    """What a tool's function has returned. Unlike `record`, this leaves a failure that the function has recorded."""
    cast(CallState, state_of(call)).result = result
    return result


def _unknown_tool(call: ToolCall) -> str:
    text = f"There is no tool named {call.name!r}."
    call.record(text, error=True, error_type="UnknownTool")
    return text


execution = Execution
