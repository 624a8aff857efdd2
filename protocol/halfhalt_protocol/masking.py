"""Content as bytes, and the same bytes without the noise that differs each time a tool runs.

This runs in the agent's process, so the text is scanned with `translate` and with patterns that begin with a literal.
Only ASCII rules apply to bytes, which keeps the outcome the same in every version of Python.
"""

import re
from itertools import islice
from string import ascii_letters, ascii_lowercase, digits
from typing import Any

import msgspec

DIGITS = digits.encode()
_EDGE = 240
_MAX_IDS = 4
_MAX_ID_CHARS = 64
_MIN_BESIDE_IDS = 12
_MAX_FRAME = 240


def byte_table(mapping: dict[str, str], rest: str | None = None) -> bytes:
    """For `translate`: each character of a key becomes the value, and every other byte `rest`, if given."""
    pairs = {ord(char): ord(to) for chars, to in mapping.items() for char in chars}
    return bytes(pairs.get(byte, ord(rest) if rest else byte) for byte in range(256))


_ZEROS = byte_table({digits: "0"})
_ALPHANUMERIC = byte_table({digits: "0", ascii_letters: "a"}, " ")
_TOKENS = bytes(ord(chr(b).lower()) if chr(b) in ascii_letters + digits else b if b > 127 else 32 for b in range(256))
_WORDS = bytes(b if chr(b) in ascii_lowercase or b > 127 else 32 for b in _TOKENS)

_SCRIPT_ZEROS = (0x660, 0x6F0, 0x966, 0x9E6, 0xE50, 0xFF10)  # Arabic, Persian, Devanagari, Bengali, Thai, full width
_TO_ASCII = {zero + n: str(n) for zero in _SCRIPT_ZEROS for n in range(10)}
_OTHER_DIGIT = re.compile(f"[{''.join(map(chr, _TO_ASCII))}]")

_UNITS = (
    "s|ms|µs|μs|us|ns|m?secs?|(?:milli)?se[ck]ond[a-z]{0,2}|(?:milli)?sekund[a-z]{0,2}|(?:mili)?segundos?|mins?|minut[a-z]{1,2}"
    "|мс|сек|毫秒|ミリ秒|秒|초"
)
# Matched against text whose digits are all 0.
_TIME = re.compile(
    rb"0(?<![0A-Za-z_]0)(?:"
    rb"000-00-00[T ]00:00(?::00(?:[.,]0+)?)?"
    rb"|0?:00:00(?:[.,]0+)?"
    rb"|0{0,12}(?:[.,]0{1,20}|m ?00?(?:\.0{1,9})?)? ?(?:" + _UNITS.encode() + rb")(?![A-Za-z0]))"
)
# Matched against classes: a word of 8 characters or more, from where a digit meets a letter or from its tenth digit.
_MAYBE_ID = re.compile(rb"0(?:(?<=a0)|(?=a)|(?<=0{10}))[0a]*+(?<=[0a]{8})")
_ID = re.compile(
    rb"(?:0x)?[0-9a-fA-F]*[a-fA-F][0-9a-fA-F]*|1[5-9][0-9]{8}(?:[0-9]{3}){0,3}|(?=.{12})(?:[A-Za-z]*+[0-9]++){2,}[A-Za-z]*"
)
_UUID = re.compile(rb"-(?<=[0-9a-fA-F]{8}-)(?:[0-9a-fA-F]{4}-){3}[0-9a-fA-F]{12}")

_LABELS = "request|req|trace|span|correlation|chunk|call|invocation"
_MEASURES = "pid|elapsed|duration|latency|took|uptime|timestamp|ts|attempt|nonce"
_LABEL_WORDS = frozenset(f"{_LABELS}|{_MEASURES}|requestid|traceid|durationms|elapsedms".encode().split(b"|"))
_LABELLED = re.compile(
    rf"""(?i)(?<![a-z])((?:(?:{_LABELS})[ _-]?id|(?:{_MEASURES})(?:_?(?:ms|s|seconds|time))?(?=[\s"':=#]{{1,5}}\d))"""
    rf"""[\s"':=#]{{1,5}})[\w.-]+""".encode()
)
_BUDGETS = frozenset(b"budget tokens token".split())
_SPENDABLE = frozenset(b"step steps turn turns iteration iterations calls credits context".split())
_SPENDING = frozenset(b"used spent left remaining".split())
_ASIDE = re.compile(rb"[\[(][^\[\]()\n]{1,120}[\])]")
_NUMBER = re.compile(rb"[0-9][0-9.,]*")
_MARK = b"\x00"


def render(value: Any) -> bytes:
    """A snapshot's value as text. Structures become JSON with sorted keys."""
    if isinstance(value, str):
        return value.encode("utf-8", "replace")
    try:
        return msgspec.json.encode(value, order="sorted")
    except UnicodeEncodeError:
        return ascii(msgspec.to_builtins(value, order="sorted")).encode()


def tidy(text: bytes) -> bytes:
    """One kind of digit and one kind of line end, also inside JSON strings."""
    if not text.isascii() and _OTHER_DIGIT.search(decoded := text.decode()):
        text = decoded.translate(_TO_ASCII).encode()
    if b"\\" in text:
        text = text.replace(b"\\n", b"\n")
    return text.replace(b"\r", b"").strip()


def edges(text: bytes) -> bytes:
    """The start and the end, where tools and harnesses say how a call went."""
    return text if len(text) <= 2 * _EDGE else text[:_EDGE] + b"\n" + text[-_EDGE:]


def words(text: bytes) -> list[bytes]:
    """In lower case, without digits."""
    return text.translate(_WORDS).split()


def tokens(text: bytes) -> list[bytes]:
    """Words and numbers, in lower case."""
    return text.translate(_TOKENS).split()


def without_numbers(text: bytes) -> bytes:
    return _NUMBER.sub(b"0", text)


def mask_noise(text: bytes, edge_words: set[bytes]) -> bytes:
    """Mask times, durations, generated ids, and what a harness says of its budget."""
    masked = _cut(text, _id_spans(text))
    masked = _cut(masked, [match.span() for match in _TIME.finditer(masked.translate(_ZEROS))])
    if not _LABEL_WORDS.isdisjoint(edge_words):
        masked = _mask_labelled(masked)
    if masked is text and _BUDGETS.isdisjoint(edge_words) and _SPENDING.isdisjoint(edge_words):
        return text
    head, body, tail = split_frame(masked)
    return _mask_meter(head) + body + _mask_meter(tail)


def split_frame(text: bytes) -> tuple[bytes, bytes, bytes]:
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


def _frame_end(text: bytes) -> int:
    paragraph = text.find(b"\n\n")
    return paragraph if paragraph > 0 and text.count(b"\n", 0, paragraph) < 3 else max(text.find(b"\n"), 0)


def _id_spans(text: bytes) -> list[tuple[int, int]]:
    """None where ids are the content: there are many, or little else."""
    uuids = [(match.start() - 8, match.end()) for match in islice(_UUID.finditer(text), _MAX_IDS + 1)]
    spans = list(uuids)
    classes = text.translate(_ALPHANUMERIC)
    for match in islice(_MAYBE_ID.finditer(classes), 8 * _MAX_IDS):
        start, end = classes.rfind(b" ", 0, match.start()) + 1, match.end()
        if end - start <= _MAX_ID_CHARS and text[start - 1 : start] != b"." and _ID.fullmatch(text, start, end):
            spans += [] if any(start < last and first < end for first, last in uuids) else [(start, end)]
        if len(spans) > _MAX_IDS:
            return []
    return sorted(spans) if len(text) - sum(end - start for start, end in spans) >= _MIN_BESIDE_IDS else []


def _cut(text: bytes, spans: list[tuple[int, int]]) -> bytes:
    if not spans:
        return text
    parts, position = [], 0
    for start, end in spans:
        parts.append(text[position:start])
        position = end
    return _MARK.join([*parts, text[position:]])


def _mask_labelled(text: bytes) -> bytes:
    if len(text) <= 2 * _EDGE:
        return _LABELLED.sub(_keep_label, text)
    return _mask_labelled(text[:_EDGE]) + text[_EDGE:-_EDGE] + _mask_labelled(text[-_EDGE:])


def _keep_label(match: re.Match[bytes]) -> bytes:
    return match[1] + _MARK


def _mask_meter(frame: bytes) -> bytes:
    """The numbers of a header or trailer are noise if it speaks of a budget, or is an aside with other noise in it."""
    said = set(words(frame))
    spendable = b"$" in frame or "€".encode() in frame or not _SPENDABLE.isdisjoint(said)
    budget = not _BUDGETS.isdisjoint(said) or (spendable and not _SPENDING.isdisjoint(said))
    return without_numbers(frame) if budget or (_MARK in frame and _ASIDE.fullmatch(frame)) else frame
