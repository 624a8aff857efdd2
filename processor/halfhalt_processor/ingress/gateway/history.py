"""Reads a request's messages from the end, so that a long history costs little more than a short one."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Literal

import msgspec
from xxhash import xxh3_64_intdigest

from halfhalt_processor.replay.formats import shapes
from halfhalt_processor.replay.formats.fields import arguments, first, table, text_of, word
from halfhalt_processor.replay.formats.shapes import Answer, Asked
from halfhalt_processor.replay.formats.speakers import persons_words

Json = bytes | msgspec.Raw
Item = dict[str, Any]
Side = Literal["model", "agent", ""]

MALFORMED = ValueError, msgspec.DecodeError  # which is no ValueError in older releases

_MARKED_CHARS = 2000
_MAX_PREAMBLE = 16  # messages before the first of the user's
_NOT_TURNS = ("compaction_trigger", "additional_tools")
_BETWEEN_AGENTS = "agent_message"
_WORDS = ("text", "output_text", "thinking", "redacted_thinking", "refusal")
_COMPACT = ("create a detailed summary of the conversation", "You are performing a CONTEXT CHECKPOINT COMPACTION")
_ASIDE = ("[SUGGESTION MODE",)


class _Head(msgspec.Struct):
    role: Any = None


_READ_FIELDS = (
    *("model", "stream", "n", "tools", "functions", "system", "instructions"),
    *("previous_response_id", "conversation"),
)


@cache
def _reading(key: str) -> Callable[[bytes], Any]:
    """What finds the messages and the fields that we read, in one pass over a body."""
    fields: list[Any] = [(name, msgspec.Raw, msgspec.Raw()) for name in _READ_FIELDS]
    return msgspec.json.Decoder(msgspec.defstruct("Body", [(key, list[msgspec.Raw], []), *fields])).decode


_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_head = msgspec.json.Decoder(_Head).decode


def parse(data: Json) -> Any:
    """Raises ValueError or RecursionError."""
    try:
        return msgspec.json.decode(data)
    except MALFORMED:  # msgspec refuses the half of a character that JavaScript leaves when it cuts a string
        return json.loads(bytes(data))


def dump(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def digest(*parts: object) -> int:
    return xxh3_64_intdigest(repr(parts).encode())


@dataclass(slots=True)
class Reply:
    """What the model said in one step, whether it has just come from upstream or comes back in a history."""

    text: str | None = ""
    """None if there is more to it than we can read, so that it must not pass for an empty reply."""
    calls: list[Asked] = field(default_factory=list)
    references: list[str] = field(default_factory=list)
    """Ids that a later request may give in place of the reply."""

    @classmethod
    def of(cls, items: Iterable[Item]) -> "Reply":
        texts, calls, references, readable = [], [], [], True
        for item in items:
            references.append(word(item, "id"))
            if shapes.is_call_item(item):
                calls.append(shapes.call_of_item(item))
            elif "role" in item:
                texts.append(text_of(item.get("content")) or word(item, "refusal"))
                calls += shapes.calls_in(item)
                readable &= all(block.get("type") in _WORDS for block in shapes.blocks_of(item))
                readable &= not first(item, "audio", "images")
            else:
                readable &= item.get("type") == "reasoning"
        text = "\n".join(filter(None, texts))
        calls = [call._replace(args=arguments(call.args) or {}) for call in calls]
        return cls(text or ("" if readable else None), calls, list(filter(None, references)))

    @property
    def mark(self) -> int:
        """It leaves out what clients change, such as thoughts, cache marks and the spacing of arguments."""
        if self.calls:
            return digest([(call.id, call.tool, call.args) for call in self.calls])
        return digest("".join((self.text or "")[: 2 * _MARKED_CHARS].split())[: _MARKED_CHARS // 2])


@dataclass(slots=True)
class Turn:
    """A reply, and what the agent has added after it."""

    reply: Reply | None
    """None for what comes before the first reply."""
    depth: int
    """How many messages come before it."""
    answers: list[Answer]
    said: list[str]
    """The text of each message in the user's role, a string for each block."""
    reports: list[int]
    """A mark of each message from another agent, other than the parent."""

    @property
    def words(self) -> str:
        """The last thing that a person may have said."""
        reply = self.reply.text if self.reply else None
        return next(filter(None, (persons_words(text, reply) for text in reversed(self.said))), "")


class History:
    """A request's body. Only the messages that are asked for are parsed. Raises ValueError or RecursionError."""

    def __init__(self, body: bytes, key: str) -> None:
        """`key` names the field that has the messages."""
        self.key, self._body, self._parsed = key, body, dict[int, Item]()
        self._answered: dict[int, list[Answer]] = {}
        self._marks: dict[int, tuple[int, int]] = {}
        self.items: Sequence[Json]
        self._read: dict[str, Any]
        try:
            self._read = msgspec.structs.asdict(_reading(key)(body))
            self.items = self._read[key]
        except MALFORMED:
            whole = table(json.loads(body))
            given = whole.get(key)
            given = [{"role": "user", "content": given}] if isinstance(given, str) else given
            if not isinstance(given, list):
                raise ValueError(f"`{key}` is not a list") from None
            self.fields = self._read = {name: dump(value) for name, value in whole.items()}
            self.items = list(map(dump, given))

    @cached_property
    def fields(self) -> dict[str, Json]:
        """All of them, which only a rewriting needs."""
        return dict(_fields(self._body))

    def __len__(self) -> int:
        return len(self.items)

    def item(self, index: int) -> Item:
        if index not in self._parsed:
            self._parsed[index] = table(parse(self.items[index]))
        return self._parsed[index]

    def field(self, name: str) -> Any:
        """One of `_READ_FIELDS`."""
        return parse(given) if len(given := self._read.get(name, b"")) else None

    def _answers_at(self, index: int) -> list[Answer]:
        if index not in self._answered:
            self._answered[index] = _answers(self.item(index))
        return self._answered[index]

    @cached_property
    def offers_tools(self) -> bool:
        listed = any(len(self._read.get(name, b"")) > len(b"null") for name in ("tools", "functions"))
        return listed or (bool(self.items) and b'"additional_tools"' in bytes(self.items[0])[:100])

    @cached_property
    def _first_user(self) -> int | None:
        indexes = range(min(len(self), _MAX_PREAMBLE))
        return next((index for index in indexes if _head(self.items[index]).role == "user"), None)

    @cached_property
    def opening(self) -> int:
        return 0 if self._first_user is None else self.mark_of(self._first_user)

    @property
    def instructions(self) -> bytes:
        """The system prompt, as JSON."""
        return b"".join((*(self._read.get(name, b"") for name in ("system", "instructions")), *self._preamble()))

    def _preamble(self) -> Sequence[Json]:
        return self.items[: self._first_user or 0]

    def mark_of(self, index: int) -> int:
        """What stays the same of a message from one request to the next."""
        return digest([answer.id for answer in self._answers_at(index)] or text_of(self.item(index).get("content")))

    def last_of_agent(self, before: int) -> int | None:
        """The index of the nearest message that is neither the model's nor the system's."""
        return next((index for index in reversed(range(before)) if _side(self.item(index)) == "agent"), None)

    def marks_before(self, depth: int) -> tuple[int, int]:
        """The mark of the agent's last message, and one of the results in it."""
        if depth not in self._marks and (index := self.last_of_agent(depth)) is not None:
            texts = [answer.result for answer in self._answers_at(index) if isinstance(answer.result, str)]
            self._marks[depth] = self.mark_of(index), digest([(len(text), text[:200]) for text in texts])
        return self._marks.get(depth, (0, 0))

    @cached_property
    def tip(self) -> int:
        """The same for a request and its retry."""
        previous = self.field("previous_response_id")
        return digest(self.opening, len(self), self.marks_before(len(self)), self.latest.said, previous)

    @property
    def ends_with_reply(self) -> bool:
        return self.latest.reply is not None and not (self.latest.answers or self.latest.said or self.latest.reports)

    @cached_property
    def latest(self) -> Turn:
        return self._turn_before(len(self))

    def turns(self) -> Iterator[Turn]:
        """The latest first."""
        yield (turn := self.latest)
        while turn.reply and turn.depth:
            yield (turn := self._turn_before(turn.depth))

    def _turn_before(self, end: int) -> Turn:
        indexes: list[int] = []
        while end and (side := _side(self.item(end - 1))) != "model":
            end -= 1
            indexes += [end] if side else []
        start = end
        while start and _side(self.item(start - 1)) == "model":
            start -= 1
            if self.key == "messages":  # where one message is a whole reply
                break
        indexes.reverse()
        added = list(map(self.item, indexes))
        reply = Reply.of(map(self.item, range(start, end))) if start < end else None
        answers = [answer for index in indexes for answer in self._answers_at(index)]
        reports = [digest(item.get("author"), item.get("content")) for item in added if _is_report(item)]
        return Turn(reply, start, answers, [text for item in added for text in _texts(item)], reports)

    @cached_property
    def compacts(self) -> bool:
        """Whether the harness asks for a summary, to put in place of the history."""
        if self.items and self.item(len(self) - 1).get("type") == "compaction_trigger":
            return True
        return any(phrase in text[:_MARKED_CHARS] for text in self.latest.said[-1:] for phrase in _COMPACT)

    @property
    def is_aside(self) -> bool:
        """Whether the harness asks something of its own, and will leave the reply out of the history."""
        return any(text.startswith(_ASIDE) for text in self.latest.said[-1:])

    def rewritten(self, items: Sequence[Json], fields: dict[str, Any]) -> bytes:
        """The body with other messages and more fields. Every other value keeps its bytes."""
        changed = {self.key: b"[" + b",".join(items) + b"]"} | {name: dump(value) for name, value in fields.items()}
        return b"{" + b",".join(dump(name) + b":" + value for name, value in (self.fields | changed).items()) + b"}"


def _side(item: Item) -> Side:
    kind = word(item, "type")
    if role := word(item, "role"):
        return "model" if role == "assistant" else "" if role in ("system", "developer") else "agent"
    if kind in _NOT_TURNS:
        return ""
    return "agent" if kind == _BETWEEN_AGENTS or kind.endswith(("_output", "_response")) else "model"


def _is_report(item: Item) -> bool:
    """Agents are named like paths, and a sub-agent's parent speaks to it as a person would."""
    return item.get("type") == _BETWEEN_AGENTS and not word(item, "recipient").startswith(f"{word(item, 'author')}/")


def _answers(item: Item) -> list[Answer]:
    if shapes.is_call_item(item):
        return [shapes.answer_of_item(item)] if _side(item) == "agent" else []
    return [shapes.answer_of(item)] if item.get("role") in ("tool", "function") else shapes.answers_in(item)


def _texts(item: Item) -> list[str]:
    if item.get("type") == _BETWEEN_AGENTS:
        return [] if _is_report(item) else [text_of(item.get("content"))]
    if item.get("role") != "user":
        return []
    if isinstance(content := item.get("content"), str):
        return [content]
    # An image or a file is a person's as much as words are.
    blocks = [block for block in shapes.blocks_of(item) if block.get("type") != "tool_result"]
    return [text_of([block]) or f"[{word(block, 'type')}]" for block in blocks]
