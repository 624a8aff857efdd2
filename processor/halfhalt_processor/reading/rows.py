"""The rows of a timeline, and how they are folded."""

import sys
from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

from halfhalt_processor.reading.audit import Case, Intervention

GAP = 10.0
_LONGEST_CYCLE = 12  # rows
_NOTES = ("finding", "command", "answer")
_WELL = ("", "ok", "open", "unfinished", "deferred", "completed", "cancelled", "unknown")


class Attempt(Struct, frozen=True):
    number: int
    error: str


class Row(Struct, kw_only=True, omit_defaults=True):
    """Something that an execution did, or that befell it. Times are the log's."""

    kind: str
    """step, call, retry, wait, gap, message, progress, child, restart, finding, command, answer, repeat or left_out."""
    start: float
    end: float | None = None
    """None for an instant, and for what is still open."""
    name: str = ""
    """The model, the tool, the child's agent, or what is waited on."""
    outcome: str = ""
    """ok, failed, open, unfinished (its end is missing), or why it was refused. For a child, its status."""
    step: int = 0
    id: str = ""
    """Of the call, or the child."""
    input: str = ""
    output: str = ""
    """Previews: of the arguments, and of the result, reply, error or text."""
    attempts: int = 1
    tokens: int = 0
    cost: float = 0.0
    content: tuple[int, int] = (0, 0)
    """Hashes of the input and output, which tell a repeat without any text."""
    exact: tuple[int, int] = (0, 0)
    """The same with no noise left out. Only rows that agree in these are folded."""
    errors: list[Attempt] = []
    """The first and the latest of its earlier attempts."""
    fault: str | None = None
    """Of a result that reads as an error, though the call returned."""
    cut: bool = False
    """Of a step whose reply repeated itself, and was interrupted."""
    repeating: bool = False
    """Of a step whose reply repeated itself."""
    count: int = 1
    """A repeat's rounds, the steps that an answer buys, or the number of rows left out: 0 if they were not read."""
    offset: int = 0
    """Of the first row left out, among all the rows."""
    failures: int = 0
    """Among the rows left out, or a child's own."""
    rows: list["Row"] = []
    """A repeat's last round."""
    finding: Case | None = None
    command: Intervention | None = None
    """One that no finding of this execution explains, such as an operator's."""

    @property
    def failed(self) -> bool:
        """It failed or was refused, perhaps only at first; or it stands for rows that did."""
        flawed = self.failures or self.errors or self.fault or self.repeating or self.kind == "retry"
        return bool(flawed) or self.outcome not in _WELL or any(row.failed for row in self.rows)

    @property
    def size(self) -> int:
        """How many rows it stands for."""
        return self.count * len(self.rows) or 1

    @property
    def unread(self) -> bool:
        return self.kind == "left_out" and not self.count


def with_gaps(rows: list[Row], start: float, end: float) -> list[Row]:
    """Add a gap wherever nothing was under way for long."""
    gaps, busy_until = [], start
    for row in [*rows, Row(kind="end", start=end)]:
        if row.kind not in _NOTES:
            if row.start - busy_until >= GAP:
                gaps.append(Row(kind="gap", start=busy_until, end=row.start))
            busy_until = max(busy_until, end if row.outcome == "open" else row.end or row.start)
    return sorted([*rows, *gaps], key=lambda row: row.start)


def during(rows: list[Row], start: float, end: float) -> list[Row]:
    """Those that reach into a time, and every finding and command."""
    return [
        row
        for row in rows
        if row.kind in _NOTES or (row.start <= end and (row.outcome == "open" or (row.end or row.start) >= start))
    ]


def fold(rows: list[Row]) -> list[Row]:
    """Make one row of each stretch in which the same row, or short cycle of rows, comes again and again."""
    keys = [_key(row, index) for index, row in enumerate(rows)]
    # A model words each reply anew, so a step repeats if its calls do. With no calls, the reply is all there is.
    replies = [(key, row.exact) for key, row in zip(keys, rows, strict=True)]
    folded, at = [], 0
    while at < len(rows):
        period, rounds = _best_cycle(keys, at)
        if rounds > 1 and all(row.kind in ("step", "gap") for row in rows[at : at + period]):
            period, rounds = _best_cycle(replies, at)
        stretch = rows[at : at + period * rounds]
        at += len(stretch)
        if rounds == 1:
            folded += stretch
            continue
        folded.append(
            Row(
                kind="repeat",
                start=stretch[0].start,
                end=max(row.end or row.start for row in stretch),
                count=rounds,
                rows=stretch[-period:],
                tokens=sum(row.tokens for row in stretch),
                cost=sum(row.cost for row in stretch),
            )
        )
    return folded


def shorten(rows: list[Row], most: int, most_failed: int = sys.maxsize) -> list[Row]:
    """Keep the first and last rows, `most` in all, and besides those the findings, commands and failures.

    Past `most_failed` of either, the earlier ones are counted in the rows that stand for them.
    """
    if len(rows) <= most:
        return rows
    head = most // 5
    wanted = {*range(head), *range(len(rows) - (most - head), len(rows))}
    wanted.update([index for index, row in enumerate(rows) if row.kind in _NOTES or row.unread][-most_failed:])
    wanted.update([index for index, row in enumerate(rows) if row.failed][-most_failed:])
    kept: list[Row] = []
    for is_wanted, indexes in groupby(range(len(rows)), wanted.__contains__):
        first, *others = indexes
        stretch = rows[first : first + 1 + len(others)]
        if is_wanted or not others:
            kept += stretch
            continue
        end = max(row.end or row.start for row in stretch)
        count, failures = sum(row.size for row in stretch), sum(row.failed for row in stretch)
        kept.append(Row(kind="left_out", start=stretch[0].start, end=end, count=count, offset=first, failures=failures))
    return kept


def mentions(row: Row, word: str) -> bool:
    """`word` is in lower case."""
    parts = [row.name, row.id, row.outcome, row.input, row.output, *(attempt.error for attempt in row.errors)]
    parts += [row.finding.finding.message] if row.finding else []
    parts += [row.command.command.action] if row.command else []
    return word in "\n".join(parts).casefold() or any(mentions(inner, word) for inner in row.rows)


def _key(row: Row, index: int) -> object:
    if row.kind in (*_NOTES, "child", "left_out") or row.outcome == "open":
        return index
    said = None if row.kind == "step" and row.outcome == "ok" else (row.content, row.exact, row.input, row.output)
    return row.kind, row.name, row.outcome, row.repeating, tuple(row.errors), said


def _best_cycle(keys: Sequence[object], at: int) -> tuple[int, int]:
    best = 1, 1
    for period in range(1, _LONGEST_CYCLE + 1):
        end = at + period
        while end < len(keys) and keys[end] == keys[end - period]:
            end += 1
        rounds = (end - at) // period
        if rounds > 1 and period * rounds > best[0] * best[1]:
            best = period, rounds
    return best
