"""Message lists as OpenAI and Anthropic take them: bare, one message a line, or somewhere inside other JSON."""

from collections.abc import Iterator
from typing import Any

from halfhalt_processor.replay.formats.fields import first, seconds, table, tables, text_of, word
from halfhalt_processor.replay.formats.transcript import Transcript, is_message
from halfhalt_processor.replay.run import Run
from halfhalt_processor.replay.source import InputError, Source

_MAX_DEPTH = 6

_Conversation = tuple[list[Any], dict[str, Any]]
"""The messages, and the object that holds them."""


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value[:20]))


def claims(value: Any) -> bool:
    return is_message(value) or any(_find(value, 0))


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    # A log of requests holds one conversation many times, each longer than the last.
    held: tuple[Run, list[Any]] | None = None
    loose = Transcript()
    for value in values:
        if is_message(value):
            _add(loose, value)
            continue
        found = list(_find(value, 0))
        if not found and not word(table(value), "type"):  # an item such as `reasoning` has a type and no role
            raise InputError("no list of messages here, though the file has them elsewhere")
        for messages, holder in found:
            run = _run(messages, holder)
            run.line, gist = source.line, _gist(messages, run)
            if held and (run.id or len(gist) <= len(held[1]) or gist[: len(held[1])] != held[1]):
                yield held[0]
            held = run, gist
    if held:
        yield held[0]
    if loose.run.steps:
        yield loose.run


def _find(value: Any, depth: int) -> Iterator[_Conversation]:
    if is_conversation(value):
        yield value, {}
    elif isinstance(value, dict) and (lists := [item for item in value.values() if is_conversation(item)]):
        yield max(lists, key=len), value
    elif isinstance(value, dict | list) and depth < _MAX_DEPTH:
        if isinstance(value, dict):
            # The response comes again in the next request.
            value = [item for key, item in value.items() if key != "response" or "request" not in value]
        for item in value:
            yield from _find(item, depth + 1)


def _run(messages: list[Any], holder: dict[str, Any]) -> Run:
    transcript = Transcript(word(holder, "id", "instance_id", "task_id"), word(holder, "agent"))
    transcript.model = word(holder, "model") or None
    for message in tables(messages, "messages"):
        _add(transcript, message)
    transcript.run.outcome = _outcome(holder)
    return transcript.run


def _add(transcript: Transcript, message: dict[str, Any]) -> None:
    transcript.add(message, seconds(first(message, "timestamp", "created_at")))


def _outcome(holder: dict[str, Any]) -> str:
    grade = first(holder, "outcome", "success", "resolved", "reward")
    grade = grade.strip().lower() if isinstance(grade, str) else grade
    return "success" if grade in ("success", 1) else "failure" if grade in ("failure", 0) else "unknown"


def _gist(messages: list[Any], run: Run) -> list[Any]:
    """Leaves out what clients change from one request to the next, such as cache marks."""
    opening = next((text_of(message.get("content")) for message in messages if message.get("role") == "user"), "")
    return [opening, *((step.reply, [(call.tool, call.args) for call in step.calls]) for step in run.steps)]
