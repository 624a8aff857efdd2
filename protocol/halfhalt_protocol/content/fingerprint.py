"""Makes the fingerprints of arguments, results and errors."""

import re
from typing import Any

from xxhash import xxh3_64_intdigest

from halfhalt_protocol.content import faults, frame, sketch
from halfhalt_protocol.content.arguments import asks, pages, sort_arguments
from halfhalt_protocol.content.copy import Copy
from halfhalt_protocol.content.meters import advances, without_meters
from halfhalt_protocol.content.noise import mask_ids, mask_noise
from halfhalt_protocol.content.numbers import form_of, has_numbers, ids_in, without_numbers
from halfhalt_protocol.content.reply import Reply
from halfhalt_protocol.content.text import MARK, Vocabulary, edges, render, tidy, words
from halfhalt_protocol.content.timeouts import timeout_in
from halfhalt_protocol.events import Fingerprint

_SHORT = 400  # bytes
_MAX_FORM = 4000
_MAX_CAUSE = 2000
_LONG_LISTING = 10  # lines
_MANY_MARKS = 4
_MIN_VARIETY = 4  # lines for each distinct one
_PENDING = Vocabulary(
    "running pending queued progress inprogress processing waiting awaiting starting building deploying "
    "provisioning creating "
    "initializing scheduled still yet läuft ausstehend bearbeitung cours attente pendiente procesando pendente "
    "andamento corso",
    anywhere="处理中 进行中 运行中 等待 処理中 実行中 待機 처리중 ыполняется жидани",
)
_NOTHING = Vocabulary(
    "no not none nothing null empty zero kein keine nichts aucun aucune rien sin ningún nada nenhum nessun geen brak",
    anywhere="没有 未找到 无结果 ありません 見つかり 없 ичего айдено",
)
_NO_HITS = re.compile(rb"\[\]|(?<![\w.,])0 [a-z]|(?:total|count|hits)\W{1,3}0(?![\d.])")
_ALREADY = frozenset(b"already duplicate bereits".split())
_TALLY = re.compile(rb"[0-9]{1,9} (?:tests? )?(?:errors?|failed|failing|failures?|problems?|issues?|violations?)\b")
_SENTENCE = re.compile(rb" [A-Za-z\x80-\xff]{1,30},? [A-Za-z\x80-\xff]")


def fingerprint_input(content: Copy) -> Fingerprint:
    """Of a call's arguments, or a prompt."""
    args = sort_arguments(content.value)
    text = render(args.kept)
    # A block names arguments by this hash, and must not catch others that only look the same as far as was seen.
    masked = hash_of(text + b"\0" if content.partial else text)
    fingerprint = Fingerprint(
        exact=masked if args.kept == content.value else hash_of(render(content.value)),
        masked=masked,
        size=len(text),
        partial=content.partial,
        intent=args.intent,
        target=0 if args.target is None else hash_of(render(args.target)),
        query=0 if args.query is None else hash_of(without_numbers(render(args.query).replace(b"-", b""))),
        labels=hash_of(render(args.labels)) if args.labels else 0,
        delays=args.delays,
        timeout=timeout_in(content.value),
    )
    if (outline := without_numbers(text)) != text:
        fingerprint.outline, fingerprint.ids = hash_of(outline), ids_in(text[:_MAX_FORM]) or []
    if args.intent is None and len(text) <= _SHORT and _SENTENCE.search(text):
        fingerprint.lines = sketch.of_words(text)
    return _with_mark(fingerprint, content)


def fingerprint_reply(content: Reply) -> Fingerprint:
    """Of what the model said. It has no run-time noise, and is no error whatever it says."""
    text = tidy(render(content.value))
    fingerprint = Fingerprint(
        exact=(exact := hash_of(text)),
        masked=exact,
        size=len(text),
        partial=content.partial,
        repeating=content.repeating,
    )
    if (outline := text.translate(None, b"0123456789")) != text:
        fingerprint.outline = hash_of(outline)
    if len(text) <= _SHORT // 2 and _SENTENCE.search(text):
        fingerprint.lines = sketch.of_words(text)
    return _with_mark(fingerprint, content)


def fingerprint_output(
    content: Copy,
    args: Copy | None = None,
    *,
    tool_name: str = "",
    failed: bool = False,
    error_type: str | None = None,
    status_code: int | None = None,
    retry_after: float | None = None,
) -> Fingerprint:
    """Of a result or an error."""
    text = tidy(render(content.value))
    asked = args.value if args else None
    said = set(words(edges(text)))
    with_ids = mask_noise(text, said)
    masked = with_ids if (without_ids := mask_ids(text, bool(asked))) is text else mask_noise(without_ids, said)
    fingerprint = Fingerprint(exact=hash_of(text), masked=hash_of(masked), size=len(text), partial=content.partial)
    if len(text) <= _SHORT:
        fingerprint.says = _says(text, said)
    if failed or faults.reads_as_error(text, said):
        fingerprint.fault = faults.classify(edges(text), error_type, status_code, retry_after)
        kind = f"{error_type} {status_code} ".encode("utf-8", "replace")
        _describe_error(fingerprint, masked, asked, tool_name, kind)
        return _with_mark(fingerprint, content, failed)

    outline = unmetered = without_meters(masked)
    if fingerprint.says != "pending":
        outline = frame.without_counters(outline, frame.split_frame(outline))
    if outline != masked:
        fingerprint.outline = hash_of(outline)
    if len(text) <= _MAX_FORM and asked:
        fingerprint.ids = (ids := ids_in(text)) or []
        if fingerprint.says == "nothing" or not advances(text, said):
            fingerprint.form = hash_of(form_of(masked, has_many=ids is None))
    # Ids stay in: between different calls, they are what tells one answer from another.
    marks = (marks := with_ids.count(MARK)) and marks - text.count(b"\n") // 2
    is_search = asks(asked)
    if marks > _MANY_MARKS or (marks > 1 and pages(asked)):
        with_ids = text  # so do the times of a log, and whatever fills a page
    elif fingerprint.says == "nothing" or (is_search and sketch.is_list(text)):
        with_ids = unmetered if with_ids is masked else without_meters(with_ids)
    _describe_lines(fingerprint, with_ids, asked, said, is_search)
    return _with_mark(fingerprint, content)


def _with_mark(fingerprint: Fingerprint, content: Copy, failed: bool = False) -> Fingerprint:
    """Tell apart contents that read alike, and differ in what their copies do not show."""
    if content.error_mark == content.mark == 0:
        return fingerprint
    error_mark = 0 if failed else content.error_mark
    fingerprint.partial |= error_mark is None
    if mark := (content.mark or error_mark or 0) >> 11:
        for field in ("exact", "masked", "outline", "form", "target", "gist"):
            if known := getattr(fingerprint, field):
                setattr(fingerprint, field, known ^ mark)
        fingerprint.lines = sketch.marked(fingerprint.lines, mark)
    return fingerprint


def _says(text: bytes, said: set[bytes]) -> str | None:
    if _PENDING.found_in(text, said):
        return "pending"
    if not _ALREADY.isdisjoint(said):
        return "already"
    blank = not said and not has_numbers(text)
    return "nothing" if blank or _NOTHING.found_in(text, said) or _NO_HITS.search(text) else None


def _describe_error(fingerprint: Fingerprint, masked: bytes, asked: Any, tool_name: str, kind: bytes) -> None:
    kind += b"".join(_TALLY.findall(edges(masked)))  # fewer failures than before are news
    fingerprint.outline = hash_of(kind + masked.translate(None, b"0123456789"))
    if len(masked) > _MAX_CAUSE:
        masked = masked[: _MAX_CAUSE // 2] + masked[-_MAX_CAUSE // 2 :]
    if len(masked) > _SHORT:
        masked = faults.headlines(masked)
    given = render(asked)[:_MAX_CAUSE] + b" " + render(tool_name)
    cause = sketch.cause_of(sketch.without_echoes(masked, asked), given)
    fingerprint.gist = hash_of(kind + cause) if cause else fingerprint.outline


def _describe_lines(fingerprint: Fingerprint, text: bytes, asked: Any, said: set[bytes], ranked: bool) -> None:
    breaks = text.count(b"\n")
    if breaks >= _LONG_LISTING:
        text = frame.split_frame(text)[1]  # the frame may say which part of the whole this is
    else:
        text = frame.without_counters(text, frame.split_frame(text)) if breaks > 1 else text
        text = sketch.without_echoes(text, asked)
    lines = sketch.line_hashes(text, said, ranked)
    if len(lines) * _MIN_VARIETY < breaks:  # a few values over and over: their order is the content
        fingerprint.gist = hash_of(text)
        return
    fingerprint.gist = sum(lines) + 1
    if len(lines) > 1:
        fingerprint.lines = sketch.pack_sketch(lines)


def hash_of(data: bytes) -> int:
    return xxh3_64_intdigest(data) >> 11
