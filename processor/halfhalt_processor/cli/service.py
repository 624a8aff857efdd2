"""What the commands that run a daemon share: its options, its HTTP server and webhook, and its signals."""

import asyncio
import functools
import gc
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass, fields
from typing import Any

import click
import structlog

from halfhalt._transports.policy_file import load_policy
from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_processor.alerts.shapes import SHAPES
from halfhalt_processor.alerts.webhook import Webhook, check_url
from halfhalt_processor.cli.options import ADDRESS, DURATION, Command, option, options, parsed
from halfhalt_processor.daemon import Daemon, Settings, SetupError, logs
from halfhalt_processor.local_broker import BrokerError
from halfhalt_processor.terminal import plain
from halfhalt_processor.web import serving
from halfhalt_processor.web.guard import check_token

log = structlog.get_logger()


@dataclass(frozen=True, repr=False)  # it holds secrets
class ServiceOptions:
    policy: str | None
    observe: bool
    http: tuple[str, int]
    http_token: str | None
    read_only: bool
    headless: bool
    external_url: str | None
    webhook: str | None
    webhook_format: str | None
    webhook_every: float


def service_options(command: Command) -> Command:
    """Add --policy and its kin, and set up the log. The command gets them as `service`."""

    @options(
        option("--policy", metavar="FILE", help="The policy. SIGHUP reads it again."),
        option("--observe", is_flag=True, help="Record what the detectors would do, and let them do nothing."),
        option(
            "--http",
            type=ADDRESS,
            default="127.0.0.1:8470",
            show_default=True,
            help="The address to listen on. Port 0 takes a free one.",
        ),
        option(
            "--http-token",
            type=parsed("token", check_token),
            help="The HTTP server's token. It is required beyond loopback.",
        ),
        option("--read-only", is_flag=True, help="Let the dashboard and its API give no commands."),
        option("--headless", is_flag=True, help="Serve no dashboard, only health and metrics."),
        option("--external-url", type=parsed("url", check_url), help="The dashboard's address, for links in alerts."),
        option("--webhook", type=parsed("url", check_url), help="Post findings here."),
        option("--webhook-format", type=click.Choice(SHAPES, False), help="By default json, or slack for Slack."),
        option(
            "--webhook-every",
            type=DURATION,
            default="30s",
            show_default=True,
            help="The shortest time between webhook messages.",
        ),
        option(
            "--log-format",
            type=click.Choice(logs.FORMATS, False),
            default="auto",
            help="auto is console on a terminal, and otherwise json.",
        ),
        option(
            "--log-level",
            type=click.Choice(logs.LEVELS, False),
            default="info",
            help="The lowest level to log; info by default.",
        ),
    )
    @functools.wraps(command)
    def with_service(log_format: str, log_level: str, **given: Any) -> Any:
        logs.configure_logs(log_format, log_level)
        ours = {field.name: given.pop(field.name) for field in fields(ServiceOptions)}
        return command(service=ServiceOptions(**ours), **given)

    return with_service


async def run_service(
    settings: Settings,
    given: ServiceOptions,
    on_ready: Callable[[str], None] | None = None,
    until: asyncio.Future[Any] | None = None,
) -> None:
    """Run until a signal stops it, or `until` is done. `on_ready` gets the HTTP server's URL."""
    load = functools.partial(load_policy, given.policy, given.observe)
    sending = given.webhook_format, given.webhook_every, given.external_url
    webhooks = [Webhook(given.webhook, *sending)] if given.webhook else []
    daemon = Daemon(settings, load(), [webhook.watch for webhook in webhooks])
    _obey_signals(daemon, load)
    gc.freeze()  # every full collection, during which no command goes out, would walk all that was imported
    gc.set_threshold(20_000)
    if until:
        until.add_done_callback(lambda _: daemon.stop())
    async with AsyncExitStack() as stack:
        for webhook in webhooks:
            await stack.enter_async_context(webhook.sending(daemon.metrics))
        server = serving(daemon, *given.http, given.http_token, given.read_only, given.headless)
        url = await stack.enter_async_context(server)
        log.info("listening", url=url)
        await daemon.run(on_ready and (lambda: on_ready(url)))


def run_command(main: Coroutine[None, None, None]) -> None:
    try:
        asyncio.run(main)
    except (BrokerError, PolicyError, SetupError) as error:
        raise click.ClickException(plain(error)) from None


def _obey_signals(daemon: Daemon, load: Callable[[], Policy]) -> None:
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
