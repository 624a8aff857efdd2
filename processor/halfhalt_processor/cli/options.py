"""Options that several commands share, and their way to NATS."""

import functools
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import click
from nats.aio.client import Client

from halfhalt._transports.access import DEFAULT_URL, Access
from halfhalt_detectors.settings import Duration
from halfhalt_processor.connection import (
    CLI_NAME,
    SetupError,
    Unreachable,
    close_connection,
    denied_subject,
    forbidden,
    limit_in,
    open_connection,
)
from halfhalt_processor.terminal import plain

Command = Callable[..., Any]


def parsed(name: str, parse: Callable[[str], Any]) -> Any:
    class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
        def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
            try:
                return parse(value) if isinstance(value, str) else value
            except ValueError as error:
                self.fail(str(error), param, ctx)

    Parsed.name = name
    return Parsed()


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")) if match else 0
    if not 10**6 <= size < 2**62:
        raise ValueError(f'{text[:40]!r} is not a size of 1MB or more; write it like "500MB" or "2GiB"')
    return size


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not (port.isdecimal() and int(port) < 65536) or "/" in host:
        raise ValueError(f'{text[:80]!r} is not an address; write it like "127.0.0.1:8470"')
    return host.strip("[]") or "127.0.0.1", int(port)


DURATION = parsed("duration", lambda text: float(Duration.parse(text)))
SIZE = parsed("size", _size)
ADDRESS = parsed("host:port", _address)


def option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """An option that has a variable too: HALFHALT_LOG_LEVEL for --log-level."""
    flag = next(name for name in names if name.startswith("--"))
    settings.setdefault("envvar", f"HALFHALT_{flag[2:].upper().replace('-', '_')}")
    return click.option(*names, show_envvar=True, **settings)


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator."""
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def connection_options(command: Command) -> Command:
    """Add --server and its kin. The command gets them as `access` and `timeout`."""
    # The files are not click's to check: its error would show a secret that was given in place of a path.

    @options(
        option("-s", "--server", "nats_url", envvar="NATS_URL", metavar="URL", help=f"By default {DEFAULT_URL}."),
        option("--user", "nats_user", envvar="NATS_USER", help="NATS user name."),
        option("--password", "nats_password", envvar="NATS_PASSWORD", help="NATS password."),
        option("--token", "nats_token", envvar="NATS_TOKEN", help="NATS token."),
        option("--creds", "nats_creds", envvar="NATS_CREDS", metavar="FILE", help="NATS credentials."),
        option("--nkey", "nats_nkey", envvar="NATS_NKEY", metavar="FILE", help="NKey seed."),
        option("--tlscert", "nats_cert", envvar="NATS_CERT", metavar="FILE", help="TLS client certificate."),
        option(
            "--tlskey",
            "nats_key",
            envvar="NATS_KEY",
            metavar="FILE",
            help="The private key of the TLS client certificate.",
        ),
        option("--tlsca", "nats_ca", envvar="NATS_CA", metavar="FILE", help="TLS certificate authority."),
        option(
            "--js-domain",
            "nats_js_domain",
            envvar="NATS_JS_DOMAIN",
            metavar="NAME",
            help="JetStream's domain, if you connect through a leaf node.",
        ),
        option(
            "--js-api-prefix",
            "nats_js_api_prefix",
            envvar="NATS_JS_API_PREFIX",
            help="The prefix under which this account imports JetStream's API.",
        ),
        option(
            "--timeout",
            envvar="NATS_TIMEOUT",
            type=DURATION,
            default="5s",
            show_default=True,
            help="The longest wait for an answer from NATS.",
        ),
    )
    @functools.wraps(command)
    def with_access(**given: Any) -> Any:
        ours = {name.removeprefix("nats_"): given.pop(name) for name in list(given) if name.startswith("nats_")}
        return command(access=Access.from_environment(**ours), **given)

    return with_access


@asynccontextmanager
async def connected(access: Access, timeout: float) -> AsyncIterator[Client]:
    """A connection for one command. If there is none within `timeout`, the command fails with one line."""
    try:
        client = await open_connection(access, timeout, name=CLI_NAME)
    except (SetupError, Unreachable) as error:
        raise click.ClickException(plain(error)) from None
    try:
        yield client
    except Unreachable as error:  # the server may have said why
        denied = denied_subject(client.last_error)
        raise limit_in(client.last_error) or (forbidden(f"publish to {denied}") if denied else error) from None
    finally:
        await close_connection(client)
