"""The daemon: it connects, runs a session, and starts another when that one ends."""

import asyncio
import contextlib
import itertools
import math
import os
import re
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import nats.errors
import structlog
from nats.aio.client import Client

from halfhalt._transports.policy_file import load_policy
from halfhalt_detectors.breaker.circuit import STATES as BREAKER_STATES
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_processor.connection import (
    Crowded,
    Limited,
    SetupError,
    Unreachable,
    close_connection,
    limit_in,
    open_connection,
)
from halfhalt_processor.daemon.keepers import keepers
from halfhalt_processor.daemon.lease import LeaseLost
from halfhalt_processor.daemon.link import StreamReplaced, max_bytes_of
from halfhalt_processor.daemon.meter import Meter
from halfhalt_processor.daemon.observer import ObserverFactory
from halfhalt_processor.daemon.owner import Owner
from halfhalt_processor.daemon.report import Report
from halfhalt_processor.daemon.session import Session
from halfhalt_processor.daemon.settings import Settings
from halfhalt_processor.daemon.summariser import summarise
from halfhalt_processor.daemon.ticker import entry_of
from halfhalt_processor.policy_change import check_replacement, mode_of
from halfhalt_protocol import codec

_STUCK_AFTER = 60.0
_EXPECTED = (SetupError, Unreachable, LeaseLost, StreamReplaced, nats.errors.Error, OSError)

log = structlog.get_logger()


class Daemon:
    """A processor. `async with Daemon(settings, policy):` runs it in this process, and enters once it is ready."""

    def __init__(
        self, settings: Settings, policy: Policy | None = None, observers: Sequence[ObserverFactory] = ()
    ) -> None:
        self.settings = settings
        self.policy = policy or load_policy(None)
        self.name = f"{re.sub(r'[^A-Za-z0-9]', '-', socket.gethostname())}-{os.getpid()}-{secrets.token_hex(3)}"
        self._report = Report()
        self._observers = (summarise, Meter(self._report.metrics).watch, *keepers(self._report.metrics), *observers)
        self._session: Session | None = None
        self._stopping = asyncio.Event()
        self._been_ready = asyncio.Event()
        self._frugal = False
        self._limited_since = math.inf
        self._max_bytes = math.inf
        self.metrics = metrics = self._report.metrics
        metrics.ready.set_function(lambda: self.ready)
        metrics.partitions.set_function(lambda: len(self._session.watched) if self._session else 0)
        metrics.lag_messages.set_function(self._count_behind)
        metrics.lag_seconds.set_function(lambda: max((owner.ticker.lag for owner in self._owners), default=0))
        for state in BREAKER_STATES:
            metrics.breakers.labels(state).set_function(partial(self._count_breakers, state))
        metrics.reloaded.set(1)
        metrics.reloaded_at.set_to_current_time()

    @property
    def ready(self) -> bool:
        """Connected, with a lease, caught up on its share of the partitions, and failing on none."""
        session = self._session
        return session is not None and session.ready.is_set() and not session.failing and not self._stopping.is_set()

    @property
    def trouble(self) -> str:
        """If it is not ready because something failed, what."""
        return "" if self.ready else self._report.trouble

    @property
    def healthy(self) -> bool:
        """Whether the main loop has run recently. A broker that is down does not make the daemon unhealthy."""
        limit = max(_STUCK_AFTER, 10 * self.settings.timeout)
        return self._session is None or time.monotonic() - self._session.turned_at < limit

    @property
    def partitions(self) -> list[str]:
        return sorted(owner.partition for owner in self._owners)

    @property
    def _owners(self) -> list[Owner]:
        return list(self._session.owners.values()) if self._session else []

    def _count_behind(self) -> int:
        shared = self._session and self._session.shared
        return sum(owner.behind for owner in self._owners) + (shared.unread if shared else 0)

    def _count_breakers(self, state: str) -> int:
        fleets = (owner.engine for owner in self._owners if isinstance(owner.engine, FleetEngine))
        return sum(breaker.state == state for fleet in fleets for breaker in fleet.breakers)

    def reload(self, load: Callable[[], Policy]) -> None:
        """Put the policy that `load` returns in force. If it raises PolicyError, the old one stays."""
        try:
            policy = load()
            check_replacement(self.policy, policy)
            self._check_size(policy, PolicyError)
        except PolicyError as error:
            self.metrics.reloaded.set(0)
            log.error("policy not reloaded; the old one stays in force", reason=str(error))
            return
        self.metrics.reloaded.set(1)
        self.metrics.reloaded_at.set_to_current_time()
        self._report.policy_replaced(self.policy, policy)
        self.policy = policy
        log.info("policy reloaded", mode=mode_of(policy))
        if self._session:
            self._session.set_policy(self.policy)

    def _check_size(self, policy: Policy, refusal: type[Exception]) -> None:
        if (size := len(codec.encode_entry(entry_of(policy)))) > self._max_bytes:
            raise refusal(
                f"the policy takes {size:,} bytes, and this NATS has room for {self._max_bytes:,} in a message; "
                "shorten it, or raise max_payload"
            )

    def stop(self) -> None:
        """Make `run` save its snapshots, hand its partitions over and return."""
        self._stopping.set()
        if self._session:
            self._session.stop()

    async def run(self, on_ready: Callable[[], None] | None = None) -> None:
        """Run until `stop`, through any outage. Raises SetupError, but never after it has once been ready."""
        for number in itertools.count(1):
            if self._stopping.is_set():
                break
            parts = self.name, number, self.settings, self.policy, self._report, self._observers
            session = Session(*parts, frugal=self._frugal, starting=not self._been_ready.is_set())
            self._session = session
            announcing = asyncio.create_task(self._announce(session, on_ready))
            try:
                await self._serve(session)
            except Exception as error:
                if isinstance(error, Crowded) and not session.shared and not self._frugal:
                    self._frugal = True
                elif not self._been_ready.is_set():
                    self._give_up_if_hopeless(error)
                reason = str(error).removeprefix("nats: ") or type(error).__name__
                trace = None if isinstance(error, _EXPECTED) else error
                self._report.problem("disconnected", reason=reason, exc_info=trace)
            finally:
                self._session = None
                announcing.cancel()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), self.settings.round / 2)
        log.info("stopped")

    def _give_up_if_hopeless(self, error: Exception) -> None:
        """Raise if waiting cannot help.

        We wait for a broker that is down, and briefly for a limit that may be temporary.
        """
        if isinstance(error, SetupError):
            raise error
        now = time.monotonic()
        self._limited_since = min(self._limited_since, now) if isinstance(error, Limited) else math.inf
        if now - self._limited_since >= self.settings.timeout:
            raise SetupError(str(error)) from None

    async def _serve(self, session: Session) -> None:
        async def closed() -> None:
            lost = Unreachable(f"the connection to {self.settings.access.shown_url} was lost")
            session.end(limit_in(client.last_error if client else None) or lost)

        client: Client | None = None
        client = await open_connection(
            self.settings.access,
            self.settings.timeout,
            on_error=session.note_error,
            name=f"halfhalt {self.name}",
            closed_cb=closed,
        )
        try:
            self._max_bytes = max_bytes_of(client)
            self._check_size(self.policy, SetupError)
            await session.run(client)
        except (nats.errors.Error, Unreachable) as error:  # a request may fail before we hear why
            raise limit_in(client.last_error) or error from None
        finally:
            self._session = None
            await close_connection(client)

    async def _announce(self, session: Session, on_ready: Callable[[], None] | None) -> None:
        await session.ready.wait()
        server, mode = self.settings.access.shown_url, mode_of(self.policy)
        log.info("ready", server=server, partitions=len(session.owners), processor=self.name, mode=mode)
        if on_ready and not self._been_ready.is_set():
            on_ready()
        self._been_ready.set()

    async def __aenter__(self) -> Self:
        self._running = asyncio.create_task(self.run())
        waiting = asyncio.create_task(self._been_ready.wait())
        try:
            await asyncio.wait([self._running, waiting], return_when=asyncio.FIRST_COMPLETED)
        except BaseException:
            await self.__aexit__()
            raise
        finally:
            waiting.cancel()
        if self._running.done():
            self._running.result()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self._running
