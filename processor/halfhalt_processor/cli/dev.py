"""`halfhalt dev`."""

import asyncio
from pathlib import Path

import click

from halfhalt._transports.access import Access
from halfhalt_processor.cli.options import option
from halfhalt_processor.cli.service import ServiceOptions, run_command, run_service, service_options
from halfhalt_processor.daemon import Settings
from halfhalt_processor.local_broker import BrokerError, LocalBroker, local_broker
from halfhalt_processor.terminal import plain


@click.command(epilog="Example: halfhalt dev --state ~/.halfhalt")
@option(
    "--port",
    type=click.IntRange(0, 65535),
    default=4222,
    show_default=True,
    help="The port for NATS. 0 takes a free one.",
)
@option(
    "--state",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Keep events and state in this folder. Without it they are thrown away.",
)
@service_options
def dev(port: int, state: Path | None, service: ServiceOptions) -> None:
    """Run a local nats-server, the daemon and the dashboard. Not for production."""

    async def main() -> None:
        async with local_broker(port, state) as broker:

            def announce(url: str) -> None:
                click.echo(f"NATS       {broker.url}")
                if not service.headless:
                    click.echo(f"Dashboard  {url}")
                click.echo(f"Metrics    {url}/metrics")
                click.echo(
                    f"State      {plain(state) if state else 'thrown away on exit; keep it with --state FOLDER'}"
                )
                click.echo(f'Agents join with halfhalt.connect("{broker.url}"). Ctrl-C stops.')

            ending = asyncio.create_task(_end_of(broker))
            # NATS_* variables are for the user's own broker, not this one.
            await run_service(Settings(access=Access(url=broker.url)), service, announce, until=ending)
            if not ending.cancel():
                raise BrokerError(f"nats-server ended by itself, with status {broker.process.returncode}")

    run_command(main())


async def _end_of(broker: LocalBroker) -> None:
    while broker.process.poll() is None:
        await asyncio.sleep(0.5)
