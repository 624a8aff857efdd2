"""Tells a number that meters the run, such as calls used, from one that shows the work advancing.

The words of the clause around the number decide. Where they are of a language that is not listed here, `frame` goes by
the number's place instead.
"""

# ruff: noqa: RUF001

import re
from collections.abc import Iterable
from string import ascii_lowercase, ascii_uppercase, digits

from halfhalt_protocol.content.text import MARK, Vocabulary, spaced_words, words

_WHOLE = 1200  # bytes; of a longer text, only the ends are looked at
_END = 300
_MAX_CLAUSE = 120
_MAX_USES = 2
_MIN_OTHER_LETTERS = 4

_METERS = Vocabulary(
    "request req call invocation attempt turn iteration token credit budget quota limit ratelimit usage seq sequence "
    "counter trace span session served etag nonce signature sig ref chunk pid age uptime elapsed duration latency ms "
    "time timestamp search query cf tmp seed cache hop steps actions context contexte contexto kontext "
    "anfrage aufruf aufrufe versuch guthaben kontingent dauer zeit uhr requête appel tentative crédit "
    "durée heure solicitud solicitudes petición llamada intento crédito presupuesto cuota duración hora chamada "
    "requisição tentativa orçamento richiesta chiamata chiamate crediti verzoek aanroep zapytanie budżet istek bütçe",
    anywhere="请求 调用 额度 配额 预算 耗时 时间 リクエスト 呼び出し 予算 時間 時刻 요청 호출 예산 시간 "
    "令牌 トークン 토큰 апрос ызов юджет опытк ремя окен बजट ميزانية",
    endings="s id count number ms time remaining used left at",
)
_ADVANCING = Vocabulary(
    "progress percent processed completed done passed failed imported exported migrated deleted uploaded downloaded "
    "copied indexed rows records items epoch batch page slide stage fortschritt verarbeitet gelöscht zeile "
    "zeilen übrig progression traités lignes "
    "progreso procesados filas progresso processados elaborati",
    anywhere="进度 已处理 已完成 進捗 処理済 진행 рогресс бработано",
)
_REMAINING = frozenset(b"remaining remain left".split())
_CLAUSE_ENDS = bytes(10 if b in b"\n,;|(){}[]<>" else b for b in range(256))
_ASCII_ENDS = (b". ", b" - ")
_OTHER_ENDS = (*_ASCII_ENDS, *map(str.encode, "。，、·—"))
_SHAPES = bytes.maketrans((digits + ascii_lowercase + ascii_uppercase).encode(), b"0" * 10 + b"a" * 26 + b"A" * 26)
_ZERO = ord("0")
_DECIMAL_COMMA = re.compile(rb",(?<=[0-9],)(?=[0-9])")
_AFTER_FIGURE = re.compile(rb": (?:%b)" % b"|".join(rb"(?<=[0-9][a-f]{%d}: )" % n for n in range(7)))
# A run of characters that is no plain word: it has a digit, or a capital after its start.
_VALUE = re.compile(rb"(?<![\w+/.-])(?=[\w+/.-]*?(?:[0-9]|[a-z][A-Z]\w*?[a-z][A-Z]|[A-Z]{2}[a-z]))[\w+/.-]++=*")


def advances(text: bytes, said: Iterable[bytes]) -> bool:
    """Whether it speaks of work done."""
    return bool(_ADVANCING.found_in(text, said))


def may_advance(text: bytes, said: Iterable[bytes]) -> bool:
    """Whether it speaks of a share or a rest, which may be of the work or of a budget."""
    return b"%" in text or not _REMAINING.isdisjoint(said)


def without_meters(text: bytes) -> bytes:
    """Gives back `text` itself if it has no meters, or nothing else."""
    if len(text) > _WHOLE:
        return b"".join((_mask(text[:_END], whole=False), text[_END:-_END], _mask(text[-_END:], whole=False)))
    return _mask(text, whole=True)


def _mask(text: bytes, whole: bool) -> bytes:
    shapes = text.translate(_SHAPES)
    if not _may_have_value(shapes):
        return text
    spaced = spaced_words(text)
    found = _METERS.found_in(text, spaced.split())
    if not found:
        return text
    parts, position, rest = [], 0, b""
    for start, end in _clauses_with(found, text, b" %b " % spaced):
        if not _may_have_value(shapes[start:end]):
            continue
        clause = text[start:end]
        plain = _VALUE.sub(MARK, clause)
        if plain != clause and not advances(clause, words(clause)):
            parts += [text[position:start], plain]
            rest += text[position:start]
            position = end
    if not parts or (whole and sum(map(len, words(rest + text[position:]))) < _MIN_OTHER_LETTERS):
        return text
    return b"".join((*parts, text[position:]))


def _may_have_value(shapes: bytes) -> bool:
    """Much quicker than `_VALUE`."""
    return _ZERO in shapes or shapes.find(b"aA") >= 0 or shapes.find(b"AAa") >= 0


def _clauses_with(found: list[bytes], text: bytes, spaced: bytes) -> list[tuple[int, int]]:
    marked = _AFTER_FIGURE.sub(b"\n\n", _DECIMAL_COMMA.sub(b".", text)).translate(_CLAUSE_ENDS)
    for end_mark in _ASCII_ENDS if text.isascii() else _OTHER_ENDS:
        marked = marked.replace(end_mark, b"\n" * len(end_mark))
    spans = set()
    for word in found:
        sought, shift = (b" %b " % word, 0) if word.isascii() else (word, 1)
        if spaced.count(sought) > _MAX_USES:  # a column of data
            continue
        for place in {spaced.find(sought) - shift, spaced.rfind(sought) - shift}:
            start, end = marked.rfind(b"\n", 0, place) + 1, marked.find(b"\n", place)
            spans.add((start, len(text) if end < 0 else end))
    return sorted(span for span in spans if span[1] - span[0] <= _MAX_CLAUSE)
