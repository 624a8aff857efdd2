"""`halfhalt tail`."""

import contextlib
import datetime
import time
from collections.abc import Sequence
from typing import Any

import click
from nats.aio.client import Client
from rich.text import Text

from halfhalt_processor.cli import operator as shared
from halfhalt_processor.cli import wording
from halfhalt_processor.cli.operator import NAME, Operator, operator_command
from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.cli.screen import Screen, iso_time, joined, span, styled
from halfhalt_processor.reading.feed import Item, feed
from halfhalt_processor.reading.processors import read_processors
from halfhalt_processor.reading.runs import OPEN, find_runs, recent_runs
from halfhalt_protocol import audit, subjects
from halfhalt_protocol import events as e

_REMEMBERED = 100_000
_LOOK_EVERY = 1.0
_AGENT_WIDTH = 12
_WIDE = 70


@operator_command("halfhalt tail", "halfhalt tail 9f2c41d07be3a865", "halfhalt tail --agent coder --events --json")
@click.argument("id", type=NAME, required=False)
@shared.agent_option
@click.option("--events", is_flag=True, help="Add every step and call, as ID does.")
@click.option("--since", type=DURATION, default="1m", show_default=True, help="How far back to begin.")
@shared.iso_option
def tail(operator: Operator, id: str | None, agent: str | None, events: bool, since: float) -> None:
    """Follow findings, commands and receipts as they happen.

    With an execution, correlation or session ID, follow all that happens in that run's tree, until it ends.
    """

    async def work(client: Client) -> None:
        processors = await read_processors(client)
        trees = await operator.trees(client, id, processors) if id else []
        operator.warn_if_unwatched(processors)
        await follow(operator, client, processors.now - since, trees, agent, events)

    operator.run(work)


async def follow(
    operator: Operator,
    client: Client,
    since: float,
    trees: Sequence[tuple[str, str]],
    agent: str | None = None,
    events: bool = False,
) -> None:
    """Until `trees` have ended; with none, the whole fleet for ever."""
    screen, sources = operator.screen, [subjects.events(*tree) for tree in trees]
    if events and not trees:
        sources = [subjects.ALL_EVENTS.replace(">", f"*.{operator.namespace or '*'}.*")]
    sieve = _Sieve(trees, agent)
    for run in await recent_runs(client, since, operator.namespace):
        sieve.remember(run.namespace, run.execution_id, run.root_execution_id, run.agent)
    look_at, ended, began = 0.0, False, False
    async with contextlib.aclosing(feed(client, since, operator.namespace, sources)) as reading:
        async for items in reading:
            for item in items:
                if who := sieve.who(item):
                    screen.data(item) if screen.as_json else _draw(screen, item, *who)
            if ended:
                screen.note("The run has ended.")
                return
            if trees and time.monotonic() > look_at:
                ended, look_at = await _have_ended(client, trees), time.monotonic() + _LOOK_EVERY
            if not (began or ended or screen.as_json):
                screen.note(f"Following{operator.where}. Ctrl-C ends it.")
            began = True


async def _have_ended(client: Client, trees: Sequence[tuple[str, str]]) -> bool:
    for namespace, root in reversed(trees):
        runs = await find_runs(client, root, namespace, indexes=("root_execution_id",))
        if not runs or any(run.status in OPEN for run in runs):
            return False
    return True


class _Sieve:
    """Commands and receipts name no agent, and an operator's no tree, so those are remembered from what came before."""

    def __init__(self, trees: Sequence[tuple[str, str]], agent: str | None) -> None:
        self._trees, self._agent = set(trees), agent
        self._runs: dict[tuple[str | None, str | None], tuple[str, str]] = {}
        self._breakers: dict[str, None] = {}
        self._commands: dict[str, tuple[str, str] | None] = {}

    def remember(self, namespace: str | None, id: str, root: str, agent: str) -> None:
        self._runs[namespace, id] = root, agent

    def who(self, item: Item) -> tuple[str, str] | None:
        """The execution and agent that an item is about, if it is to be shown."""
        memories: tuple[dict[Any, Any], ...] = self._runs, self._breakers, self._commands
        for memory in memories:
            while len(memory) > _REMEMBERED:
                memory.pop(next(iter(memory)))
        record = item.record
        if about := item.event or (record.finding if isinstance(record, audit.FindingRecord) else None):
            self.remember(item.namespace, about.execution_id, about.root_execution_id, about.agent)
            return self._wanted(item, about.execution_id)
        if isinstance(record, audit.CommandRecord):
            command = record.command
            who = self._wanted(item, command.target.execution_id, command.target.agent)
            if command.finding_id and not command.target.execution_id:
                # A breaker renews its throttle every few seconds, in every process. Its first one is the news.
                who = None if command.finding_id in self._breakers else who
                self._breakers[command.finding_id] = self._commands[command.id] = None
            else:
                self._commands[command.id] = who
            return who
        if isinstance(record, audit.LiftRecord) and record.cause == "ended":
            return None
        if isinstance(record, audit.ReceiptRecord) and record.command_id.endswith("-release"):
            return None  # the lift has said it
        if isinstance(record, audit.ReceiptRecord) and record.execution_id:
            return self._wanted(item, record.execution_id)
        if isinstance(record, audit.ReceiptRecord | audit.LiftRecord):
            return self._commands.get(record.command_id)
        return ("", "") if isinstance(record, audit.SilenceRecord) else None

    def _wanted(self, item: Item, id: str | None, agent: str | None = None) -> tuple[str, str] | None:
        if not id:  # it may be for anyone
            return ("", agent or "") if not agent or shared.matches(self._agent, agent) else None
        root, agent = self._runs.get((item.namespace, id), (id, ""))
        in_tree = not self._trees or (item.namespace, root) in self._trees
        return (id, agent) if in_tree and shared.matches(self._agent, agent) else None


def _draw(screen: Screen, item: Item, id: str, agent: str) -> None:
    kind, text = _event(item.event) if item.event else _record(item.record)
    if not kind:
        return
    stamp = iso_time(item.time) if screen.iso else f"{datetime.datetime.fromtimestamp(item.time):%H:%M:%S}"
    name = styled(agent, "bold")
    name.truncate(
        _AGENT_WIDTH if screen.width < 1000 else max(_AGENT_WIDTH, name.cell_len), overflow="ellipsis", pad=True
    )
    lead = joined(
        styled(stamp, "dim"), styled(f"{id:<16}", "dim"), name, styled(f"{kind:<8}", _STYLES.get(kind, "dim"))
    )
    if item.event and screen.width >= _WIDE:
        screen.clipped(lead + text)
    else:
        screen.wrapped(lead, text)


_STYLES = {"finding": "bold yellow", "command": "cyan", "silence": "bold magenta"}


def _event(event: e.ExecutionEvent) -> tuple[str, Text]:
    given, got = (content.preview if content else "" for content in (event.input, event.output))
    got = got or getattr(event, "error_type", None) or ""
    took = styled(f"({span(duration)})", "dim") if (duration := getattr(event, "duration", None)) is not None else ""
    match event:
        case e.ExecutionStarted():
            return "start", styled(given)
        case e.ExecutionEnded():
            return "end", joined(wording.status_text(event.status), took, got)
        case e.ToolStarted():
            return "call", joined(styled(event.tool_name, "bold"), given)
        case e.ToolCompleted():
            return "result", joined(event.tool_name, took, got)
        case e.ToolFailed():
            return "result", joined(event.tool_name, styled(event.refused or "failed", "red"), took, got)
        case e.StepCompleted():
            return "step", joined(event.model, took, got)
        case e.StepFailed():
            return "step", joined(event.model, styled(event.refused or "failed", "red"), took, got)
        case e.Retry():
            return "retry", joined(event.tool_name or event.dependency, f"attempt {event.attempt}", got)
        case e.Waiting():
            return "wait", joined(styled(event.on or "over", "cyan"), got)
        case e.Progress() | e.UserMessage():
            return "progress" if isinstance(event, e.Progress) else "message", styled(got)
    return "", Text()


def _record(record: audit.Record | None) -> tuple[str, Text]:
    match record:
        case audit.FindingRecord(finding=finding, silenced_by=silence):
            muted = silence and styled(f"(silenced by {silence})", "magenta")
            return "finding", joined(styled(f"{finding.detector}:", "yellow"), finding.message, muted)
        case audit.CommandRecord(command=command, withheld=withheld):
            target = "" if command.target.execution_id else wording.target_text(command)
            why = "" if command.finding_id else wording.why_text(command)
            head = joined(wording.action_text(command), target, wording.terms(command))
            return "command", joined(head, withheld and wording.withheld_text(withheld), why, _id(command.id))
        case audit.ReceiptRecord():
            process = "" if record.execution_id else styled(f"(emitter {record.emitter})", "dim")
            return "receipt", joined(record.action, wording.answer_text(record.status), process)
        case audit.LiftRecord():
            return "lifted", joined(record.cause, _id(record.command_id))
        case audit.SilenceRecord(control=control):
            what = f"{wording.matcher_text(control)} for {span(control.duration or 0)}"
            return "silence", joined(what, wording.why_text(control), _id(record.id))
    return "", Text()


def _id(id: str) -> Text:
    return styled(f"[{id}]", "dim")
