"""Drives one execution, a prompt's or a sub-agent's, from the hooks that belong to it."""

import asyncio
import time

from halfhalt import Cancelled, Execution, Step, Throttled, ToolBlocked, ToolCall
from halfhalt.driver import Kind, Standby, Stop
from halfhalt_processor.ingress.claude_code import hook_json
from halfhalt_processor.ingress.claude_code.hook_json import Answer, Call, Hook
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.limits import MAX_NAME_CHARS
from halfhalt_protocol.subjects import hash_id

MAX_CALLS = 256  # remembered of one batch, and of the delegations
# Where nobody can be asked, a permission is denied at once. That must not pass for a person, who ends every loop.
PERSON_AFTER = 1.0
_MAX_MESSAGE = 16_000

_KINDS: dict[str, Kind] = {
    "AskUserQuestion": "human",
    "ExitPlanMode": "human",
    "BashOutput": "poll",
    "TaskOutput": "poll",
}


class ApiError(Exception):
    """Claude Code gave up on the model."""


class HookedRun:
    def __init__(self, run: Execution, hook: Hook, resumed: bool = False) -> None:
        """`resumed` if this is work that has gone on after an end with no word from a person, and so may again."""
        self.run, self._resumed = run, resumed
        self.prompt_id = hook.prompt_id and hash_id(hook.prompt_id)
        self.heard_at = time.monotonic()
        self.held = 0
        """Answers that a gate is holding back."""
        self.resting = False
        """The model has given its answer, but a Stop hook or a background task may put it back to work."""
        self.open_calls: dict[str, ToolCall] = {}
        self.delegations: dict[str, ToolCall] = {}
        """Calls whose sub-agent is in the background. They stay open for its report, which may differ each time."""
        self._message = ""
        self._ended_calls: set[str] = set()
        self._model: str | None = None
        self._step: Step | None = None
        self._paused: str | None = None
        self._quiet: Standby | None = None
        self._person = run.waiting(work=())
        self._asked_about: set[str] = set()
        self._asking: asyncio.TimerHandle | None = None
        run.begin()
        self.hear(hook)
        self._begin_step()

    @property
    def ended(self) -> bool:
        return self.run.ended

    def hear(self, hook: Hook) -> None:
        self.heard_at, self.resting = time.monotonic(), False
        if isinstance(hook.model, str):
            self._model = hook.model[:MAX_NAME_CHARS]
        if self._quiet:
            self._quiet.end()
        self._quiet = None

    def go_quiet(self, on: str = "hook") -> None:
        """Until the next hook, the run waits and is not stalled."""
        if not (self._quiet or self._asking):
            self._quiet = self.run.waiting(on=on, work=())
            self._quiet.begin()

    def ask_person(self, tool_name: str) -> None:
        """No hook tells of the reply, so the wait lasts until the calls that may be meant have ended."""
        self._asked_about |= {id for id, call in self.open_calls.items() if tool_name in ("", call.name)}
        self._asking = self._asking or asyncio.get_running_loop().call_later(PERSON_AFTER, self._person.begin)

    async def gate_step(self, hook: Hook, max_wait: float) -> Answer:
        await self._gate(self._step or self._begin_step(), max_wait)  # only a stop can refuse a step
        return self.halt(hook) or hook_json.tell(hook.hook_event_name, self.run.take_nudges())

    async def gate_call(self, hook: Hook, max_wait: float) -> Answer:
        id = self._begin_call(hook)
        if refusal := await self._gate(self.open_calls[id], max_wait):
            self._end_call(id, refusal)
            return hook_json.deny(str(refusal))
        return self.halt(hook)

    def halt(self, hook: Hook) -> Answer:
        """The answer that stops Claude Code, if it must stop. That outlasts the execution, for whatever comes late."""
        cancel = self.run.ask()
        reason = f"Cancelled by halfhalt: {cancel.reason}" if isinstance(cancel, Stop) else self._paused
        if not reason:
            return {}
        self._end(refused="cancelled")  # no Stop hook follows a stop that a hook has asked for
        return hook_json.stop(hook.hook_event_name, reason)

    def end_call(self, hook: Hook) -> None:
        if hash_id(hook.tool_use_id) in self._ended_calls:
            return
        id = self._begin_call(hook)  # its start is missing if the daemon was away
        call, failed = self.open_calls[id], hook.hook_event_name == "PostToolUseFailure"
        result = hook.error if failed else hook_json.result_of(hook.tool_response)
        call.record(copy_of(result), error=failed)
        under_way = [other.args for other in self.delegations.values()]  # to hand one out again brings nothing new
        if result == hook_json.DELEGATED and call.args not in under_way and len(under_way) < MAX_CALLS:
            self.delegations[id] = self.open_calls.pop(id)
        self._end_call(id, refused="interrupted" if hook.is_interrupt else None)

    def take_notice(self, hook: Hook) -> None:
        """If it wakes the model, later hooks have its prompt id."""
        self.prompt_id = hook.prompt_id and hash_id(hook.prompt_id)
        for tool_use_id, text in hook_json.read_notices(hook.prompt):
            if not tool_use_id:  # a sub-agent's message, which may hold what its report leaves out
                self._message = text[:_MAX_MESSAGE]
            elif call := self.delegations.pop(hash_id(tool_use_id), None):
                call.record(f"{text}\n{self._message}".strip())
                call.end()

    def end_batch(self, hook: Hook) -> None:
        """A denied call has had no end, and an invalid one no hook at all. The batch has what the model was told."""
        self._end_wait()
        self._end_step()
        for listed in hook.tool_calls[:MAX_CALLS]:
            id, response = hash_id(listed.tool_use_id), listed.tool_response
            invalid = isinstance(response, str) and response.startswith("<tool_use_error>")
            if id in self.open_calls or (invalid and id not in self._ended_calls):
                call = self.open_calls[self._begin_call(listed)]
                call.record(response, error=True, error_type=None if invalid else "Denied")
                self._end_call(id)
        for id in list(self.open_calls):
            self._end_call(id, refused="cancelled")
        self._ended_calls.clear()

    def finish(self, hook: Hook) -> None:
        """If more work follows, the answer is part of the step that leads to it, and is no news in itself."""
        if hook.hook_event_name == "StopFailure":
            error = ApiError(": ".join(str(part) for part in (hook.error, hook.error_details) if part))
            self._end_step(error)
            return self._end(error)
        if hook.last_assistant_message is not None:
            self.run.record(response := copy_of(hook.last_assistant_message))
            if self._step:
                self._step.record(response)
        self.resting = True
        if (self._resumed or self.delegations or hook.stop_hook_active) and not self.run.cancelled:
            return self.go_quiet("background" if hook.background_tasks else "harness")
        return self.abandon()

    def abandon(self) -> None:
        """Expect no more hooks. Unless the model has given its answer, it was interrupted."""
        if self.resting:
            self._end_step()
        self._end(refused=None if self.resting else "cancelled")

    async def _gate(self, work: Step | ToolCall, max_wait: float) -> Exception | None:
        """Returns the refusal. Claude Code goes on when a hook times out, so a hold must be decided before then."""
        self.held += 1
        try:
            work.ask()
            wait = await work.await_(max_wait)
        except (Cancelled, ToolBlocked, Throttled) as error:
            return None if isinstance(error, Cancelled) else error  # `halt` answers a cancel
        finally:
            self.held, self.heard_at = self.held - 1, time.monotonic()
        if wait and wait.on == "pause":
            self._paused = f"Paused by halfhalt for more than {max_wait:g} s. Send a new prompt to go on."
        return Throttled(wait.seconds) if wait and wait.on == "throttle" else None

    def _begin_step(self) -> Step:
        self._step = step = self.run.step(self._model, nudges=False)
        step.begin(ask=False)
        return step

    def _end_step(self, error: Exception | None = None) -> None:
        step, self._step = self._step, None
        if step:
            step.end(error)

    def _begin_call(self, listed: Call) -> str:
        self._end_step()
        if (id := hash_id(listed.tool_use_id)) not in self.open_calls:
            if len(self.open_calls) >= MAX_CALLS:
                self._end_call(next(iter(self.open_calls)), refused="cancelled")
            name, args = listed.tool_name, copy_of(listed.tool_input)
            self.open_calls[id] = self.run.tool_call(name, args, tool_call_id=listed.tool_use_id, kind=_KINDS.get(name))
            self.open_calls[id].begin(ask=False)
        return id

    def _end_call(self, id: str, error: Exception | None = None, refused: str | None = None) -> None:
        if self._asked_about == {id}:
            self._end_wait()
        self._asked_about.discard(id)
        if len(self._ended_calls) >= MAX_CALLS:
            self._ended_calls.clear()
        self._ended_calls.add(id)
        if call := self.open_calls.pop(id, None):
            call.end(error, refused=refused)

    def _end_wait(self) -> None:
        if self._asking:
            self._asking.cancel()
        self._asking = None
        self._asked_about.clear()
        self._person.end()

    def _end(self, error: Exception | None = None, refused: str | None = None) -> None:
        self._end_wait()
        for call in self.delegations.values():
            call.end()
        self.run.end(error, refused=refused)
        self.run.record(None)
        self.open_calls, self.delegations, self._ended_calls, self._step = {}, {}, set(), None


Follower = HookedRun  # its released name
