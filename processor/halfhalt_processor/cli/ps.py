"""`halfhalt ps`."""

from collections import Counter

import click
from nats.aio.client import Client

from halfhalt_detectors.respond.holdout import CONTROL
from halfhalt_processor.cli import operator as shared
from halfhalt_processor.cli.operator import Operator, operator_command
from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.cli.screen import Cell, Column, Screen, iso_time, joined, span, styled
from halfhalt_processor.cli.wording import money, namespace_text, pasted, state_text
from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.runs import OPEN, filters_of, recent_runs, text_of, words_of
from halfhalt_processor.reading.status import processors_in, read_status
from halfhalt_processor.reading.touch import mark_pausing
from halfhalt_processor.summaries import RunSummary
from halfhalt_processor.terminal import counted

_ENDED = ("completed", "wrapped_up", "cancelled", "error")
_STATUSES = (*OPEN, "waiting", "paused", "throttled", "wrapping_up", "cancelling", *_ENDED)
_HOUR = 3600.0
_ROWS = 40


@operator_command(
    "halfhalt ps --troubled",
    "halfhalt ps --agent coder --label region=eu --status cancelled --since 12h",
    "halfhalt ps --match 'refund 8841' --since 7d",
)
@shared.agent_option
@shared.label_option
@click.option(
    "--status",
    "statuses",
    type=click.Choice(_STATUSES, False),
    metavar="STATUS",
    multiple=True,
    help=f"One of {', '.join(_STATUSES)}. May be repeated.",
)
@click.option("--match", metavar="WORDS", default="", help="Only those with these in an id, prompt, tool or label.")
@click.option("--troubled", is_flag=True, help="Only those that are lost, or have not recovered from a finding.")
@click.option("--since", type=DURATION, help="Add those that ended in this time; 1h if --status asks for such.")
@shared.limit_option(_ROWS)
@click.option("-q", "--quiet", is_flag=True, help="Print only ids.")
@shared.iso_option
def ps(
    operator: Operator,
    agent: str | None,
    labels: tuple[tuple[str, str], ...],
    statuses: tuple[str, ...],
    match: str,
    troubled: bool,
    since: float | None,
    limit: int | None,
    quiet: bool,
) -> None:
    """List open runs, the troubled ones first."""
    period = since or _HOUR * any(status in _ENDED for status in statuses)
    words = words_of(match)

    async def read(client: Client) -> tuple[Processors, list[RunSummary]]:
        status = await read_status(client)
        processors = processors_in(status)
        runs = await recent_runs(client, processors.now - period, operator.namespace, processors)
        mark_pausing({(run.namespace, run.execution_id): run for run in runs}, status.commands)
        return processors, runs

    processors, runs = operator.run(read)
    runs = [
        run
        for run in runs
        if (period or run.status in OPEN)
        and shared.matches(agent, run.agent)
        and shared.has_labels(labels, run.labels)
        and (run.troubled or not troubled)
        and (not statuses or not filters_of(run).isdisjoint(statuses))
        and all(word in text_of(run) for word in words)
    ]
    runs.sort(key=_urgency)
    shown, screen = runs[: shared.limited(limit, _ROWS)], operator.screen
    if screen.as_json:
        for run in shown:
            screen.data(run)
    elif quiet:
        for run in shown:
            screen.line(run.execution_id)
    elif shown:
        _draw(screen, shown, processors.now)
        if processors.running:
            _sum_up(screen, runs, shown)
    elif processors.running:
        narrowed = " that match" if agent or labels or statuses or words or troubled else ""
        hint = f", open or ended in the last {span(period)}." if period else ". --since 1h adds those that have ended."
        screen.note(f"No {'' if period else 'open '}runs{narrowed}{operator.where}{hint}")
    if not processors.running:
        raise click.ClickException(shared.no_processor(processors))
    operator.warn_if_unwatched(processors)


def _urgency(run: RunSummary) -> tuple[bool, bool, bool, float]:
    """A lost run costs nothing more, so it comes after the troubled ones that are still at work."""
    is_open = run.status in OPEN
    return (
        not is_open,
        not (run.troubled or run.stopping),
        run.status == "lost",
        run.started_at if is_open else -run.seen_at,
    )


def _draw(screen: Screen, runs: list[RunSummary], now: float) -> None:
    columns = (
        Column("ID"),
        Column("NAMESPACE", spare=1),
        Column("AGENT", cut=True),
        Column("STATUS"),
        Column("STARTED" if screen.iso else "AGE", spare=2, right=True),
        Column("TOOK", spare=5, right=True),
        Column("STEPS", spare=3, right=True),
        Column("CALLS", spare=7, right=True),
        Column("COST", spare=6, right=True),
        Column("DOING", spare=4, cut=True),
        Column("PROMPT", spare=8, cut=True),
    )
    rows = [
        (
            styled(run.execution_id, "bold" if run.troubled else ""),
            namespace_text(run.namespace),
            run.agent,
            state_text(run),
            iso_time(run.started_at) if screen.iso else span(now - run.started_at),
            "" if run.status in OPEN else span(run.seen_at - run.started_at),
            f"{run.steps:,}",
            f"{run.calls:,}",
            money(run.cost),
            run.doing or "",
            run.prompt,
            _trouble(run),
        )
        for run in runs
    ]
    screen.table(columns, rows, details="TROUBLE")


def _trouble(run: RunSummary) -> Cell:
    found = run.last_finding
    if found is None or not (run.troubled or run.status in _ENDED):
        return ""
    name = styled(f"{found.detector}:", "bold yellow" if run.troubled else "dim")
    held_out = styled("[holdout: only observed]", "magenta") if run.group == CONTROL else ""
    return joined(name, found.message, run.last_action and styled(f"[{run.last_action} applied]", "cyan"), held_out)


def _sum_up(screen: Screen, runs: list[RunSummary], shown: list[RunSummary]) -> None:
    counts = Counter(state_text(run).plain for run in runs)
    line = f"{counted(len(runs), 'run')}: {', '.join(f'{count:,} {name}' for name, count in counts.most_common())}"
    line += f"; {troubled:,} troubled." if (troubled := sum(run.troubled for run in runs)) else "."
    screen.note(line + (f" {len(shown)} are shown; --limit 0 shows all." if len(shown) < len(runs) else ""))
    if shown[0].troubled:
        screen.note(f"To see why: halfhalt show {pasted(shown[0].execution_id)}")
