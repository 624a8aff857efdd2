"""Fingerprints: all that detectors know of a piece of content."""

import re
from typing import Any
from zlib import crc32

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from halfhalt_protocol import faults, frame, sketch
from halfhalt_protocol.arguments import sort_arguments
from halfhalt_protocol.masking import mask_ids, mask_noise
from halfhalt_protocol.snapshot import Snapshot
from halfhalt_protocol.text import NUMBER, edges, render, tidy, without_numbers, words

_SHORT = 400  # bytes
_MAX_TASK = 1000
_MAX_CAUSE = 2000
_MAX_IDS = 6
_LONG_LISTING = 10  # lines
_PENDING = frozenset(
    b"running pending queued progress processing waiting starting building deploying provisioning creating "
    b"initializing scheduled still yet".split()
)
_NOTHING = frozenset(b"no not none nothing null empty".split())
_SENTENCE = re.compile(rb" [A-Za-z\x80-\xff]{1,30},? [A-Za-z\x80-\xff]")


class Fingerprint(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Hashes have 53 bits, so that they survive any JSON reader. One that is 0 does not apply."""

    exact: int = 0
    masked: int = 0
    """With run-time noise left out. Equal to `exact` if there is none."""
    size: int = 0
    """In bytes; 0 for content that is blank."""
    partial: bool = False
    fault: str | None = None
    """If it reads as an error: transient, rate_limit, quota, auth, permanent or unknown."""
    preview: str = ""

    outline: int = 0
    """Without the numbers that may be counters: all of an error, and those of a header or trailer."""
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
    says: str | None = None
    """Of a short result: pending, if something is still under way; or nothing, if nothing was found."""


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
        query=0 if args.query is None else _hash(without_numbers(render(args.query).replace(b"-", b""))),
        labels=_hash(render(args.labels)) if args.labels else 0,
    )
    if args.intent is None and len(text) <= _MAX_TASK and _SENTENCE.search(text):
        _describe_form(fingerprint, text)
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
    text = tidy(render(content.value))
    said = set(words(edges(text)))
    with_ids = mask_noise(text, said)
    masked = with_ids if (without_ids := mask_ids(text)) is text else mask_noise(without_ids, said)
    fingerprint = Fingerprint(exact=_hash(text), masked=_hash(masked), size=len(text), partial=content.partial)
    if len(text) <= _SHORT:
        found_nothing = not said or not _NOTHING.isdisjoint(said) or b"[]" in text or b"0 " in text[:3]
        fingerprint.says = "pending" if not _PENDING.isdisjoint(said) else "nothing" if found_nothing else None
    asked = args.value if args else None
    if failed or faults.reads_as_error(text, said):
        fingerprint.fault = faults.classify(edges(text), error_type, status_code)
        _describe_error(fingerprint, masked, asked, f"{error_type} {status_code} ".encode("utf-8", "replace"))
        return fingerprint

    parts = frame.split_frame(masked)
    outline = masked if fingerprint.says == "pending" else frame.without_counters(masked, parts, said)
    if outline != masked:
        fingerprint.outline = _hash(outline)
    if len(text) <= _SHORT and asked:
        _describe_form(fingerprint, text)
    # Ids stay in: between different calls, they are what tells one answer from another.
    _describe_lines(fingerprint, with_ids, parts if with_ids is masked else frame.split_frame(with_ids), asked, said)
    return fingerprint


def _describe_error(fingerprint: Fingerprint, masked: bytes, asked: Any, kind: bytes) -> None:
    fingerprint.outline = _hash(kind + masked.translate(None, b"0123456789"))
    if len(masked) > _MAX_CAUSE:
        masked = masked[: _MAX_CAUSE // 2] + masked[-_MAX_CAUSE // 2 :]
    if len(masked) > _SHORT:
        masked = faults.headlines(masked)
    cause = sketch.cause_of(sketch.without_echoes(masked, asked), render(asked)[:_MAX_CAUSE])
    fingerprint.gist = _hash(kind + cause) if cause else fingerprint.outline


def _describe_lines(fingerprint: Fingerprint, text: bytes, parts: frame.Parts, asked: Any, said: set[bytes]) -> None:
    breaks = text.count(b"\n")
    if breaks >= _LONG_LISTING:
        text = parts[1]  # the frame may say which part of the whole this is
    else:
        text = sketch.without_echoes(frame.without_counters(text, parts, said) if breaks > 1 else text, asked)
    lines = sketch.line_hashes(text, said)
    fingerprint.gist = sum(lines) + 1
    if len(lines) > 1:
        fingerprint.lines = sketch.pack_sketch(lines)


def _describe_form(fingerprint: Fingerprint, text: bytes) -> None:
    ids = NUMBER.findall(text)
    fingerprint.form = _hash(NUMBER.sub(b"0", text) if ids else text)
    if len(ids) <= _MAX_IDS:
        fingerprint.ids = [crc32(id) & 0xFFFF for id in ids]


def _hash(data: bytes) -> int:
    return xxh3_64_intdigest(data) >> 11
