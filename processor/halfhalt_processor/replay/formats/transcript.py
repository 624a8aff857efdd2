"""Builds a run from a conversation: chat messages, OpenAI Responses items, or content blocks."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

from halfhalt.adapters import tokens_of
from halfhalt_processor.replay.formats import shapes
from halfhalt_processor.replay.formats.fields import arguments, first, number, result_of, table, text_of, word
from halfhalt_processor.replay.formats.prose import command_in
from halfhalt_processor.replay.formats.shapes import is_message as is_message
from halfhalt_processor.replay.formats.speakers import persons_words
from halfhalt_processor.replay.run import Call, Run, Step
from halfhalt_processor.replay.source import InputError
from halfhalt_processor.replay.spool import Spool, spooled

_THOUGHTS = ("thinking", "redacted_thinking")
_MAX_UNANSWERED = 1000


class Transcript:
    def __init__(self, id: str = "", agent: str = "", *, prose: bool = False) -> None:
        """With `prose`, a reply's text may hold a command, and the user's next message is its result."""
        self._steps: Spool[Step] = Spool()
        self.run = Run(id=id, agent=agent, steps=self._steps)
        self.model: str | None = None
        self._prose = prose
        self._commanded = False
        self._user_spoke = False
        self._user_text: str | None = None
        self._asked: float | None = None
        self._latest = -math.inf
        self._replying = False
        self._message_id = ""
        self._unanswered: dict[str, deque[Call]] = {}
        self._ids_in_step: set[str] = set()

    def finish(self, amend: Callable[[Step], Step] | None = None) -> Run:
        """`amend` gets each step in turn."""
        self.run.steps = spooled(map(amend, self._steps)) if amend else self._steps.simplest()
        return self.run

    def add(self, message: dict[str, Any], time: float | None = None) -> None:
        if time is not None:  # a reply comes after the results before it, whatever its stamp says
            time = self._latest = max(time, self._latest)
        message = shapes.unwrapped(message)
        role = shapes.role_of(message)
        if shapes.is_call_item(message):
            self._add_item(message, time)
        elif message.get("object") == "response":
            self._add_response(message, time)
        elif role == "assistant":
            self._add_reply(message, time)
        elif answers := shapes.answers_in(message):  # text beside results is the harness's reminder, not a person
            for answer in answers:
                self.answer(*answer, time)
        elif role == "tool":
            self.answer(*shapes.answer_of(message), time)
        elif role == "user" and self._replying and self._commanded:
            self.answer("", result_of(first(message, "content", "parts")), False, time)
        elif role == "user" and table(message.get("extra")).get("interrupt_type") != "FormatError":  # not a person's
            self.user(time, text_of(first(message, "content", "parts")))
        elif not role:
            self.run.damaged |= shapes.holds_call(message)

    def user(self, time: float | None = None, text: str | None = None) -> None:
        """Of several messages in a row, the last that may be a person's is kept."""
        if text and (not self._user_text or persons_words(text)):
            self._user_text = text
        self._user_spoke, self._asked, self._replying, self._message_id = True, time, False, ""

    def step(self, time: float | None = None) -> Step:
        step = Step(user_before=self._user_spoke, start=self._asked, replied=time, model=self.model)
        step.user_text, self._user_text = self._user_text, None
        self._steps.append(step)
        while len(self._unanswered) > _MAX_UNANSWERED:
            del self._unanswered[next(iter(self._unanswered))]
        self._user_spoke, self._asked, self._replying, self._message_id = False, None, True, ""
        return step

    def call(self, id: str, tool: str, args: Any, time: float | None = None) -> Call:
        if not tool:
            raise InputError(f"a tool call in step {len(self.run.steps) + (not self._replying)} has no name")
        step = self.run.steps[-1] if self._replying else self.step(time)
        if not step.calls:
            step.replied = time
            self._ids_in_step.clear()
        call = Call(tool=tool, args=arguments(args), start=time, answered=False)
        step.calls.append(call)
        if id not in self._ids_in_step or id not in self._unanswered:  # some servers use the same ids in every step
            self._ids_in_step.add(id)
            self._unanswered[id] = deque()
        self._unanswered[id].append(call)
        return call

    def answer(self, id: str, result: Any, error: bool = False, time: float | None = None) -> None:
        self._replying = False
        key = id if id in self._unanswered else ""
        if waiting := self._unanswered.get(key):
            call: Call | None = waiting.popleft()
            if not waiting:
                del self._unanswered[key]
        else:  # a result with a strange id is for a call from before the recording began
            calls = self.run.steps[-1].calls if self.run.steps and not id else []
            call = next((call for call in calls if not call.answered), None)
        if call:
            call.result, call.error, call.answered = result, error, True
            if time is not None and call.start is not None:
                call.duration = time - call.start

    def _add_reply(self, message: dict[str, Any], time: float | None) -> None:
        id, blocks = word(message, "id"), shapes.blocks_of(message)
        self.model = word(message, "model") or word(table(message.get("response_metadata")), "model_name") or self.model
        # A streamed message is stored block by block under one id, even with results between the blocks.
        step = self.run.steps[-1] if id and id == self._message_id else self.step(time)
        self._message_id, self._replying = id, True
        if text := text_of(first(message, "content", "parts")) or word(message, "refusal"):
            step.reply = f"{step.reply}\n{text}" if step.reply else text
        elif step.reply is None and all(block.get("type") in (*_THOUGHTS, "text", "output_text") for block in blocks):
            step.reply = ""
        if not step.calls:
            step.replied = time
        _add_spend(step, message)
        calls = shapes.calls_in(message)
        command = command_in(text) if self._prose and not calls else None
        self._commanded = command is not None
        for call in [command] if command else calls:
            self.call(*call, time)

    def _add_response(self, response: dict[str, Any], time: float | None) -> None:
        """A whole reply of the Responses API, whose items are one step."""
        items = [table(item) for item in output] if isinstance(output := response.get("output"), list) else []
        said = [block for item in items if item.get("type") == "message" for block in shapes.blocks_of(item)]
        self._add_reply({**response, "id": None, "content": said}, time)
        for item in filter(shapes.is_call_item, items):
            self._add_item(item, time)

    def _add_item(self, item: dict[str, Any], time: float | None) -> None:
        if word(item, "type").endswith("_call"):
            self.call(*shapes.call_of_item(item), time)
        else:
            self.answer(*shapes.answer_of_item(item), time)


def _add_spend(step: Step, message: dict[str, Any]) -> None:
    extra = table(message.get("extra"))
    if usage := shapes.usage_of(message) or shapes.usage_of(table(extra.get("response"))):
        for name, tokens in tokens_of(usage).items():
            setattr(step, name, tokens)
    step.cost = number(extra.get("cost"))
