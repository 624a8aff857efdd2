"""One tree's history, from its own subject and the audit trail."""

import asyncio
import contextlib
from collections import deque

from msgspec import Struct
from nats.aio.client import Client

from halfhalt_processor.reading.audit import Trail, join, read_orders, read_records
from halfhalt_processor.reading.lanes import Lane, lanes_of
from halfhalt_processor.reading.processors import Processors, read_processors
from halfhalt_processor.reading.rows import Row, fold, shorten, with_gaps
from halfhalt_processor.reading.runs import OPEN, find_runs
from halfhalt_processor.reading.scan import Message, scan
from halfhalt_processor.stream_names import EVENTS
from halfhalt_processor.summaries import RunSummary
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.log import Batch

MAX_ROWS = 400
MAX_LANES = 200
_HEAD_BYTES = 1024 * 1024
_TAIL_BYTES = 16 * 1024 * 1024
_FEWEST_ROWS = 10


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
    """From the middle of a huge run."""


async def find_trees(
    client: Client, id: str, namespace: str | None = None, processors: Processors | None = None
) -> list[tuple[str, str]]:
    """The namespace and root id of each tree in which `id` names something, oldest first."""
    runs = await find_runs(client, id, namespace, processors)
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
) -> Timeline | None:
    """None if nothing is known of the tree. `max_rows` is shared among the executions. `focus` is always one."""
    processors = processors or await read_processors(client)
    (head, left_out, tail), runs, records = await asyncio.gather(
        _read_ends(client, subjects.events(namespace, root)),
        find_runs(client, root, namespace, processors, ("root_execution_id",)),
        read_records(client, namespace=namespace, root=root),
    )
    lanes = lanes_of(_decode(namespace, head + tail))
    watched = subjects.partition_of(root) not in processors.unowned
    _complete(lanes, runs, watched, (head[-1].time, tail[0].time) if left_out else None)
    if not lanes:
        return None
    started_at = min(lane.started_at for lane in lanes.values())
    _place(lanes, root, join(records + await read_orders(client, since=started_at, namespace=namespace)))

    shown = _choose(_depth_first(lanes, root), max_lanes, focus)
    share = _share([len(lane.rows) for lane in shown], max_rows)
    for lane in shown:
        lane.rows.sort(key=lambda row: row.start)
        rows = with_gaps(lane.rows, lane.started_at, lane.ended_at or processors.now)
        lane.rows = shorten(fold(rows) if folded else rows, share)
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
        messages_left_out=left_out,
    )


async def _read_ends(client: Client, subject: str) -> tuple[list[Message], int, list[Message]]:
    """The first messages, how many are left out after them, and the last ones."""
    head: list[Message] = []
    tail: deque[Message] = deque()
    head_bytes = tail_bytes = left_out = 0
    async for messages in scan(client, EVENTS, subject):
        for message in messages:
            if head_bytes < _HEAD_BYTES:
                head.append(message)
                head_bytes += len(message.data)
                continue
            tail.append(message)
            tail_bytes += len(message.data)
            while tail_bytes > _TAIL_BYTES and len(tail) > 1:
                tail_bytes -= len(tail.popleft().data)
                left_out += 1
    return head, left_out, list(tail)


def _decode(namespace: str, messages: list[Message]) -> list[tuple[float, Batch]]:
    batches = []
    for message in messages:
        with contextlib.suppress(ProtocolError):
            batches.append((message.time, codec.decode_batch(namespace, message.data)))
    return batches


def _complete(lanes: dict[str, Lane], runs: list[RunSummary], watched: bool, hole: tuple[float, float] | None) -> None:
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
            )
        lane = lanes[run.execution_id]
        if lane.ended_at is None and run.seen_at >= max((r.start for r in lane.rows if r.kind == "restart"), default=0):
            lane.status, lane.troubled = run.status, run.troubled
            lane.ended_at = None if run.status in OPEN else run.seen_at
        lane.started_at = min(lane.started_at, run.started_at)
        lane.steps, lane.calls = max(lane.steps, run.steps), max(lane.calls, run.calls)
        lane.tokens, lane.cost = max(lane.tokens, run.tokens), max(lane.cost, run.cost)
    for lane in lanes.values():
        for row in lane.rows:
            if row.outcome == "open" and (lane.ended_at or (hole and row.start <= hole[0])):
                row.outcome = "unfinished"
        if hole and lane.started_at < hole[1] and (lane.ended_at or hole[1]) > hole[0]:
            lane.rows.append(Row(kind="left_out", start=hole[0], end=hole[1], count=0))


def _place(lanes: dict[str, Lane], root: str, trail: Trail) -> None:
    top = lanes.get(root) or next(iter(lanes.values()))
    explained = set()
    for case in trail.findings:
        if case.finding.root_execution_id == root:
            lanes.get(case.finding.execution_id, top).rows.append(Row(kind="finding", start=case.time, finding=case))
            explained |= {one.command.id for one in case.commands}
    for one in trail.commands:
        target = one.command.target
        reached = {receipt.execution_id for receipt in one.receipts if receipt.root_execution_id == root}
        processes = {receipt.emitter for receipt in one.receipts if receipt.execution_id is None}
        for lane in [lanes[target.execution_id]] if target.execution_id in lanes else lanes.values():
            held = lane.emitter in processes and target.agent in (None, lane.agent)
            held = held and (target.dependency is None or target.dependency in lane.dependencies)
            held = held and one.time < (lane.ended_at or one.time + 1)
            named = lane.execution_id == target.execution_id
            if one.command.id not in explained and (named or held or lane.execution_id in reached):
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
                row.id = lane.execution_id
                parent.rows.append(row)
            stack += [(child, lane) for child in reversed(children.get(lane.execution_id, []))]
    return list(ordered.values())


def _choose(lanes: list[Lane], most: int, focus: str | None) -> list[Lane]:
    """The top one and the one asked for, then those with findings, the open ones and the latest."""

    def interest(lane: Lane) -> tuple[bool, bool, bool, float]:
        needed = lane is lanes[0] or lane.execution_id == focus
        return needed, any(row.finding for row in lane.rows), lane.ended_at is None, lane.started_at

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
