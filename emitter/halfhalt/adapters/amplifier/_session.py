"""Hooks into one session. The orchestrator's `execute` is wrapped, because no event marks every way out of it."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Unpack

from amplifier_core import HookResult

from halfhalt import Cancelled, Execution, ExecutionCancelled, current
from halfhalt.adapters import Attachment, CannotAttach, Options, attachment_of
from halfhalt.adapters.amplifier._bus import publish
from halfhalt.adapters.amplifier._modules import Method, watch_modules, wrap
from halfhalt.adapters.amplifier._run import Payload, PromptRun
from halfhalt.driver import Refused, swallowing

Handler = Callable[[PromptRun, Payload], Awaitable[Payload | None]]

CAPABILITY = "halfhalt"
"""The name under which a coordinator holds its `SessionAttachment`."""
_FIRST, _LAST = -1_000_000, 1_000_000


async def _begin(run: PromptRun, data: Payload) -> None:
    await run.start()


async def _prepare_step(run: PromptRun, data: Payload) -> None:
    await run.start()
    watch_modules(run)


# The gates come last: a request or call that another hook denies, or holds for approval, has not started.
_HANDLERS: tuple[tuple[str, int, Handler], ...] = (
    ("execution:start", _FIRST, _begin),
    ("provider:request", _FIRST, _prepare_step),
    ("provider:request", _LAST, PromptRun.before_model),
    ("provider:retry", _LAST, PromptRun.model_retried),
    ("content_block:delta", _FIRST, PromptRun.model_streams),
    ("thinking:delta", _FIRST, PromptRun.model_streams),
    ("llm:stream_block_delta", _LAST, PromptRun.provider_streams),
    ("llm:stream_thinking_delta", _LAST, PromptRun.provider_streams),
    ("llm:response", _FIRST, PromptRun.model_named),
    ("provider:response", _FIRST, PromptRun.after_model),
    ("provider:error", _FIRST, PromptRun.model_failed),
    ("tool:pre", _FIRST, PromptRun.after_model),
    ("tool:pre", _LAST, PromptRun.before_tool),
    ("tool:post", _FIRST, PromptRun.after_tool),
    ("tool:error", _FIRST, PromptRun.after_tool),
    ("approval:required", _FIRST, PromptRun.approval_asked),
    ("approval:granted", _FIRST, PromptRun.approval_answered),
    ("approval:denied", _FIRST, PromptRun.approval_answered),
    ("execution:end", _FIRST, PromptRun.loop_ended),
    ("orchestrator:complete", _FIRST, PromptRun.loop_ended),
)


@dataclass
class _Caller:
    """What `SessionAttachment.execute` and the orchestrator's task tell each other past Amplifier's engine."""

    session: "SessionAttachment"
    task: asyncio.Task[Any] | None = None
    left: bool = False
    stopped_by: BaseException | None = None


_caller: ContextVar[_Caller | None] = ContextVar("halfhalt_amplifier_caller", default=None)
_running: dict[str, Execution] = {}
"""By Amplifier's session id, for a child session that is run outside its parent's context."""


class SessionAttachment(Attachment):
    """halfhalt's hold on one Amplifier session."""

    is_own = False
    """Otherwise each prompt goes under the enclosing agent's attachment, or `instrument`'s, or none."""
    wrapped_up: str | None = None
    """The detector, or "operator", that had the latest prompt's run wrap up."""

    def __init__(self, coordinator: Any, **options: Unpack[Options]) -> None:
        super().__init__("amplifier", **options)
        self._coordinator = coordinator
        for event, priority, handler in _HANDLERS:
            hook = functools.partial(self._handle, handler)
            coordinator.hooks.register(event, hook, priority=priority, name=f"halfhalt:{event}:{priority}")
        for event in ("session:start", "session:resume"):
            coordinator.hooks.register(event, self._session_starts, priority=_FIRST, name=f"halfhalt:{event}")
        publish(self, coordinator)
        coordinator.register_capability(CAPABILITY, self)

    async def execute(self, prompt: str) -> str:
        """As the session's `execute`, but a cancel raises `ExecutionCancelled`, and cancelling this stops the loop."""
        self.watch_orchestrator()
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

    def watch_orchestrator(self, strict: bool | None = False) -> None:
        orchestrator = self._coordinator.get("orchestrator")
        if orchestrator is not None and not wrap(orchestrator, "execute", _execute):
            trouble = f"the orchestrator {type(orchestrator).__name__} cannot be wrapped, so its runs are not watched"
            if strict:
                raise CannotAttach(trouble)
            logging.getLogger("halfhalt").warning("halfhalt: %s", trouble)

    async def _session_starts(self, event: str, data: Payload) -> Any:
        with swallowing("watching an Amplifier orchestrator"):
            self.watch_orchestrator()
        return HookResult()

    async def _handle(self, handler: Handler, event: str, data: Payload) -> Any:
        run = current()
        if isinstance(run, PromptRun) and run.coordinator is self._coordinator and not run.ended:
            with swallowing(f"handling Amplifier's {event}"):
                if run.begun or handler in (_begin, _prepare_step, PromptRun.loop_ended):
                    return HookResult(**await handler(run, data) or {})
        return HookResult()

    async def run_prompt(self, original: Method, kwargs: Payload) -> Any:
        if (attachment := self if self.is_own else attachment_of(None, self.agent)) is None:
            return await original(**kwargs)
        caller = _caller.get()
        if caller is None or caller.session is not self:
            caller = _Caller(self)
        if caller.left:
            raise asyncio.CancelledError
        caller.task = asyncio.current_task()
        coordinator = self._coordinator
        parent = current() or _running.get(coordinator.parent_id)
        session_id = attachment.session_id or (None if parent and parent.session_id else coordinator.session_id)
        run = attachment.execution(PromptRun, prompt=kwargs.get("prompt"), parent=parent, session_id=session_id)
        run.coordinator, _running[coordinator.session_id] = coordinator, run
        response, error = None, None
        try:
            with run.inside(stoppable=False):
                response = await original(**kwargs)
        except BaseException as raised:
            error = raised
        finally:
            _running.pop(coordinator.session_id, None)
        self.wrapped_up = run.wrapped_up
        outcome = await _finish(run, response, error)
        if isinstance(outcome, ExecutionCancelled | Cancelled | Refused):
            caller.stopped_by = outcome
        if outcome:
            raise outcome
        return response


async def _execute(original: Method, _: object, /, *args: Any, **kwargs: Any) -> Any:
    coordinator = kwargs.get("coordinator")
    session = coordinator.get_capability(CAPABILITY) if coordinator is not None and not args else None
    return await (session.run_prompt(original, kwargs) if session else original(*args, **kwargs))


async def _finish(run: PromptRun, response: object, error: BaseException | None) -> BaseException | None:
    """End the run, and return what to raise."""
    cancelled = run.status == "cancelled" or (
        run.status is None and error is None and run.coordinator.cancellation.is_cancelled
    )
    if not (run.begun or error or run.status == "cancelled"):
        return None  # the prompt was denied
    error = error or run.refusal
    reported = RuntimeError("the orchestrator reported an error") if run.status == "error" and not error else None
    try:
        with swallowing("ending an Amplifier run"):
            await run.start()
            if not (cancelled or error or run.cancelled):
                await run.settle()
            await run.end_step(run.provider_error or error)
            run.record(response)
            if run.cancelled:
                run.keep(await run.coordinator.get("context").get_messages())
    finally:
        try:
            outcome = await run.aend(error or reported, refused="cancelled" if cancelled else None)
        finally:
            run.reset_token()
    return None if outcome is reported else outcome
