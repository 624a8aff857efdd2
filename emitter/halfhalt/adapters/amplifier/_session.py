"""Hooks into one session. The orchestrator's `execute` is wrapped, because no event marks every way out of it."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Unpack

from amplifier_core import HookResult

from halfhalt import _log
from halfhalt._context import current
from halfhalt._errors import Cancelled, ExecutionCancelled, Refused
from halfhalt._execution import Execution
from halfhalt.adapters._attachment import Attachment, Options
from halfhalt.adapters._core import as_current, guard
from halfhalt.adapters.amplifier._modules import Method, watch_modules, wrap
from halfhalt.adapters.amplifier._turn import Payload, Turn, current_turn

Handler = Callable[[Turn, Payload], Awaitable[Payload | None]]

CAPABILITY = "halfhalt"
"""The name under which a coordinator holds its `Session`."""
_FIRST, _LAST = -1_000_000, 1_000_000


async def _begin(turn: Turn, data: Payload) -> None:
    await turn.begin()


async def _prepare_step(turn: Turn, data: Payload) -> None:
    await turn.begin()
    watch_modules(turn)


# The gates come last: a request or call that another hook denies, or holds for approval, has not started.
_HANDLERS: tuple[tuple[str, int, Handler], ...] = (
    ("execution:start", _FIRST, _begin),
    ("provider:request", _FIRST, _prepare_step),
    ("provider:request", _LAST, Turn.before_model),
    ("provider:retry", _LAST, Turn.model_retried),
    ("content_block:delta", _FIRST, Turn.model_streams),
    ("thinking:delta", _FIRST, Turn.model_streams),
    ("provider:response", _FIRST, Turn.after_model),
    ("provider:error", _FIRST, Turn.model_failed),
    ("tool:pre", _FIRST, Turn.after_model),
    ("tool:pre", _LAST, Turn.before_tool),
    ("tool:post", _FIRST, Turn.after_tool),
    ("tool:error", _FIRST, Turn.after_tool),
    ("approval:required", _FIRST, Turn.approval_asked),
    ("approval:granted", _FIRST, Turn.approval_answered),
    ("approval:denied", _FIRST, Turn.approval_answered),
    ("execution:end", _FIRST, Turn.loop_ended),
    ("orchestrator:complete", _FIRST, Turn.loop_ended),
)


@dataclass
class _Caller:
    """What `Session.execute` and the orchestrator's task tell each other past Amplifier's engine."""

    session: "Session"
    task: asyncio.Task[Any] | None = None
    left: bool = False
    stopped_by: BaseException | None = None


_caller: ContextVar[_Caller | None] = ContextVar("halfhalt_amplifier_caller", default=None)
_running: dict[str, Execution] = {}
"""By Amplifier's session id, for a child session that is run outside its parent's context."""


class Session(Attachment):
    """halfhalt's hold on one Amplifier session."""

    def __init__(self, coordinator: Any, **options: Unpack[Options]) -> None:
        super().__init__("amplifier", **options)
        self._coordinator = coordinator
        for event, priority, handler in _HANDLERS:
            hook = functools.partial(self._handle, handler)
            coordinator.hooks.register(event, hook, priority=priority, name=f"halfhalt:{event}:{priority}")
        for event in ("session:start", "session:resume"):
            coordinator.hooks.register(event, self._session_starts, priority=_FIRST, name=f"halfhalt:{event}")
        self._watch_orchestrator()

    async def execute(self, prompt: str) -> str:
        """As the session's `execute`, but a cancel raises `ExecutionCancelled`, and cancelling this stops the loop."""
        self._watch_orchestrator()
        caller = _Caller(self)
        token = _caller.set(caller)
        try:
            response: str = await self._coordinator.session.execute(prompt)
        except asyncio.CancelledError:
            caller.left = True
            if caller.task:
                caller.task.cancel()
                await asyncio.wait([caller.task])
            raise
        except RuntimeError:  # Amplifier's engine turns every exception into one
            if caller.stopped_by:
                raise caller.stopped_by from None
            raise
        finally:
            _caller.reset(token)
        return response

    def _watch_orchestrator(self) -> None:
        orchestrator = self._coordinator.get("orchestrator")
        if orchestrator is not None and not wrap(orchestrator, "execute", _execute):
            _log.warn("the orchestrator %s cannot be wrapped, so its runs are not watched", type(orchestrator).__name__)

    async def _session_starts(self, event: str, data: Payload) -> Any:
        with guard("watching an Amplifier orchestrator"):
            self._watch_orchestrator()
        return HookResult()

    async def _handle(self, handler: Handler, event: str, data: Payload) -> Any:
        turn = current_turn.get()
        if turn and turn.attachment is self and not turn.run._ended:
            with guard(f"handling Amplifier's {event}"):
                if turn.begun or handler in (_begin, _prepare_step, Turn.loop_ended):
                    return HookResult(**await handler(turn, data) or {})
        return HookResult()

    async def _run(self, original: Method, kwargs: Payload) -> Any:
        caller = _caller.get()
        if caller is None or caller.session is not self:
            caller = _Caller(self)
        if caller.left:
            raise asyncio.CancelledError
        caller.task = asyncio.current_task()
        coordinator = self._coordinator
        parent = current() or _running.get(coordinator.parent_id)
        session_id = self.session_id or (None if parent and parent.session_id else coordinator.session_id)
        turn = Turn(self, coordinator, prompt=kwargs.get("prompt"), parent=parent, session_id=session_id)
        token, _running[coordinator.session_id] = current_turn.set(turn), turn.run
        response, error = None, None
        try:
            with as_current(turn.run):
                response = await original(**kwargs)
        except BaseException as raised:
            error = raised
        finally:
            current_turn.reset(token)
            _running.pop(coordinator.session_id, None)
        outcome = await _finish(turn, response, error)
        if isinstance(outcome, ExecutionCancelled | Cancelled | Refused):
            caller.stopped_by = outcome
        if outcome:
            raise outcome
        return response


async def _execute(original: Method, /, *args: Any, **kwargs: Any) -> Any:
    coordinator = kwargs.get("coordinator")
    session = coordinator.get_capability(CAPABILITY) if coordinator is not None and not args else None
    return await (session._run(original, kwargs) if session else original(*args, **kwargs))


async def _finish(turn: Turn, response: object, error: BaseException | None) -> BaseException | None:
    """End the run, and return what to raise."""
    token = turn.coordinator.cancellation
    cancelled = turn.status == "cancelled" or (turn.status is None and error is None and token.is_cancelled)
    if not (turn.begun or error or turn.status == "cancelled"):
        return None  # the prompt was denied
    error = error or turn.refusal
    reported = RuntimeError("the orchestrator reported an error") if turn.status == "error" and not error else None
    try:
        with guard("ending an Amplifier run"):
            await turn.begin()
            if not (cancelled or error or turn.run.cancelled):
                await turn.settle()
            await turn.end_step(turn.provider_error or error)
            turn.run.record(response)
    finally:
        try:
            outcome = await turn.end(error or reported, cancelled=cancelled)
        finally:
            if turn.set_token:  # or the session's next prompt would be cancelled too
                token.reset()
    return None if outcome is reported else outcome
