"""`halfhalt findings`."""

from collections import Counter

import click
from nats.aio.client import Client

from halfhalt_processor.cli import operator as shared
from halfhalt_processor.cli.operator import NAME, Operator, operator_command
from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.cli.screen import Column, Screen, joined, span, styled
from halfhalt_processor.cli.wording import namespace_text, response_text
from halfhalt_processor.reading.audit import MAX_RECORDS, Case, join, read_findings
from halfhalt_processor.reading.processors import Processors, read_processors
from halfhalt_processor.terminal import counted
from halfhalt_protocol.audit import Record
from halfhalt_protocol.findings import AnyFinding

_ROWS = 20
_HOUR = 3600.0
_SUMMARY_COLUMNS = (
    Column("NAMESPACE"),
    Column("AGENT", cut=True),
    Column("DETECTOR"),
    Column("KIND", spare=1),
    Column("FINDINGS", spare=2, right=True),
    Column("RUNS", right=True),
)


@operator_command(
    "halfhalt findings --agent coder",
    "halfhalt findings --since 7d --summary",
    "halfhalt findings --since 7d --action cancel -q",
)
@click.argument("id", type=NAME, required=False)
@shared.agent_option
@click.option("--detector", type=NAME, help="Only this one's, such as loop, stall, retry_storm, breaker or budget.")
@click.option("--action", type=NAME, help="Only those that led to this command, or would have.")
@click.option("--since", type=DURATION, help="How far back to look. By default 1h, or with ID the whole run.")
@click.option("--summary", is_flag=True, help="Count them by agent and kind.")
@shared.limit_option(_ROWS)
@click.option("-q", "--quiet", is_flag=True, help="Print only the ids of their runs, each once.")
@shared.iso_option
def findings(
    operator: Operator,
    id: str | None,
    agent: str | None,
    detector: str | None,
    action: str | None,
    since: float | None,
    summary: bool,
    limit: int | None,
    quiet: bool,
) -> None:
    """List what was found, and what was done or would have been.

    The newest comes last. "would cancel" means that the policy's mode held the command back. With an execution,
    correlation or session ID, the list covers that run's whole tree.
    """
    period = since or (None if id else _HOUR)
    screen = operator.screen

    def wanted(finding: AnyFinding) -> bool:
        return shared.matches(agent, finding.agent) and shared.matches(
            detector and detector.lower(), finding.detector.lower()
        )

    async def read(client: Client) -> tuple[Processors, list[Record]]:
        processors = await read_processors(client)
        start = period and processors.now - period
        places = await operator.trees(client, id, processors) if id else [(operator.namespace, None)]
        records = []
        for namespace, root in places:
            records += await read_findings(client, wanted, since=start, namespace=namespace, root=root)
        return processors, records

    processors, records = operator.run(read)
    cases = [
        case
        for case in join(records).findings
        if action is None or any(one.command.action == action.lower() for one in case.commands)
    ]
    shown = cases[-shared.limited(limit, _ROWS) :]
    if quiet:
        for run in dict.fromkeys(case.finding.execution_id for case in shown if case.finding.execution_id):
            screen.line(run)
    elif screen.as_json and not summary:
        for case in shown:
            screen.data(case)
    elif not cases:
        narrowed = " that match" if agent or detector or action else ""
        screen.note(f"No findings{narrowed}{operator.where}{f' in the last {span(period)}' if period else ''}.")
    elif summary:
        _sum_up(screen, cases)
    else:
        _draw(screen, shown, processors.now)
        if len(shown) < len(cases):
            screen.note(f"The latest {len(shown)} of {len(cases):,}. --summary counts all, and --limit 0 lists them.")
    if len(records) >= MAX_RECORDS:
        reach = span(processors.now - records[0].time)
        screen.warn(f"only the last {reach} were read, as they hold {MAX_RECORDS:,} records; narrow the list")
    operator.warn_if_unwatched(processors)


def _draw(screen: Screen, cases: list[Case], now: float) -> None:
    columns = (
        Column("WHEN", spare=2, right=True),
        Column("RUN"),
        Column("NAMESPACE", spare=3),
        Column("AGENT", spare=1, cut=True),
        Column("RESPONSE"),
    )
    rows = [
        (
            screen.ago(case.time, now),
            case.finding.execution_id or "(fleet)",
            namespace_text(case.namespace),
            case.finding.agent,
            response_text(case),
            joined(
                styled(f"{case.finding.detector}:", "yellow"),
                case.finding.message,
                _answer(case),
                styled("(marked as a false alarm)", "green") if case.false_alarm else "",
            ),
        )
        for case in cases
    ]
    screen.table(columns, rows, details="FINDING")


def _answer(case: Case) -> str:
    return f'Intended, says the model: "{case.answer.reason}"' if case.answer and case.answer.reason else ""


def _sum_up(screen: Screen, cases: list[Case]) -> None:
    groups: dict[tuple[str, str, str, str], list[Case]] = {}
    for case in cases:
        key = case.namespace or "", case.finding.agent, case.finding.detector, case.finding.kind
        groups.setdefault(key, []).append(case)
    rows = []
    for (namespace, agent, detector, kind), group in sorted(groups.items(), key=lambda item: -len(item[1])):
        runs = len({case.finding.execution_id for case in group} - {""})
        last = [case.commands[-1] for case in group if case.commands]
        sent, withheld = (Counter(one.command.action for one in last if bool(one.withheld) == held) for held in (0, 1))
        if screen.as_json:
            names = {"namespace": namespace, "agent": agent, "detector": detector, "kind": kind}
            screen.data({**names, "findings": len(group), "runs": runs, "sent": sent, "withheld": withheld})
        else:
            done = joined(_tally("sent", sent), styled(_tally("would have sent", withheld), "magenta"), between="; ")
            rows.append((namespace_text(namespace), agent, detector, kind, f"{len(group):,}", f"{runs or ''}", done))
    if rows:
        screen.table(_SUMMARY_COLUMNS, rows, details="COMMANDS")


def _tally(verb: str, actions: Counter[str]) -> str:
    return f"{verb} {', '.join(counted(count, action) for action, count in actions.items())}" if actions else ""
