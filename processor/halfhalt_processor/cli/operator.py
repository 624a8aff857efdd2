"""What the commands that talk to a running halfhalt share: their options, their connection, and how they end."""

import asyncio
import contextlib
import functools
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import click
from nats.aio.client import Client

from halfhalt._transports.access import Access
from halfhalt_processor.cli.options import Command, connected, connection_options, option, options, parsed
from halfhalt_processor.cli.screen import Screen
from halfhalt_processor.connection import SetupError, Unreachable
from halfhalt_processor.orders import Refused
from halfhalt_processor.reading.processors import Processors
from halfhalt_processor.reading.scan import explained
from halfhalt_processor.reading.timeline import find_trees
from halfhalt_processor.terminal import plain
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.subjects import check_namespace

T = TypeVar("T")

_NOTHING_WATCHED = "no processor is running, so nothing is being watched"
NO_PROCESSOR = f"{_NOTHING_WATCHED}; start `halfhalt serve`"
_TIMEOUT = "3s"  # less than the daemon's, so that a person hears of a frozen broker within 5 s
_SUMMARISED_WITHIN = 1.2


def _namespace(text: str) -> str:
    try:
        return check_namespace(text.strip())
    except ProtocolError as error:
        raise ValueError(plain(error)) from None


def _name(text: str) -> str:
    if not text:  # a script's unset variable must not come to mean "all"
        raise ValueError("it is empty")
    return text


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key:
        raise ValueError(f'{plain(text[:80])!r} is not a label; write it like "region=eu"')
    return key, value if equals else "*"


NAME = parsed("name", _name)

agent_option = click.option("--agent", type=NAME, help="Only this agent's. A pattern such as 'billing-*' works too.")
label_option = click.option(
    "--label",
    "labels",
    type=parsed("key=value", _label),
    multiple=True,
    help="Only runs with this label. May be repeated.",
)
iso_option = option("--iso", is_flag=True, help="Show times in ISO 8601, in UTC.")


def no_processor(processors: Processors) -> str:
    return plain(f"{_NOTHING_WATCHED}; {processors.advice}")


def limit_option(default: int) -> Callable[[Command], Command]:
    return click.option(
        "--limit", type=click.IntRange(0), metavar="N", help=f"By default {default} on a terminal; 0 for all."
    )


def limited(limit: int | None, default: int) -> int:
    """A script gets everything, unless it says otherwise."""
    return (default * sys.stdout.isatty() if limit is None else limit) or sys.maxsize


def matches(pattern: str | None, name: str) -> bool:
    return pattern in (None, name) or fnmatchcase(name, pattern or "")


def has_labels(wanted: tuple[tuple[str, str], ...], labels: dict[str, str] | None) -> bool:
    return all(labels is not None and key in labels and matches(value, labels[key]) for key, value in wanted)


class NotFound(Refused):
    """It may be too new to have a summary."""


async def patiently(look: Callable[[], Awaitable[T]]) -> T:
    """Look again for a moment, so that a script can name a run or a command as soon as it has begun."""
    deadline = time.monotonic() + _SUMMARISED_WITHIN
    while True:
        try:
            return await look()
        except NotFound:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_SUMMARISED_WITHIN / 4)


@dataclass(frozen=True)
class Operator:
    access: Access
    timeout: float
    namespace: str | None
    screen: Screen

    @property
    def where(self) -> str:
        """For a message that says "none", since the namespace may have come from a forgotten variable."""
        return f" in the namespace {self.namespace}" if self.namespace else ""

    def run(self, work: Callable[[Client], Awaitable[T]]) -> T:
        """Do `work` on a connection of its own."""

        async def main() -> T:
            async with connected(self.access, self.timeout) as client:
                with explained():
                    return await work(client)

        return asyncio.run(main())

    def unknown(self, id: str, processors: Processors) -> Refused:
        message = f"no run{self.where} has the execution, correlation or session id {id[:300]}"
        if not processors.running:
            return Refused(f"{message}, as far as is known: no processor is running; {processors.advice}")
        return NotFound(f"{message}; `halfhalt ps --since 1h` lists recent ones")

    async def trees(self, client: Client, id: str, processors: Processors) -> list[tuple[str, str]]:
        """As `find_trees`, but at least one."""

        async def look() -> list[tuple[str, str]]:
            if trees := await find_trees(client, id, self.namespace, processors):
                return trees
            raise self.unknown(id, processors)

        return await patiently(look)

    def warn_if_unwatched(self, processors: Processors) -> None:
        if not processors.running:
            self.screen.warn(no_processor(processors))
        elif processors.unowned:
            self.screen.warn("some runs are not being watched just now; see `halfhalt status`")


def operator_command(*examples: str, json_help: str = "Print one JSON object a line.") -> Callable[[Command], Command]:
    """Make a command of a function that takes an `Operator`, and then its own options."""

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def callback(access: Access, timeout: float, namespace: str | None, color: str, **given: Any) -> None:
            screen = Screen(given.pop("as_json"), color, given.pop("iso", False))
            try:
                function(Operator(access, timeout, namespace, screen), **given)
            except (Refused, SetupError, Unreachable) as error:
                raise click.ClickException(plain(error)) from None
            except KeyboardInterrupt:
                sys.exit(128 + signal.SIGINT)
            except OSError as error:
                with contextlib.suppress(OSError):  # or Python tries the write again as it exits, and complains
                    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                if isinstance(error, BrokenPipeError):
                    sys.exit(128 + signal.SIGPIPE)
                raise click.ClickException(plain(error.strerror or error)) from None

        own = callback.__dict__.pop("__click_params__", [])
        shared = options(
            option("-n", "--namespace", type=parsed("name", _namespace), help="Only this namespace."),
            click.option("--json", "as_json", is_flag=True, help=json_help),
            option("--color", type=click.Choice(("auto", "always", "never"), False), default="auto"),
            connection_options,
        )(callback)
        shared.__dict__["__click_params__"] += own  # which lists them first
        epilog = "\n  ".join(["\b\nExamples:" if examples[1:] else "\b\nExample:", *examples])
        return click.command(epilog=epilog, context_settings={"default_map": {"timeout": _TIMEOUT}})(shared)

    return decorate
