"""Message lists as providers take them: bare, one message a line, or somewhere inside other JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from halfhalt.adapters import Tokens, tokens_of
from halfhalt_processor.replay.formats import shapes
from halfhalt_processor.replay.formats.fields import first, outcome_of, table, tables, text_of, word
from halfhalt_processor.replay.formats.prose import command_in
from halfhalt_processor.replay.formats.transcript import Transcript
from halfhalt_processor.replay.run import Run, Step
from halfhalt_processor.replay.source import InputError, Source
from halfhalt_processor.replay.spool import Spool, is_list, spooled

_MAX_DEPTH = 6
_LIMITS = {"LimitsExceeded": "step_limit", "TimeExceeded": "time_limit"}

_Conversation = tuple[Sequence[Any], dict[str, Any]]
"""The messages, and the object that holds them."""
_Spent = tuple[str, Tokens]
"""A response's model and tokens."""


def is_conversation(value: Any) -> bool:
    return is_list(value) and any(map(shapes.is_message, value[:20]))


def claims(value: Any) -> bool:
    return shapes.is_message(value) or any(_find(value, 0))


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    # A log of requests holds one conversation many times, each longer than the last.
    held: tuple[Run, list[int]] | None = None
    responses: dict[int, _Spent] = {}
    loose: Spool[dict[str, Any]] = Spool()
    for value in values:
        found = [] if _is_loose(value) else list(_find(value, 0))
        if not found:
            # An item such as `reasoning` has a type and no role.
            if not (_is_loose(value) or word(table(value), "type", "role")):
                raise InputError("no list of messages here, though the file has them elsewhere")
            loose.append(value)
        for messages, holder in found:
            run = _run(messages, holder)
            run.line, gist = source.line, _gist(messages, run)
            if held and (run.id or len(gist) <= len(held[1]) or gist[: len(held[1])] != held[1]):
                yield _with_usage(held[0], responses)
                responses = {}
            held = run, gist
            if len(found) == 1 and (usage := shapes.usage_of(response := table(table(value).get("response")))):
                responses[len(run.steps)] = word(response, "model", "modelVersion"), tokens_of(usage)
    if held:
        yield _with_usage(held[0], responses)
    if (run := _run(loose, {})).steps:
        yield run


def _with_usage(run: Run, responses: dict[int, _Spent]) -> Run:
    """A history has no usage, so each step gets that of the response which was logged for it."""

    def amended() -> Iterator[Step]:
        for number, step in enumerate(run.steps):
            if number in responses and not step.input_tokens:
                model, tokens = responses[number]
                step = replace(step, model=step.model or model or None, **tokens)
            yield step

    if responses:
        run.steps = spooled(amended())
    return run


def _is_loose(value: Any) -> bool:
    return shapes.is_message(value) or (table(value).get("object") == "response" and "input" not in value)


def _find(value: Any, depth: int) -> Iterator[_Conversation]:
    if is_conversation(value):
        yield value, {}
    elif isinstance(value, dict) and (lists := [item for item in value.values() if is_conversation(item)]):
        yield (longest := max(lists, key=len)), value
        # Others may be copies or parts of it. Those with calls of their own are other runs.
        others = [found for found, _ in _below([item for item in _inside(value) if item is not longest], depth)]
        known = _calls(longest) if others else set()
        for other in others:
            if not (calls := _calls(other)) <= known:
                known |= calls
                yield other, {}
    elif isinstance(value, dict) or is_list(value):
        yield from _below(_inside(value) if isinstance(value, dict) else value, depth)


def _inside(holder: dict[str, Any]) -> list[Any]:
    """The response comes again in the next request."""
    return [item for key, item in holder.items() if key != "response" or "request" not in holder]


def _below(items: Sequence[Any], depth: int) -> Iterator[_Conversation]:
    for item in items if depth < _MAX_DEPTH else ():
        yield from _find(item, depth + 1)


def _calls(messages: Sequence[Any]) -> set[int]:
    """The calls that have a result.

    Others are left out, because a response stored beside its request has one call more.
    """
    steps = _run(spooled(message for message in messages if isinstance(message, dict)), {}).steps
    return {hash(repr((call.tool, call.args))) for step in steps for call in step.calls if call.answered}


def _run(messages: Sequence[Any], holder: dict[str, Any]) -> Run:
    messages = tables(messages, "messages")
    id = word(holder, "id", "instance_id", "task_id")
    transcript = Transcript(id, word(holder, "agent"), prose=_is_in_prose(messages))
    transcript.model = word(holder, "model") or None
    for message in messages:
        transcript.add(message, shapes.time_of(message))
    run = transcript.finish()
    run.outcome = outcome_of(first(holder, "outcome", "success", "resolved", "reward"))
    run.ended_by = _LIMITS.get(word(table(holder.get("info")), "exit_status"), "")
    return run


def _is_in_prose(messages: Sequence[dict[str, Any]]) -> bool:
    """Whether most replies that get an answer hold a command as text. Any chat may show some code."""
    with_command = without = 0
    reply = None
    for message in map(shapes.unwrapped, messages):
        role = shapes.role_of(message)
        if shapes.is_call_item(message) or shapes.asks(message):
            without, reply = without + 1, None
        elif role == "assistant":
            reply = text_of(first(message, "content", "parts"))
        elif role in ("user", "tool") and reply is not None:
            found = command_in(reply) is not None
            with_command, without, reply = with_command + found, without + (not found), None
    return with_command > without


def _gist(messages: Sequence[Any], run: Run) -> list[int]:
    """Leaves out what clients change from one request to the next, such as cache marks."""
    opening = next((text_of(message.get("content")) for message in messages if message.get("role") == "user"), "")
    steps = (repr((step.reply, [(call.tool, call.args) for call in step.calls])) for step in run.steps)
    return [hash(opening), *map(hash, steps)]
