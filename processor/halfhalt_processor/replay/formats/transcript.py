"""Builds a run from a conversation: OpenAI chat messages, OpenAI Responses items, or Anthropic messages."""

from collections import deque
from typing import Any

from halfhalt_processor.replay.formats.fields import (
    arguments,
    count,
    first,
    result_of,
    table,
    tables,
    text_of,
    word,
)
from halfhalt_processor.replay.run import Call, Run, Step
from halfhalt_processor.replay.source import InputError

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_THOUGHTS = ("thinking", "redacted_thinking")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and (_role(value) in _ROLES or _is_call_item(value))


def _role(message: dict[str, Any]) -> str:
    return word(message, "role").lower()


def _is_call_item(item: dict[str, Any]) -> bool:
    # Tools that the provider runs have no `call_id`. They pass no gate, so they are not calls.
    return bool(word(item, "call_id")) and word(item, "type").endswith(("_call", "_output"))


class Transcript:
    def __init__(self, id: str = "", agent: str = "") -> None:
        self.run = Run(id=id, agent=agent)
        self.model: str | None = None
        self._user_spoke = False
        self._asked: float | None = None
        self._replying = False
        self._message_id = ""
        self._unanswered: dict[str, deque[Call]] = {}
        self._ids_in_step: set[str] = set()

    def add(self, message: dict[str, Any], time: float | None = None) -> None:
        role, content = _role(message), message.get("content")
        blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
        if role == "assistant":
            self._add_reply(message, blocks, time)
        elif role in ("tool", "function"):
            failed = first(message, "is_error", "isError", "error") or message.get("status") == "error"
            self.answer(word(message, "tool_call_id", "call_id", "id"), result_of(content), bool(failed), time)
        elif role == "user":
            results = [block for block in blocks if block.get("type") == "tool_result"]
            for block in results:
                self.answer(
                    word(block, "tool_use_id"), result_of(block.get("content")), bool(block.get("is_error")), time
                )
            if not results:  # text beside results is the harness's reminder, not a person
                self.user(time)
        elif _is_call_item(message):
            self._add_item(message, time)

    def user(self, time: float | None = None) -> None:
        self._user_spoke, self._asked, self._replying, self._message_id = True, time, False, ""

    def step(self, time: float | None = None) -> Step:
        step = Step(user_before=self._user_spoke, start=self._asked, replied=time, model=self.model)
        self.run.steps.append(step)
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
        if id not in self._ids_in_step:  # some servers use the same ids in every step
            self._ids_in_step.add(id)
            self._unanswered[id] = deque()
        self._unanswered[id].append(call)
        return call

    def answer(self, id: str, result: Any, error: bool = False, time: float | None = None) -> None:
        self._replying = False
        waiting = self._unanswered.get(id) or self._unanswered.get("")
        if waiting:
            call: Call | None = waiting.popleft()
        else:  # a result with a strange id is for a call from before the recording began
            calls = self.run.steps[-1].calls if self.run.steps and not id else []
            call = next((call for call in calls if not call.answered), None)
        if call:
            call.result, call.error, call.answered = result, error, True
            if time is not None and call.start is not None:
                call.duration = time - call.start

    def _add_reply(self, message: dict[str, Any], blocks: list[dict[str, Any]], time: float | None) -> None:
        id = word(message, "id")
        self.model = word(message, "model") or self.model
        # A streamed message is stored block by block under one id, even with results between the blocks.
        step = self.run.steps[-1] if id and id == self._message_id else self.step(time)
        self._message_id, self._replying = id, True
        if text := text_of(message.get("content")) or word(message, "refusal"):
            step.reply = f"{step.reply}\n{text}" if step.reply else text
        elif step.reply is None and all(block.get("type") in (*_THOUGHTS, "text", "output_text") for block in blocks):
            step.reply = ""
        if not step.calls:
            step.replied = time
        if usage := table(message.get("usage")):
            cached = count(usage, "cache_read_input_tokens") + count(usage, "cache_creation_input_tokens")
            step.input_tokens = count(usage, "prompt_tokens") or count(usage, "input_tokens") + cached
            step.output_tokens = count(usage, "completion_tokens", "output_tokens")

        for block in blocks:
            if block.get("type") == "tool_use":
                self.call(word(block, "id"), word(block, "name"), block.get("input"), time)
        legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
        for call in tables(message.get("tool_calls") or None, "tool_calls") or legacy:
            function = table(first(call, "function", "custom")) or call
            self.call(word(call, "id"), word(function, "name"), first(function, "arguments", "args", "input"), time)

    def _add_item(self, item: dict[str, Any], time: float | None) -> None:
        kind, id = word(item, "type"), word(item, "call_id")
        if kind.endswith("_call"):
            args = first(item, "arguments", "input", "action", "operation")
            self.call(id, word(item, "name") or kind.removesuffix("_call"), args, time)
            return
        output, failed = first(item, "output", "tools"), item.get("status") == "failed"
        if isinstance(output, dict) and "success" in output and "content" in output:
            output, failed = output["content"], output["success"] is False
        self.answer(id, result_of(output), failed, time)
