"""Drives one execution, a prompt's or a sub-agent's, from the hooks that belong to it."""

import asyncio
import re
import time

from halfhalt import Cancelled, Execution, Step, Throttled, ToolBlocked, ToolCall
from halfhalt.driver import Standby
from halfhalt_processor.ingress.hooks import hook_json
from halfhalt_processor.ingress.hooks.clis import CLAUDE_CODE, Cli
from halfhalt_processor.ingress.hooks.hook_json import Answer, Call, Hook
from halfhalt_processor.ingress.hooks.steps import Steps
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.subjects import hash_id

MAX_CALLS = 256  # remembered of one batch, and of the delegations
# Where nobody can be asked, a permission is denied at once. That must not pass for a person, who ends every loop.
PERSON_AFTER = 1.0
_MAX_MESSAGE = 16_000
_MAX_COPIES = 3
"""Of one task that wait for their reports. More end at once, as repeats. If the second did, a task's result would seem
to change between that and the report."""


class ApiError(Exception):
    """The CLI gave up on the model."""


class HookedRun:
    def __init__(self, run: Execution, hook: Hook, resumed: bool = False, cli: Cli = CLAUDE_CODE) -> None:
        """`resumed` if this is work that has gone on after an end with no word from a person, and so may again."""
        self.run, self._resumed, self._cli = run, resumed, cli
        self.prompt_id = hook.prompt_id and hash_id(hook.prompt_id)
        self.agent_id = hook.agent_id
        self.conversation: str | None = None
        self.heard_at = time.monotonic()
        self.held = 0
        """Answers that a gate is holding back."""
        self.resting = False
        """The model has given its answer, but a Stop hook or a background task may put it back to work."""
        self.answer: str | None = None
        self.stopped: str | None = None
        """Why we have ended it, for the person whose run it is."""
        self.open_calls: dict[str, ToolCall] = {}
        self.delegations: dict[str, ToolCall] = {}
        """Calls whose sub-agent is in the background. They stay open for its report, which may differ each time."""
        self.steps = Steps(run, joined_late=hook.hook_event_name not in ("UserPromptSubmit", "SubagentStart"))
        self._message = ""
        self._prompt, self._began_with_feedback = _gist(hook.prompt), False
        self._ended_calls: set[str] = set()
        self._quiet: Standby | None = None
        self._person = run.waiting(work=())
        self._asked_about: set[str] = set()
        self._asking: asyncio.TimerHandle | None = None
        run.begin()
        self.hear(hook)
        self.steps.current()

    @property
    def ended(self) -> bool:
        return self.run.ended

    def is_feedback(self, prompt: object) -> bool:
        """Only the Stop at its end tells that a prompt was a hook's. From then on, the same words are known."""
        return self._began_with_feedback and not self.ended and _gist(prompt) == self._prompt

    def hear(self, hook: Hook) -> None:
        self.heard_at, self.resting = time.monotonic(), False
        self.steps.replies.note_model(hook.model)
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
        await self._gate(self.steps.current(), max_wait)  # only a stop can refuse a step
        return self.halt(hook) or self.tell(hook)

    async def gate_call(self, hook: Hook, max_wait: float) -> Answer:
        step = self.steps.current() if self._catch_up(hook) else None
        self.steps.replies.see(hook.replies or [])
        if step:
            await self._gate(step, max_wait)
        if self.ended:
            return self.halt(hook)
        id = self._begin_call(hook)
        if refusal := await self._gate(self.open_calls[id], max_wait):
            self._end_call(id, refusal)
            # A CLI that takes nudges with a call's result has no hook for that of a denied call.
            nudges = self.steps.take_nudges() if "PostToolUse" in self._cli.nudges_at else []
            return self._cli.deny("\n\n".join(dict.fromkeys([*nudges, str(refusal)])))
        return self.halt(hook)

    def tell(self, hook: Hook) -> Answer:
        event = hook.hook_event_name
        return self._cli.tell(event, self.steps.take_nudges()) if event in self._cli.nudges_at else {}

    def halt(self, hook: Hook) -> Answer:
        """The answer that stops the CLI, if it must stop. That outlasts the execution, for whatever comes late."""
        if self.run.cancelled:
            self.stopped = f"Cancelled by halfhalt: {self.run.stop_reason}"
        if not self.stopped:
            return {}
        self._end(refused="cancelled")  # no Stop hook follows a stop that a hook has asked for
        return self._cli.stop(hook.hook_event_name, self.stopped, self.where_to_look)

    @property
    def where_to_look(self) -> str:
        return f"This run was stopped; see `halfhalt show {self.run.id}`."

    def take_chunk(self, hook: Hook) -> Answer:
        self.steps.replies.see(hook.replies or [])
        return self.halt(hook)

    def end_call(self, hook: Hook) -> None:
        if hash_id(hook.tool_use_id) in self._ended_calls:
            return
        id = self._begin_call(hook)  # its start is missing if the daemon was away
        call, failed = self.open_calls[id], hook.hook_event_name == "PostToolUseFailure"
        result = hook.error if failed else hook_json.result_of(hook.tool_response)
        call.record(copy_of(result), error=failed)
        copies = sum(other.args == call.args for other in self.delegations.values())
        if result == hook_json.DELEGATED and copies < _MAX_COPIES and len(self.delegations) < MAX_CALLS:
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
        self.steps.replies.see(hook.replies or [])
        if hook.tool_calls:
            self.steps.end_reply()
        elif self.steps.has_answer:  # a hook has refused the Stop, and the answer stays part of this step
            self.steps.replies.expect_another()
            return
        for listed in hook.tool_calls[:MAX_CALLS]:
            id, response = hash_id(listed.tool_use_id), listed.tool_response
            invalid = isinstance(response, str) and response.startswith("<tool_use_error>")
            if id in self.open_calls or (invalid and id not in self._ended_calls):
                call = self.open_calls[self._begin_call(listed)]
                call.record(response, error=True, error_type=None if invalid else "Denied")
                self._end_call(id)
        self._end_batch()

    def finish(self, hook: Hook) -> Answer:
        """If calls follow, the answer is part of the step that leads to them, and is no news in itself."""
        if hook.hook_event_name == "StopFailure":
            error = ApiError(": ".join(str(part) for part in (hook.error, hook.error_details) if part))
            self.steps.end(error)
            self._end(error)
            return {}
        if self._cli.prompts_with_feedback:  # its flag is lost at a call, but a Stop names the person's prompt
            self._began_with_feedback = bool(hook.prompt) and _gist(hook.prompt) != self._prompt != _gist(None)
            hook.stop_hook_active = hook.stop_hook_active or self._began_with_feedback
        answered_before = bool(hook.stop_hook_active and self.steps.has_answer)
        if answered_before:  # so that a Stop hook that only gets more words out of the model does not hide a loop
            self.steps.ask_again()
        if answered_before or self._catch_up(hook):
            self.steps.current().ask()
        said = hook.last_assistant_message
        self.steps.take_answer(hook.replies or [], said)
        if said is not None:
            self.run.record(copy_of(said))
            self.answer = str(said)[:_MAX_MESSAGE]
        self.resting = True
        if self.run.wrapped_up:
            self.stopped = f"Ended early by halfhalt: {self.run.stop_reason}"
        if (self._resumed or self.delegations or hook.stop_hook_active) and not (self.run.cancelled or self.stopped):
            self.go_quiet("background" if hook.background_tasks else "harness")
            return {}
        self.abandon()
        return self.halt(hook)

    def abandon(self) -> None:
        """Expect no more hooks. Unless the model has given its answer, it was interrupted."""
        if self.resting:
            self.steps.end()
        self._end(refused=None if self.resting else "cancelled")

    def _catch_up(self, hook: Hook) -> bool:
        """For a CLI with no hook between two steps: if the model has replied again, end the batch and say so."""
        if self._cli.marks_steps:
            return False
        replies = hook.replies or []
        if not (self.steps.replies.has_news(replies) if replies else not self.open_calls or not hook.tool_use_id):
            return False
        # A patch that fails has no hook after it. Nor has a command that is still running, whose result is to come.
        failed = [id for id, call in self.open_calls.items() if call.name == "apply_patch"]
        if len(failed) == 1 and (result := self.steps.replies.last_result(replies)):
            self.open_calls[failed[0]].record(result.rpartition("Script error:\n")[2], error=True)
            self._end_call(failed[0])
        self._end_batch()
        return True

    async def _gate(self, work: Step | ToolCall, max_wait: float) -> Exception | None:
        """Returns the refusal. The CLI goes on when a hook times out, so a hold must be decided before then."""
        self.held += 1
        try:
            work.ask()
            wait = await work.await_(max_wait)
        except (Cancelled, ToolBlocked, Throttled) as error:
            return None if isinstance(error, Cancelled) else error  # `halt` answers a cancel
        finally:
            self.held, self.heard_at = self.held - 1, time.monotonic()
        if wait and wait.on == "pause":
            self.stopped = f"Paused by halfhalt for more than {max_wait:g} s. Send a new prompt to go on."
        return Throttled(wait.seconds) if wait and wait.on == "throttle" else None

    def _end_batch(self) -> None:
        self._end_wait()
        for id in list(self.open_calls):
            self._end_call(id, refused="cancelled")
        self._ended_calls.clear()
        self.steps.ask_again()

    def _begin_call(self, listed: Call) -> str:
        self.steps.end_reply()
        if (id := hash_id(listed.tool_use_id)) not in self.open_calls:
            if len(self.open_calls) >= MAX_CALLS:
                self._end_call(next(iter(self.open_calls)), refused="cancelled")
            name, args = listed.tool_name, copy_of(listed.tool_input)
            kind = self._cli.kinds.get(name)
            self.open_calls[id] = self.run.tool_call(name, args, tool_call_id=listed.tool_use_id, kind=kind)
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
        self.open_calls, self.delegations, self._ended_calls = {}, {}, set()
        self.steps.forget()


def _gist(prompt: object) -> str:
    """Without its numbers, such as a count of tries."""
    return hash_id(re.sub(r"\d+", "", str(prompt)[:_MAX_MESSAGE]))


Follower = HookedRun  # its released name
