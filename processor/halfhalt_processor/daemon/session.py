"""One connection and one lease, and an owner for each partition that the roster gives us."""

import asyncio
import contextlib
import math
import time
from collections.abc import Coroutine, Sequence

import structlog
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.errors import KeyWrongLastSequenceError

from halfhalt_detectors.policy import Policy
from halfhalt_processor import stream_names
from halfhalt_processor.connection import Crowded, Limited, SetupError, denied_subject, forbidden
from halfhalt_processor.daemon import streams
from halfhalt_processor.daemon.lease import Lease, LeaseLost, Watch
from halfhalt_processor.daemon.link import Link, StreamReplaced
from halfhalt_processor.daemon.observer import ObserverFactory
from halfhalt_processor.daemon.owner import Owner
from halfhalt_processor.daemon.report import Report
from halfhalt_processor.daemon.room import read_room
from halfhalt_processor.daemon.settings import Settings
from halfhalt_processor.daemon.shared_reader import SharedReader
from halfhalt_processor.roster import ALL_PARTITIONS, CHANGED, Roster, key_of, read_roster, write_roster

# One for each partition, as many again that a killed processor has left behind, and some for the CLI.
_CONSUMERS_WANTED = 2 * len(ALL_PARTITIONS) + 6
_DENIAL_SHOWN_FOR = 60.0

log = structlog.get_logger()


class Session:
    def __init__(
        self,
        process: str,
        number: int,
        settings: Settings,
        policy: Policy,
        report: Report,
        observers: Sequence[ObserverFactory],
        *,
        frugal: bool = False,
        starting: bool = False,
    ) -> None:
        """With `frugal`, read through one consumer.

        With `starting`, end at a set-up error, so that the daemon can exit.
        """
        self.owners: dict[str, Owner] = {}
        self.ready = asyncio.Event()
        """Set once we have had our share and caught up on it. Taking more later does not clear it."""
        self.turned_at = time.monotonic()
        self.shared: SharedReader | None = None
        self._frugal, self._starting = frugal, starting
        self._failed: set[str] = set()
        self._unread = list(ALL_PARTITIONS)
        """As our lease says."""
        self._denial, self._denied_at = "", -math.inf
        self._renew_now = asyncio.Event()
        self._process = process
        self._holder = f"{process}.{number}"
        self._settings = settings
        self._policy = policy
        self._report = report
        self._observers = observers
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._wake = asyncio.Event()
        self._roster: Roster | None = None
        self._lease: Lease | None = None
        self._chores: list[asyncio.Task[None]] = []
        self._ended: asyncio.Future[BaseException | None] = asyncio.get_running_loop().create_future()
        self._stopping = self._left = False

    @property
    def watched(self) -> set[str]:
        return {partition for partition, owner in self.owners.items() if owner.watching}

    @property
    def failing(self) -> bool:
        """A partition of ours has failed, and has not caught up since."""
        return bool(self._failed)

    def note_error(self, error: Exception) -> None:
        """Handle an error from the server. For a plain publish, this is the only way to hear that it was refused."""
        denied = denied_subject(error)
        if ".consumer.msg.next." in denied:
            self.end(forbidden(f"publish to {denied}"))
        elif not denied.endswith("api.info"):  # which we can do without
            self._report.problem("nats_error", reason=str(error))
        if denied.startswith("halfhalt.commands.") or "$kv." in denied:
            self._denial, self._denied_at = str(forbidden(f"publish to {denied}")), time.monotonic()

    def stop(self) -> None:
        """Make `run` save, hand everything over and return."""
        self._stopping = True
        self._wake.set()

    def end(self, failure: BaseException | None) -> None:
        """Make `run` return or raise at once, with no further write."""
        if not self._ended.done():
            self._ended.set_result(failure)

    def set_policy(self, policy: Policy) -> None:
        self._policy = policy
        for owner in self.owners.values():
            owner.set_policy(policy)

    async def run(self, client: Client) -> None:
        # Work is a task of its own, so that a failure need not wait for a request that will never be answered.
        self._spawn(self._work(client))
        try:
            if failure := await self._ended:
                raise failure
        finally:
            if self._lease:
                self._lease.drop()
            tasks = [*self._chores, *self._tasks.values()]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=self._settings.round)

    def _spawn(self, chore: Coroutine[None, None, None]) -> None:
        """Run something that the session cannot go on without."""
        task = asyncio.create_task(chore)
        task.add_done_callback(lambda _: None if task.cancelled() else self.end(task.exception()))
        self._chores.append(task)

    async def _work(self, client: Client) -> None:
        js = client.jetstream(timeout=self._settings.timeout)
        events = await streams.ensure_streams(js, self._settings)
        streams.warn_if_unsound(client, events)
        room = await read_room(js, events.config.num_replicas)
        self._leases = await js.key_value(stream_names.LEASES)
        self._watch = Watch(js, self._leases)
        self._lease = Lease(self._leases, self._holder, self._settings.lease)
        self._link = Link(
            client, js, self._lease, await js.key_value(stream_names.SNAPSHOTS), events, self._settings.timeout
        )
        limits = (room.consumers, events.config.max_consumers or 0)
        if self._frugal or any(0 < limit < _CONSUMERS_WANTED for limit in limits):
            log.info("all partitions share one consumer", reason="NATS allows too few consumers or subscriptions")
            self.shared = SharedReader(self._link)
            self._spawn(self.shared.run())
        await client.subscribe(CHANGED, cb=self._changed)
        await self._lease.renew(self._unread, self._report.trouble)
        self._spawn(self._renew())
        # Our own earlier sessions have stopped for certain, so nobody need wait for their leases.
        await streams.purge(js, stream_names.LEASES, key_of(f"{self._process}.*"), before=self._lease.revision)
        while not self._stopping:
            await self._round()
        await self._leave()

    async def _renew(self) -> None:
        while True:
            alarm = asyncio.get_running_loop().call_later(self._settings.round, self._renew_now.set)
            await self._renew_now.wait()
            alarm.cancel()
            self._renew_now.clear()
            if not self._left:
                unread = sorted(set(ALL_PARTITIONS) - self.watched)
                await self._link.lease.renew(unread, self._trouble())
                self._unread = unread
                self._check_ready()

    def _trouble(self) -> str:
        if time.monotonic() - self._denied_at < _DENIAL_SHOWN_FOR:
            return self._denial
        if self._roster and not self._failed and self.watched == self.owners.keys():
            self._report.trouble = ""
        return self._report.trouble

    def _on_live(self) -> None:
        self._failed -= self.watched
        self._renew_now.set()

    async def _changed(self, message: Msg) -> None:
        self._wake.set()

    async def _round(self) -> None:
        self._wake.clear()
        self._link.lease.check()
        self.turned_at = time.monotonic()
        await self._link.look_at_events()
        for name in (stream_names.AUDIT, f"KV_{stream_names.SNAPSHOTS}"):
            await self._link.look_at(name)
        try:
            await self._balance()
        except KeyWrongLastSequenceError:  # another processor changed the roster first
            return
        alarm = asyncio.get_running_loop().call_later(self._settings.round, self._wake.set)
        await self._wake.wait()
        alarm.cancel()

    async def _balance(self) -> None:
        found, revision = await read_roster(self._leases)
        if self._roster and found.owned.get(self._holder) != self._roster.owned[self._holder]:
            raise LeaseLost("the roster no longer lists our partitions")
        ended = await self._watch.ended([holder for holder in found.owned if holder != self._holder])
        roster = found.without(ended).settle(self._holder, set(self._tasks))
        if roster != found:
            self._link.lease.check()
            await self._write(roster, revision)
            if roster.owned[self._holder] != found.owned.get(self._holder, []):
                log.info("partitions", owned=" ".join(sorted(roster.owned[self._holder])), processors=len(roster.owned))
        self._roster = roster
        own, share = roster.owned[self._holder], roster.share(self._holder)
        self._failed &= set(own[:share])
        for partition in own[:share]:
            if partition not in self._tasks:
                self._start(partition)
        for partition in own[share:]:
            if owner := self.owners.get(partition):
                owner.stop()
        self._check_ready()

    async def _write(self, roster: Roster, revision: int) -> None:
        await write_roster(self._leases, roster, revision)
        await self._link.client.publish(CHANGED)

    def _start(self, partition: str) -> None:
        owner = self.owners[partition] = Owner(
            partition,
            self._link,
            self._settings,
            self._policy,
            self._report,
            self._observers,
            self._on_live,
            self.shared,
        )
        self._tasks[partition] = asyncio.create_task(self._own(owner))

    async def _own(self, owner: Owner) -> None:
        try:
            await owner.run()
        except (LeaseLost, StreamReplaced) as error:
            self.end(error)
        except Exception as error:
            self._failed.add(owner.partition)
            self._renew_now.set()
            at_start = self._starting and not self.ready.is_set() and isinstance(error, SetupError | Limited)
            if at_start or (isinstance(error, Crowded) and not self.shared):
                self.end(error)
            elif self._link.client.is_connected:
                self._report.problem("owner_restarted", owner.partition, reason=str(error) or type(error).__name__)
            await asyncio.sleep(self._settings.round)
        finally:
            del self.owners[owner.partition], self._tasks[owner.partition]
            self._wake.set()

    def _check_ready(self) -> None:
        """Become ready only once the lease says so too, or `halfhalt status` would contradict `/-/ready`."""
        roster = self._roster
        has_share = roster and not roster.free() and len(self.owners) >= roster.share(self._holder)
        if has_share and all(one.ticker.live and one.partition not in self._unread for one in self.owners.values()):
            self.ready.set()

    async def _leave(self) -> None:
        for owner in self.owners.values():
            owner.stop()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=self._settings.timeout)
        late = list(self._tasks.values())  # without the lease they would end the session, and this with it
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)
        self._link.lease.drop()
        self._left = True
        while True:
            roster, revision = await read_roster(self._leases)
            with contextlib.suppress(KeyWrongLastSequenceError):
                await self._write(roster.without({self._holder}), revision)
                break
        await streams.purge(self._link.js, stream_names.LEASES, key_of(self._holder))
