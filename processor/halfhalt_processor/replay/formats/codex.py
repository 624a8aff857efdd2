"""Codex's rollout files, and the events of `codex exec --json`."""

from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any

from halfhalt.adapters import tokens_of
from halfhalt_processor.replay.formats.fields import arguments, first, result_of, seconds, table, text_of, word
from halfhalt_processor.replay.formats.transcript import Transcript, is_message
from halfhalt_processor.replay.run import UNRECORDED, Call, Run, Step
from halfhalt_processor.replay.source import InputError, Source

_AGENT = "codex"
_WAITS_ON = {"wait_agent": "sub-agent", "request_user_input": "person"}
_REPEATS = ("compacted", "item.started", "item.updated")
"""Lines whose calls are in other lines too."""


def claims(value: Any) -> bool:
    line = table(value)
    if line.get("type") in ("session_meta", "response_item", "event_msg", "turn_context"):
        return "payload" in line
    return line.get("type") in ("thread.started", "item.completed") or "record_type" in line or _is_old_header(line)


def _is_old_header(line: dict[str, Any]) -> bool:
    return line.keys() - {"git"} == {"id", "timestamp", "instructions"}


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    session = _Session("")
    for line in values:
        if not isinstance(line, dict):
            raise InputError("a line of a Codex transcript must be an object")
        if line.get("type") in ("session_meta", "thread.started") or _is_old_header(line):
            id = word(table(line.get("payload")) or line, "id", "thread_id")
            # A fork repeats its parent's header under its own, and a resumed session its own.
            if id != session.id and (session.has_steps or not session.id):
                yield from session.runs()
                session = _Session(id)
        else:
            session.add(line)
    yield from session.runs()


class _Session:
    def __init__(self, id: str) -> None:
        self.id = id
        self._transcript = Transcript(id, _AGENT)
        self._marks_users = False
        self._tokens_so_far: Any = None
        self._records_usage = False
        self._turn_began = 0
        self._turns: list[tuple[range, dict[str, Any]]] = []
        """The steps of each turn of `codex exec`, and the usage that it reports for them all."""

    @property
    def has_steps(self) -> bool:
        return bool(self._transcript.run.steps)

    def add(self, line: dict[str, Any]) -> None:
        kind, payload, time = line.get("type"), table(line.get("payload")), seconds(line.get("timestamp"))
        if kind == "turn_context":
            self._transcript.model = word(payload, "model") or None
        elif kind == "event_msg":
            self._add_event(payload, time)
        elif kind == "token_usage_record":  # newer releases write these as well as `token_count`
            self._records_usage = True
            self._add_usage(table(payload.get("usage")))
        elif kind == "turn.started":
            self._transcript.user()
            self._turn_began = len(self._transcript.run.steps)
        elif kind == "item.completed":
            self._add_finished(table(line.get("item")))
        elif kind == "turn.completed":
            steps = range(self._turn_began, len(self._transcript.run.steps))
            self._turns.append((steps, table(line.get("usage"))))
            self._turn_began = steps.stop
        elif kind not in _REPEATS:
            item = payload if kind == "response_item" or is_message(payload) else line  # early releases had no envelope
            # Codex also speaks in the user's role. Where it marks the real user's messages, only those count.
            if not (self._marks_users and item.get("role") == "user"):
                self._transcript.add(item, time)

    def _add_event(self, event: dict[str, Any], time: float | None) -> None:
        kind, info = event.get("type"), table(event.get("info"))
        if kind in ("user_message", "task_started"):
            self._marks_users |= kind == "user_message"
            self._transcript.user(time, text_of(event.get("message")))
        elif kind == "token_count" and info and not self._records_usage:
            total = info.get("total_token_usage")
            if total is None or total != self._tokens_so_far:  # it is sent again whenever the rate limits change
                self._tokens_so_far = total
                self._add_usage(table(info.get("last_token_usage")))

    def _add_usage(self, usage: dict[str, Any]) -> None:
        if steps := self._transcript.run.steps:
            _add_tokens(steps[-1], tokens_of(usage))

    def _add_finished(self, item: dict[str, Any]) -> None:
        kind = word(item, "type", "item_type")
        if kind in ("agent_message", "assistant_message"):
            self._transcript.add({"role": "assistant", "content": item.get("text")})
            return
        args: Any
        if kind == "command_execution":
            tool, args, result = "shell", {"command": item.get("command")}, item.get("aggregated_output")
        elif kind == "mcp_tool_call":
            tool, args = word(item, "tool") or kind, item.get("arguments")
            result = item.get("error") or result_of(first(table(item.get("result")), "content"))
        elif kind == "file_change":
            # The patch is not recorded, so two edits of one file must not pass for the same call.
            tool, args, result = "apply_patch", UNRECORDED, item.get("changes")
        elif kind.endswith("_tool_call"):
            tool, args, result = word(item, "tool") or kind, UNRECORDED, item.get("status")
        else:
            return
        self._transcript.call("", tool, args)
        self._transcript.answer("", result, item.get("status") == "failed")

    def runs(self) -> Iterator[Run]:
        shares = self._shares()

        def amend(step: Step) -> Step:
            _add_tokens(step, next(shares, {}))
            for call in step.calls:
                call.waits_on = _WAITS_ON.get(call.tool)
                _read_exit_code(call)
            return step

        if self.has_steps:
            yield self._transcript.finish(amend)

    def _shares(self) -> Iterator[dict[str, int]]:
        """An even share of its turn's tokens for each step.

        If the last step had them all, a stop would seem to save them all.
        """
        done = 0
        for steps, usage in self._turns:
            yield from repeat({}, steps.start - done)
            tokens: Mapping[str, Any] = tokens_of(usage)
            parts = len(steps)
            yield from ({name: (all + part) // parts for name, all in tokens.items()} for part in range(parts))
            done = steps.stop


def _add_tokens(step: Step, tokens: Mapping[str, Any]) -> None:
    for name, more in tokens.items():
        setattr(step, name, getattr(step, name) + more)


def _read_exit_code(call: Call) -> None:
    if isinstance(call.result, str) and call.result.startswith('{"output"'):
        call.error |= bool(table(table(arguments(call.result)).get("metadata")).get("exit_code"))
