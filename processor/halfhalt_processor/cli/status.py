"""`halfhalt status`."""

import asyncio

import click
import msgspec
from nats.aio.client import Client
from rich.text import Text

from halfhalt_processor.cli import operator as shared
from halfhalt_processor.cli.operator import Operator, operator_command
from halfhalt_processor.cli.screen import Column, Screen, joined, span, styled
from halfhalt_processor.cli.wording import matcher_text, namespace_text, pasted
from halfhalt_processor.reading.processors import Processor
from halfhalt_processor.reading.runs import OPEN, recent_runs
from halfhalt_processor.reading.status import Status, processors_in, read_status, within
from halfhalt_processor.summaries import BreakerSummary, RunSummary
from halfhalt_processor.terminal import counted, plain
from halfhalt_protocol.commands import STOPS

_BEHIND = 2.0  # seconds, past which a processor holds its commands back
_ROWS = 10
_BREAKER_STYLES = {"closed": "green", "open": "bold red"}


@operator_command("halfhalt status", "halfhalt status --json | jq .breakers", json_help="Print one JSON object.")
@shared.limit_option(_ROWS)
@shared.iso_option
def status(operator: Operator, limit: int | None) -> None:
    """Show the health of processors, emitters and breakers, and agents' blind spots.

    The exit status is 1 if a partition is not being watched, or a processor reports trouble.
    """

    async def read(client: Client) -> tuple[Status, list[RunSummary]]:
        return await asyncio.gather(read_status(client), recent_runs(client, None, operator.namespace))

    found, runs = operator.run(read)
    found, runs, screen = (
        within(found, operator.namespace),
        [run for run in runs if run.status in OPEN],
        operator.screen,
    )
    if screen.as_json:
        counts = {"open_runs": len(runs), "troubled_runs": sum(run.troubled for run in runs)}
        screen.data(msgspec.structs.asdict(found) | counts)
    elif found.running:
        _overview(screen, found, runs)
        _blind_spots(screen, found, shared.limited(limit, _ROWS))
        _processors(screen, found)
        _breakers(screen, found, shared.limited(limit, _ROWS))
        _emitters(screen, found, shared.limited(limit, _ROWS))
    if problem := _problem(found):
        raise click.ClickException(plain(problem))


def _problem(found: Status) -> str:
    processors = processors_in(found)
    if not processors.running:
        return shared.no_processor(processors)
    problems = [f"{one.name} says: {one.trouble}" for one in processors.all if one.alive and one.trouble][:1]
    if unowned := " ".join(processors.unowned):
        catching_up = any(one.unwatched for one in processors.all)
        hope = "one is catching up on them" if catching_up else "one should within seconds"
        problems = [f"no processor watches the partitions {unowned}", *(problems or [hope])]
    return "; ".join(problems)


def _overview(screen: Screen, found: Status, runs: list[RunSummary]) -> None:
    def line(title: str, facts: str, problems: dict[str, object]) -> None:
        shown = [styled(problem, "bold yellow") for problem, present in problems.items() if present]
        screen.wrapped(styled(f"{title:<12}", "bold"), joined(facts, *shown, between=", "))

    lag, unowned = max(one.lag for one in found.partitions), sum(one.owner is None for one in found.partitions)
    alive = f"{sum(one.alive for one in found.processors)} alive" + f", lag {span(lag)}" * (lag <= _BEHIND)
    behind = f"{span(lag)} behind, so commands are held back"
    line("Processors", alive, {behind: lag > _BEHIND, f"{counted(unowned, 'partition')} unwatched": unowned})
    troubled = sum(run.troubled for run in runs)
    line("Runs", f"{len(runs):,} open", {f"{troubled:,} troubled (halfhalt ps --troubled)": troubled})
    dropped = sum(one.dropped for one in found.emitters)
    heard = f"{len(found.emitters):,} heard in the last minute" + ", no drops" * (bool(found.emitters) and not dropped)
    line("Emitters", heard, {f"{counted(dropped, 'event')} dropped": dropped})
    states = [(one.dependency, _state_of(one, found.now)) for one in found.breakers]
    unwell = [f"{dependency} is {state}" for dependency, state in states if state != "closed"]
    line("Breakers", "" if unwell else "all closed", dict.fromkeys(unwell[:3], True))
    held = sum(one.command.action not in STOPS for one in found.commands)
    silences: dict[str, object] = {f"a silence on {matcher_text(one.control)}": 1 for one in found.silences[:3]}
    line("In force", f"{counted(held, 'command')} (halfhalt commands)" if held else "no commands", silences)
    if found.left_out:
        screen.warn(f"{found.left_out:,} emitters, commands or breakers did not fit into the summaries")


def _blind_spots(screen: Screen, found: Status, most: int) -> None:
    """Agents that have the same one share its explanation."""
    agents: dict[tuple[str, str], list[str]] = {}
    for one in found.blind_spots:
        name = " in ".join(filter(None, (one.agent or "(unnamed)", namespace_text(one.namespace))))
        agents.setdefault((one.message, one.fix), []).append(name)
    for (message, fix), names in list(agents.items())[:most]:
        more = f" and {len(names) - most:,} more" if names[most:] else ""
        screen.line()
        screen.wrapped(styled("Blind spot  ", "bold yellow"), f"{', '.join(names[:most])}{more}: {message}")
        screen.wrapped(styled("Fix         ", "bold"), fix)
    _more(screen, len(agents) - most)


def _processors(screen: Screen, found: Status) -> None:
    lags = {one.name: one.lag for one in found.partitions}
    rows = [
        (
            one.name,
            _state(one),
            screen.ago(one.renewed_at, found.now) if one.renewed_at else "",
            span(max((lags.get(name, 0.0) for name in one.partitions), default=0.0)) if one.alive else "",
            f"all {len(lags)}" if len(one.partitions) == len(lags) else " ".join(one.partitions) or _none(one),
        )
        for one in found.processors
    ]
    screen.line()
    columns = Column("PROCESSOR", cut=True), Column("STATE"), Column("RENEWED", spare=1), Column("LAG", right=True)
    screen.table(columns, rows, details="PARTITIONS")


def _state(processor: Processor) -> Text:
    if not processor.alive:
        return styled("silent", "bold red")
    if processor.trouble:
        return styled("failing", "bold red")
    return styled("catching up", "yellow") if processor.unwatched else styled("alive", "green")


def _none(processor: Processor) -> str:
    return "none" if processor.unwatched else "none (standby)"


def _breakers(screen: Screen, found: Status, most: int) -> None:
    rows = [
        (
            one.dependency,
            namespace_text(one.namespace),
            styled(state := _state_of(one, found.now), _BREAKER_STYLES.get(state, "yellow")),
            screen.ago(one.since, found.now),
            f"{one.failures:,}",
            f"{one.executions:,}",
            f"{one.successes:,}",
            one.reason,
        )
        for one in found.breakers
    ]
    names = Column("BREAKER", cut=True), Column("NAMESPACE"), Column("STATE"), Column("SINCE", spare=1)
    counts = (Column(title, spare, right=True) for spare, title in enumerate(("FAILURES", "RUNS", "SUCCESSES"), 2))
    if rows:
        screen.line()
        screen.table((*names, *counts), rows[:most], details="REASON")
        _more(screen, len(rows) - most)
    if off := next((one for one in found.breakers if one.released_by), None):
        screen.note(f"To arm it again: halfhalt rearm {pasted(off.dependency)}")


def _state_of(breaker: BreakerSummary, now: float) -> str:
    left = (breaker.off_until or now) - now
    return f"off for {span(left)} more" if left > 0 else breaker.state


def _emitters(screen: Screen, found: Status, most: int) -> None:
    rows = [
        (
            one.emitter,
            namespace_text(one.namespace),
            one.host,
            str(one.pid),
            f"{one.cpu:.0%}",
            f"{one.memory / 2**20:,.0f} MiB",
            styled(f"{one.dropped:,}", "bold yellow" if one.dropped else ""),
            screen.ago(one.seen_at, found.now),
        )
        for one in found.emitters[:most]
    ]
    names = (
        Column("EMITTER", spare=5),
        Column("NAMESPACE", spare=2),
        Column("HOST", cut=True),
        Column("PID", right=True),
    )
    use = Column("CPU", spare=3, right=True), Column("MEMORY", spare=4, right=True), Column("DROPPED", right=True)
    if rows:
        screen.line()
        screen.table((*names, *use, Column("HEARD", spare=1)), rows)
        _more(screen, len(found.emitters) - most)


def _more(screen: Screen, count: int) -> None:
    if count > 0:
        screen.note(f"And {count:,} more; --limit 0 shows all.")
