"""One tree's history, from its own subject and the audit trail."""

import asyncio
import contextlib
import math
import sys

from msgspec import Struct
from nats.aio.client import Client

from halfhalt_processor import summaries
from halfhalt_processor.blind_spots import describe_all
from halfhalt_processor.reading.audit import Trail, join, read_orders, read_records
from halfhalt_processor.reading.lanes import Lane, lanes_of
from halfhalt_processor.reading.processors import Processors, read_processors
from halfhalt_processor.reading.rows import Row, during, fold, mentions, shorten, with_gaps
from halfhalt_processor.reading.runs import OPEN, find_runs
from halfhalt_processor.reading.scan import Message, scan
from halfhalt_processor.reading.status import Status
from halfhalt_processor.reading.touch import Run, Touch, covers, mark_pausing
from halfhalt_processor.reading.tree_log import read_tree_log
from halfhalt_processor.stream_names import EVENTS
from halfhalt_processor.summaries import RunSummary
from halfhalt_protocol import subjects

MAX_ROWS = 400
MAX_LANES = 200
MAX_FAILURES = 2000
_FEWEST_ROWS = 10
_HELD_BY_ORDERS_OF = 86400.0  # how long before a run that had to wait its order may have been given


class Paging(Struct, kw_only=True):
    """Which rows of one execution are asked for, with none left out between them."""

    offset: int = 0
    limit: int = 100
    words: list[str] = []
    """In lower case. A row must mention them all."""
    failed: bool = False


class RowsPage(Struct, kw_only=True):
    total: int
    """How many rows match."""
    rows: list[Row]


class Timeline(Struct, kw_only=True):
    namespace: str
    root_execution_id: str
    now: float
    started_at: float
    ended_at: float | None
    """None while any execution is open."""
    watched: bool
    """Whether a live processor reads this tree."""
    executions: list[Lane]
    """Depth first."""
    executions_left_out: int
    messages_left_out: int
    """Of a huge run, apart from their failures. A `window` on their time reads them."""
    cost: float = 0.0
    """Of all its executions."""
    group: str | None = None
    """Under a holdout, control (it is only observed) or guarded."""
    page: RowsPage | None = None


async def find_trees(
    client: Client,
    id: str,
    namespace: str | None = None,
    processors: Processors | None = None,
    indexes: tuple[str, ...] = summaries.INDEXES,
) -> list[tuple[str, str]]:
    """The namespace and root id of each tree in which `id` names something, oldest first."""
    runs = await find_runs(client, id, namespace, processors, indexes)
    if runs:
        return list(dict.fromkeys((run.namespace, run.root_execution_id) for run in runs))
    # No processor has summarised it, but a root's own id leads to its events.
    async with contextlib.aclosing(scan(client, EVENTS, subjects.events(namespace or "*", id))) as reading:
        messages: list[Message] = await anext(reading, [])
    return list(dict.fromkeys((message.subject.split(".")[3], id) for message in messages))


async def read_timeline(
    client: Client,
    namespace: str,
    root: str,
    *,
    max_rows: int = MAX_ROWS,
    max_lanes: int = MAX_LANES,
    folded: bool = True,
    focus: str | None = None,
    processors: Processors | None = None,
    window: tuple[float, float] | None = None,
    paging: Paging | None = None,
    status: Status | None = None,
) -> Timeline | None:
    """None if nothing is known of the tree.

    The execution in `focus`, or else the top one, has `max_rows` and the `paging`; the others share twice as many.
    Findings and failures come on top of that. With a `window` of the log's time, steps and calls are only those in it.
    With a `status`, the executions say what is in force for them.
    """
    processors = processors or await read_processors(client)
    log, runs, records = await asyncio.gather(
        read_tree_log(client, namespace, root, window[0] if window else None, whole=max_rows == sys.maxsize),
        find_runs(client, root, namespace, processors, ("root_execution_id",)),
        read_records(client, namespace=namespace, root=root),
    )
    lanes = lanes_of(log.batches)
    watched = subjects.partition_of(root) not in processors.unowned
    _complete(lanes, runs, watched, log.holes)
    if not lanes:
        return None
    started_at = min(lane.started_at for lane in lanes.values())
    held = any(row.kind == "wait" and row.name in ("throttle", "pause") for lane in lanes.values() for row in lane.rows)
    orders = await read_orders(client, since=started_at - held * _HELD_BY_ORDERS_OF, namespace=namespace)
    _place(lanes, namespace, root, join(records + orders), status)

    ordered = _depth_first(lanes, root)
    focused = lanes.get(focus or "", ordered[0])
    start, end = window or (-math.inf, math.inf)
    shown = _choose(ordered, max_lanes, focused, start, end)
    for lane in shown:
        rows = with_gaps(sorted(lane.rows, key=lambda row: row.start), lane.started_at, lane.ended_at or processors.now)
        rows = during(rows, start, end)
        lane.rows = fold(rows) if folded else rows
    page = _page(focused.rows, paging) if paging else None
    _fit(shown, focused, max_rows)
    ends = [lane.ended_at for lane in lanes.values()]
    return Timeline(
        namespace=namespace,
        root_execution_id=root,
        now=processors.now,
        started_at=started_at,
        ended_at=None if None in ends else max(end or 0.0 for end in ends),
        watched=watched,
        executions=shown,
        executions_left_out=len(lanes) - len(shown),
        messages_left_out=log.left_out,
        cost=sum(lane.cost for lane in lanes.values()),
        group=next((run.group for run in runs if run.group), None),
        page=page,
    )


def _page(rows: list[Row], paging: Paging) -> RowsPage:
    def wanted(row: Row) -> bool:
        return (row.failed or not paging.failed) and all(mentions(row, word) for word in paging.words)

    rows = [row for row in rows if row.unread or wanted(row)]
    return RowsPage(total=len(rows), rows=rows[paging.offset : paging.offset + paging.limit])


def _fit(lanes: list[Lane], focused: Lane, most: int) -> None:
    others = [lane for lane in lanes if lane is not focused]
    rows = _share([len(lane.rows) for lane in others], 2 * most)
    failures = _share([sum(row.failed for row in lane.rows) for lane in others], MAX_FAILURES)
    for lane in others:
        lane.rows = shorten(lane.rows, rows, failures)
    focused.rows = shorten(focused.rows, most, MAX_FAILURES)


def _complete(lanes: dict[str, Lane], runs: list[RunSummary], watched: bool, holes: list[tuple[float, float]]) -> None:
    """Add what only the summaries know, since events may have expired or been left out."""
    for lane in lanes.values():
        if lane.status == "running" and not watched:
            lane.status = "unknown"
    for run in runs:
        if run.execution_id not in lanes:
            lanes[run.execution_id] = Lane(
                execution_id=run.execution_id,
                agent=run.agent,
                emitter=run.emitter,
                status="running",
                started_at=run.started_at,
                parent_execution_id=run.parent_execution_id,
                correlation_id=run.correlation_id,
                session_id=run.session_id,
                labels=run.labels,
                prompt=run.prompt,
            )
        lane = lanes[run.execution_id]
        if lane.ended_at is None and run.seen_at >= max((r.start for r in lane.rows if r.kind == "restart"), default=0):
            lane.status, lane.troubled = run.status, run.troubled
            lane.stopping, lane.wrapped_up = run.stopping, run.wrapped_up
            lane.ended_at = None if run.status in OPEN else run.seen_at
        lane.started_at, lane.blind_spots = min(lane.started_at, run.started_at), describe_all(run.blind_spots)
        lane.steps, lane.calls = max(lane.steps, run.steps), max(lane.calls, run.calls)
        lane.tokens, lane.cost = max(lane.tokens, run.tokens), max(lane.cost, run.cost)
    for lane in lanes.values():
        own = [(start, end) for start, end in holes if lane.started_at < end and (lane.ended_at or end) > start]
        for row in lane.rows:
            if row.outcome in ("open", "unfinished") and (
                hole := next((one for one in own if row.start <= one[0]), None)
            ):
                row.outcome, row.end = "unfinished", hole[0]
            elif row.outcome == "open" and lane.ended_at:
                row.outcome = "unfinished"
        lane.failures = sum(row.failed for row in lane.rows)
        lane.rows += [Row(kind="left_out", start=start, end=end, count=0) for start, end in own]


def _place(lanes: dict[str, Lane], namespace: str, root: str, trail: Trail, status: Status | None) -> None:
    top = lanes.get(root) or next(iter(lanes.values()))
    explained = set()
    for case in trail.findings:
        if case.finding.root_execution_id == root:
            rows = lanes.get(case.finding.execution_id, top).rows
            rows.append(Row(kind="finding", start=case.time, finding=case))
            if answer := case.answer:
                rows.append(Row(kind="answer", start=answer.time, output=answer.reason, count=answer.steps))
            explained |= {one.command.id for one in case.commands}
    commands = [(one, Touch(one)) for one in trail.commands if one.command.id not in explained]
    commands = [(one, touch) for one, touch in commands if touch.processes or not touch.runs.isdisjoint(lanes)]
    mark_pausing({(namespace, id): lane for id, lane in lanes.items()}, status.commands if status else ())
    for lane in lanes.values():
        uses = lane.dependencies | {row.name for row in lane.rows if row.kind == "call"}
        times = lane.started_at, lane.ended_at or math.inf
        run = Run(namespace, lane.execution_id, root, lane.agent, lane.emitter, uses, *times)
        if status and lane.ended_at is None:
            lane.silences = [one for one in status.silences if covers(one.control, run)]
        for one, touch in commands:
            if touch.reached(run):
                lane.rows.append(Row(kind="command", start=max(one.time, lane.started_at), command=one))


def _depth_first(lanes: dict[str, Lane], root: str) -> list[Lane]:
    """Also gives each parent a row for its child. Ids are the agents' own, so parents may be missing or form a ring."""
    by_start = sorted(lanes.values(), key=lambda lane: (lane.execution_id != root, lane.started_at))
    children: dict[str | None, list[Lane]] = {}
    for lane in by_start:
        children.setdefault(lane.parent_execution_id, []).append(lane)
    ordered: dict[str, Lane] = {}
    for top in sorted(by_start, key=lambda lane: lane.execution_id != root and lane.parent_execution_id in lanes):
        stack: list[tuple[Lane, Lane | None]] = [(top, None)]
        while stack:
            lane, parent = stack.pop()
            if lane.execution_id in ordered:
                continue
            ordered[lane.execution_id] = lane
            if parent:
                lane.depth = parent.depth + 1
                outcome = "open" if lane.status == "running" else lane.status
                row = Row(kind="child", start=lane.started_at, end=lane.ended_at, name=lane.agent, outcome=outcome)
                row.id, row.failures = lane.execution_id, lane.failures
                parent.rows.append(row)
            stack += [(child, lane) for child in reversed(children.get(lane.execution_id, []))]
    return list(ordered.values())


def _choose(lanes: list[Lane], most: int, focused: Lane, start: float, end: float) -> list[Lane]:
    """The top one and the line down to the focus; then of those in view, the troubled, the open and the latest."""
    line, depth = {lanes[0].execution_id, focused.execution_id}, focused.depth
    for lane in reversed(lanes[: next(index for index, lane in enumerate(lanes) if lane is focused)]):
        if lane.depth < depth and len(line) < most:
            line.add(lane.execution_id)
            depth = lane.depth

    def interest(lane: Lane) -> tuple[float, ...]:
        in_view = lane.started_at <= end and (lane.ended_at or math.inf) >= start
        found, failed = any(row.finding for row in lane.rows), lane.failures > 0 or lane.status == "error"
        return lane.execution_id in line, in_view, found, failed, lane.ended_at is None, lane.started_at

    chosen = {lane.execution_id for lane in sorted(lanes, key=interest)[-most:]}
    return [lane for lane in lanes if lane.execution_id in chosen]


def _share(sizes: list[int], total: int) -> int:
    """The most rows that a lane may have. What a short lane does not need goes to the longer ones."""
    for index, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - index)
        if size > share or index == len(sizes) - 1:
            return max(share, _FEWEST_ROWS)
        total -= size
    return total
