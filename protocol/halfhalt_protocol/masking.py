"""Masks the noise that differs each time a tool runs: times, durations, generated ids, and budget meters."""

import re
from itertools import islice
from string import ascii_letters, digits

from halfhalt_protocol.frame import METER_WORDS, mask_meters
from halfhalt_protocol.text import EDGE, MARK

_MAX_IDS = 4
_MAX_ID_CHARS = 64
_MIN_BESIDE_IDS = 12

_ZEROS = bytes.maketrans(digits.encode(), b"0" * 10)
_UNITS = (
    "s|ms|µs|μs|us|ns|m?secs?|(?:milli)?se[ck][ou]nd[a-z]{0,2}|(?:mili)?segundos?|mins?|minut[a-z]{1,2}"
    "|мс|сек|毫秒|ミリ秒|秒|초"
)
# Matched against text whose digits are all 0.
_TIME = re.compile(
    rb"0(?<![0A-Za-z_]0)(?:"
    rb"000-00-00[T ]00:00(?::00(?:[.,]0+)?)?"
    rb"|0?:00:00(?:[.,]0+)?"
    rb"|0*+(?:[.,]0++|m ?00?(?:\.0++)?)? ?(?=[smunl\x80-\xff])(?:" + _UNITS.encode() + rb")(?![A-Za-z0]))"
)

_CLASSES = bytes(48 if chr(b) in digits else 97 if chr(b) in ascii_letters else 32 for b in range(256))
# Matched against classes: a word of 8 characters or more, from where a digit meets a letter or from its tenth digit.
_MAYBE_ID = re.compile(rb"0(?:(?<=a0)|(?=a)|(?<=0{10}))[0a]*+(?<=[0a]{8})")
_ID = re.compile(
    rb"(?:0x)?[0-9]*+[a-fA-F][0-9a-fA-F]*"  # hexadecimal
    rb"|1[5-9][0-9]{8}(?:[0-9]{3}){0,3}"  # since the epoch
    rb"|(?=.{12})(?:[A-Za-z]*+[0-9]++){2,}[A-Za-z]*"
)
_UUID = re.compile(rb"-(?<=[0-9a-fA-F]{8}-)(?:[0-9a-fA-F]{4}-){3}[0-9a-fA-F]{12}")

_NAMED_IDS = "request|req|trace|span|correlation|chunk|call|invocation"
_MEASURES = "pid|elapsed|duration|latency|took|uptime|timestamp|ts|attempt|nonce"
_LABEL_WORDS = frozenset(f"id|{_MEASURES}|requestid|traceid|durationms|elapsedms".encode().split(b"|"))
_LABELLED = re.compile(
    rf"""(?<![a-z])(?:(?:{_NAMED_IDS})[ _-]?id["']?[:=]|(?:{_MEASURES})(?:_?(?:ms|s|seconds|time))?"""
    rf"""(?=[ "':=#]{{1,5}}\d))[ "':=#]{{0,5}}([\w.-]+)""".encode()
)
_NAMED_ID_WORDS = frozenset(_NAMED_IDS.encode().split(b"|"))


def mask_noise(text: bytes, said: set[bytes]) -> bytes:
    """All but the ids that have no label. `said` has the words of the text's edges."""
    masked = _cut(text, [match.span() for match in _TIME.finditer(text.translate(_ZEROS))])
    labels = _LABEL_WORDS & said
    if labels and (labels != {b"id"} or not _NAMED_ID_WORDS.isdisjoint(said)):
        masked = _mask_labelled(masked)
    return masked if MARK not in masked and METER_WORDS.isdisjoint(said) else mask_meters(masked)


def mask_ids(text: bytes) -> bytes:
    """Gives back `text` itself if it has no ids, or they are its content: there are many, or little else."""
    uuids = [(match.start() - 8, match.end()) for match in islice(_UUID.finditer(text), _MAX_IDS + 1)]
    spans = list(uuids)
    classes = text.translate(_CLASSES)
    for match in islice(_MAYBE_ID.finditer(classes), 8 * _MAX_IDS):
        start, end = classes.rfind(b" ", 0, match.start()) + 1, match.end()
        whole = end - start <= _MAX_ID_CHARS and text[start - 1 : start] != b"." and _ID.fullmatch(text, start, end)
        if whole and not any(start < last and first < end for first, last in uuids):
            spans.append((start, end))
    if len(spans) > _MAX_IDS or len(text) - sum(end - start for start, end in spans) < _MIN_BESIDE_IDS:
        return text
    return _cut(text, sorted(spans))


def _mask_labelled(text: bytes) -> bytes:
    if len(text) > 2 * EDGE:
        return _mask_labelled(text[:EDGE]) + text[EDGE:-EDGE] + _mask_labelled(text[-EDGE:])
    return _cut(text, [match.span(1) for match in _LABELLED.finditer(text.lower())])


def _cut(text: bytes, spans: list[tuple[int, int]]) -> bytes:
    if not spans:
        return text
    parts, position = [], 0
    for start, end in spans:
        parts.append(text[position:start])
        position = end
    return MARK.join([*parts, text[position:]])
