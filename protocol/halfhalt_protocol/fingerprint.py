"""Fingerprints: all that detectors know of a piece of content."""

import re
from typing import Any
from zlib import crc32

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from halfhalt_protocol import faults, masking, sketch
from halfhalt_protocol.arguments import sort_arguments
from halfhalt_protocol.masking import render
from halfhalt_protocol.snapshot import Snapshot

_SHORT = 400
_MAX_CAUSE = 1000
_MAX_IDS = 4
_LONG_LISTING = 10
_MIN_FRAME_TEXT = 8
_PENDING = frozenset(
    b"running pending queued progress processing waiting starting building deploying provisioning creating "
    b"initializing scheduled still yet".split()
)
_ADVANCING = frozenset(b"remaining remain left processed completed done percent passed".split())
_PROSE = re.compile(rb"(?:[^\W\d]+,? ){3}|[\x80-\xff]{12}")
_WITH_DIGIT = re.compile(rb"(?<![0-9A-Za-z])[A-Za-z]*+[0-9][0-9A-Za-z]*")


class Fingerprint(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Hashes have 53 bits, so that they survive any JSON reader. One that is 0 does not apply."""

    exact: int = 0
    masked: int = 0
    """With run-time noise left out."""
    size: int = 0
    """In bytes; 0 for content that is blank."""
    partial: bool = False
    fault: str | None = None
    """If it reads as an error: transient, rate_limit, quota, auth, permanent or unknown."""
    preview: str = ""

    outline: int = 0
    """Without the numbers that may be counters: all in an error or a short task, else those in a header or trailer."""
    form: int = 0
    """Of a short result or task: what is left without its numbers and ids."""
    ids: list[int] = []
    """The numbers and ids of a short result or task, which show a call that feeds on the one before."""

    intent: str | None = None
    """Of arguments with a command: search, read, write, wait or run."""
    target: int = 0
    """Of arguments that choose a window, such as a range of lines: the rest of them."""
    query: int = 0
    """Of arguments that ask something: the question alone, without its numbers."""
    labels: int = 0
    """Of arguments: those left out of `masked` that may yet be the point of the call, such as a request id."""

    gist: int = 0
    """Of a result: what it says in any order, without what it quotes of the arguments. For an error, the cause."""
    lines: bytes = b""
    """Of a result with several lines: a sample of their hashes, two bytes each."""
    pending: bool = False
    """Of a result: it says that something is still under way."""


def fingerprint_input(content: Snapshot) -> Fingerprint:
    """Of a call's arguments, or a prompt."""
    args = sort_arguments(content.value)
    text = render(args.kept)
    masked = _hash(text)
    fingerprint = Fingerprint(
        exact=masked if args.kept == content.value else _hash(render(content.value)),
        masked=masked,
        size=len(text),
        partial=content.partial,
        intent=args.intent,
        target=0 if args.target is None else _hash(render(args.target)),
        query=0 if args.query is None else _hash(masking.without_numbers(render(args.query))),
        labels=_hash(render(args.labels)) if args.labels else 0,
    )
    if args.intent is None and len(text) <= _MAX_CAUSE and _PROSE.search(text):
        fingerprint.form = _hash(_WITH_DIGIT.sub(b"0", text))
        fingerprint.ids = _ids(text)
    return fingerprint


def fingerprint_output(
    content: Snapshot,
    args: Snapshot | None = None,
    *,
    failed: bool = False,
    error_type: str | None = None,
    status_code: int | None = None,
) -> Fingerprint:
    """Of a result, a reply or an error."""
    raw = render(content.value)
    text = masking.tidy(raw)
    edges = masking.edges(text)
    said = set(masking.words(edges))
    masked = masking.mask_noise(text, said)
    asked = args.value if args else None
    fingerprint = Fingerprint(
        exact=_hash(raw),
        masked=_hash(masked),
        size=len(text),
        partial=content.partial,
        pending=len(text) <= _MAX_CAUSE and not _PENDING.isdisjoint(said),
    )
    if failed or faults.reads_as_error(text, said):
        fingerprint.fault = faults.classify(edges, error_type, status_code)
        _describe_error(fingerprint, masked, asked, f"{error_type} {status_code} ".encode("utf-8", "replace"))
    else:
        _describe_result(fingerprint, masked, asked, said)
        if len(text) <= _SHORT and (ids := _ids(text)):
            fingerprint.ids, fingerprint.form = ids, _hash(_WITH_DIGIT.sub(b"0", text))
    return fingerprint


def _describe_error(fingerprint: Fingerprint, masked: bytes, asked: Any, kind: bytes) -> None:
    fingerprint.outline = _hash(kind + masked.translate(None, masking.DIGITS))
    if len(masked) > 2 * _MAX_CAUSE:
        masked = masked[:_MAX_CAUSE] + masked[-_MAX_CAUSE:]
    cause = sketch.cause_of(sketch.without_echoes(masked, asked), render(asked)[: 2 * _MAX_CAUSE])
    fingerprint.gist = _hash(kind + cause) if cause else fingerprint.outline


def _describe_result(fingerprint: Fingerprint, masked: bytes, asked: Any, said: set[bytes]) -> None:
    head, body, tail = masking.split_frame(masked)
    outline = _without_counters(head) + body + _without_counters(tail)
    if outline != masked and not fingerprint.pending and _ADVANCING.isdisjoint(said) and b"%" not in head + tail:
        fingerprint.outline = _hash(outline)
    if masked.count(b"\n") >= _LONG_LISTING:
        masked = body  # its header or trailer may say which part of the whole it is
    elif head or tail:
        masked = outline
    lines = sketch.line_hashes(sketch.without_echoes(masked, asked))
    fingerprint.gist = sum(lines) + 1
    if len(lines) > 1:
        fingerprint.lines = sketch.pack_sketch(lines)


def _without_counters(frame: bytes) -> bytes:
    """A line that is little but numbers is data."""
    plain = masking.without_numbers(frame)
    return plain if len(b"".join(masking.words(plain))) >= _MIN_FRAME_TEXT else frame


def _ids(text: bytes) -> list[int]:
    found = _WITH_DIGIT.findall(text)
    return [crc32(token) & 0xFFFF for token in found] if len(found) <= _MAX_IDS else []


def _hash(data: bytes) -> int:
    return xxh3_64_intdigest(data) >> 11
