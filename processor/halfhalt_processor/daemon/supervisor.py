"""The daemon: it connects, runs a session, and starts another when that one ends."""

import asyncio
import contextlib
import itertools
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

from halfhalt._policy_file import load_policy
from halfhalt_detectors.breaker.circuit import STATES as BREAKER_STATES
from halfhalt_detectors.fleet import FleetEngine
from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_processor.connection import SetupError, Unreachable, close_connection, open_connection
from halfhalt_processor.daemon.lease import LeaseLost
from halfhalt_processor.daemon.link import StreamReplaced
from halfhalt_processor.daemon.meter import Meter
from halfhalt_processor.daemon.observer import ObserverFactory
from halfhalt_processor.daemon.owner import Owner
from halfhalt_processor.daemon.report import Report
from halfhalt_processor.daemon.session import Session
from halfhalt_processor.daemon.settings import Settings
from halfhalt_processor.daemon.summariser import summarise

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
        self._observers = (summarise, Meter(self._report.metrics).watch, *observers)
        self._session: Session | None = None
        self._stopping = asyncio.Event()
        self._been_ready = asyncio.Event()
        self.metrics = metrics = self._report.metrics
        metrics.ready.set_function(lambda: self.ready)
        metrics.partitions.set_function(lambda: len(self._owners))
        metrics.lag_messages.set_function(lambda: sum(owner.behind for owner in self._owners))
        metrics.lag_seconds.set_function(lambda: max((owner.ticker.lag for owner in self._owners), default=0))
        for state in BREAKER_STATES:
            metrics.breakers.labels(state).set_function(partial(self._count_breakers, state))
        metrics.reloaded.set(1)
        metrics.reloaded_at.set_to_current_time()

    @property
    def ready(self) -> bool:
        """Connected, with a lease, and caught up on its share of the partitions."""
        return self._session is not None and self._session.ready.is_set() and not self._stopping.is_set()

    @property
    def healthy(self) -> bool:
        """The loop that keeps it going has turned lately. A broker that is down does not change this."""
        limit = max(_STUCK_AFTER, 10 * self.settings.timeout)
        return self._session is None or time.monotonic() - self._session.turned_at < limit

    @property
    def partitions(self) -> list[str]:
        return sorted(owner.partition for owner in self._owners)

    @property
    def _owners(self) -> list[Owner]:
        return list(self._session.owners.values()) if self._session else []

    def _count_breakers(self, state: str) -> int:
        fleets = (owner.machine for owner in self._owners if isinstance(owner.machine, FleetEngine))
        return sum(breaker.state == state for fleet in fleets for breaker in fleet.breakers)

    def reload(self, load: Callable[[], Policy]) -> None:
        """Put the policy that `load` returns in force. If it raises PolicyError, the old one stays."""
        try:
            self.policy = load()
        except PolicyError as error:
            self.metrics.reloaded.set(0)
            log.error("policy not reloaded; the old one stays in force", reason=str(error))
            return
        self.metrics.reloaded.set(1)
        self.metrics.reloaded_at.set_to_current_time()
        log.info("policy reloaded")
        if self._session:
            self._session.set_policy(self.policy)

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
            session = Session(self.name, number, self.settings, self.policy, self._report, self._observers)
            self._session = session
            announcing = asyncio.create_task(self._announce(session, on_ready))
            try:
                await self._serve(session)
            except Exception as error:
                if isinstance(error, SetupError) and not self._been_ready.is_set():
                    raise
                trace = None if isinstance(error, _EXPECTED) else error
                self._report.problem("disconnected", reason=str(error).removeprefix("nats: "), exc_info=trace)
            finally:
                self._session = None
                announcing.cancel()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), self.settings.round / 2)
        log.info("stopped")

    async def _serve(self, session: Session) -> None:
        async def closed() -> None:
            session.end(Unreachable(f"the connection to {self.settings.access.shown_url} was lost"))

        client = await open_connection(
            self.settings.access,
            self.settings.timeout,
            on_error=lambda error: self._report.problem("nats_error", reason=str(error)),
            name=f"halfhalt {self.name}",
            closed_cb=closed,
        )
        try:
            await session.run(client)
        finally:
            self._session = None
            await close_connection(client)

    async def _announce(self, session: Session, on_ready: Callable[[], None] | None) -> None:
        await session.ready.wait()
        log.info("ready", server=self.settings.access.shown_url, partitions=len(session.owners), processor=self.name)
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
