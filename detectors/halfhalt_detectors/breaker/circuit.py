"""One breaker, from the moment that it opens.

    closed -> open <-> probing
                 \\-> releasing -> closed, or open again

Clients need know nothing of this. Open is a cool-down on the dependency, renewed while callers wait. A probe swaps
one process's cool-down for a rate that lets a single caller through. Releasing swaps it for a short one with jitter.
"""

from msgspec import Struct
from msgspec.structs import replace

from halfhalt_detectors.breaker.evidence import Outage
from halfhalt_detectors.breaker.settings import NAME, BreakerSettings
from halfhalt_detectors.journal import Journal
from halfhalt_detectors.settings import describe_seconds
from halfhalt_protocol.audit import CommandRecord, FindingRecord, LiftRecord
from halfhalt_protocol.commands import Command, Target
from halfhalt_protocol.findings import Evidence, RetryStormDetected
from halfhalt_protocol.log import NEXT_TO_JOIN, BreakerChanged, Probe, Tally

STATES = ("closed", "open", "probing", "releasing")

_PROBE_TIMEOUT = 10.0
# How long a hold outlasts the next probe. If the daemon dies, agents are held needlessly for at most this long.
_HOLD_BEYOND = 20.0
_RENEW_WITHIN = 3.0
_LAST_HOLD = 1.0  # long enough for every waiter to see it and draw its jitter
_SLOWEST_PROBE = 30.0
_OUTAGE_PER_PAUSE = 10


class Breaker(Struct, kw_only=True, omit_defaults=True):
    namespace: str
    dependency: str
    state: str = "closed"
    since: float
    heard_at: float = 0.0
    tallies: dict[str, Tally] = {}
    """The latest from each partition."""

    asked: int = 0
    """The number of the request for fresh tallies that is under way."""
    asked_at: float = 0.0
    may_ask_at: float = 0.0
    answered: list[str] = []
    overruled_until: float = 0.0
    overruled_by: Command | None = None
    """The operator's order that turned the breaker off. Releasing that order arms the breaker again."""
    shared_at: float = 0.0
    """When the partitions were last told that many trees share the failures."""

    outage: Outage | None = None
    finding: RetryStormDetected | None = None
    withheld: str | None = None
    """The mode or the silence that keeps it from holding anyone."""
    first_probe_at: float = 0.0
    """A call that succeeds before this time was already under way when the breaker opened."""
    probe_at: float = 0.0
    """When the next probe is due, or the one under way was sent."""
    commands: int = 0
    hold_id: str | None = None
    held_until: float = 0.0
    probes: dict[str, str] = {}
    """For each process that has probed under this hold, the id of the throttle that it has in its place."""
    probed: int = 0

    @property
    def holding(self) -> bool:
        return self.state in ("open", "probing")


class Circuit:
    """The state transitions of one breaker, at the present time."""

    def __init__(
        self, breaker: Breaker, settings: BreakerSettings, journal: Journal, partitions: tuple[str, ...]
    ) -> None:
        self._breaker = breaker
        self._settings = settings
        self._journal = journal
        self._partitions = partitions
        self._now = journal.now

    def open(self, outage: Outage, silenced_by: str | None, withheld: str | None) -> None:
        breaker, journal = self._breaker, self._journal
        breaker.outage, breaker.withheld, breaker.finding = outage, withheld, self._finding(outage)
        breaker.commands, breaker.held_until = 0, 0.0
        journal.record(FindingRecord(namespace=breaker.namespace, finding=breaker.finding, silenced_by=silenced_by))
        journal.counts["breakers_opened"] += 1
        self._wait(outage.retry_at, silenced_by is None)
        breaker.first_probe_at = breaker.probe_at

    def hear(self, tally: Tally) -> None:
        """Take a tally while the breaker is holding callers. Any call that gets through counts as a probe."""
        breaker = self._breaker
        if tally.answered_at >= breaker.first_probe_at:
            self._release()
        elif breaker.state == "probing" or breaker.withheld:
            failed = [streak for streak in tally.streaks if streak.last >= breaker.probe_at]
            if failed:
                # It may be this one caller's own limit, so it holds the others no longer than they were told to wait.
                assert breaker.finding
                longest = max(_SLOWEST_PROBE, breaker.finding.retry_after or 0.0)
                longest = min(longest, self._settings.max_retry_after)
                self._wait(failed[-1].last + min(failed[-1].retry_after, longest))

    def tick(self) -> None:
        breaker = self._breaker
        if self._now >= breaker.held_until:  # nothing has called the dependency for a while, or the daemon was down
            self.close("abandoned" if breaker.holding else "recovered")
        elif breaker.holding and not breaker.withheld:
            if breaker.state == "probing" and self._now >= breaker.probe_at + _PROBE_TIMEOUT:
                self._enter("open")
            if breaker.state == "open" and self._now >= breaker.probe_at:
                self._probe()

    def close(self, cause: str, by: Command | None = None) -> None:
        self._record_ending(cause, by)
        if self._now < self._breaker.held_until or self._breaker.holding:
            self._announce(None, 0.0, cause)
        self._let_go("closed")

    def _wait(self, retry_at: float, record: bool = False) -> None:
        """Wait for the next probe.

        A longer outage is probed less often, since the delay is then small in comparison.
        """
        breaker = self._breaker
        assert breaker.finding
        pause = min((self._now - breaker.finding.time) / _OUTAGE_PER_PAUSE, _SLOWEST_PROBE)
        breaker.probe_at = max(self._now + max(pause, self._settings.probe_every), retry_at)
        self._enter("open")
        if NEXT_TO_JOIN in breaker.probes:
            breaker.held_until = 0.0  # a new hold takes back the probes that were not used
        self._hold(breaker.probe_at, record)

    def _hold(self, needed_until: float, record: bool = False) -> None:
        """Renew the cool-down if it would end too soon. A withheld one is recorded only if `record`."""
        breaker = self._breaker
        if breaker.held_until >= needed_until + _RENEW_WITHIN:
            return
        breaker.held_until, breaker.probes = needed_until + _HOLD_BEYOND, {}
        seconds = breaker.held_until - self._now
        assert breaker.finding
        command = self._throttle(seconds, breaker.finding.message)
        if record or not breaker.withheld:
            self._record(command)
        self._announce(None if breaker.withheld else command, seconds, "replaced")

    def _probe(self) -> None:
        breaker = self._breaker
        waiting = {emitter: partition for partition, tally in breaker.tallies.items() for emitter in tally.waiting}
        if not waiting:
            return
        self._hold(self._now + _PROBE_TIMEOUT)
        # Processes take turns, so that one with a problem of its own cannot keep the breaker open.
        emitter = sorted(waiting)[breaker.probed % len(waiting)]
        breaker.probed += 1
        seconds = breaker.held_until - self._now
        command = self._throttle(seconds, f"One call may probe `{breaker.dependency}`.")
        command.rate = 1 / (2 * seconds)
        self._record(command)
        replaces = breaker.probes.get(emitter) or breaker.hold_id or ""
        probe = Probe(namespace=breaker.namespace, emitter=emitter, command=command, replaces=replaces)
        self._journal.forward(waiting[emitter], probe)
        breaker.probes[emitter], breaker.probe_at = command.id, self._now
        if any(tally.turned_away for tally in breaker.tallies.values()):
            # Processes that make one call and exit are gone before a probe reaches them.
            breaker.probes[NEXT_TO_JOIN] = command.id
            for partition in self._partitions:
                self._journal.forward(partition, replace(probe, emitter=NEXT_TO_JOIN, replaces=breaker.hold_id or ""))
        self._enter("probing")

    def _release(self) -> None:
        breaker, over = self._breaker, self._settings.release_over
        command = None
        self._record_ending("recovered")
        if not breaker.withheld:
            reason = f"`{breaker.dependency}` answers again; its callers return over {describe_seconds(over)}."
            command = self._throttle(_LAST_HOLD, reason)
            self._record(command)
        self._announce(command, 0.0, "recovered")
        breaker.held_until = self._now + _LAST_HOLD + over
        self._let_go("releasing")

    def _let_go(self, state: str) -> None:
        breaker = self._breaker
        if breaker.holding:
            breaker.tallies, breaker.probes = {}, {}
        if state == "closed":
            breaker.outage = breaker.finding = breaker.hold_id = breaker.withheld = None
        self._enter(state)

    def _enter(self, state: str) -> None:
        breaker = self._breaker
        if breaker.state != state and not (breaker.holding and state in ("open", "probing")):  # a probe is no new start
            breaker.since = self._now
        breaker.state = state

    def _record_ending(self, cause: str, by: Command | None = None) -> None:
        """Record how the outage ended. The partitions record that only if they are holding a caller."""
        breaker = self._breaker
        if breaker.holding and breaker.hold_id:
            self._journal.record(LiftRecord.of(breaker.namespace, None, breaker.hold_id, cause, by))

    def _announce(self, command: Command | None, held_for: float, cause: str) -> None:
        breaker = self._breaker
        breaker.hold_id = command.id if command else None
        change = BreakerChanged(
            namespace=breaker.namespace, dependency=breaker.dependency, held_for=held_for, command=command, cause=cause
        )
        for partition in self._partitions:
            self._journal.forward(partition, change)

    def _throttle(self, seconds: float, reason: str) -> Command:
        breaker = self._breaker
        assert breaker.finding
        breaker.commands += 1
        return Command(
            id=f"{breaker.finding.id}-throttle-{breaker.commands}",
            action="throttle",
            target=Target(dependency=breaker.dependency),
            reason=reason,
            issuer=f"detector:{NAME}",
            duration=seconds,
            jitter=float(self._settings.release_over),
            finding_id=breaker.finding.id,
        )

    def _record(self, command: Command) -> None:
        breaker = self._breaker
        self._journal.record(CommandRecord(namespace=breaker.namespace, command=command, withheld=breaker.withheld))

    def _finding(self, outage: Outage) -> RetryStormDetected:
        breaker, now = self._breaker, self._now
        retry_after = outage.retry_at - now if outage.retry_at > now else None
        message = (
            f"`{breaker.dependency}` failed {outage.failures} times for {outage.executions} executions in "
            f"{describe_seconds(now - outage.began)}, mostly with {outage.error}, and succeeded "
            f"{outage.successes} times."
        )
        if retry_after:
            message += f" It asks for a wait of {describe_seconds(retry_after)}."
        return RetryStormDetected(
            id=self._journal.make_id(breaker.namespace, breaker.dependency),
            kind="outage",
            detector=NAME,
            key=breaker.dependency,
            dependency=breaker.dependency,
            message=message,
            score=outage.failures,
            threshold=self._settings.failures,
            evidence=[Evidence(tool_name=breaker.dependency, preview=outage.error, count=outage.failures)],
            retry_after=retry_after,
            time=now,
        )
