"""`halfhalt release`, `rearm` and `silence`."""

from typing import Any

import click
from nats.aio.client import Client

from halfhalt_detectors.breaker.settings import NAME as BREAKER
from halfhalt_detectors.policy.registry import BUILT_IN
from halfhalt_processor.cli.operator import NAME, NotFound, Operator, matches, operator_command
from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.cli.ordering import Manner, order, order_options
from halfhalt_processor.orders import Refused, is_breakers
from halfhalt_processor.reading.processors import read_processors
from halfhalt_processor.reading.runs import find_runs
from halfhalt_processor.reading.status import Status, processors_in, read_status, within
from halfhalt_protocol.commands import stamped_id
from halfhalt_protocol.control import Control

_DETECTORS = (*(detector.name for detector in BUILT_IN), BREAKER)


@operator_command(
    'halfhalt release c4127 --reason "the failover is over"',
    'halfhalt release 9f2c41d07be3a865 --reason "this is polling, not a loop"',
    "halfhalt release payments-api",
)
@click.argument("ids", type=NAME, nargs=-1, required=True, metavar="ID...")
@click.option("--for", "duration", type=DURATION, help="How long a breaker stays off. By default 5m.")
@order_options
def release(operator: Operator, manner: Manner, ids: tuple[str, ...], duration: float | None) -> None:
    """Lift a block, throttle, pause or silence, or turn a breaker off.

    ID is from `halfhalt commands`. A run's execution id lifts all that was given to that run, and a dependency's name
    turns its breaker off, until the time is over or you `halfhalt rearm` it. When you lift a detector's command, it
    starts afresh with that run; to keep it away, use `halfhalt silence`. A wrap-up can be called off until the run
    ends. A cancel cannot be undone, but once released it stops no more runs or late descendants.
    """

    async def aim(client: Client) -> list[Control]:
        status = within(await read_status(client), operator.namespace)
        if not (status.running or manner.queue):
            raise Refused(processors_in(status).not_sent)
        named: list[str] = []
        for id in ids:
            if not (found := _in_force(status, id)) and not status.left_out:
                raise NotFound(f"nothing is in force for {id[:300]}{operator.where}; `halfhalt commands` lists what is")
            named += found or [id]
        if duration and not any(is_breakers(breaker, id) for breaker in status.breakers for id in named):
            raise Refused(
                "--for is for a breaker, so nothing was sent; to keep a detector away, use `halfhalt silence`"
            )
        return [Control(namespace=operator.namespace, command_id=id, duration=duration) for id in dict.fromkeys(named)]

    order(operator, manner, "release", aim)


@operator_command("halfhalt rearm payments-api")
@click.argument("dependency", type=NAME)
@order_options
def rearm(operator: Operator, manner: Manner, dependency: str) -> None:
    """Let a breaker that was released open again."""

    async def aim(client: Client) -> list[Control]:
        status = within(await read_status(client), operator.namespace)
        if not (status.running or manner.queue):
            raise Refused(processors_in(status).not_sent)
        if not (off := [one for one in status.breakers if one.dependency == dependency and one.released_by]):
            raise NotFound(f"no breaker on {dependency[:300]} is off{operator.where}; `halfhalt status` lists them")
        return [Control(namespace=one.namespace, command_id=one.released_by) for one in off]

    order(operator, manner, "release", aim, "re-arm")


def _in_force(status: Status, id: str) -> list[str]:
    """The commands that `id` stands for."""
    if any(one.id == id for one in status.silences):
        return [id]
    breakers = [one for one in status.breakers if one.command_id and (one.dependency == id or is_breakers(one, id))]
    if len(breakers) > 1:
        raise Refused(f"{id} has a breaker in several namespaces; choose one with --namespace")
    if breakers:
        return [breakers[0].command_id or id]
    commands = [one.command for one in status.commands]
    named = [one.id for one in commands if id in (one.id, stamped_id(one))]
    return named or [one.id for one in commands if one.target.execution_id == id]


@operator_command(
    'halfhalt silence --agent poller --detector loop --for 12h --reason "polls by design"',
    "halfhalt silence --for 30m   # everything",
)
@click.argument("id", type=NAME, required=False)
@click.option("--agent", type=NAME, help="A name, or a pattern such as 'billing-*'.")
@click.option("--detector", type=NAME, help=f"{', '.join(_DETECTORS)}, or one of yours.")
@click.option("--tool", type=NAME, help="A name or a pattern.")
@click.option("--dependency", type=NAME, help="A name or a pattern.")
@click.option("--for", "duration", type=DURATION, default="1h", show_default=True, help="How long.")
@order_options
def silence(
    operator: Operator,
    manner: Manner,
    id: str | None,
    agent: str | None,
    detector: str | None,
    tool: str | None,
    dependency: str | None,
    duration: float,
) -> None:
    """Stop detectors from acting, for a time.

    With no matcher, this is the stop button for halfhalt itself. All that you give must match. ID is an execution id;
    a root's covers its whole tree. What the detectors have in force is lifted, and findings are still recorded.
    Commands by hand work as before.
    """
    if detector and not any(matches(detector, name) for name in _DETECTORS):
        operator.screen.warn(f"{detector} is not a built-in detector; those are {', '.join(_DETECTORS)}")

    async def aim(client: Client) -> list[Control]:
        processors, namespace = await read_processors(client), operator.namespace
        if id and processors.running:
            runs = await find_runs(client, id, operator.namespace, processors, ("execution_id",))
            if not runs:
                raise NotFound(f"no run{operator.where} has the execution id {id[:300]}; `halfhalt ps` lists them")
            if len(runs) == 1:  # or it would be listed in every namespace
                namespace = runs[0].namespace
        matchers: dict[str, Any] = {"agent": agent, "detector": detector, "tool_name": tool, "dependency": dependency}
        return [Control(namespace=namespace, execution_id=id, duration=duration, **matchers)]

    order(operator, manner, "silence", aim)
