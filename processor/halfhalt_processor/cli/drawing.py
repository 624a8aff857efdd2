"""Draws a tree of executions and their timelines."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from halfhalt_detectors.fleetwide.settings import AcrossRunsSettings
from halfhalt_detectors.respond.holdout import CONTROL
from halfhalt_processor.cli.screen import Cell, Column, Screen, clip, iso_time, joined, span, styled
from halfhalt_processor.cli.wording import (
    action_text,
    answer_text,
    intended_text,
    matcher_text,
    money,
    pasted,
    state_text,
    status_text,
    target_text,
    terms,
    why_text,
    withheld_text,
)
from halfhalt_processor.reading.audit import Case, Intervention
from halfhalt_processor.reading.lanes import Lane
from halfhalt_processor.reading.rows import Row
from halfhalt_processor.reading.timeline import Timeline
from halfhalt_processor.terminal import counted
from halfhalt_protocol.findings import Finding
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE

_DEEPEST = 8
_EVIDENCE = 5
_LEAST_PREVIEW = 16
_ROOM_FOR_FACTS = 55
_WAITS = {"person": "for a person", "pause": "paused", "throttle": "throttled"}


def draw_tree(screen: Screen, timeline: Timeline) -> None:
    lanes = timeline.executions
    rows = [
        (
            joined(styled(branch, "dim"), styled(lane.agent or "(unnamed)", "bold"), between=""),
            lane.execution_id,
            state_text(lane),
            span((lane.ended_at or timeline.now) - lane.started_at),
            f"{lane.steps:,}",
            money(lane.cost),
            styled(f"{lane.failures:,}" if lane.failures else "", "red"),
            styled(", ".join(dict.fromkeys(r.finding.finding.detector for r in lane.rows if r.finding)), "yellow"),
        )
        for lane, branch in zip(lanes, _branches(lanes), strict=True)
    ]
    figures = (
        Column(title, spare, right=True) for title, spare in (("TIME", 2), ("STEPS", 3), ("COST", 4), ("FAILED", 1))
    )
    screen.table((Column("TREE", cut=True), Column("ID"), Column("STATUS"), *figures, Column("FOUND", spare=1)), rows)
    if cost := money(timeline.cost):
        screen.line(styled(f"{cost} in all.", "dim"))
    if timeline.executions_left_out:
        screen.line(styled(f"And {timeline.executions_left_out:,} more; --all shows them.", "dim"))


def _branches(lanes: Sequence[Lane]) -> list[str]:
    """Worked out from the bottom, where it is known at which depths a sibling follows."""
    branches, below = [], set[int]()
    for lane in reversed(lanes):
        depth = min(lane.depth, _DEEPEST)
        trunk = "".join("│ " if level in below else "  " for level in range(1, depth))
        branches.append(trunk + ("├ " if depth in below else "└ ") if depth else "")
        below = {level for level in below if level < depth} | {depth}
    return branches[::-1]


class LaneDrawing:
    """One execution: what it is, and its rows. With `whole`, previews are wrapped and not cut."""

    def __init__(self, screen: Screen, timeline: Timeline, lane: Lane, whole: bool) -> None:
        self._screen, self._timeline, self._lane, self._whole = screen, timeline, lane, whole
        self._told: set[str] = set()
        self._blank = " " * len(self._stamp(timeline.started_at))

    def draw(self) -> None:
        lane = self._lane
        self._head()
        for row in lane.rows:
            self._row(row)
        if lane.ended_at is not None:
            self._work(
                self._lead(lane.ended_at, "end"),
                joined(state_text(lane), lane.wrapped_up and f"by {lane.wrapped_up}"),
                "",
                lane.response,
                "",
            )

    def _head(self) -> None:
        screen, lane, timeline = self._screen, self._lane, self._timeline
        took = span((lane.ended_at or timeline.now) - lane.started_at)
        state = joined(state_text(lane), f"after {took}" if lane.ended_at else "")
        screen.wrapped("", joined(styled(lane.agent, "bold"), styled(lane.execution_id, "bold"), state, between="  "))
        started = f"started {screen.ago(lane.started_at, timeline.now)}"
        tokens = counted(lane.tokens, "token") if lane.tokens else ""
        figures = started, counted(lane.steps, "step"), counted(lane.calls, "call"), tokens, money(lane.cost)
        screen.wrapped("", styled(", ".join(filter(None, figures)), "dim"))
        ids = {"namespace": timeline.namespace, "correlation": lane.correlation_id, "session": lane.session_id}
        names = [f"{name} {value}" for name, value in ids.items() if value and value != DEFAULT_NAMESPACE]
        if names := names + [f"{key}={value}" for key, value in (lane.labels or {}).items()]:
            screen.wrapped("", styled(", ".join(names), "dim"))
        if timeline.group == CONTROL:
            screen.wrapped("", styled("in the holdout: it is only observed", "magenta"))
        for silence in lane.silences:
            what = f"silenced for {span(silence.expires_at - timeline.now)} more ({matcher_text(silence.control)})"
            screen.wrapped(
                "", joined(styled(what, "magenta"), why_text(silence.control), styled(f"[{silence.id}]", "dim"))
            )
        for spot in lane.blind_spots:
            screen.wrapped(styled("blind spot: ", "yellow"), f"{spot.message} {spot.fix}")
        if lane.prompt:
            self._work(self._lead(lane.started_at, "prompt"), "", "", lane.prompt, "")

    def _stamp(self, time: float) -> str:
        return iso_time(time) if self._screen.iso else f"+{span(time - self._timeline.started_at)}".rjust(7)

    def _lead(self, time: float | None, kind: str = "", style: str = "dim", mark: str = " ") -> Text:
        stamp = self._blank if time is None else self._stamp(time)
        return Text.assemble((stamp, "dim"), (f" {mark} ", "yellow"), styled(f"{kind:<7} ", style))

    def _row(self, row: Row, mark: str = " ", timed: bool = True) -> None:
        screen, time = self._screen, row.start if timed else None
        took = span((row.end or self._timeline.now) - row.start)
        if row.finding:
            self._case(row.finding)
        elif row.command:
            # A breaker renews its throttle every few seconds. The first tells the story, and the waits the rest.
            cause = row.command.command.finding_id or row.command.command.id
            if cause not in self._told or self._whole:
                self._command(row.command, row.start)
            self._told.add(cause)
        elif row.kind == "repeat":
            facts = _facts(row, money(row.cost), took)
            count = joined(styled(f"{row.count:,} times", "bold yellow"), styled(f"({facts})", "dim"))
            screen.clipped(self._lead(time, "repeat", "yellow", "┌") + count)
            for inner in row.rows:
                self._row(inner, "└" if inner is row.rows[-1] else "│", timed=False)
        elif row.kind == "answer":
            screen.wrapped(self._lead(time, "answer", "green", "<"), intended_text(row.output, row.count))
        elif row.kind == "gap":
            screen.clipped(self._lead(time, "gap", "yellow", "┆") + styled(f"no step or call for {took}", "yellow"))
        elif row.kind == "left_out":
            what = counted(row.count, "row") if row.count else "the middle of a huge run, but for its failures"
            failed = f", {row.failures:,} of which failed" if row.failures else ""
            screen.clipped(self._lead(time, "…") + styled(f"left out: {what}{failed}; --all shows them", "dim"))
        elif row.kind == "child":
            state = status_text("running" if row.outcome == "open" else row.outcome)
            failures = styled(f"({row.failures:,} failed)", "red") if row.failures else ""
            self._work(self._lead(time, "child", mark=mark), joined(row.name, row.id, state, failures), "", "", took)
        else:
            name = _WAITS.get(row.name, row.name) if row.kind == "wait" else row.name
            is_open = row.outcome == "open"
            flaw = (
                styled(f"open for {took}", "bold yellow")
                if is_open
                else styled("cut" if row.cut else row.outcome, "red")
            )
            attempts = styled(f"({row.attempts:,} attempts)", "yellow") if row.attempts > 1 else ""
            style = {"call": "bold", "wait": "cyan"}.get(row.kind, "")
            repeating = styled("(its reply repeated itself)", "yellow") if row.repeating else ""
            head = joined(styled(name, style), flaw if row.outcome != "ok" else "", repeating, attempts)
            facts = _facts(row, money(row.cost), "" if is_open or row.end is None else took)
            self._work(self._lead(time, row.kind, mark=mark), head, row.input, row.output, facts)
            for attempt in row.errors:
                lead = self._lead(None, mark="│" if mark == "│" else " ")
                self._work(lead, styled(f"attempt {attempt.number:,} failed", "red"), "", attempt.error, "")

    def _work(self, lead: Text, head: Cell, given: str, got: str, facts: str) -> None:
        """One line, in which the arguments and the result share the room that is left."""
        first, second = styled(given if given != "{}" else "", "dim"), styled(got)
        arrow, tail = "→" if head and got else "", styled(f"({facts})" if facts else "", "dim")
        if self._whole:
            self._screen.wrapped(lead, joined(head, first, arrow, second, tail))
            return
        room = self._screen.width - lead.cell_len
        tail = tail if room >= _ROOM_FOR_FACTS or not (first or second) else Text()
        room -= tail.cell_len + bool(tail)
        shared = room - joined(head, arrow).cell_len - bool(first) - bool(second and head)
        first = clip(first, max(shared - second.cell_len, shared // 2, _LEAST_PREVIEW))
        self._screen.clipped(lead + joined(clip(joined(head, first, arrow, second), room), tail))

    def _case(self, case: Case) -> None:
        screen, finding, under = self._screen, case.finding, self._lead(None)
        name = styled(f"{finding.detector}:", "bold yellow")
        screen.wrapped(self._lead(case.time, "finding", "bold yellow", "!"), joined(name, finding.message))
        score, threshold = (f"{round(number, 2):,.12g}" for number in (finding.score, finding.threshold))
        screen.wrapped(under, styled(f"{finding.kind}: score {score}, threshold {threshold}", "dim"))
        for call in finding.evidence[:_EVIDENCE]:
            times = f"({call.count:,} times)" if call.count > 1 else ""
            screen.wrapped(under, joined(styled("evidence:", "dim"), call.tool_name, call.preview, times))
        if (more := len(finding.evidence) - _EVIDENCE) > 0:
            screen.wrapped(under, styled(f"and {more} more, which --json has", "dim"))
        if case.false_alarm:
            screen.wrapped(
                under, joined(styled("marked as a false alarm", "green"), why_text(case.false_alarm.control))
            )
        if finding.detector == AcrossRunsSettings.name:
            for id in _series_of(finding):
                screen.wrapped(under, styled(f"the earlier runs: halfhalt show {pasted(id)}", "dim"))
        if case.silenced_by:
            screen.wrapped(under, styled(f"no command: silenced by {case.silenced_by}", "magenta"))
        for one in case.commands:
            self._command(one, None)

    def _command(self, one: Intervention, time: float | None) -> None:
        """With a `time`, no finding explains it, so it says who gave it and why."""
        command = one.command
        wide = f"({target_text(command)})" if command.target.execution_id is None else ""
        wide = f"of the {one.released.action}" if one.released else wide
        head = joined(action_text(command), wide, terms(command))
        lift = ""
        if one.lift and one.lift.cause not in ("ended", "replaced"):
            lift = f"lifted after {span(one.lift.time - one.time)} ({one.lift.cause})"
        text = joined(head + ":", joined(_receipts(one), lift, between=", "), styled(f"[{command.id}]", "dim"))
        self._screen.wrapped(self._lead(time, "command", "cyan", ">"), text)
        if time is not None:
            self._screen.wrapped(self._lead(None), why_text(command))


def _series_of(finding: Finding) -> list[str]:
    """A run that was given no correlation id has its root's id as one, which no other run shares."""
    ids = dict.fromkeys((finding.session_id, finding.correlation_id))
    return [id for id in ids if id and id != finding.root_execution_id]


def _facts(row: Row, *others: str) -> str:
    return ", ".join(filter(None, (counted(row.tokens, "token") if row.tokens else "", *others)))


def _receipts(one: Intervention) -> Text:
    if one.withheld:
        return withheld_text(one.withheld)
    if len(one.receipts) == 1:
        delay = max(0.0, one.receipts[0].time - one.time)
        return joined(answer_text(one.outcome), f"after {f'{delay * 1000:.0f}ms' if delay < 1 else span(delay)}")
    counts = Counter(receipt.status for receipt in one.receipts)
    answers = (joined(f"{count:,}", answer_text(status)) for status, count in counts.items())
    return joined(*answers, between=", ") or answer_text(one.outcome)
