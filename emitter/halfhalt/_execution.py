"""Executions, as an agent uses them."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, overload

from halfhalt import _hooks, _values
from halfhalt._block import Stop, innermost
from halfhalt._errors import ToolBlocked, ToolInterrupted
from halfhalt._failures import describe_error
from halfhalt._gate import Gate, PersonWait
from halfhalt._holds import Hold
from halfhalt._process import process
from halfhalt._run import Run
from halfhalt._work import Kind, Step, ToolCall, Work
from halfhalt_protocol.commands import Command, Target
from halfhalt_protocol.events import Progress, Retry, UserMessage

R = TypeVar("R")

TOOL_OPTIONS = "_halfhalt_options"
"""The attribute in which `@halfhalt.tool` leaves its kind, dependency and deadline."""
_MAX_LAYERS = 16


class Execution(Run):
    """One run of an agent. Every method may be called from any thread."""

    def __repr__(self) -> str:
        return f"<Execution {self.id} of {self.agent!r}>"

    @property
    def cancelled(self) -> bool:
        return self._cancel is not None

    def step(self, model: str | None = None, *, dependency: str | None = None) -> Step:
        """A block around one model call."""
        return Step(self, model, dependency)

    def tool_call(
        self,
        name: str,
        args: object = None,
        *,
        tool_call_id: str | None = None,
        kind: Kind | None = None,
        dependency: str | None = None,
        deadline: float | None = None,
    ) -> ToolCall:
        """A block around one tool call. It raises `ToolBlocked` or `ToolInterrupted` if the call is refused."""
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
        try:
            with self._call_of(name, fn, args, tool_call_id, kind, dependency, deadline) as call:
                if fn is None:
                    return _unknown_tool(call)
                call._result = result = fn() if args is None else fn(**args)
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError(f"the tool {call.name!r} is async; use `await run.acall(...)`")
                return result
        except (ToolBlocked, ToolInterrupted) as refusal:
            return _text_of(refusal)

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
        try:
            async with self._call_of(name, fn, args, tool_call_id, kind, dependency, deadline) as call:
                if fn is None:
                    return _unknown_tool(call)
                result = fn() if args is None else fn(**args)
                call._result = result = await result if inspect.isawaitable(result) else result
                return result
        except (ToolBlocked, ToolInterrupted) as refusal:
            return _text_of(refusal)

    def _call_of(
        self, name: str, fn: object, args: object, id: object, kind: object, dependency: object, deadline: object
    ) -> ToolCall:
        if type(options := getattr(fn, TOOL_OPTIONS, None)) is tuple:
            kind, dependency = kind or options[0], dependency or options[1]
            deadline = options[2] if deadline is None else deadline
        return ToolCall(self, name, args, id, kind, dependency, deadline)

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
        hooks, gate = self._retry(self._current_work(), error, attempt, dependency, layer, delay)
        _hooks.run(hooks)
        gate.wait()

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
        hooks, gate = self._retry(self._current_work(), error, attempt, dependency, layer, delay)
        await _hooks.arun(hooks)
        await gate.await_()

    def _retry(
        self, work: Work | None, error: object, attempt: object, dependency: object, layer: object, delay: object
    ) -> tuple[_hooks.Due | None, Gate]:
        """Send the event. Between calls, it is about the step or call that failed last."""
        about = work or (self._failed if dependency is None else None)
        relies_on = _values.optional_name(dependency) or (about._relies_on if about else None)
        layer_name = _values.optional_name(layer)
        counter = work or self
        attempts = counter._attempts = counter._attempts or {}
        number = _values.count(attempt) or attempts.get(layer_name, 1) + 1
        if len(attempts) < _MAX_LAYERS or layer_name in attempts:
            attempts[layer_name] = number
        if work:
            work._attempt += 1
            work._restart_clock()
        error_type, status_code, retry_after = describe_error(error)
        event = Retry(
            execution_id=self.id,
            root_execution_id=self.root_id,
            attempt=number,
            tool_name=about.name if isinstance(about, ToolCall) else None,
            tool_call_id=work.id if isinstance(work, ToolCall) else None,
            dependency=relies_on,
            layer=layer_name,
            delay=_values.number(delay),
            error=error,
            error_type=error_type,
            status_code=status_code,
            retry_after=retry_after,
        )
        return self._emit(event), Gate(self, work, relies_on or "model")

    def record(self, response: object) -> None:
        """Note the run's final answer."""
        self._response = response

    def progress(self, text: object = None) -> None:
        """Say that the run has got somewhere. Inside a call, this restarts that call's clock; outside, every one's."""
        for work in self._concerned_work():
            work._restart_clock()
        _hooks.run(self._emit(Progress(execution_id=self.id, root_execution_id=self.root_id, text=text)))

    def user_message(self, text: object = None) -> None:
        """Say that a person has spoken, so that earlier repetition no longer counts."""
        self.take_nudges()
        _hooks.run(self._emit(UserMessage(execution_id=self.id, root_execution_id=self.root_id, text=text)))

    def waiting(self, text: object = None) -> PersonWait:
        """A block in which the run waits for a person, and is not stalled."""
        return PersonWait(self, self._concerned_work(), text)

    def take_nudges(self) -> list[str]:
        """Remove and return the waiting nudges. For an agent that reports no steps."""
        with process.lock:
            nudges, self._nudges = self._nudges, []
        return nudges

    def cancel(self, reason: str = "cancelled by the agent") -> None:
        """End the run and all its descendants."""
        _hooks.call_each(self._stop(Stop("agent", str(reason))))

    def pause(self) -> None:
        """Hold the run, and its descendants in this process, at their next gates."""
        with process.lock:
            for run in self._family():
                run._holds.in_force(0.0)  # forgets an earlier, lifted pause, which had the same id
            id = f"pause:{self.id}"
            self._hold(self._holds.get(id) or Hold(Command(id=id, action="pause", target=Target(execution_id=self.id))))

    def resume(self) -> None:
        """Lift the pauses of this run, whoever asked for them."""
        self._resume()

    def on(self, kind: type[_hooks.T], callback: Callable[[_hooks.T], object]) -> Callable[[], None]:
        """As `halfhalt.on`, for this run alone."""
        if self._hooks is None:
            self._hooks = _hooks.Hooks()
        return self._hooks.add(kind, callback)

    def _current_work(self) -> Work | None:
        block = innermost()
        return block if isinstance(block, Work) and block in self._open_work else None

    def _concerned_work(self) -> list[Work]:
        work = self._current_work()
        return [work] if work else list(self._open_work)


def _unknown_tool(call: ToolCall) -> str:
    text = f"There is no tool named {call.name!r}."
    call.record(text, error=True)
    call._error_type = "UnknownTool"
    return text


def _text_of(refusal: Exception) -> str:
    return str(refusal) or "This call was refused."


def execution(
    agent: str,
    *,
    id: str | None = None,
    parent: Execution | Mapping[str, str] | None = None,
    correlation_id: str | None = None,
    session_id: str | None = None,
    labels: Mapping[str, object] | None = None,
    prompt: object = None,
    max_wait: float | None = None,
) -> Execution:
    """A block, for `with` or `async with`, around one run of an agent.

    `parent` is by default the current execution; headers from `inject()` name one elsewhere, and `{}` names none.
    `max_wait` is the most seconds that throttles may hold one gate before it raises `Throttled`.
    """
    return Execution(
        agent,
        id=id,
        parent=parent,
        correlation_id=correlation_id,
        session_id=session_id,
        labels=labels,
        prompt=prompt,
        max_wait=max_wait,
    )
