"""The fleet's runs, in the order in which someone on call wants them."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace
from nats.aio.client import Client

from halfhalt_processor import summaries
from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.runs import LIVE_WITHIN, OPEN, decode_runs, is_unwatched
from halfhalt_processor.summaries import RunSummary
from halfhalt_processor.web.dashboard.queries import RunsQuery
from halfhalt_processor.web.dashboard.reach import Reach

MAX_ENDED = 10_000


class RunsPage(Struct, kw_only=True):
    now: float
    total: int
    """How many match."""
    counts: dict[str, int]
    """How many would match with each `status`."""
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
        self._cut_at = self._now = 0.0

    async def update(self, client: Client, processors: Processors) -> None:
        async for messages in self.reach.news(client, processors.now):
            for message in messages:
                for run in decode_runs([message]):
                    self._put(run, message.time)
            self._make_room()
        self._now = processors.now
        oldest = self._now - self.reach.period
        for kept in (self._open, self._ended):
            for key in [key for key, entry in kept.items() if entry.stored_at < oldest]:
                del kept[key]
        entries = [*self._ended.values()]
        for entry in self._open.values():
            if is_unwatched(entry.run, entry.stored_at, processors):
                entry = _entry(replace(entry.run, status="unknown"), entry.stored_at)
            entries.append(entry)
        self._ranked = sorted(entries, key=lambda entry: entry.rank)

    def page(self, query: RunsQuery) -> RunsPage:
        since, live_since = self._now - query.since, self._now - max(query.since, LIVE_WITHIN)
        entries = [
            entry
            for entry in self._ranked
            if entry.run.seen_at >= since or (entry.run.status in OPEN and entry.stored_at >= live_since)
        ]
        namespaces = sorted({entry.run.namespace for entry in entries})
        for word in query.words:
            entries = [entry for entry in entries if word in (entry.text or _index(entry))]
        runs = [entry.run for entry in entries]
        if query.namespace or query.agent:
            runs = [
                run for run in runs if query.namespace in (None, run.namespace) and query.agent in (None, run.agent)
            ]
        counts = Counter(run.status for run in runs)
        troubled = [run for run in runs if run.troubled and run.status in OPEN]
        if query.status:
            runs = troubled if query.status == "troubled" else [run for run in runs if run.status == query.status]
        return RunsPage(
            now=self._now,
            total=len(runs),
            counts={**counts, "troubled": len(troubled)},
            namespaces=namespaces,
            complete_since=self._cut_at if self._cut_at > since else None,
            runs=runs[query.offset : query.offset + query.limit],
        )

    def _put(self, run: RunSummary, stored_at: float) -> None:
        key = run.namespace, run.execution_id
        self._open.pop(key, None)
        self._ended.pop(key, None)
        (self._open if run.status in OPEN else self._ended)[key] = _entry(run, stored_at)

    def _make_room(self) -> None:
        if (extra := len(self._ended) - MAX_ENDED) > 0:
            for key in sorted(self._ended, key=lambda key: self._ended[key].run.seen_at)[:extra]:
                self._cut_at = max(self._cut_at, self._ended.pop(key).run.seen_at)


def _entry(run: RunSummary, stored_at: float) -> _Entry:
    """An open run's place depends on its start, so that rows stay still while they are read."""
    if run.status not in OPEN:
        return _Entry(run, stored_at, (4, -run.seen_at))
    running = run.status == "running"
    group = (0 if running else 1) if run.troubled else (2 if running else 3)
    return _Entry(run, stored_at, (group, -run.started_at))


def _index(entry: _Entry) -> str:
    run, finding = entry.run, entry.run.last_finding
    parts = [run.agent, run.doing, run.waiting, *(getattr(run, name) for name in summaries.INDEXES)]
    parts += [f"{name}={value}" for name, value in (run.labels or {}).items()]
    parts += [finding.detector, finding.kind, finding.message] if finding else []
    entry.text = "\n".join(filter(None, parts)).casefold()
    return entry.text
