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
from halfhalt_processor.cli.screen import Screen, clip, iso_time, joined, span, styled
from halfhalt_processor.reading.feed import Item, feed
from halfhalt_processor.reading.lanes import output_of
from halfhalt_processor.reading.processors import read_processors
from halfhalt_processor.reading.runs import OPEN, find_runs, recent_runs
from halfhalt_protocol import audit, subjects
from halfhalt_protocol import events as e

_REMEMBERED = 100_000
_LOOK_EVERY = 1.0
_AGENT_WIDTH = 12
_LEAST_ROOM = 25
_WIDE = 120

_Who = tuple[str, str]
"""An execution and its agent. Either may be empty."""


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
    sieve, mixed = _Sieve(trees, agent), not (trees or operator.namespace)
    for run in await recent_runs(client, since, operator.namespace):
        sieve.remember(run.namespace, run.execution_id, run.root_execution_id, run.agent)
    look_at, ended, began = 0.0, False, False
    async with contextlib.aclosing(feed(client, since, operator.namespace, sources)) as reading:
        async for items in reading:
            for item in items:
                if (who := sieve.who(item)) and screen.as_json:
                    screen.data(item)
                elif who:
                    _draw(screen, item, who, with_id=not trees or screen.width >= _WIDE, mixed=mixed)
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
        self._runs: dict[tuple[str | None, str], tuple[str, str]] = {}
        self._commands: dict[str, _Who | None] = {}
        self._told: dict[object, None] = {}

    def remember(self, namespace: str | None, id: str, root: str, agent: str) -> None:
        _keep(self._runs, (namespace, id), (root, agent))

    def who(self, item: Item) -> _Who | None:
        """Whom an item is about, if it is to be shown."""
        record = item.record
        if about := item.event or (record.finding if isinstance(record, audit.FindingRecord) else None):
            self.remember(item.namespace, about.execution_id, about.root_execution_id, about.agent)
            return self._wanted(item, about.execution_id)
        match record:
            case audit.CommandRecord(command=command):
                who = self._wanted(item, command.target.execution_id, command.target.agent)
                who = self._commands.get(command.releases or "", who)
                if command.finding_id and not command.target.execution_id:
                    # A breaker renews its throttle every few seconds, in every process. Its first one is the news.
                    return who if self._is_news(command.finding_id) else None
                _keep(self._commands, command.id, who)
                return who
            case audit.ReceiptRecord(command_id=id) if id.endswith("-release"):
                return None  # the lift has said it
            case audit.ReceiptRecord(execution_id=str(id)) | audit.AnswerRecord(execution_id=id):
                return self._wanted(item, id)
            # Each partition records its own of these.
            case audit.ReceiptRecord(command_id=id) if not self._trees:
                return self._commands.get(id) if self._is_news((id, record.emitter, record.status)) else None
            case audit.LiftRecord(command_id=id) if record.cause != "ended":
                return self._commands.get(id) if self._is_news(id) else None
            case audit.FalseAlarmRecord(control=control):
                return self._wanted(item, control.execution_id, control.agent)
            case audit.SilenceRecord():
                return "", ""
        return None

    def _is_news(self, key: object) -> bool:
        known = key in self._told
        _keep(self._told, key, None)
        return not known

    def _wanted(self, item: Item, id: str | None, agent: str | None = None) -> _Who | None:
        if not id:  # it may be for anyone
            return ("", agent or "") if not agent or shared.matches(self._agent, agent) else None
        root, agent = self._runs.get((item.namespace, id), (id, ""))
        in_tree = not self._trees or (item.namespace, root) in self._trees
        return (id, agent) if in_tree and shared.matches(self._agent, agent) else None


def _keep(memory: dict[Any, Any], key: object, value: object) -> None:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]


def _draw(screen: Screen, item: Item, who: _Who, with_id: bool, mixed: bool) -> None:
    """`mixed` says that the lines may be of several namespaces."""
    kind, text = _event(item.event) if item.event else _record(item.record)
    if not kind:
        return
    if mixed and (namespace := wording.namespace_text(item.namespace)):
        text = joined(styled(f"(in {namespace})", "dim"), text)
    stamp = iso_time(item.time) if screen.iso else f"{datetime.datetime.fromtimestamp(item.time):%H:%M:%S}"
    id, agent = styled(f"{who[0] or '(fleet)':<16}", "dim"), styled(f"{who[1]:<{_AGENT_WIDTH}}", "bold")
    agent = clip(agent, max(_AGENT_WIDTH, screen.width // 8))
    lead = joined(styled(stamp, "dim"), id if with_id else "", agent, styled(f"{kind:<7} ", _STYLES.get(kind, "dim")))
    if item.event and screen.width - lead.cell_len >= _LEAST_ROOM:
        screen.clipped(lead + text)
    else:
        screen.wrapped(lead, text)


_STYLES = {"finding": "bold yellow", "command": "cyan", "answer": "green", "silence": "bold magenta"}


def _event(event: e.ExecutionEvent) -> tuple[str, Text]:
    given, got = event.input.preview if event.input else "", output_of(event)
    took = styled(f"({span(duration)})", "dim") if (duration := getattr(event, "duration", None)) is not None else ""
    match event:
        case e.ExecutionStarted():
            return "start", styled(given)
        case e.ExecutionEnded():
            wrapped = event.wrapped_up and styled(f"(wrapped up by {event.wrapped_up})", "yellow")
            return "end", joined(wording.status_text(event.status), wrapped, took, got)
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
        case e.ReplyRepeating():
            return "step", joined(event.model, styled("repeats itself", "yellow"), got)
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
        case audit.AnswerRecord():
            return "answer", wording.intended_text(record.reason, record.steps)
        case audit.FalseAlarmRecord(control=control):
            return "wrong", joined("marked as a false alarm", wording.why_text(control), _id(record.id))
        case audit.LiftRecord():
            return "lifted", joined(record.cause, _id(record.command_id))
        case audit.SilenceRecord(control=control):
            what = f"{wording.matcher_text(control)} for {span(control.duration or 0)}"
            return "silence", joined(what, wording.why_text(control), _id(record.id))
    return "", Text()


def _id(id: str) -> Text:
    return styled(f"[{id}]", "dim")
