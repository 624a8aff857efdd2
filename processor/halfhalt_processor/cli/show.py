"""`halfhalt show`."""

import sys

import click
from nats.aio.client import Client

from halfhalt_processor.cli import operator as shared
from halfhalt_processor.cli.drawing import LaneDrawing, draw_tree
from halfhalt_processor.cli.operator import NAME, Operator, operator_command
from halfhalt_processor.cli.screen import Column, Screen
from halfhalt_processor.cli.tail import follow
from halfhalt_processor.cli.wording import pasted, state_text
from halfhalt_processor.reading.lanes import Lane
from halfhalt_processor.reading.runs import find_runs, is_traced, tops_of
from halfhalt_processor.reading.status import Status, processors_in, read_status
from halfhalt_processor.reading.timeline import Timeline, read_timeline
from halfhalt_processor.summaries import RunSummary
from halfhalt_processor.terminal import counted
from halfhalt_protocol.commands import HOLDS

_TREES = 3
_LANES = 30
_DESCENDANTS = 5
_ROWS = 80


@operator_command(
    "halfhalt show 9f2c41d07be3a865",
    "halfhalt show request-8841 --all --color always | less -R",
    json_help="Print one JSON object for each tree, with all that --all shows.",
)
@click.argument("id", type=NAME)
@click.option("-a", "--all", "everything", is_flag=True, help="Leave out no tree, execution or row, and cut no text.")
@click.option("--unfold", is_flag=True, help="Give each repeat a row of its own.")
@click.option("-f", "--follow", "following", is_flag=True, help="Then go on as `halfhalt tail ID`.")
@shared.iso_option
def show(operator: Operator, id: str, everything: bool, unfold: bool, following: bool) -> None:
    """Draw a run's tree and timeline, with findings and commands.

    ID is an execution, correlation, session or trace id. Repeats are folded. Times count from the start of the tree.
    """
    screen = operator.screen
    everything = everything or screen.as_json
    rows, lanes = (sys.maxsize, sys.maxsize) if everything else (_ROWS, _LANES)

    async def work(client: Client) -> None:
        status = await read_status(client)
        processors = processors_in(status)
        trees = await operator.trees(client, id, processors)
        if not everything and len(trees) > _TREES:
            _list(screen, tops_of(await find_runs(client, id, operator.namespace, processors)), processors.now)
            # A session may bear the id of its first run, which then has no other id to be shown by.
            drawn = [tree for tree in trees[:-_TREES] if tree[1] == id] + trees[-_TREES:]
            screen.note(f"{len(drawn)} of {counted(len(trees), 'tree')} with this id are drawn; --all draws them all.")
            trees = drawn
        open_ones = []
        for tree in trees:
            timeline = await read_timeline(
                client,
                *tree,
                max_rows=rows,
                max_lanes=lanes,
                folded=not unfold,
                processors=processors,
                focus=id,
                status=status,
            )
            if timeline is None:
                raise operator.unknown(id, processors)
            open_ones += [timeline] * (timeline.ended_at is None)
            if screen.as_json:
                screen.data(timeline)
                continue
            if tree != trees[0]:
                screen.line()
            _draw(screen, timeline, id, everything)
        operator.warn_if_unwatched(processors)
        if open_ones and following:
            still_open = [(one.namespace, one.root_execution_id) for one in open_ones]
            await follow(operator, client, since=processors.now, trees=still_open)
        elif open_ones and not screen.as_json:
            _suggest(screen, open_ones, status)

    operator.run(work)


def _list(screen: Screen, runs: list[RunSummary], now: float) -> None:
    columns = Column("ID"), Column("AGENT", cut=True), Column("STATUS"), Column("STARTED", spare=1, right=True)
    rows = [
        (run.execution_id, run.agent, state_text(run), screen.ago(run.started_at, now), run.prompt)
        for run in reversed(runs[:_LANES])
    ]
    screen.table(columns, rows, details="PROMPT")
    screen.line()


def _draw(screen: Screen, timeline: Timeline, id: str, everything: bool) -> None:
    lanes = timeline.executions
    chosen = lanes if everything else _chosen(lanes, id)
    if len(lanes) > 1:
        draw_tree(screen, timeline)
    for lane in chosen:
        if len(lanes) > 1:
            screen.line()
        LaneDrawing(screen, timeline, lane, everything).draw()
    if len(chosen) < len(lanes):
        screen.note(f"{len(chosen)} of {len(lanes)} timelines are drawn. Show another by its id, or add --all.")


def _chosen(lanes: list[Lane], id: str) -> list[Lane]:
    """A descendant that is asked for by its id; or else the top, and those with findings or failures, or else all."""
    if named := [lane for lane in lanes[1:] if lane.execution_id == id]:
        return named

    def interest(lane: Lane) -> tuple[bool, ...]:
        found, failed = any(row.finding for row in lane.rows), lane.failures > 0 or lane.status == "error"
        return found, failed, lane.troubled, lane.ended_at is None

    below = [lane for lane in lanes[1:] if any(interest(lane)[:2])] or lanes[1:]
    return [lanes[0], *sorted(below, key=interest)[-_DESCENDANTS:]]


def _suggest(screen: Screen, timelines: list[Timeline], status: Status) -> None:
    lanes = [(one.namespace, lane) for one in timelines for lane in one.executions if lane.ended_at is None]
    for held in status.commands:
        command, target = held.command, held.command.target
        if command.action in HOLDS and any(
            namespace == held.namespace
            and target.execution_id in (None, lane.execution_id)
            and target.agent in (None, lane.agent)
            and target.dependency in (None, *lane.dependencies)
            for namespace, lane in lanes
        ):
            screen.note(f"To lift the {command.action}: halfhalt release {command.id}")
    at_work = (lane for _, lane in lanes if lane.status == "running" and not (lane.stopping or is_traced(lane)))
    if troubled := next((lane for lane in at_work if lane.troubled), None):
        screen.note(f"To end the troubled run: halfhalt cancel {pasted(troubled.execution_id)}")
