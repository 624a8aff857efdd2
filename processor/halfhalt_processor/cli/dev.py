"""`halfhalt dev`."""

import asyncio
from pathlib import Path

import click

from halfhalt._access import Access
from halfhalt_processor.cli.options import option
from halfhalt_processor.cli.serve import daemon_options, run_command, run_daemon
from halfhalt_processor.daemon import Daemon, Settings, logs
from halfhalt_processor.local_broker import BrokerError, LocalBroker, local_broker
from halfhalt_processor.policy_file import load_policy
from halfhalt_processor.terminal import plain


@click.command(epilog="Example: halfhalt dev --state ~/.halfhalt")
@option("--port", type=click.IntRange(0, 65535), default=4222, show_default=True, help="For NATS; 0 takes a free one.")
@option(
    "--state",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Keep events and state in this folder. Without it they are thrown away.",
)
@daemon_options
def dev(
    port: int,
    state: Path | None,
    policy: str | None,
    observe: bool,
    http: tuple[str, int],
    log_format: str,
    log_level: str,
) -> None:
    """Run a local nats-server and the daemon. Not for production."""
    logs.configure_logs(log_format, log_level)

    async def main() -> None:
        loaded = load_policy(policy, observe)
        async with local_broker(port, state) as broker:

            def announce(url: str) -> None:
                click.echo(f"NATS     {broker.url}")
                click.echo(f"Metrics  {url}/metrics")
                click.echo(f"State    {plain(state) if state else 'thrown away on exit; keep it with --state FOLDER'}")
                click.echo(f'Agents join with halfhalt.connect("{broker.url}"). Ctrl-C stops.')

            # NATS_* variables are for the user's own broker, not this one.
            daemon = Daemon(Settings(access=Access(url=broker.url)), loaded)
            watching = asyncio.create_task(_stop_with(broker, daemon))
            await run_daemon(daemon, http, lambda: load_policy(policy, observe), announce)
            if not watching.cancel():
                raise BrokerError(f"nats-server ended by itself, with status {broker.process.returncode}")

    run_command(main())


async def _stop_with(broker: LocalBroker, daemon: Daemon) -> None:
    while broker.process.poll() is None:
        await asyncio.sleep(0.5)
    daemon.stop()
