"""`halfhalt release` and `silence`."""

from typing import Any

import click
from nats.aio.client import Client

from halfhalt_detectors.breaker.settings import NAME as BREAKER
from halfhalt_detectors.policy.registry import BUILT_IN
from halfhalt_processor.cli.operator import NAME, NotFound, Operator, matches, operator_command
from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.cli.ordering import Manner, order, order_options
from halfhalt_processor.cli.wording import matcher_text, target_text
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
@order_options
def release(operator: Operator, manner: Manner, ids: tuple[str, ...]) -> None:
    """Lift a block, throttle, pause or silence, or close a breaker.

    ID is from `halfhalt commands`. A run's execution id lifts all that was given to that run, and a dependency's name
    closes its breaker. When you lift a detector's command, it starts afresh with that run; to keep it away, use
    `halfhalt silence`. A cancel cannot be undone, but once released it stops no more runs or late descendants.
    """
    about: dict[str, str] = {}

    async def aim(client: Client) -> list[Control]:
        status = within(await read_status(client), operator.namespace)
        if not (status.running or manner.queue):
            raise Refused(processors_in(status).not_sent)
        about.clear()
        for id in ids:
            if not (found := _in_force(status, id)) and not status.left_out:
                raise NotFound(f"nothing is in force for {id[:300]}{operator.where}; `halfhalt commands` lists what is")
            about.update(found or {id: id})
        return [Control(namespace=operator.namespace, command_id=id) for id in about]

    order(operator, manner, "release", aim, about)


def _in_force(status: Status, id: str) -> dict[str, str]:
    """The commands that `id` stands for, each with a description."""
    if silence := next((one for one in status.silences if one.id == id), None):
        return {id: f"the silence on {matcher_text(silence.control)}"}
    breakers = [one for one in status.breakers if one.command_id and (one.dependency == id or is_breakers(one, id))]
    if len(breakers) > 1:
        raise Refused(f"{id} has a breaker in several namespaces; choose one with --namespace")
    if breakers:
        return {breakers[0].command_id or id: f"the breaker on {breakers[0].dependency}"}
    commands = [one.command for one in status.commands]
    named = [one for one in commands if id in (one.id, stamped_id(one))]
    held = named or [one for one in commands if one.target.execution_id == id]
    return {one.id: f"the {one.action} on {target_text(one)}" for one in held}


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
        processors = await read_processors(client)
        if id and processors.running:
            runs = await find_runs(client, id, operator.namespace, processors, ("execution_id",))
            if not runs:
                raise NotFound(f"no run{operator.where} has the execution id {id[:300]}; `halfhalt ps` lists them")
        matchers: dict[str, Any] = {"agent": agent, "detector": detector, "tool_name": tool, "dependency": dependency}
        return [Control(namespace=operator.namespace, execution_id=id, duration=duration, **matchers)]

    order(operator, manner, "silence", aim)
