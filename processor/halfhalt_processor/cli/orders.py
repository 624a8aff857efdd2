"""`halfhalt wrap-up`, `cancel`, `throttle`, `pause`, `resume` and `nudge`."""

import functools
from typing import Any

import click
from nats.aio.client import Client

from halfhalt_processor.aims import read_runs
from halfhalt_processor.cli.operator import NAME, Operator, operator_command
from halfhalt_processor.cli.options import DURATION, Command, options, parsed
from halfhalt_processor.cli.ordering import Manner, order, order_options
from halfhalt_processor.cli.screen import span
from halfhalt_processor.orders import Refused
from halfhalt_processor.reading.processors import Processors, read_processors
from halfhalt_processor.reading.runs import OPEN, find_runs, recent_runs
from halfhalt_processor.summaries import RunSummary
from halfhalt_protocol.commands import INHERITED, Target
from halfhalt_protocol.control import Control
from halfhalt_protocol.subjects import DEFAULT_NAMESPACE

_PER = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hour": 3600}


def _rate(text: str) -> float:
    number, _, unit = text.lower().partition("/")
    try:
        rate = float(number) / _PER[unit.strip()]
    except (ValueError, KeyError):
        rate = 0.0
    if not 0 < rate <= 1e6:
        raise ValueError(f'{text[:40]!r} is not a rate above zero; write it like "2/s" or "10/m"')
    return rate


_target_options = options(
    click.argument("ids", type=NAME, nargs=-1, metavar="[ID]..."),
    click.option("--agent", type=NAME, help="Every run of the agent with exactly this name."),
    click.option("--all", "everyone", is_flag=True, help="Every run of the namespace."),
)


def _for_option(default: str) -> Command:
    return click.option("--for", "duration", type=DURATION, default=default, show_default=True, help="How long.")


@operator_command('halfhalt wrap-up 9f2c41d07be3a865 --reason "we deploy in five minutes"')
@_target_options
@click.option("-t", "--text", default="", help="What the model is told first. By default the reason.")
@order_options
def wrap_up(operator: Operator, manner: Manner, **given: Any) -> None:
    """End a run and its descendants, and keep their work.

    ID is an execution, correlation or session id. No more calls run, and each model gets one last step to say what is
    done and what is left. A run that goes on, or cannot wrap up, is cancelled.
    """
    _give(operator, manner, "wrap_up", **given)


@operator_command('halfhalt cancel 9f2c41d07be3a865 --reason "wrong ticket"', "halfhalt cancel --agent crawler --force")
@_target_options
@order_options
def cancel(operator: Operator, manner: Manner, **given: Any) -> None:
    """End a run and all its descendants, for good.

    ID is an execution, correlation or session id. `halfhalt wrap-up` keeps its work, and `halfhalt pause` the choice.
    """
    _give(operator, manner, "cancel", **given)


@operator_command(
    "halfhalt throttle --agent crawler --rate 10/m --for 30m",
    'halfhalt throttle --dependency payments-api --for 2m --reason "database failover"',
)
@_target_options
@click.option("--dependency", type=NAME, help="Only steps and calls that rely on it: by default a model or a tool.")
@click.option(
    "--rate",
    type=parsed("rate", _rate),
    help="As in 2/s or 10/m, in each process, for model steps and tool calls together. Without it, none pass.",
)
@_for_option("5m")
@click.option("--jitter", type=DURATION, help="Without --rate, spread their return over this time.")
@order_options
def throttle(operator: Operator, manner: Manner, jitter: float | None, **given: Any) -> None:
    """Slow down a run, an agent or the calls to a dependency.

    ID is an execution, correlation or session id. The throttle does not pass to the run's descendants.
    """
    _give(operator, manner, "throttle", jitter=jitter or 0.0, **given)


@operator_command('halfhalt pause 9f2c41d07be3a865 --reason "checking the refund"', "halfhalt pause --all --for 10m")
@_target_options
@_for_option("1h")
@order_options
def pause(operator: Operator, manner: Manner, **given: Any) -> None:
    """Hold a run and its descendants before their next step or call.

    ID is an execution, correlation or session id. When the time is over, the run resumes.
    """
    _give(operator, manner, "pause", **given)


@operator_command("halfhalt resume 9f2c41d07be3a865", "halfhalt resume --agent crawler")
@_target_options
@order_options
def resume(operator: Operator, manner: Manner, **given: Any) -> None:
    """Let a paused run go on.

    ID is an execution, correlation or session id. It lifts the pauses that were given to that run, for its
    descendants too. A pause on an ancestor, an agent or a namespace ends only as a whole. --all lifts every pause.
    """
    _give(operator, manner, "resume", **given)


@operator_command('halfhalt nudge 9f2c41d07be3a865 --text "The staging database is down. Use the replica."')
@_target_options
@click.option("-t", "--text", type=NAME, metavar="TEXT", required=True, help="What the model is to read.")
@order_options
def nudge(operator: Operator, manner: Manner, **given: Any) -> None:
    """Tell a run's model something, in its next step.

    ID is an execution, correlation or session id.
    """
    _give(operator, manner, "nudge", **given)


def _give(
    operator: Operator,
    manner: Manner,
    action: str,
    ids: tuple[str, ...],
    agent: str | None,
    everyone: bool,
    **terms: Any,
) -> None:
    ways = bool(ids) + bool(agent) + everyone
    if ways > 1 or not (ways or terms.get("dependency")):
        raise click.UsageError(
            "name one target: ids, --agent" + ", --dependency" * (action == "throttle") + " or --all"
        )
    control = functools.partial(Control, **terms)

    async def aim(client: Client) -> list[Control]:
        processors = await read_processors(client)
        if not (processors.running or manner.queue):
            raise Refused(processors.not_sent)
        if not ids:
            return [control(namespace=await _namespace(operator, client, agent, processors), agent=agent)]
        found = [await _open_runs(operator, client, id, action, processors) for id in ids]
        if not (runs := {(run.namespace, run.execution_id): run for some, _ in found for run in some}):
            raise Refused(f"{found[0][1]}, so nothing was sent")
        for some, ended in found:
            if not some:
                operator.screen.warn(ended)
        return [control(namespace=namespace, execution_id=id) for namespace, id in runs]

    order(operator, manner, action, aim)


async def _open_runs(
    operator: Operator, client: Client, id: str, action: str, processors: Processors
) -> tuple[list[RunSummary], str]:
    """The execution with this id, or else the topmost open runs that share it; and what to say if there are none."""
    found = await find_runs(client, id, operator.namespace, processors)
    if not found:
        raise operator.unknown(id, processors)
    # Descendants in other processes may outlive the run that is named.
    named = [run for run in found if run.execution_id == id]
    runs = [run for run in named if run.status in OPEN]
    if not runs and action in (*INHERITED, "resume"):
        runs = [run for run in named if await _has_open_descendants(client, run, processors)]
    runs = runs or [run for run in found if run.status in OPEN]
    _only({run.namespace for run in runs}, f"the id {id} is")
    above = {run.execution_id for run in runs}
    last = max(named or found, key=lambda run: run.seen_at)
    ended = f"run {last.execution_id} ended {span(processors.now - last.seen_at)} ago ({last.status})"
    return [run for run in runs if run.parent_execution_id not in above] or runs, ended


async def _has_open_descendants(client: Client, run: RunSummary, processors: Processors) -> bool:
    target = Target(execution_id=run.execution_id)
    return bool((await read_runs(client, run.namespace, target, processors)).reached("cancel", target))


async def _namespace(operator: Operator, client: Client, agent: str | None, processors: Processors) -> str:
    """The one that was given, or else the only one in which the order could reach anyone."""
    runs = await recent_runs(client, None, operator.namespace, processors)
    namespaces = {run.namespace for run in runs if run.status in OPEN and agent in (None, run.agent)}
    return operator.namespace or _only(namespaces, f"the agent {agent} is" if agent else "there are runs")


def _only(namespaces: set[str], what: str) -> str:
    if len(namespaces) > 1:
        raise Refused(f"{what} in the namespaces {', '.join(sorted(namespaces))}; choose one with --namespace")
    return min(namespaces, default=DEFAULT_NAMESPACE)
