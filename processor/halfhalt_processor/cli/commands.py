"""`halfhalt commands`."""

from collections.abc import Sequence

import click
import msgspec
from nats.aio.client import Client

from halfhalt_detectors.respond.dispatch import CANCEL_STANDS_FOR
from halfhalt_processor.cli import operator as shared
from halfhalt_processor.cli.operator import Operator, operator_command
from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.cli.screen import Cell, Column, Screen, iso_time, joined, span, styled
from halfhalt_processor.cli.wording import (
    action_text,
    matcher_text,
    namespace_text,
    outcome_text,
    target_text,
    terms,
    why_text,
)
from halfhalt_processor.reading.audit import Intervention, Trail, join, read_orders, read_records
from halfhalt_processor.reading.processors import Processors, read_processors
from halfhalt_processor.reading.status import processors_in, read_status, within
from halfhalt_processor.summaries import CommandInForce, SilenceInForce
from halfhalt_protocol.audit import SilenceRecord
from halfhalt_protocol.commands import STOPS, Command

_ROWS = 30
_NAMES = Column("ID"), Column("NAMESPACE", spare=2), Column("ACTION"), Column("TARGET")


@operator_command("halfhalt commands", "halfhalt commands --since 12h --manual")
@click.option("--since", type=DURATION, help="List all that were given in this time instead, with their outcomes.")
@click.option("--manual", is_flag=True, help="Only those that people gave.")
@click.option(
    "--cancels", is_flag=True, help="Add wrap-ups and cancels, which stay in force for a day, for late descendants."
)
@shared.limit_option(_ROWS)
@click.option("-q", "--quiet", is_flag=True, help="Print only ids.")
@shared.iso_option
def commands(
    operator: Operator, since: float | None, manual: bool, cancels: bool, limit: int | None, quiet: bool
) -> None:
    """List the commands and silences in force, and who gave them.

    `halfhalt release` takes their ids.
    """
    most = shared.limited(limit, _ROWS)
    if since:
        _history(operator, since, manual, most, quiet)
        return
    screen, status = operator.screen, within(operator.run(read_status), operator.namespace)
    held = [one for one in status.commands if not manual or _is_manual(one.command)]
    listed: list[SilenceInForce | CommandInForce] = [*status.silences]
    shown = [one for one in held if cancels or not _is_past_stop(one, status.now)]
    listed += sorted(shown, key=lambda one: not _is_manual(one.command))
    if _print_for_scripts(screen, listed[:most], quiet):
        pass
    elif listed:
        rows = [
            (*_names(one), iso_time(one.expires_at) if screen.iso else span(one.expires_at - status.now), _why(one))
            for one in listed[:most]
        ]
        screen.table((*_NAMES, Column("ENDS" if screen.iso else "LEFT", spare=1, right=True)), rows, details="WHY")
        more = f"And {len(listed) - most:,} more; --limit 0 shows all. " if len(listed) > most else ""
        screen.note(f"{more}To lift one: halfhalt release ID")
    elif status.running:
        screen.note(f"No block, throttle, pause or silence is in force{operator.where}.")
    stopped = {one.command.follows or one.command.id for one in held} - {one.command.id for one in shown}
    if stopped and not (screen.as_json or quiet):
        screen.note(f"Stops that still hold for late descendants: {len(stopped):,}; --cancels lists them.")
    if not status.running:
        raise click.ClickException(shared.no_processor(processors_in(status)))
    if status.left_out:
        screen.warn("there may be more than the summaries can hold; --since lists all that were given")


def _history(operator: Operator, since: float, manual: bool, most: int, quiet: bool) -> None:
    async def read(client: Client) -> tuple[Processors, Trail]:
        processors = await read_processors(client)
        start = processors.now - since
        records = await read_records(client, since=start, namespace=operator.namespace)
        # A release is understood only beside what it lifted, which may be older.
        earlier = [one for one in await read_orders(client, namespace=operator.namespace) if one.time < start]
        return processors, join([*earlier, *records])

    screen, (processors, trail) = operator.screen, operator.run(read)
    given: list[SilenceRecord | Intervention] = [*trail.silences]
    given += [one for one in trail.commands if not manual or _is_manual(one.command)]
    given = sorted((one for one in given if one.time >= processors.now - since), key=lambda one: one.time)
    if _print_for_scripts(screen, given[-most:], quiet):
        pass
    elif given:
        rows = [(screen.ago(one.time, processors.now), *_names(one), _outcome(one), _why(one)) for one in given[-most:]]
        names = Column("ID", spare=3), *_NAMES[1:]
        screen.table((Column("WHEN", spare=1, right=True), *names, Column("OUTCOME")), rows, details="WHY")
        if len(given) > most:
            screen.note(f"The latest {most} of {len(given):,}; --limit 0 shows all.")
    else:
        screen.note(f"No commands were given{operator.where} in the last {span(since)}.")
    operator.warn_if_unwatched(processors)


_Listed = SilenceInForce | SilenceRecord | CommandInForce | Intervention
_SILENCES = SilenceInForce, SilenceRecord


def _print_for_scripts(screen: Screen, listed: Sequence[_Listed], quiet: bool) -> bool:
    for one in listed if screen.as_json or quiet else ():
        id, action = (one.id, "silence") if isinstance(one, _SILENCES) else (one.command.id, one.command.action)
        if screen.as_json:
            screen.data({"id": id, "action": action} | msgspec.structs.asdict(one))
        else:
            screen.line(id)
    return screen.as_json or quiet


def _is_past_stop(held: CommandInForce, now: float) -> bool:
    """A stop with a duration ends the runs that start in that time, so it is listed like any other command."""
    duration = held.command.duration or 0.0
    given_at = held.expires_at - max(duration, CANCEL_STANDS_FOR)
    return held.command.action in STOPS and not (duration and now < given_at + duration)


def _is_manual(command: Command) -> bool:
    return command.finding_id is None and command.issuer != "agent"


def _names(one: _Listed) -> tuple[Cell, ...]:
    if isinstance(one, _SILENCES):
        return one.id, "", styled("silence", "bold magenta"), matcher_text(one.control)
    command = one.command
    target = command.target.execution_id or target_text(command)
    action = styled("re-arm", "bold cyan") if isinstance(one, Intervention) and one.breaker == "armed" else None
    return command.id, namespace_text(one.namespace), action or action_text(command), target


def _why(one: _Listed) -> Cell:
    if isinstance(one, _SILENCES):
        duration = one.control.duration
        return joined(f"for {span(duration)}" if duration else "", why_text(one.control), between=", ")
    target = one.command.target
    asked = joined(target.dependency if target.execution_id else "", terms(one.command))
    return joined(asked, why_text(one.command), between=", ")


def _outcome(one: SilenceRecord | Intervention) -> Cell:
    if isinstance(one, SilenceRecord):
        return ""  # no agent has to answer
    cause = one.lift and ("re-armed" if one.breaker else one.lift.cause)
    return joined(outcome_text(one), styled(cause, "dim") if cause else "", between=", ")
