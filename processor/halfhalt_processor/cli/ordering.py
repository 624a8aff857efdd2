"""How an operator's order is given: show whom it reaches, ask, store it, and tell what came of it."""

import asyncio
import functools
import getpass
import os
import socket
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import click
import msgspec
from nats.aio.client import Client

from halfhalt_detectors.respond.orders import command_of
from halfhalt_processor.cli.operator import NAME, Operator, patiently
from halfhalt_processor.cli.options import DURATION, Command, option, options
from halfhalt_processor.cli.screen import Screen, joined, styled
from halfhalt_processor.cli.wording import terms
from halfhalt_processor.orders import Outcome, give
from halfhalt_processor.plans import Plan, Refused, describe_matcher, describe_target, plan
from halfhalt_processor.terminal import counted, plain
from halfhalt_protocol.control import Control
from halfhalt_protocol.log import Order

_NAMED = 5
_AT_ONCE = 32
_LASTING = ("throttle", "pause", "silence")
_ANSWERS = {
    "applied": "applied by {}",
    "accepted": "accepted by {}",
    "pending": "no receipt from {}",
    "ended": "{} had ended",
    "held": "{} still paused",
}
_FAILURES = {
    "queued": "no processor has read it, so it takes effect when one does; see `halfhalt status`",
    "pending": "an agent has not answered, and may be dead or cut off. It is still being sent; see `halfhalt tail`",
    "undelivered": "the agent did not answer; its process may have died",
    "unsupported": "the agent cannot do that, or is in a shielded block",
    "unknown": "the process does not know that run",
    "stale": "the run had already ended",
    "ended": "the run had already ended",
    "held": "its own pause is lifted, and another still holds it; see `halfhalt commands`",
    "unread": "the run ended before its model got it",
    "withdrawn": "it was lifted before the agent answered",
}


def _whoami() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


issuer_option = option("--issuer", type=NAME, default=_whoami, help="Who is recorded. By default user@host.")

Aim = Callable[[Client], Awaitable[list[Control]]]
"""Finds an order's targets, and gives a control for each."""


@dataclass(frozen=True)
class Manner:
    reason: str
    issuer: str
    force: bool
    wait: float
    queue: bool


def order_options(command: Command) -> Command:
    """Add --reason and its kin. The command gets them as `manner`."""

    @options(
        click.option("-r", "--reason", default="", help="Why, for the audit trail."),
        issuer_option,
        click.option("-f", "--force", is_flag=True, help="Do not ask first. Needed where there is no terminal."),
        option("--wait", type=DURATION, default="3s", show_default=True, help="For the receipts."),
        click.option("--queue", is_flag=True, help="If no processor is running, leave it for the next that starts."),
    )
    @functools.wraps(command)
    def with_manner(operator: Operator, **given: Any) -> None:
        command(operator, Manner(**{name: given.pop(name) for name in Manner.__annotations__}), **given)

    return with_manner


def order(operator: Operator, manner: Manner, action: str, aim: Aim, verb: str | None = None) -> None:
    """`verb` is what the person calls the action."""
    verb = verb or action.replace("_", " ")
    screen = operator.screen

    async def prepare(client: Client, controls: list[Control] | None = None) -> list[Plan]:
        plans = []
        for control in controls or await patiently(lambda: aim(client)):
            signed = msgspec.structs.replace(control, reason=manner.reason, issuer=manner.issuer)
            plans.append(await plan(client, action, signed, queue=manner.queue))
        return plans

    async def carry_out(client: Client, agreed: list[Control] | None) -> list[Outcome]:
        turns = asyncio.Semaphore(_AT_ONCE)

        async def give_one(planned: Plan) -> Outcome:
            async with turns:
                outcome = await give(client, planned, manner.wait)
            _tell(screen, planned, outcome, _describe(planned, verb))
            for warning in planned.warnings if manner.force else ():
                screen.warn(warning)
            return outcome

        # The fleet has moved on while the person was thinking, so even what was agreed is planned again.
        return await asyncio.gather(*map(give_one, await prepare(client, agreed)))

    agreed = None
    if not manner.force:
        plans = operator.run(prepare)
        _ask(verb, ["; ".join([_describe(planned, verb) + _reach(planned), *planned.warnings]) for planned in plans])
        agreed = [planned.control for planned in plans]
    outcomes = operator.run(lambda client: carry_out(client, agreed))
    if failed := [one for one in outcomes if not (one.ok or (manner.queue and one.status == "queued"))]:
        status = failed[0].status
        raise Refused(f"{', '.join(one.id for one in failed)} not confirmed: {_FAILURES.get(status, status)}")
    unmatched = not any(one.answers or one.control.dependency for one in outcomes)
    if action in ("throttle", "pause") and unmatched and outcomes[0].ok:
        screen.warn("no open run matches just now; it holds for those that start")
    if action in _LASTING and not screen.as_json:
        screen.note(f"To undo: halfhalt release {' '.join(one.id for one in outcomes)}")


def _describe(planned: Plan, verb: str) -> str:
    action, control = planned.action, planned.control
    if action == "release":
        return f"{verb} {planned.about or control.command_id}"
    command = command_of(Order(action=action, control=control))
    target = describe_matcher(control) if action == "silence" else describe_target(control)
    if run := next((run for run in planned.runs if run.execution_id == control.execution_id), None):
        facts = ", ".join(filter(None, (run.agent, run.status * (run.status == "lost"))))
        target = target.replace(f"run {run.execution_id}", f"run {run.execution_id} ({facts})", bool(facts))
    return " ".join(filter(None, (verb, target, terms(command))))


def _reach(planned: Plan) -> str:
    runs, control, below = planned.runs, planned.control, len(planned.descendants)
    if planned.action == "silence":
        effect = "findings are still recorded, but detectors give no commands, and lift those in force"
        return f", which matches {counted(len(runs), 'open run')} now: {effect}"
    if planned.action == "release":
        return f", which reaches {counted(len(runs), 'open run')}" if runs else ""
    if control.execution_id:
        ended = ", which has ended" * (below == len(runs))
        return f"{ended}, with {counted(below, 'open descendant')}" if below else ""
    agents = Counter(run.agent for run in runs)
    names = ", ".join(f"{count:,} {agent}" for agent, count in agents.most_common(_NAMED))
    whose = f" ({names}{', …' * (len(agents) > _NAMED)})" if len(agents) > 1 else ""
    among = f", counting {counted(below, 'descendant')}" * bool(below)
    return f": {counted(len(runs), 'open run')}{whose}{among}{', and those that start meanwhile' * planned.per_process}"


def _ask(verb: str, lines: list[str]) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        more = f" (and {len(lines) - 1} more)" if lines[1:] else ""
        raise Refused(f"there is no terminal to ask on, so nothing was sent; add --force to {lines[0]}{more}")
    for line in lines:
        click.echo(plain(f"This will {line}."), err=True)
    click.echo(f"{verb.capitalize()}{' for good' * (verb == 'cancel')}? [y/N] ", err=True, nl=False)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        click.echo("Nothing was sent.", err=True)
        sys.exit(1)


def _tell(screen: Screen, planned: Plan, outcome: Outcome, what: str) -> None:
    if screen.as_json:
        screen.data(msgspec.structs.asdict(outcome) | {"ok": outcome.ok})
        return
    answers = Counter(outcome.runs or (one.status for one in outcome.answers))
    noun = "run" if outcome.runs else "process"
    if outcome.status == "queued" or not answers:
        result = outcome.status.replace("_", " ") if planned.action != "release" or not outcome.ok else "done"
    elif answers.total() == 1 and planned.control.execution_id and not (planned.descendants or "held" in answers):
        result = "no receipt" if outcome.status == "pending" else outcome.status
    else:
        result = ", ".join(_answered(status, counted(count, noun)) for status, count in answers.items())
    screen.line(joined(f"{outcome.id}  {what}:", styled(result, "green" if outcome.ok else "bold red")))
    silent = [one for one in outcome.answers if one.status == outcome.status == "pending"]
    for one in silent[:_NAMED] if answers.total() > 1 else ():
        screen.line(f"  no receipt from {f'run {one.execution_id}' if one.execution_id else f'emitter {one.emitter}'}")


def _answered(status: str, who: str) -> str:
    return _ANSWERS.get(status, status + " for {}").format(who)
