"""The frame of a result: the header and trailer that a tool or a harness puts around the content."""

import re

from halfhalt_protocol.text import MARK, without_numbers, words

Parts = tuple[bytes, bytes, bytes]

_MAX_FRAME = 240
_MIN_LETTERS = 4
_MIN_RECORD_WORDS = 8
_ASIDE = re.compile(rb"[\[(<][^\[\]()\n]{1,160}[\])>]")

_BUDGETS = frozenset(b"budget tokens".split())
_SPENDABLE = frozenset(b"step steps turn turns iteration iterations calls credits context".split())
_SPENDING = frozenset(b"used spent left remaining".split())
METER_WORDS = _BUDGETS | _SPENDING
_ADVANCING = frozenset(b"remaining remain left processed completed done percent passed failed".split())


def split_frame(text: bytes) -> Parts:
    """A header, the body and a trailer. Either end is a short paragraph, a line, or an aside in brackets."""
    if b"\n" in text:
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


def without_counters(text: bytes, parts: Parts, said: set[bytes]) -> bytes:
    """Leave out the numbers that may be counters in any language, though they may also be progress."""
    head, body, tail = parts
    if not (head or tail):
        record = text.startswith(b"{") and len(said) >= _MIN_RECORD_WORDS and len(text) <= 4 * _MAX_FRAME
        return without_numbers(text) if record and not _advances(text, said) else text
    plain_head, plain_tail = without_numbers(head), without_numbers(tail)
    if plain_head == head and plain_tail == tail:
        return text
    steady = len(body) + len(head) * (plain_head == head) + len(tail) * (plain_tail == tail)
    head = plain_head if _is_counter(head, body.startswith(b"\n\n"), steady) else head
    tail = plain_tail if _is_counter(tail, body.endswith(b"\n\n"), steady) else tail
    return b"".join((head, body, tail))


def _is_counter(frame: bytes, after_blank_line: bool, steady: int) -> bool:
    """It has words, and stands apart or is the lesser part. If it reads like progress it needs both."""
    said = words(frame)
    if sum(map(len, said)) < _MIN_LETTERS:
        return False
    apart, lesser = after_blank_line or MARK in frame or bool(_ASIDE.fullmatch(frame)), len(frame) <= steady
    return (apart and lesser) if _advances(frame, set(said)) else (apart or lesser)


def _advances(text: bytes, said: set[bytes]) -> bool:
    return b"%" in text or not _ADVANCING.isdisjoint(said)


def _frame_end(text: bytes) -> int:
    paragraph = text.find(b"\n\n")
    return paragraph if paragraph > 0 and text.count(b"\n", 0, paragraph) < 3 else max(text.find(b"\n"), 0)


def _mask_meter(frame: bytes) -> bytes:
    said = set(words(frame))
    spendable = b"$" in frame or "€".encode() in frame or not _SPENDABLE.isdisjoint(said)
    budget = not _BUDGETS.isdisjoint(said) or (spendable and not _SPENDING.isdisjoint(said))
    return without_numbers(frame) if budget or (MARK in frame and _ASIDE.fullmatch(frame)) else frame
