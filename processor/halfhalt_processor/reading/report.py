"""What halfhalt has seen and done in a period, from the ledger."""

import contextlib
import math
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import TypeVar

import msgspec
from msgspec import Struct
from nats.aio.client import Client

from halfhalt_detectors.respond.holdout import CONTROL, GUARDED
from halfhalt_processor import ledger
from halfhalt_processor.ledger import DAY, HOUR, KEPT_FOR, LEDGER_VERSION, MINUTE, Counts, Head, Page, Row, Sample
from halfhalt_processor.reading.comparison import Comparison, compare
from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.scan import Message, read_all, scan
from halfhalt_processor.roster import ALL_PARTITIONS

REPORT_VERSION = 1

T = TypeVar("T", Head, Page)

_MAX_BARS = 72
_BAR_SECONDS = (MINUTE, 5 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY)


class AgentReport(Struct, kw_only=True):
    namespace: str | None
    agent: str | None
    """None for the sum of those that had no room in the ledger."""
    counts: dict[str, float]
    """Every field of the ledger's `Counts`."""
    holdout: Comparison | None
    """Of the trees that have this agent at their root, if any was under a holdout."""


class Bar(Struct, kw_only=True):
    start: int
    counts: dict[str, float]


class Report(Struct, kw_only=True):
    """Fields are only added."""

    halfhalt_report: int
    asked_since: float
    since: float
    """Where the counts begin: at the whole minute or hour before `asked_since`, or where the ledger does."""
    until: float
    covered: bool
    """Whether all of the period that was asked for is counted."""
    gaps: list[tuple[float, float]]
    """The parts of it that are not, or not in full."""
    partitions_missing: list[str]
    """Those that no processor watches now, or that have no ledger. Their latest runs are not counted yet."""
    total: dict[str, float]
    agents: list[AgentReport]
    """The dearest first."""
    bar_seconds: int
    bars: list[Bar]
    """The total, over time."""
    namespaces: list[str]
    """All in the period, whichever was asked for."""


async def read_report(
    client: Client, period: float, processors: Processors, namespace: str | None = None, agent: str | None = None
) -> Report:
    """`agent` may be a pattern."""
    now = processors.now
    asked = max(now - period, 0.0)
    heads = dict(_decoded(await read_all(client, ledger.STREAM, ledger.subject_of(ledger.head_key())), Head))
    seconds = MINUTE if period <= KEPT_FOR[MINUTE] and _kept_from(heads, MINUTE) <= asked - asked % MINUTE else HOUR
    kept_from = _kept_from(heads, seconds)
    start = max(int(asked - asked % seconds), kept_from)
    gaps = _merged(
        [(0.0, kept_from), *(gap for head in heads.values() for gap in head.gaps)] if heads else [(0.0, now)]
    )
    since = max(start, gaps[0][1] if gaps and not gaps[0][0] else 0.0)

    def wanted(row: Row) -> bool:
        named = agent in (None, row.agent) or (row.agent is not None and fnmatchcase(row.agent, agent or ""))
        return named and namespace in (None, row.namespace)

    sums = _Sums(start, wanted)
    closed = set()
    pages = ledger.subject_of(ledger.page_key(shelf=f"{seconds}.*"))
    async for messages in scan(client, ledger.STREAM, pages, since=start):
        for partition, page in _decoded(messages, Page):
            closed.add((partition, page.start))
            sums.add(page.start, page.rows)
    for partition, head in heads.items():
        for page in head.pages:
            begins = page.start - page.start % seconds
            if page.seconds <= seconds and (partition, begins) not in closed:  # it may have closed since
                sums.add(begins, page.rows)

    bar_seconds, bars = sums.bars(seconds, since, now)
    missing = [(max(begin, asked), end) for begin, end in gaps if end > asked]
    absent = sorted({*processors.unowned, *(set(ALL_PARTITIONS) - heads.keys())})
    return Report(
        halfhalt_report=REPORT_VERSION,
        asked_since=asked,
        since=min(since, now),
        until=now,
        covered=not (missing or absent),
        gaps=missing,
        partitions_missing=absent,
        total=_listed(_sum(row.counts for row in sums.rows.values())),
        agents=[_agent_report(row) for row in sorted(sums.rows.values(), key=_order)],
        bar_seconds=bar_seconds,
        bars=bars,
        namespaces=sorted(sums.namespaces),
    )


class _Sums:
    def __init__(self, start: int, wanted: Callable[[Row], bool]) -> None:
        self._start, self._wanted = start, wanted
        self.rows: dict[tuple[str | None, str | None], Row] = {}
        self.namespaces: set[str] = set()
        self._by_time: dict[int, Counts] = {}

    def add(self, start: int, rows: list[Row]) -> None:
        for row in rows if start >= self._start else ():
            if row.namespace:
                self.namespaces.add(row.namespace)
            if self._wanted(row):
                key = row.namespace, row.agent
                if key not in self.rows:
                    self.rows[key] = Row(namespace=row.namespace, agent=row.agent)
                self.rows[key].add(row)
                self._by_time.setdefault(start, Counts()).add(row.counts)

    def bars(self, finest: int, since: float, until: float) -> tuple[int, list[Bar]]:
        first = min([since, *self._by_time])
        seconds = next((one for one in _BAR_SECONDS if one >= max(finest, (until - first) / _MAX_BARS)), DAY)
        bars = {number * seconds: Counts() for number in range(int(first // seconds), math.floor(until / seconds) + 1)}
        for start, counts in self._by_time.items():
            bars.setdefault(start - start % seconds, Counts()).add(counts)
        return seconds, [Bar(start=start, counts=_listed(counts)) for start, counts in sorted(bars.items())]


def _decoded(messages: list[Message], kind: type[T]) -> list[tuple[str, T]]:
    """Each with its partition."""
    found = []
    for message in messages:
        with contextlib.suppress(msgspec.DecodeError):  # a key that someone has deleted
            if (value := msgspec.json.decode(message.data, type=kind)).v == LEDGER_VERSION:
                found.append((message.subject.split(".")[3], value))
    return found


def _kept_from(heads: dict[str, Head], seconds: int) -> int:
    return max((head.kept_from.get(seconds, 0) for head in heads.values()), default=0)


def _merged(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for begin, end in sorted(spans):
        if merged and begin <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((begin, end))
    return merged


def _sum(every: Iterable[Counts]) -> Counts:
    total = Counts()
    for counts in every:
        total.add(counts)
    return total


def _listed(counts: Counts) -> dict[str, float]:
    """With the zeros, which a stored form leaves out."""
    return {name: round(value, 9) for name, value in msgspec.structs.asdict(counts).items()}


def _order(row: Row) -> tuple[bool, float, int, str, str]:
    return row.agent is None, -row.counts.cost, -row.counts.steps, row.namespace or "", row.agent or ""


def _agent_report(row: Row) -> AgentReport:
    groups = [row.groups.get(group, Sample()) for group in (GUARDED, CONTROL)]
    # Agents may have holdouts of different sizes, so their sum would compare unlike work.
    holdout = compare(*groups) if row.groups and row.agent is not None else None
    return AgentReport(namespace=row.namespace, agent=row.agent, counts=_listed(row.counts), holdout=holdout)
