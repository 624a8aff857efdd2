"""`halfhalt serve`."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine
from typing import Any

import click
import structlog

from halfhalt._access import Access
from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_processor.cli.options import ADDRESS, DURATION, SIZE, connection_options, option, options
from halfhalt_processor.daemon import Daemon, Retention, Settings, SetupError, logs
from halfhalt_processor.local_broker import BrokerError
from halfhalt_processor.policy_file import load_policy
from halfhalt_processor.terminal import plain
from halfhalt_processor.web import serving

log = structlog.get_logger()

daemon_options = options(
    option("--policy", metavar="FILE", help="The policy. SIGHUP reads it again."),
    option("--observe", is_flag=True, help="Record what the detectors would do, and let them do nothing."),
    option("--http", type=ADDRESS, default="127.0.0.1:8470", show_default=True, help="Port 0 takes a free one."),
    option("--log-format", type=click.Choice(logs.FORMATS, False), default="auto", help="auto is JSON off a terminal."),
    option("--log-level", type=click.Choice(logs.LEVELS, False), default="info", help="By default info."),
)


@click.command(epilog="Example: halfhalt serve -s nats://nats.internal:4222 --policy halfhalt.toml --observe")
@daemon_options
@connection_options
@option("--retention", type=DURATION, help="How long events are kept; 7d for a new stream.")
@option("--max-bytes", type=SIZE, help="The cap on events, past which the oldest go; 256MiB for a new stream.")
@option("--audit-retention", type=DURATION, help="How long audit records are kept; 30d for a new stream.")
@option("--audit-max-bytes", type=SIZE, help="The cap on audit records; 64MiB for a new stream.")
@option("--replicas", type=click.IntRange(1, 5), help="Copies of each stream; use 3 on a cluster.")
@option("--update-streams", is_flag=True, help="Apply the five options above to streams that already exist.")
@option("--lease", type=DURATION, default="5s", show_default=True, help="How long a silent processor keeps its share.")
@option("--tick", type=DURATION, default="1s", show_default=True, help="Between ticks, and between resends.")
@option("--snapshot-every", type=DURATION, default="10s", show_default=True, help="Between a partition's snapshots.")
def serve(access: Access, policy: str | None, observe: bool, http: tuple[str, int], **given: Any) -> None:
    """Run the daemon on your NATS. Start several, and they share the work."""
    try:
        settings = Settings(
            access=access,
            events=Retention(given["retention"], given["max_bytes"]),
            audit=Retention(given["audit_retention"], given["audit_max_bytes"]),
            **{
                name: given[name]
                for name in ("timeout", "replicas", "update_streams", "lease", "tick", "snapshot_every")
            },
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    logs.configure_logs(given["log_format"], given["log_level"])

    async def main() -> None:
        daemon = Daemon(settings, load_policy(policy, observe))
        await run_daemon(daemon, http, lambda: load_policy(policy, observe))

    run_command(main())


def run_command(main: Coroutine[None, None, None]) -> None:
    try:
        asyncio.run(main)
    except (BrokerError, PolicyError, SetupError) as error:
        raise click.ClickException(plain(error)) from None


async def run_daemon(
    daemon: Daemon, http: tuple[str, int], load: Callable[[], Policy], on_ready: Callable[[str], None] | None = None
) -> None:
    """Run the daemon and its HTTP server until a signal stops them."""
    had_terminal = os.isatty(2)

    def hang_up() -> None:
        # The same signal says that our terminal has closed, and nobody could stop us then.
        if had_terminal and not os.isatty(2):
            daemon.stop()
        else:
            daemon.reload(load)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, daemon.stop)
    loop.add_signal_handler(signal.SIGTERM, daemon.stop)
    loop.add_signal_handler(signal.SIGHUP, hang_up)
    async with serving(daemon, *http) as url:
        log.info("listening", url=url)
        await daemon.run(on_ready and (lambda: on_ready(url)))
