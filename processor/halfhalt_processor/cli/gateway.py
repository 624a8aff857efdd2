"""`halfhalt gateway`, and the options that it shares with `halfhalt run`."""

import asyncio
import contextlib
import functools
import gc
import os
import resource
import signal
from typing import Any

import click

from halfhalt import Client
from halfhalt._transports.access import Access
from halfhalt._transports.policy_file import load_policy
from halfhalt_detectors.policy import PolicyError
from halfhalt_detectors.settings import Duration
from halfhalt_processor.cli.options import ADDRESS, DURATION, Command, connection_options, option, options, parsed
from halfhalt_processor.ingress.gateway.server import Gateway, Settings
from halfhalt_processor.ingress.gateway.telling import Teller
from halfhalt_processor.ingress.gateway.upstream import Upstream, Upstreams, named_upstream
from halfhalt_processor.terminal import plain
from halfhalt_protocol.errors import ProtocolError

UPSTREAM = parsed("upstream", named_upstream)

_LINGER = 0.01  # a verdict should be there before the model has replied


def _timeout(text: str) -> float:
    return 0.0 if text.strip().lower() in ("off", "0") else float(Duration.parse(text))


def emitter_options(command: Command) -> Command:
    """Add --policy, --server and their kin. The command gets `client`, `broker`, and `stream_timeout`."""

    @options(
        option("--policy", metavar="FILE", help="The policy, where there is no broker."),
        option("--observe", is_flag=True, help="Say what the detectors find, and let them do nothing."),
        option(
            "--stream-timeout",
            type=parsed("duration", _timeout),
            default="5m",
            show_default=True,
            help="End a stream that sends nothing for this long, or never with `off`.",
        ),
        option("-n", "--namespace", metavar="NAME", help="The runs' namespace on the broker."),
    )
    @connection_options
    @functools.wraps(command)
    def with_client(access: Access, policy: str | None, observe: bool, namespace: str | None, **given: Any) -> Any:
        broker = access.shown_url if click.get_current_context().params["nats_url"] else None
        if broker and (policy or observe):
            raise click.UsageError(
                "with a broker, the daemon's policy decides. Give --policy and --observe to `halfhalt serve`, "
                "or leave out --server and NATS_URL"
            )
        client = Client()
        try:
            if broker:
                client.connect(access, namespace=namespace, linger=_LINGER)
            else:
                client.local(load_policy(policy, observe), namespace=namespace)
        except (PolicyError, ProtocolError, ValueError) as error:
            raise click.ClickException(plain(error)) from None
        del given["timeout"]
        given["stream_timeout"] *= not observe
        gc.freeze()  # every full collection, during which all streams wait, would walk all that was imported
        try:
            return command(client=client, broker=broker, **given)
        finally:
            client.disconnect()

    for one in with_client.__click_params__:  # type: ignore[attr-defined]
        if one.name == "nats_url":
            one.help = "The broker. Without one, the detectors run in this process."
    return with_client


def allow_many_sockets() -> None:
    """Each open stream takes two."""
    with contextlib.suppress(OSError, ValueError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


@click.command(epilog="Example: halfhalt gateway --upstream https://api.openai.com/v1 -s nats://nats.internal:4222")
@option(
    "--listen",
    type=ADDRESS,
    default="127.0.0.1:8480",
    show_default=True,
    help="The address to listen on. Port 0 takes a free one.",
)
@option(
    "--upstream",
    "upstreams",
    type=UPSTREAM,
    multiple=True,
    required=True,
    metavar="[NAME=]URL",
    help="Where requests go. One with a name is served under /NAME. May be repeated.",
)
@option("--agent", default="agent", show_default=True, help="The name of runs that have no Halfhalt-Agent header.")
@option("--drain", type=DURATION, default="1m", show_default=True, help="How long open requests get at shutdown.")
@option(
    "--log-format",
    type=click.Choice(("auto", "console", "json"), False),
    default="auto",
    help="auto is console on a terminal, and otherwise json.",
)
@emitter_options
def gateway(
    client: Client,
    broker: str | None,
    listen: tuple[str, int],
    upstreams: tuple[tuple[str, Upstream], ...],
    log_format: str,
    **given: Any,
) -> None:
    """Guard every agent whose base URL points here. With no --server, the detectors run in this process."""
    from halfhalt_processor.daemon.logs import configure_logs  # `run` must not wait for the daemon's imports

    try:
        settings = Settings(Upstreams(upstreams), **given)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    configure_logs(log_format)
    allow_many_sockets()
    try:
        asyncio.run(_serve(settings, client, broker, listen))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error.strerror or error)
        message = f"cannot listen on {listen[0]}:{listen[1]}: {cause.lower()}. Choose another with --listen"
        raise click.ClickException(plain(message)) from None


async def _serve(settings: Settings, client: Client, broker: str | None, listen: tuple[str, int]) -> None:
    import structlog

    log, signalled, task = structlog.get_logger(), asyncio.Event(), asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):  # a second one ends the draining
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: task.cancel() if signalled.is_set() else signalled.set()
        )
    with contextlib.suppress(asyncio.CancelledError):
        async with Gateway(settings, client, Teller(name_runs=True)).serving(*listen) as url:
            places = " ".join(f"/{name}={upstream.shown}" for name, upstream in settings.upstreams.by_name.items())
            detectors = (broker or "in this process") if client.active else "off: HALFHALT_DISABLED is set"
            log.info("listening", url=url, upstreams=places, detectors=detectors)
            await signalled.wait()
            log.info("draining")
