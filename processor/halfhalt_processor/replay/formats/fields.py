"""Reads fields that other programs wrote. A malformed field that only describes the run is treated as absent."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from halfhalt_processor.replay.source import InputError, parse
from halfhalt_processor.replay.spool import is_list

_TEXT_BLOCKS = ("text", "input_text", "output_text")
_SUCCESS = (1, "success", "succeeded", "successful", "pass", "passed", "resolved", "true")
_FAILURE = (0, "failure", "failed", "fail", "error", "unresolved", "cancelled", "canceled", "false")


def table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def tables(value: Any, what: str) -> Sequence[dict[str, Any]]:
    """A list of objects that the run cannot do without."""
    if value is None:
        return []
    if not is_list(value) or not all(isinstance(item, dict) for item in value):
        raise InputError(f"`{what}` must be a list of objects")
    return value


def first(record: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := record.get(key)) is not None:
            return value
    return None


def word(record: dict[str, Any], *keys: str) -> str:
    """The first of the fields that is a name or an id."""
    for key in keys:
        if type(value := record.get(key)) in (str, int) and value != "":
            return str(value)
    return ""


def number(value: Any) -> float:
    """0 unless it is a positive amount."""
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return amount if 0 < amount < math.inf else 0.0


def count(record: dict[str, Any], *keys: str) -> int:
    return int(min(number(first(record, *keys)), 1e12))


def seconds(value: Any) -> float | None:
    """From an ISO 8601 date, or a count since the epoch in any unit from seconds to nanoseconds."""
    if amount := number(value):
        for per_second in (1, 1e3, 1e6, 1e9):
            if amount < 1e11 * per_second:
                return amount / per_second
        return None
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def arguments(value: Any) -> Any:
    """Arguments as the tool got them. Many formats hold them as JSON in a string."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse(value)
        except (ValueError, RecursionError):
            return value  # the model wrote it, and may have got it wrong
    return value


def outcome_of(grade: Any) -> str:
    """success, failure or unknown, from a word, a flag or a reward."""
    grade = grade.strip().lower() if isinstance(grade, str) else grade
    return "success" if grade in _SUCCESS else "failure" if grade in _FAILURE else "unknown"


def _is_text(block: Any) -> bool:
    if not isinstance(block, dict) or not isinstance(block.get("text"), str):
        return False
    return block.get("type") in _TEXT_BLOCKS or len(block) == 1


def text_of(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if _is_text(block))
    return content if isinstance(content, str) else ""


def result_of(content: Any) -> Any:
    """Blocks of text become their text. With an image among them they stay whole, so that two images differ."""
    return text_of(content) if isinstance(content, list) and content and all(map(_is_text, content)) else content
