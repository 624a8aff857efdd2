"""Reads a model's reply: its own words, and its answer to a nudge. The Go client's `reply.go` must agree."""

import re
from itertools import islice
from typing import Any

from halfhalt_protocol.content.copy import Copy, copy_of
from halfhalt_protocol.content.layout import Layouts
from halfhalt_protocol.content.repetition import repeats_itself

_MAX_CHARS = 2 * 1024 * 1024  # several times what any model can write
_MAX_REASON = 1000
_MAX_DEPTH = 8
_MAX_PARTS = 1000

_HOLDERS = ("choices", "candidates", "message", "output", "content", "parts", "text")
_LABELS = ("role", "type", "part_kind")
_OWN = frozenset(("assistant", "model", "ai", "AIMessageChunk", "message", "text", "output_text"))
_OF_A_RESULT = ("tool_call_id", "tool_use_id", "call_id")
_layouts = Layouts({id(dict), id(list), id(tuple), id(str)})

_MARK = re.compile(
    r"(?P<tag></?(?:think|tool_call)>)"
    r"|(?:^|(?<=</think>))[ \t\ufeff]*+(?:(?P<fence>`{3,}+|~{3,}+)(?P<language>[^\n`]*+)$"
    r"|(?:(?:[-+*•]|#{1,6}|[0-9]{1,3}[.)])[ \t]++)?(?:[*_]{0,2}thought[*_]{0,2}:[*_ ]*+)?"
    r"[*_`]{0,3}intended[*_`]{0,3} ?[:\uff1a][*_`]*+(?=\s*+(?P<reason>.*)))",
    re.IGNORECASE | re.MULTILINE | re.ASCII,
)
_PLACEHOLDER = re.compile(r"(?:<[^<>]*>|\.\.\.|…)[`.]*")


class Reply(Copy, gc=False):
    """A copy, with what has to be read from the whole reply, since a long one loses its middle."""

    intended: str | None = None
    """Not yet masked."""
    repeating: bool = False


def read_reply(response: Any) -> Reply:
    """Of text, content blocks, or an SDK's message or response. Like `copy_of`, it runs none of the value's code."""
    if type(response) is Reply:
        return response
    reader = _Reader()
    words = reader.words(response.value if type(response) is Copy else response)
    # A message is known by its words, since its ids differ each time. In a value of any other shape, all may matter.
    copy = copy_of(words if words and reader.is_message else response)
    words = words[:_MAX_CHARS]
    return Reply(
        copy.value, copy.size, copy.partial, copy.mark, copy.error_mark, intended_in(words), repeats_itself(words)
    )


def words_of(response: Any) -> str:
    """The model's visible words, without its reasoning, its tool calls or any result."""
    return _Reader().words(response)


class _Reader:
    def __init__(self) -> None:
        self._parts, self._chars = _MAX_PARTS, _MAX_CHARS
        self.is_message = False

    def words(self, value: Any, depth: int = 0) -> str:
        kind = type(value)
        if kind is str and not depth:
            return value  # type: ignore[no-any-return]
        self._parts -= 1
        if value is None or depth > _MAX_DEPTH or self._parts < 0:
            return ""
        if issubclass(kind, str):
            text = str.__getitem__(value, slice(self._chars))
            self._chars -= len(text)
            return text
        if issubclass(kind, list | tuple):
            parts = islice((list if issubclass(kind, list) else tuple).__iter__(value), _MAX_PARTS)
            return "\n".join(filter(None, [self.words(part, depth + 1) for part in parts]))
        fields = _fields(value)
        labels = [str.__str__(label) for key in _LABELS if issubclass(type(label := fields.get(key)), str)]
        is_a_result = any(fields.get(key) is not None for key in _OF_A_RESULT) or type(fields.get("output")) is str
        if is_a_result or fields.get("thought") is True or not _OWN.issuperset(labels):
            return ""
        self.is_message |= bool(labels)
        return next(filter(None, (self.words(fields[key], depth + 1) for key in _HOLDERS if key in fields)), "")


def _fields(value: Any) -> dict[str, Any]:
    kind = type(value)
    try:
        pairs = dict.items(value) if issubclass(kind, dict) else _layouts.of(kind).attributes(value)
        return {name: item for name, item in islice(pairs, _MAX_PARTS) if type(name) is str}
    except Exception:  # another thread is changing it
        return {}


def intended_in(text: str) -> str | None:
    """The reason on the first line that begins `INTENDED:`, or None.

    A line does not count in a quote, a code block, or the reasoning or call that some models write between tags.
    """
    if "intended" not in text.lower():
        return None
    fence = closing_tag = ""
    for mark in _MARK.finditer(text.replace("\r", "\n")):
        if closing_tag:
            closing_tag = "" if mark["tag"] == closing_tag else closing_tag
        elif fence:
            fence = "" if (mark["fence"] or "").startswith(fence) and not mark["language"].strip() else fence
        elif mark["fence"]:
            fence = mark["fence"]
        elif tag := mark["tag"]:
            opens = tag[1] != "/" and mark.string[mark.start() - 1 : mark.start()] in ("", "\n")
            closing_tag = f"</{tag[1:]}" if opens else ""
        elif not _PLACEHOLDER.fullmatch(reason := mark["reason"].strip("*_ \t")):
            return reason.removesuffix("`" * (reason.count("`") % 2))[:_MAX_REASON]
    return None
