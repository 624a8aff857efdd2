"""The rows of a timeline, and how they are folded."""

from msgspec import Struct
from msgspec.structs import replace

from halfhalt_processor.reading.audit import Case, Intervention

GAP = 10.0
_LONGEST_CYCLE = 12  # rows
_NOTES = ("finding", "command")


class Row(Struct, kw_only=True, omit_defaults=True):
    """Something that an execution did, or that befell it. Times are the log's."""

    kind: str
    """step, call, retry, wait, gap, message, progress, child, restart, finding, command, repeat or left_out."""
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
    count: int = 1
    """A repeat's rounds, or the number of rows or events left out."""
    rows: list["Row"] = []
    """A repeat's last round."""
    finding: Case | None = None
    command: Intervention | None = None
    """One that no finding of this execution explains, such as an operator's."""


def with_gaps(rows: list[Row], start: float, end: float) -> list[Row]:
    """Add a gap wherever nothing was under way for long."""
    gaps, busy_until = [], start
    for row in [*rows, Row(kind="end", start=end)]:
        if row.kind not in _NOTES:
            if row.start - busy_until >= GAP:
                gaps.append(Row(kind="gap", start=busy_until, end=row.start))
            busy_until = max(busy_until, end if row.outcome == "open" else row.end or row.start)
    return sorted([*rows, *gaps], key=lambda row: row.start)


def fold(rows: list[Row]) -> list[Row]:
    """Make one row of each stretch in which the same row, or short cycle of rows, comes again and again."""
    keys = [_key(row, index) for index, row in enumerate(rows)]
    folded, at = [], 0
    while at < len(rows):
        period, rounds = _best_cycle(keys, at)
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


def shorten(rows: list[Row], most: int) -> list[Row]:
    """Keep the first rows, the last ones, and the latest findings and commands."""
    if len(rows) <= most:
        return rows
    notes = set([index for index, row in enumerate(rows) if row.kind in _NOTES][-most:])
    head = most // 5
    kept: list[Row] = []
    for index, row in enumerate(rows):
        if index < head or index >= len(rows) - (most - head) or index in notes:
            kept.append(row)
            continue
        count, end = row.count * max(1, len(row.rows)), row.end or row.start
        if kept and kept[-1].kind == "left_out":
            kept[-1] = replace(kept[-1], count=kept[-1].count + count, end=end)
        else:
            kept.append(Row(kind="left_out", start=row.start, end=end, count=count))
    return kept


def _key(row: Row, index: int) -> object:
    if row.kind in (*_NOTES, "child", "left_out") or row.outcome == "open":
        return index
    # A model words each reply anew, so a step repeats if its calls do.
    return row.kind, row.name, row.outcome, None if row.kind == "step" and row.outcome == "ok" else row.content


def _best_cycle(keys: list[object], at: int) -> tuple[int, int]:
    best = 1, 1
    for period in range(1, _LONGEST_CYCLE + 1):
        end = at + period
        while end < len(keys) and keys[end] == keys[end - period]:
            end += 1
        rounds = (end - at) // period
        if rounds > 1 and period * rounds > best[0] * best[1]:
            best = period, rounds
    return best
