"""Keeps a partition's ledger. Each entry of the log is counted once, however often the partition changes hands."""

from collections import deque
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.journal import Output
from halfhalt_processor import ledger
from halfhalt_processor.daemon.counting import Counter
from halfhalt_processor.daemon.keeper import Keeper
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.metrics import Metrics
from halfhalt_processor.daemon.streams import purge
from halfhalt_processor.ledger import HOUR, KEPT_FOR, LEDGER_VERSION, MINUTE, Head, Page, Row
from halfhalt_processor.stream_names import SNAPSHOTS
from halfhalt_protocol.log import Entry

_MAX_ROWS = 200
_MAX_WAITING = 500  # pages
_MAX_GAPS = 8
_MAX_BYTES = 16 * 1024 * 1024
_SHARE_OF_BUCKET = 64  # so the ledgers of all partitions leave three quarters of a capped bucket to the snapshots
_VOUCH_EVERY = 60.0  # seconds of the log's time


class _OpenPage:
    def __init__(self, seconds: int, start: int = 0, rows: Iterable[Row] = (), most: int = _MAX_ROWS) -> None:
        self.seconds, self.start, self._most = seconds, start, most
        self.rows: dict[tuple[str | None, str | None], Row] = {}
        for row in rows:
            self.add(row)

    def add(self, row: Row) -> None:
        key: tuple[str | None, str | None] = row.namespace, row.agent
        if key not in self.rows and len(self.rows) >= self._most:
            key = row.namespace, None
            if key not in self.rows and len(self.rows) >= 2 * self._most:
                key = None, None
        if key not in self.rows:
            self.rows[key] = Row(namespace=key[0], agent=key[1])
        self.rows[key].add(row)

    def page(self) -> Page:
        return Page(v=LEDGER_VERSION, start=self.start, seconds=self.seconds, rows=list(self.rows.values()))


class Bookkeeper(Keeper):
    before_snapshots = True

    def __init__(self, metrics: Metrics, link: Link, engine: BaseEngine) -> None:
        super().__init__(link, engine)
        self._metrics = metrics
        self._counter = Counter(engine.runs if isinstance(engine, Engine) else None)
        self._restored_at = self._began_at = engine.journal.now
        self._news: list[tuple[tuple[float, int], Row]] = []
        self._head = Head(v=LEDGER_VERSION)
        self._minute, self._hour = _OpenPage(MINUTE), _OpenPage(HOUR)
        self._closed: deque[Page] = deque()
        self._vouched_at = 0.0
        self._room: int | None = None

    def applied(self, entry: Entry, output: Output) -> None:
        journal = self._journal
        self._began_at = self._began_at or journal.now
        if output.touched or output.records:
            for row in self._counter.rows(output):
                self._news.append(((journal.now, journal.sequence), row))

    async def _load(self) -> None:
        head = await self._get(ledger.head_key(self._journal.partition), Head)
        if head is None or head.v != LEDGER_VERSION:
            self._head.gaps = [(0.0, self._began_at)]
            return
        self._head, self._vouched_at = head, head.through[0]
        if self._restored_at - head.through[0] > 2 * _VOUCH_EVERY:  # as when an earlier release has been the owner
            head.gaps.append((head.through[0], self._restored_at))
            if len(head.gaps) > _MAX_GAPS:
                head.gaps[:2] = [(0.0, head.gaps[1][1])]
        pages = {page.seconds: _OpenPage(page.seconds, page.start, page.rows) for page in head.pages}
        self._minute, self._hour = pages.get(MINUTE, self._minute), pages.get(HOUR, self._hour)

    def _settle(self) -> None:
        head, journal = self._head, self._journal
        for position, row in self._news:
            if position > head.through:
                self._turn_to(int(position[0]))
                self._minute.add(row)
                self._metrics.count(row)
                self._changed = True
        self._news.clear()
        head.through = max(head.through, (journal.now, journal.sequence))
        if journal.now - self._vouched_at > _VOUCH_EVERY:
            self._vouched_at, self._changed = journal.now, True

    def _turn_to(self, time: int) -> None:
        if time < self._minute.start + MINUTE:
            return
        for row in self._minute.rows.values():
            self._hour.add(row)
        self._minute = self._close(self._minute, time)
        if time >= self._hour.start + HOUR:
            self._hour = self._close(self._hour, time)

    def _close(self, page: _OpenPage, time: int) -> _OpenPage:
        if page.rows:
            self._closed.append(page.page())
        if len(self._closed) > _MAX_WAITING:
            lost = next((one for one in self._closed if one.seconds == MINUTE), self._closed[0])
            self._closed.remove(lost)
            self._note_gone(lost.seconds, lost.start + lost.seconds)
        return _OpenPage(page.seconds, time - time % page.seconds)

    def _note_gone(self, seconds: int, until: int) -> None:
        self._head.kept_from[seconds] = max(until, self._head.kept_from.get(seconds, 0))

    async def _store(self) -> None:
        """Write the pages, and then the head.

        A successor that finds an older head simply makes the same pages again.
        """
        head, partition, room = self._head, self._journal.partition, self._link.max_bytes
        while self._closed or self._overdue():
            for shelf in self._overdue():
                self._link.lease.check()
                await purge(self._link.js, SNAPSHOTS, ledger.page_key(partition, shelf))
                del head.shelves[shelf]
                self._note_gone(*_end_of(shelf))
            if self._closed:
                self._room = self._room or await self._read_room()
                page, shelf = self._closed[0], ledger.shelf_of(self._closed[0])
                data = msgspec.json.encode(_fitted(page, room))
                await self._put(ledger.page_key(partition, shelf, page.start), data, final=True)
                head.shelves[shelf] = head.shelves.get(shelf, 0) + len(data)
                if self._closed and self._closed[0] is page:
                    self._closed.popleft()
        room -= len(msgspec.json.encode(replace(head, pages=[])))
        head.pages = [_fitted(one.page(), room // 2) for one in (self._minute, self._hour)]
        await self._put(ledger.head_key(partition), msgspec.json.encode(head))

    async def _read_room(self) -> int:
        cap = (await self._link.look_at(ledger.STREAM)).config.max_bytes or 0
        return min(cap // _SHARE_OF_BUCKET, _MAX_BYTES) if cap > 0 else _MAX_BYTES

    def _overdue(self) -> list[str]:
        """The shelves that are too old, or else the one that must make room. Minutes go before hours."""
        ends = {shelf: _end_of(shelf) for shelf in self._head.shelves}
        old = [shelf for shelf, (seconds, end) in ends.items() if self._journal.now - end > KEPT_FOR[seconds]]
        crowded = self._room is not None and sum(self._head.shelves.values()) > self._room
        return old or ([min(ends, key=lambda shelf: ends[shelf])] if crowded else [])


def _end_of(shelf: str) -> tuple[int, int]:
    """The length of its pages, and when the last of them ends."""
    seconds, start = map(int, shelf.split("."))
    return seconds, start + ledger.shelf_seconds(seconds)


def _fitted(page: Page, most_bytes: int) -> Page:
    """Only the busiest agents keep rows of their own, if a message has no room for all."""
    most = len(page.rows)
    while most and len(msgspec.json.encode(page)) > most_bytes:
        most //= 2
        busiest = sorted(page.rows, key=lambda row: -row.counts.steps)
        page = _OpenPage(page.seconds, page.start, busiest, most).page()
    return page
