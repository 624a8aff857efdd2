"""Masks the noise that differs each time a tool runs: times, durations, generated ids, and budget meters."""

import re
from itertools import islice
from string import ascii_lowercase, ascii_uppercase, digits

from halfhalt_protocol.content.frame import METER_WORDS, mask_meters
from halfhalt_protocol.content.numbers import CLASSES
from halfhalt_protocol.content.text import MARK, NEWLINE, cut

_MAX_IDS = 4
_MAX_LABELLED = 2
_MAX_ID_CHARS = 64
_MIN_BESIDE_IDS = 12
_SHORT_RECEIPT = 64

_ZEROS = bytes.maketrans((digits + ascii_uppercase).encode(), b"0" * 10 + ascii_lowercase.encode())
_UNITS = (
    "s|ms|µs|μs|us|ns|m?secs?|(?:milli)?se[ck][ou]nd[a-z]{0,2}|(?:mili)?segundos?|mins?|minut[a-z]{1,2}"
    "|мс|сек|毫秒|ミリ秒|秒|초"
)
# Matched against text in lower case whose digits are all 0.
_TIME = re.compile(
    rb"0(?<![0a-z_]0)(?:"
    rb"000-00-00[t ]00:00(?::00(?:[.,]0+)?)?"
    rb"|0?:00:00(?:[.,]0+)?|0?:00 ?(?:[ap]m|uhr)|0{9}\.0++"
    rb"|0*+(?:[.,]0++|m ?00?(?:\.0++)?)? ?(?=[smun\x80-\xff])(?:" + _UNITS.encode() + rb")(?![a-z0]))"
)

# A number whose field says that it is time taken, such as "wall_time_seconds": 1.3e-05. Matched like `_TIME`.
_TIME_FIELD = re.compile(
    rb"time(?:[ _]?(taken|elapsed|spent))?[ _]?(?:in_?)?(s|ms|us|ns|secs?|(?:milli)?seconds|millis)?"
    rb"""\\?["']?[:=] ?(0++(?:\.0++)?(?:e[-+]?0++)?)(?![a-z:-])"""
)
_TAKEN = (b"wall", b"clock", b"cpu", b"real", b"elapsed", b"exec", b"execution", b"processing", b"response")
_TAKEN_WITH_UNIT = (b"run", b"query")  # without one, it may be a film's length or a version

# Matched against classes: a word of 8 characters or more, from where a digit meets a letter or from its tenth digit.
_MAYBE_ID = re.compile(rb"0(?:(?<=a0)|(?=a)|(?<=0{10}))[0a]*+(?<=[0a]{8})")
_ID = re.compile(
    rb"(?:0x)?[0-9]*+[a-fA-F][0-9a-fA-F]*"  # hexadecimal
    rb"|1[5-9][0-9]{8}(?:[0-9]{3}){0,3}"  # since the epoch
    rb"|(?=.{12})(?:[A-Za-z]*+[0-9]++){2,}[A-Za-z]*"
)
_UUID = re.compile(rb"-(?<=[0-9a-fA-F]{8}-)(?:[0-9a-fA-F]{4}-){3}[0-9a-fA-F]{12}")
_PIECE_OF_WORK = re.compile(rb"(?i)(?:task|job|item|order|ticket|record)[ _]?(?:id)?\W{1,4}\Z")
_BLOCK = re.compile(rb'"type": ?"text"')  # a content block's id is its wrapping, which no model sees
_REPLY_PREFIXES = (b"req_", b"msg_", b"resp_", b"chatcmpl-")

# A pattern for each label, since one that begins with a literal is many times quicker than a choice.
_ID_VALUE = rb"""[ _-]?id\\?["']?[:=][ "'\\]{0,3}([\w.-]+)"""
_MEASURE_VALUE = rb"""(?:_?(?:ms|us|ns|s|secs?|seconds|millis|time))?[ "':=#\\]{1,5}([0-9][\w.-]*)"""
_LABELS = {
    word + suffix: re.compile(word + rb"(?<![a-z]" + word + rb")" + value)
    for words, suffixes, value in (
        (b"request req trace span correlation chunk call invocation", (b"", b"id"), _ID_VALUE),
        (
            b"pid pgid elapsed duration latency took uptime timestamp ts attempt nonce",
            (b"", b"ms", b"seconds"),
            _MEASURE_VALUE,
        ),
        (b"out", (b"",), rb"\[([0-9]+)\]:"),  # a notebook's cell
    )
    for word in words.split()
    for suffix in suffixes
}
_LABEL_WORDS = frozenset(_LABELS)


def mask_noise(text: bytes, said: set[bytes]) -> bytes:
    """All but the ids that have no label. `said` has the words of the text's edges."""
    zeroed = text.translate(_ZEROS)
    taken = [match.span(3) for match in _TIME_FIELD.finditer(zeroed) if _is_time_taken(match)]
    times = list(map(re.Match.span, _TIME.finditer(zeroed)))
    masked = cut(text, sorted(times + taken) if taken else times)
    # Many make a column of data, unless they are the ids of so many timed commands.
    most = max(_MAX_LABELLED, len(taken))
    for label in sorted(_LABEL_WORDS & said):
        spans = [match.span(1) for match in _LABELS[label].finditer(masked.lower())]
        masked = cut(masked, spans) if len(spans) <= most else masked
    aside = masked.startswith((b"[", b"(", b"<")) or masked.endswith((b"]", b")", b">"))
    return mask_meters(masked) if (aside and MARK in masked) or not METER_WORDS.isdisjoint(said) else masked


def _is_time_taken(field: re.Match[bytes]) -> bool:
    before = field.string[max(field.start() - 12, 0) : field.start()].rstrip(b" _-")
    return bool(field[1]) or before.endswith(_TAKEN) or (bool(field[2]) and before.endswith(_TAKEN_WITH_UNIT))


def mask_ids(text: bytes, addressed: bool) -> bytes:
    """Gives back `text` itself if it has no ids, or they are its content: there are many, or little else.

    `addressed` if the call had arguments, and so may be about something that it did not make or take.
    """
    uuids = [(match.start() - 8, match.end()) for match in islice(_UUID.finditer(text), _MAX_IDS + 1)]
    if len(uuids) > _MAX_IDS:
        return text
    spans = list(uuids)
    classes = text.translate(CLASSES)
    for match in islice(_MAYBE_ID.finditer(classes), 8 * _MAX_IDS):
        start, end = classes.rfind(b" ", 0, match.start()) + 1, match.end()
        whole = end - start <= _MAX_ID_CHARS and text[start - 1 : start] != b"." and _ID.fullmatch(text, start, end)
        if whole and not any(start < last and first < end for first, last in uuids):
            spans.append((start, end))
    if not spans or len(spans) > _MAX_IDS:
        return text
    if (beside := len(text) - sum(end - start for start, end in spans)) < _MIN_BESIDE_IDS:
        return text
    spans = [span for span in spans if not _PIECE_OF_WORK.search(text, max(span[0] - 16, 0), span[0])]
    if (
        beside < _SHORT_RECEIPT
        and NEWLINE not in text
        and (not addressed or b'"id"' in text)
        and not _BLOCK.search(text)
    ):
        spans = [span for span in spans if _is_incidental(text, *span)]
    return cut(text, sorted(spans))


def _is_incidental(text: bytes, start: int, end: int) -> bool:
    """In a few words, an id is what was taken or made, unless it is a time, an address, a reply's or an aside."""
    bracketed = not text.startswith((b"{", b"[")) and text.endswith((b")", b"]"))
    labelled = text.startswith(b"0x", start) or text.endswith(_REPLY_PREFIXES, 0, start)
    return bracketed or labelled or text[start:end].isdigit()
