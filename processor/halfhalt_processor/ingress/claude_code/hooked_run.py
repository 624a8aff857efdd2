"""Drives one execution, a prompt's or a sub-agent's, from the hooks that belong to it."""

import asyncio
import contextlib
import time

from halfhalt import Cancelled, Execution, Step, Throttled, ToolBlocked, ToolCall
from halfhalt.driver import Kind, Stop
from halfhalt_processor.ingress.claude_code.hook_json import Answer, Call, Hook, deny, result_of, stop, tell
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.limits import MAX_NAME_CHARS
from halfhalt_protocol.subjects import hash_id

MAX_CALLS = 256  # remembered of one batch
# Where nobody can be asked, a permission is denied at once. That must not pass for a person, who ends every loop.
PERSON_AFTER = 1.0

_KINDS: dict[str, Kind] = {
    "AskUserQuestion": "human",
    "ExitPlanMode": "human",
    "BashOutput": "poll",
    "TaskOutput": "poll",
}


class ApiError(Exception):
    """Claude Code gave up on the model."""


class Follower:
    def __init__(self, run: Execution, hook: Hook) -> None:
        self.run = run
        self.prompt_id = hook.prompt_id and hash_id(hook.prompt_id)
        self.heard_at = time.monotonic()
        self.held = 0
        """Answers that a gate is holding back."""
        self.open_calls: dict[str, ToolCall] = {}
        self._ended_calls: set[str] = set()
        self._model: str | None = None
        self._step: Step | None = None
        self._paused: str | None = None
        self._quiet, self._person = run.waiting(on="hook", work=()), run.waiting(work=())
        self._asked_about: set[str] = set()
        self._asking: asyncio.TimerHandle | None = None
        run.begin()
        self._note_model(hook)
        self._begin_step()

    @property
    def ended(self) -> bool:
        return self.run.ended

    def hear(self, hook: Hook) -> None:
        self.heard_at = time.monotonic()
        self._note_model(hook)
        self._quiet.end()

    def go_quiet(self) -> None:
        """No hook comes when the user interrupts or the terminal dies, so silence is never proof of a stall."""
        if self._asking is None:
            self._quiet.begin()

    def ask_person(self, tool_name: str) -> None:
        """No hook tells of the reply, so the wait lasts until the calls that may be meant have ended."""
        self._asked_about |= {id for id, call in self.open_calls.items() if tool_name in ("", call.name)}
        if self._asking is None:
            loop = asyncio.get_running_loop()
            self._asking = loop.call_later(PERSON_AFTER, self._person.begin)

    async def gate_step(self, hook: Hook, max_wait: float) -> Answer:
        step = self._step or self._begin_step()
        with contextlib.suppress(Throttled):  # the only way to refuse a step is to stop the run
            await self._gate(step, max_wait)
        return self.halt(hook) or tell(hook.hook_event_name, self.run.take_nudges())

    async def gate_call(self, hook: Hook, max_wait: float) -> Answer:
        call = self._begin_call(hook)
        try:
            await self._gate(call, max_wait)
        except (ToolBlocked, Throttled) as refusal:
            self._end_call(call, refusal)
            return deny(str(refusal))
        return self.halt(hook)

    def halt(self, hook: Hook) -> Answer:
        """The answer that stops Claude Code, if it must stop. That outlasts the execution: parallel calls come late."""
        cancel = self.run.ask()
        reason = f"Cancelled by halfhalt: {cancel.reason}" if isinstance(cancel, Stop) else self._paused
        if not reason:
            return {}
        self.abandon()  # no Stop hook follows a stop that a hook has asked for
        return stop(hook.hook_event_name, reason)

    def end_call(self, hook: Hook) -> None:
        if hash_id(hook.tool_use_id) not in self._ended_calls:
            call = self._begin_call(hook)  # its start is missing if the daemon was away
            failed = hook.hook_event_name == "PostToolUseFailure"
            call.record(copy_of(hook.error if failed else result_of(hook.tool_response)), error=failed)
            self._end_call(call, refused="interrupted" if hook.is_interrupt else None)

    def end_batch(self, hook: Hook) -> None:
        """A denied call has had no end, and an invalid one no hook at all. The batch has what the model was told."""
        self._end_wait()
        self._end_step()
        for listed in hook.tool_calls[:MAX_CALLS]:
            id, response = hash_id(listed.tool_use_id), listed.tool_response
            invalid = isinstance(response, str) and response.startswith("<tool_use_error>")
            if id in self.open_calls or (invalid and id not in self._ended_calls):
                call = self._begin_call(listed)
                call.record(copy_of(response), error=True, error_type=None if invalid else "Denied")
                self._end_call(call)
        for call in list(self.open_calls.values()):
            self._end_call(call, refused="cancelled")
        self._ended_calls.clear()

    def finish(self, hook: Hook) -> None:
        error = None
        if hook.hook_event_name == "StopFailure":
            error = ApiError(": ".join(str(part) for part in (hook.error, hook.error_details) if part))
        elif hook.last_assistant_message is not None:
            self.run.record(response := copy_of(hook.last_assistant_message))
            if self._step:
                self._step.record(response)
        self._end_step(error)
        self._end(error)

    def abandon(self) -> None:
        """End an execution whose own end will not come."""
        self._end(refused="cancelled")

    async def _gate(self, work: Step | ToolCall, max_wait: float) -> None:
        """Claude Code goes on by itself when a hook times out, so a hold must be decided before then."""
        self.held += 1
        try:
            work.ask()
            if wait := await work.await_(max_wait):
                if wait.on == "throttle":
                    raise Throttled(wait.seconds)
                if wait.on == "pause":
                    self._paused = f"Paused by halfhalt for more than {max_wait:g} s. Send a new prompt to go on."
        except Cancelled:
            pass  # `halt` answers it
        finally:
            self.held -= 1
            self.heard_at = time.monotonic()

    def _note_model(self, hook: Hook) -> None:
        if isinstance(hook.model, str):
            self._model = hook.model[:MAX_NAME_CHARS]

    def _begin_step(self) -> Step:
        self._step = step = self.run.step(self._model, nudges=False)
        step.begin(ask=False)
        return step

    def _end_step(self, error: Exception | None = None) -> None:
        step, self._step = self._step, None
        if step:
            step.end(error)

    def _begin_call(self, listed: Call) -> ToolCall:
        self._end_step()
        if call := self.open_calls.get(hash_id(listed.tool_use_id)):
            return call
        if len(self.open_calls) >= MAX_CALLS:
            self._end_call(next(iter(self.open_calls.values())), refused="cancelled")
        name, args = listed.tool_name, copy_of(listed.tool_input)
        call = self.run.tool_call(name, args, tool_call_id=listed.tool_use_id, kind=_KINDS.get(name))
        call.begin(ask=False)
        self.open_calls[hash_id(listed.tool_use_id)] = call
        return call

    def _end_call(self, call: ToolCall, error: Exception | None = None, refused: str | None = None) -> None:
        id = next((id for id, known in self.open_calls.items() if known is call), "")
        if self._asked_about == {id}:
            self._end_wait()
        self._asked_about.discard(id)
        self.open_calls.pop(id, None)
        if len(self._ended_calls) >= MAX_CALLS:
            self._ended_calls.clear()
        self._ended_calls.add(id)
        call.end(error, refused=refused)

    def _end_wait(self) -> None:
        if self._asking:
            self._asking.cancel()
        self._asking = None
        self._asked_about.clear()
        self._person.end()

    def _end(self, error: Exception | None = None, refused: str | None = None) -> None:
        self._end_wait()
        self.run.end(error, refused=refused)
        self.run.record(None)
        self.open_calls.clear()
        self._ended_calls.clear()
        self._step = None
