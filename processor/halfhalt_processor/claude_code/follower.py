"""Drives one execution, a prompt's or a sub-agent's, from the hooks that belong to it."""

import asyncio
import time

from halfhalt import Cancelled, Execution, Step, Throttled, ToolBlocked, ToolCall, _hooks, _values
from halfhalt._gate import Gate, Wait
from halfhalt._work import Kind, Work
from halfhalt_processor.claude_code.hook import Answer, Call, Hook, deny, result_of, stop, tell
from halfhalt_protocol.snapshot import snapshot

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
        self.prompt_id = _values.optional_name(hook.prompt_id)
        self.heard_at = time.monotonic()
        self.held = 0
        """Answers that a gate is holding back."""
        self.open_calls: dict[str, ToolCall] = {}
        self._ended_calls: set[str] = set()
        self._model: str | None = None
        self._step: Step | None = None
        self._paused: str | None = None
        self._quiet, self._person = Wait(run, []), Wait(run, [])
        self._asked_about: set[str] = set()
        self._asking: asyncio.TimerHandle | None = None
        run._begin()
        run._loop = None  # that loop is the daemon's, and its lag says nothing about Claude Code
        self._note_model(hook)
        self._begin_step()

    @property
    def ended(self) -> bool:
        return self.run._ended

    def hear(self, hook: Hook) -> None:
        self.heard_at = time.monotonic()
        self._note_model(hook)
        _hooks.run(self._quiet.end())

    def go_quiet(self) -> None:
        """No hook comes when the user interrupts or the terminal dies, so silence is never proof of a stall."""
        if not self.run._waits:
            _hooks.run(self._quiet.begin("hook"))

    def ask_person(self, tool_name: str) -> None:
        """No hook tells of the reply, so the wait lasts until the calls that may be meant have ended."""
        self._asked_about |= {id for id, call in self.open_calls.items() if tool_name in ("", call.name)}
        if self._asking is None:
            loop = asyncio.get_running_loop()
            self._asking = loop.call_later(PERSON_AFTER, lambda: _hooks.run(self._person.begin("person")))

    async def gate_step(self, hook: Hook, max_wait: float) -> Answer:
        step = self._step or self._begin_step()
        try:
            await self._gate(step, max_wait)
        except Throttled:
            step._pass()  # the only way to refuse a step is to stop the run
        nudges, step.nudges = step.nudges, []
        return self.halt(hook) or tell(hook.hook_event_name, nudges)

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
        cancel = self.run._cancel
        reason = f"Cancelled by halfhalt: {cancel.reason}" if cancel else self._paused
        if not reason:
            return {}
        self.abandon()  # no Stop hook follows a stop that a hook has asked for
        return stop(hook.hook_event_name, reason)

    def end_call(self, hook: Hook) -> None:
        if _values.name(hook.tool_use_id) not in self._ended_calls:
            call = self._begin_call(hook)  # its start is missing if the daemon was away
            failed = hook.hook_event_name == "PostToolUseFailure"
            call.record(snapshot(hook.error if failed else result_of(hook.tool_response)), error=failed)
            self._end_call(call, refused="interrupted" if hook.is_interrupt else None)

    def end_batch(self, hook: Hook) -> None:
        """A denied call has had no end, and an invalid one no hook at all. The batch has what the model was told."""
        self._end_wait()
        self._end_step()
        for listed in hook.tool_calls[:MAX_CALLS]:
            id, response = _values.name(listed.tool_use_id), listed.tool_response
            invalid = isinstance(response, str) and response.startswith("<tool_use_error>")
            if id in self.open_calls or (invalid and id not in self._ended_calls):
                call = self._begin_call(listed)
                call.record(snapshot(response), error=True)
                call._error_type = None if invalid else "Denied"
                self._end_call(call)
        for call in list(self.open_calls.values()):
            self._end_call(call, refused="cancelled")
        self._ended_calls.clear()

    def finish(self, hook: Hook) -> None:
        error = None
        if hook.hook_event_name == "StopFailure":
            error = ApiError(": ".join(str(part) for part in (hook.error, hook.error_details) if part))
        elif hook.last_assistant_message is not None:
            self.run.record(response := snapshot(hook.last_assistant_message))
            if self._step:
                self._step.record(response)
        self._end_step(error)
        self._end(error)

    def abandon(self) -> None:
        """End an execution whose own end will not come."""
        self._end(refused="cancelled")

    async def _gate(self, work: Work, max_wait: float) -> None:
        """Claude Code goes on by itself when a hook times out, so a hold must be decided before then."""
        gate = Gate(self.run, work, work._relies_on)
        self.held += 1
        try:
            try:
                async with asyncio.timeout(max_wait):
                    await gate.await_()
            except TimeoutError:
                match gate._look():
                    case ("throttle", seconds):
                        raise Throttled(seconds) from None
                    case ("pause", _):
                        self._paused = f"Paused by halfhalt for more than {max_wait:g} s. Send a new prompt to go on."
            work._pass()
        except Cancelled:
            pass  # `halt` answers it
        finally:
            self.held -= 1
            self.heard_at = time.monotonic()

    def _note_model(self, hook: Hook) -> None:
        if isinstance(hook.model, str):
            self._model = _values.optional_name(hook.model)

    def _begin_step(self) -> Step:
        self._step = step = self.run.step(self._model)
        step._begin()
        return step

    def _end_step(self, error: Exception | None = None) -> None:
        step, self._step = self._step, None
        if step:
            step._end(error)

    def _begin_call(self, listed: Call) -> ToolCall:
        self._end_step()
        if call := self.open_calls.get(_values.name(listed.tool_use_id)):
            return call
        if len(self.open_calls) >= MAX_CALLS:
            self._end_call(next(iter(self.open_calls.values())), refused="cancelled")
        name, args = listed.tool_name, snapshot(listed.tool_input)
        call = self.run.tool_call(name, args, tool_call_id=listed.tool_use_id, kind=_KINDS.get(name))
        call._begin()
        self.open_calls[call.id] = call
        return call

    def _end_call(self, call: ToolCall, error: Exception | None = None, refused: str | None = None) -> None:
        if self._asked_about == {call.id}:
            self._end_wait()
        self._asked_about.discard(call.id)
        self.open_calls.pop(call.id, None)
        if len(self._ended_calls) >= MAX_CALLS:
            self._ended_calls.clear()
        self._ended_calls.add(call.id)
        call._end(error, refused)

    def _end_wait(self) -> None:
        if self._asking:
            self._asking.cancel()
        self._asking = None
        self._asked_about.clear()
        _hooks.run(self._person.end())

    def _end(self, error: Exception | None = None, refused: str | None = None) -> None:
        self._end_wait()
        self.run._end(error, refused)
        self.run.record(None)
        self.open_calls.clear()
        self._ended_calls.clear()
        self._step = None
