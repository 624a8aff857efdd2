"""The frame of a result: the header and trailer that a tool or a harness puts around the content."""

import re

from halfhalt_protocol.content.meters import advances, may_advance
from halfhalt_protocol.content.numbers import without_numbers
from halfhalt_protocol.content.text import MARK, NEWLINE, words

Parts = tuple[bytes, bytes, bytes]

_MAX_FRAME = 240
_MIN_LETTERS = 4
_MAX_FRAME_LINES = 5
_BREAK = re.compile(rb"\n(?:[-=_*]{3,80})?\n")
_ASIDE = re.compile(rb"[\[(<][^\[\]()\n]{1,160}[\])>]")

_BUDGETS = frozenset(b"budget tokens".split())
_SPENDABLE = frozenset(b"step steps turn turns iteration iterations calls credits context".split())
_SPENDING = frozenset(b"used spent left remaining".split())
METER_WORDS = _BUDGETS | _SPENDING


def split_frame(text: bytes) -> Parts:
    """A header, the body and a trailer. Either end is a short paragraph, a line, or an aside in brackets."""
    if NEWLINE in text:
        start = _frame_end(text[:_MAX_FRAME])
        end = max(start, len(text) - _frame_end(text[: -_MAX_FRAME - 1 : -1]))
    else:
        start = first.end() if (first := _ASIDE.match(text)) and first.end() < len(text) else 0
        end = max(text.rfind(b"[", start + 1), text.rfind(b"(", start + 1))
        if end < 0 or not _ASIDE.fullmatch(text, end):
            end = len(text)
    return text[:start], text[start:end], text[end:]


def mask_meters(text: bytes) -> bytes:
    """The numbers of a header or trailer are noise if it speaks of a budget, or is an aside with other noise in it."""
    head, body, tail = split_frame(text)
    return b"".join((_mask_meter(head), body, _mask_meter(tail)))


def without_counters(text: bytes, parts: Parts) -> bytes:
    """Leave out the numbers that may be counters in any language, though they may also be progress."""
    head, body, tail = parts
    plain_head, plain_tail = without_numbers(head), without_numbers(tail)
    if plain_head == head and plain_tail == tail:
        return text
    steady = len(body) + len(head) * (plain_head == head) + len(tail) * (plain_tail == tail)
    # A figure under a title of one line is the content, unless the title is much the longer.
    room = steady if NEWLINE in body.strip() else steady // 2
    room_before = _MAX_FRAME if steady >= _MIN_LETTERS else 0
    counts_before = plain_head != head and _is_counter(head, bool(_BREAK.match(body)), steady, room_before)
    counts_after = plain_tail != tail and _is_counter(tail, bool(_BREAK.match(body[:-_MAX_FRAME:-1])), steady, room)
    return b"".join((plain_head if counts_before else head, body, plain_tail if counts_after else tail))


def _is_counter(frame: bytes, after_break: bool, steady: int, room: int) -> bool:
    """It has words, and stands apart or fits in `room`. If it may be progress, it is apart and the lesser part."""
    said = words(frame)
    if sum(map(len, said)) < _MIN_LETTERS or frame.lstrip(b"[").startswith(MARK) or advances(frame, said):
        return False  # one that begins with a time is a line of a log
    apart = after_break or MARK in frame or bool(_ASIDE.fullmatch(frame))
    return (apart and len(frame) <= steady) if may_advance(frame, said) else (apart or len(frame) <= room)


def _frame_end(text: bytes) -> int:
    paragraph = match.start() if (match := _BREAK.search(text)) else 0
    return paragraph if paragraph and text.count(b"\n", 0, paragraph) < _MAX_FRAME_LINES else max(text.find(b"\n"), 0)


def _mask_meter(frame: bytes) -> bytes:
    said = set(words(frame))
    spendable = b"$" in frame or "€".encode() in frame or not _SPENDABLE.isdisjoint(said)
    budget = not _BUDGETS.isdisjoint(said) or (spendable and not _SPENDING.isdisjoint(said))
    return without_numbers(frame) if budget or (MARK in frame and _ASIDE.fullmatch(frame)) else frame
