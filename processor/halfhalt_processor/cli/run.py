"""`halfhalt run`."""

import asyncio
import logging
import os

import click

from halfhalt import Client
from halfhalt_processor.cli.gateway import UPSTREAM, allow_many_sockets, emitter_options
from halfhalt_processor.cli.options import option
from halfhalt_processor.ingress.gateway.child import Child, exit_as
from halfhalt_processor.ingress.gateway.launch import Launch, agent_name
from halfhalt_processor.ingress.gateway.server import Gateway, Settings
from halfhalt_processor.ingress.gateway.telling import BesideCommand, Teller
from halfhalt_processor.ingress.gateway.upstream import Upstream

STOPPED = 124
_MAX_REFUSALS = 20
_UNSEEN = (
    "no request for a model came through, so nothing was guarded. "
    "The command must take its address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL; see docs/gateway.md"
)

_log = logging.getLogger("halfhalt.gateway")


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog='Example: halfhalt run -- python my_agent.py, or halfhalt run -- codex exec "fix the build"',
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@option("--agent", metavar="NAME", help="The name of its runs. By default, that of the script or program.")
@click.option(
    "--upstream",
    "upstreams",
    type=UPSTREAM,
    multiple=True,
    metavar="VARIABLE=URL",
    help="Point this variable at the gateway too, with URL as its upstream. May be repeated.",
)
@emitter_options
def run(
    client: Client,
    broker: str | None,
    command: tuple[str, ...],
    agent: str | None,
    upstreams: tuple[tuple[str, Upstream], ...],
    stream_timeout: float,
) -> None:
    """Guard any agent, with no change to its code.

    COMMAND's requests to OpenAI and Anthropic, or to where OPENAI_BASE_URL and ANTHROPIC_BASE_URL point, pass through
    a gateway on this machine. It needs no broker, and uses one if --server or NATS_URL is given. The exit status is
    the command's, or 124 if halfhalt stopped the agent.
    """
    try:
        if not all(variable for variable, _ in upstreams):
            raise ValueError("name the variable that the command reads, as in --upstream OPENAI_BASE_URL=URL")
        launch = Launch(list(command), os.environ, dict(upstreams))
        settings = Settings(launch.upstreams, agent or agent_name(list(command)), stream_timeout)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    logging.basicConfig(handlers=[lines := BesideCommand()], force=True)
    try:
        status = asyncio.run(_run(launch, settings, client))
        client.disconnect()
    finally:
        lines.flush()
    exit_as(status)


async def _run(launch: Launch, settings: Settings, client: Client) -> int:
    teller, child = Teller(name_runs=False), Child()
    async with (gateway := Gateway(settings, client, teller)).serving("127.0.0.1", 0) as url:
        command = launch.command(url)
        running = asyncio.create_task(child.run(command, launch.environment(url)))
        asyncio.get_running_loop().call_soon(allow_many_sockets)  # once the command has started with its own limit
        while not (await asyncio.wait([running], timeout=0.5))[0]:
            if gateway.refusals >= _MAX_REFUSALS and not child.was_ended:
                _log.warning("ending the command, which keeps asking after it was stopped")
                child.end()
        if not running.exception() and (code := running.result()):
            how = f"exited with status {code}" if code > 0 else f"was ended by signal {-code}"
            gateway.fail_runs(ChildProcessError(f"the command {how}"))
    try:
        status = running.result()
    except OSError as error:
        _log.error("cannot run %s: %s", command[0], str(error.strerror).lower())
        return 127 if isinstance(error, FileNotFoundError) else 126
    # A parent goes on without a sub-agent that was stopped.
    reasons = [reason for run, reason in teller.stops.values() if run.parent_id is None]
    for reason in list(dict.fromkeys(reasons))[-5:]:
        _log.error("stopped the agent: %s", reason)
    if client.active and not gateway.requests:
        _log.warning(_UNSEEN)
    return STOPPED if child.was_ended or (reasons and status >= 0) else status
