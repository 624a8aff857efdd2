"""`halfhalt demo`."""

from contextlib import AsyncExitStack

import click
import msgspec

from halfhalt._access import Access
from halfhalt_detectors.policy import Policy
from halfhalt_processor.cli.service import run_command
from halfhalt_processor.daemon import Daemon, Settings, logs
from halfhalt_processor.demo.fleet import DemoError, run_agents
from halfhalt_processor.demo.story import Story
from halfhalt_processor.demo.worker import POLICY
from halfhalt_processor.local_broker import HOW_TO_INSTALL, find_nats_server, local_broker


@click.command(epilog="Example: halfhalt demo")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def demo(as_json: bool) -> None:
    """Watch sick agents get caught, and a healthy one left alone. Needs no API key."""
    logs.configure_logs("console", "error")
    try:
        run_command(_demo(as_json))
    except DemoError as error:
        raise click.ClickException(str(error)) from None


async def _demo(as_json: bool) -> None:
    async with AsyncExitStack() as stack:
        url = None
        setting = "five agent processes, each with the engine in-process"
        if find_nats_server():
            url = (await stack.enter_async_context(local_broker())).url
            await stack.enter_async_context(Daemon(Settings(access=Access(url=url)), Policy(POLICY)))
            setting = f"five agent processes and the daemon, over {url}"
        else:
            click.echo(f"There is no nats-server here. To see this over a real broker, {HOW_TO_INSTALL}\n", err=True)
        if as_json:
            await run_agents(url, lambda note: click.echo(msgspec.json.encode(note)))
            return
        story = Story()
        story.begin(setting)
        await run_agents(url, story.tell)
        story.end()
