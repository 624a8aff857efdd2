"""`halfhalt demo`."""

import asyncio
import signal
from contextlib import AsyncExitStack, suppress

import click
import msgspec

from halfhalt._transports.access import Access
from halfhalt_detectors.policy import Policy
from halfhalt_processor.cli.options import ADDRESS, option, parsed
from halfhalt_processor.cli.service import run_command
from halfhalt_processor.daemon import Daemon, Settings, logs
from halfhalt_processor.demo import crowd
from halfhalt_processor.demo.agents import AGENTS
from halfhalt_processor.demo.fleet import DemoError, run_agents, run_crowd
from halfhalt_processor.demo.story import Story
from halfhalt_processor.demo.worker import POLICY
from halfhalt_processor.local_broker import HOW_TO_INSTALL, find_nats_server, local_broker
from halfhalt_processor.web import serving
from halfhalt_processor.web.guard import check_token


@click.command(epilog="Example: halfhalt demo --dashboard")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option("--dashboard", is_flag=True, help="Keep a larger fleet running, to look at in a browser.")
@click.option("--http", type=ADDRESS, help="The dashboard's address. By default a free port on loopback.")
@option("--http-token", type=parsed("token", check_token), help="Needed to listen beyond loopback.")
def demo(as_json: bool, dashboard: bool, http: tuple[str, int] | None, http_token: str | None) -> None:
    """Watch sick agents get caught, and healthy ones go on. Needs no API key."""
    if dashboard and as_json:
        raise click.UsageError("--dashboard shows the fleet in a browser, and prints no JSON; leave out one of the two")
    if http and not dashboard:
        raise click.UsageError("--http is the dashboard's address; add --dashboard")
    logs.configure_logs("console", "error")
    try:
        run_command(_dashboard(http or ("127.0.0.1", 0), http_token) if dashboard else _demo(as_json))
    except DemoError as error:
        raise click.ClickException(str(error)) from None


async def _dashboard(http: tuple[str, int], token: str | None) -> None:
    async with (
        local_broker() as broker,
        Daemon(Settings(access=Access(url=broker.url)), Policy(crowd.POLICY)) as daemon,
        serving(daemon, *http, token) as url,
    ):
        agents = asyncio.create_task(run_crowd(broker.url))
        for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(ending, agents.cancel)
        click.echo(f"Dashboard  {url}")
        click.echo(f"NATS       {broker.url}  (try `halfhalt ps -s {broker.url}`)")
        click.echo(f"The agents are scripted; the verdicts are the real detectors'.\n{crowd.SHORTENED} Ctrl-C stops.")
        with suppress(asyncio.CancelledError):
            await agents


async def _demo(as_json: bool) -> None:
    async with AsyncExitStack() as stack:
        url = None
        setting = f"{len(AGENTS)} agent processes, each with the engine in-process"
        if find_nats_server():
            url = (await stack.enter_async_context(local_broker())).url
            await stack.enter_async_context(Daemon(Settings(access=Access(url=url)), Policy(POLICY)))
            setting = f"{len(AGENTS)} agent processes and the daemon, over {url}"
        else:
            click.echo(f"There is no nats-server here. To see this over a real broker, {HOW_TO_INSTALL}\n", err=True)
        if as_json:
            await run_agents(url, lambda note: click.echo(msgspec.json.encode(note)))
            return
        story = Story()
        story.begin(setting)
        await run_agents(url, story.tell)
        story.end()
