"""The fleet's runs, in the order in which someone on call wants them."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import astuple, replace
from nats.aio.client import Client

from halfhalt_processor import summaries
from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.runs import LIVE_WITHIN, OPEN, decode_runs, filters_of, is_unwatched, text_of, tops_of
from halfhalt_processor.reading.touch import mark_pausing
from halfhalt_processor.summaries import CommandInForce, RunSummary
from halfhalt_processor.web.dashboard.queries import RunsQuery
from halfhalt_processor.web.dashboard.reach import Reach

MAX_ENDED = 10_000


class RunsPage(Struct, kw_only=True):
    now: float
    total: int
    """How many match."""
    counts: dict[str, int]
    """How many would match with each `status`."""
    states: dict[str, int] = {}
    """The same for paused and the like, each of which is a part of a status."""
    overall: dict[str, int] = {}
    """The counts of open runs in the namespace, whatever else is asked."""
    namespaces: list[str]
    complete_since: float | None
    """Set if runs that ended before this time were left out, for lack of room."""
    runs: list[RunSummary]


class _Entry(Struct, gc=False):  # the collector's pauses are the daemon's too
    run: RunSummary
    stored_at: float
    rank: tuple[int, float]
    text: str = ""


class RunTable:
    def __init__(self) -> None:
        self.reach = Reach(summaries.STREAM, summaries.runs_filter(), LIVE_WITHIN)
        self._open: dict[tuple[str, str], _Entry] = {}
        self._ended: dict[tuple[str, str], _Entry] = {}
        self._ranked: list[_Entry] = []
        self._matches: dict[tuple[object, ...], RunsPage] = {}
        self._cut_at = self._now = 0.0

    async def update(self, client: Client, processors: Processors, commands: Iterable[CommandInForce] = ()) -> None:
        async for messages in self.reach.newest_first(client, processors.now, lambda: self._cut_at > 0):
            for message in messages:
                for run in decode_runs([message]):
                    self._put(run, message.time)
            self._make_room()
        self._now = processors.now
        oldest = self._now - self.reach.period
        for kept in (self._open, self._ended):
            for key in [key for key, entry in kept.items() if entry.stored_at < oldest]:
                del kept[key]
        mark_pausing({key: entry.run for key, entry in self._open.items()}, commands)
        entries = [*self._ended.values()]
        for entry in self._open.values():
            if is_unwatched(entry.run, entry.stored_at, processors):
                entry = _entry(replace(entry.run, status="unknown"), entry.stored_at)
            entries.append(entry)
        self._ranked, self._matches = sorted(entries, key=attrgetter("rank")), {}

    @property
    def runs(self) -> list[RunSummary]:
        return [entry.run for entry in self._ranked]

    def page(self, query: RunsQuery) -> RunsPage:
        key = astuple(replace(query, offset=0, limit=1))  # viewers of one table differ only in those
        whole = self._matches[key] = self._matches.get(key) or self._match(query)
        return replace(whole, runs=whole.runs[query.offset : query.offset + query.limit])

    def _match(self, query: RunsQuery) -> RunsPage:
        since, live_since = self._now - query.since, self._now - max(query.since, LIVE_WITHIN)
        entries = [
            entry
            for entry in self._ranked
            if entry.run.seen_at >= since or (entry.run.status in OPEN and entry.stored_at >= live_since)
        ]
        namespaces = sorted({entry.run.namespace for entry in entries})
        overall = _count(
            entry.run
            for entry in entries
            if entry.run.status in OPEN and query.namespace in (None, entry.run.namespace)
        )
        for word in query.words:
            entries = [entry for entry in entries if word in (entry.text or _index(entry))]
        runs = [entry.run for entry in entries]
        if query.namespace or query.agent:
            runs = [
                run for run in runs if query.namespace in (None, run.namespace) and query.agent in (None, run.agent)
            ]
        counts = _count(runs)
        states = Counter([state for run in runs for state in filters_of(run) if state != run.status])
        if query.status == "troubled":
            runs = [run for run in runs if _is_troubled(run)]
        elif query.status:
            runs = [run for run in runs if query.status in filters_of(run)]
        return RunsPage(
            now=self._now,
            total=len(runs),
            counts=counts,
            states=states,
            overall=overall,
            namespaces=namespaces,
            complete_since=self._cut_at if self._cut_at > since else None,
            runs=sorted(runs, key=self._size(query.sort), reverse=True) if query.sort else runs,
        )

    def _size(self, measure: str) -> Callable[[RunSummary], float]:
        if measure == "time":
            return lambda run: (self._now if run.status in OPEN else run.seen_at) - run.started_at
        return attrgetter(measure)

    def _put(self, run: RunSummary, stored_at: float) -> None:
        key = run.namespace, run.execution_id
        known = self._open.get(key) or self._ended.get(key)
        if known and known.stored_at > stored_at:
            return
        self._open.pop(key, None)
        self._ended.pop(key, None)
        (self._open if run.status in OPEN else self._ended)[key] = _entry(run, stored_at)

    def _make_room(self) -> None:
        if (extra := len(self._ended) - MAX_ENDED) > 0:
            for key in sorted(self._ended, key=lambda key: self._ended[key].run.seen_at)[:extra]:
                self._cut_at = max(self._cut_at, self._ended.pop(key).run.seen_at)


def page_of_trees(runs: list[RunSummary], query: RunsQuery, processors: Processors) -> RunsPage:
    """Of `runs`, the topmost in each tree, newest first."""
    runs = tops_of(runs)
    return RunsPage(
        now=processors.now,
        total=len(runs),
        counts=_count(runs),
        namespaces=sorted({run.namespace for run in runs}),
        complete_since=None,
        runs=runs[query.offset : query.offset + query.limit],
    )


def _is_troubled(run: RunSummary) -> bool:
    return run.troubled and run.status in OPEN


def _count(runs: Iterable[RunSummary]) -> dict[str, int]:
    runs = list(runs)
    return {**Counter([run.status for run in runs]), "troubled": sum(map(_is_troubled, runs))}


def _entry(run: RunSummary, stored_at: float) -> _Entry:
    """An open run's place depends on its start, so that rows stay still while they are read."""
    if run.status not in OPEN:
        return _Entry(run, stored_at, (4, -run.seen_at))
    running = run.status == "running"
    group = (0 if running else 1) if run.troubled or run.stopping else (2 if running else 3)
    return _Entry(run, stored_at, (group, -run.started_at))


def _index(entry: _Entry) -> str:
    entry.text = text_of(entry.run)
    return entry.text
