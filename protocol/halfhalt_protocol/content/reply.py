"""Reads a model's reply: its own words, and its answer to a nudge."""

import re
from typing import Any

MAX_REASON = 1000
_MAX_DEPTH = 8
_HOLDERS = ("choices", "candidates", "message", "messages", "output", "content", "parts", "text")
_SPOKEN = frozenset((None, "text", "output_text", "message", "ai", "AIMessageChunk"))
_SPEAKERS = frozenset((None, "assistant", "model"))

_WORD = re.compile("intended", re.IGNORECASE)
_LINE = re.compile(
    r"^[ \t\ufeff]*+(?:(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+)"
    r"|(?:(?:[-+*•]|#{1,6}|\d{1,3}[.)])[ \t]++)?[*_`]{0,3}intended[*_`]{0,3} ?[:\uff1a](?P<reason>.*))",
    re.IGNORECASE | re.MULTILINE,
)


def words_of(reply: Any, depth: int = 0) -> str:
    """The model's visible words in a copy's value: text, content blocks, or an SDK's message or response."""
    if isinstance(reply, str):
        return reply
    if depth < _MAX_DEPTH and isinstance(reply, list):
        return "\n".join(filter(None, (words_of(part, depth + 1) for part in reply)))
    if depth < _MAX_DEPTH and isinstance(reply, dict):
        kind, role = reply.get("type"), reply.get("role")
        if isinstance(kind, str | None) and isinstance(role, str | None) and kind in _SPOKEN and role in _SPEAKERS:
            return next(filter(None, (words_of(reply.get(key), depth + 1) for key in _HOLDERS)), "")
    return ""


def intended_in(text: str) -> str | None:
    """The reason on the first line that begins `INTENDED:`, outside quotes and code. None if there is no such line."""
    if not _WORD.search(text):
        return None
    fence = ""
    for line in _LINE.finditer(text):
        if line["fence"]:
            fence = "" if fence and line["fence"].startswith(fence) else fence or line["fence"]
        elif not fence:
            return line["reason"].strip("*_` \t\r")[:MAX_REASON]
    return None
