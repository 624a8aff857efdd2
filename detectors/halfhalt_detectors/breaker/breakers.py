"""Keeps the fleet's breakers. It decides when one opens, and applies operators' orders and policy changes to them."""

from collections.abc import Callable, Iterator

from halfhalt_detectors.breaker.circuit import Breaker, Circuit
from halfhalt_detectors.breaker.evidence import find_outage, is_shared
from halfhalt_detectors.breaker.settings import MAX_DEPENDENCIES, NAME, BreakerSettings
from halfhalt_detectors.journal import Journal
from halfhalt_detectors.respond.silences import Silence
from halfhalt_protocol.audit import LiftRecord
from halfhalt_protocol.commands import Command
from halfhalt_protocol.findings import Finding
from halfhalt_protocol.log import BreakerChanged, Tally, TallyRequest

_ASK_EVERY = 0.5  # on average, for a dependency that keeps failing for some
# The first request for tallies in an outage often still finds successes, so the next must not have to wait.
_ASKS_IN_HAND = 4
_ANSWER_WITHIN = 2.0
OVERRULED_FOR = 300.0
_SHARED_FOR = 60.0

Known = dict[str, dict[str, Breaker]]
"""By namespace and dependency."""


class Breakers:
    def __init__(
        self,
        journal: Journal,
        partitions: tuple[str, ...],
        settings: Callable[[str, str], BreakerSettings],
        known: Known,
        silences: dict[str, Silence],
    ) -> None:
        self._journal = journal
        self._partitions = partitions
        self.settings = settings
        self._known = known
        self._silences = silences

    def __iter__(self) -> Iterator[Breaker]:
        return iter([breaker for dependencies in self._known.values() for breaker in dependencies.values()])

    def hear(self, partition: str, tally: Tally) -> None:
        breaker = self._find(tally)
        if breaker is None:
            return
        breaker.tallies[partition], breaker.heard_at = tally, self._journal.now
        if breaker.holding:
            self._circuit(breaker).hear(tally)
        elif not breaker.asked:
            self._suspect(breaker)
        elif tally.answers == breaker.asked:
            breaker.answered.append(partition)
            if len(breaker.answered) == len(self._partitions):
                self._decide(breaker)
        self._share(breaker)

    def tick(self) -> None:
        now = self._journal.now
        self.review()
        for breaker in self:
            if breaker.state != "closed":
                self._circuit(breaker).tick()
            if breaker.asked:
                if now - breaker.asked_at > _ANSWER_WITHIN:
                    self._decide(breaker)
            elif not breaker.holding:
                self._suspect(breaker)
            quiet = now - breaker.heard_at > self.settings(breaker.namespace, breaker.dependency).within
            if quiet and breaker.state == "closed" and now >= breaker.overruled_until:
                self._forget(breaker)

    def review(self) -> None:
        """Close each breaker that opened under another mode or silence. If the outage goes on, it opens anew."""
        for breaker in self:
            if breaker.state != "closed":
                silence, withheld = self._restraint(breaker)
                if withheld != breaker.withheld:
                    self._circuit(breaker).close("silenced" if silence else "policy")

    def silence(self, silence: Silence) -> None:
        for over in [one.id for one in self._silences.values() if one.expires_at <= self._journal.now]:
            del self._silences[over]
        self._silences[silence.id] = silence
        self.review()

    def release(self, namespace: str | None, command_id: str, by: Command | None = None) -> None:
        """Lift a silence, turn a breaker off, or arm it again.

        A breaker's throttles are replaced often, so the id of any throttle from the present outage identifies the
        breaker.
        """
        if self._silences.pop(command_id, None):
            self.review()
        for breaker in self:
            if namespace not in (None, breaker.namespace):
                continue
            if breaker.finding and command_id.startswith(f"{breaker.finding.id}-"):
                self._circuit(breaker).close("released", by)
                breaker.overruled_until = self._journal.now + ((by and by.duration) or OVERRULED_FOR)
                breaker.overruled_by = by
            elif breaker.overruled_by and breaker.overruled_by.id == command_id:
                breaker.overruled_until, breaker.overruled_by = 0.0, None
                self._journal.record(LiftRecord.of(breaker.namespace, None, command_id, "released", by))

    def _find(self, tally: Tally) -> Breaker | None:
        breaker = self._known.get(tally.namespace, {}).get(tally.dependency)
        if breaker or not tally.streaks:
            return breaker
        dependencies = self._known.setdefault(tally.namespace, {})
        if len(dependencies) >= MAX_DEPENDENCIES:
            self._journal.exceed("dependencies_evicted", tally.namespace)
            closed = [breaker for breaker in dependencies.values() if breaker.state == "closed"]
            if not closed:
                return None
            del dependencies[min(closed, key=lambda one: max(one.heard_at, one.overruled_until)).dependency]
        breaker = Breaker(namespace=tally.namespace, dependency=tally.dependency, since=self._journal.now)
        dependencies[tally.dependency] = breaker
        return breaker

    def _forget(self, breaker: Breaker) -> None:
        del self._known[breaker.namespace][breaker.dependency]
        if not self._known[breaker.namespace]:
            del self._known[breaker.namespace]

    def _suspect(self, breaker: Breaker) -> None:
        """Ask every partition for a fresh tally.

        Those with no failures have reported nothing, and other reports may be old.
        """
        now, settings = self._journal.now, self.settings(breaker.namespace, breaker.dependency)
        if not settings.enabled or now < max(breaker.overruled_until, breaker.may_ask_at):
            return
        if find_outage(breaker.tallies.values(), settings, now):
            breaker.asked, breaker.asked_at, breaker.answered = self._journal.sequence, now, []
            breaker.may_ask_at = max(breaker.may_ask_at, now - _ASKS_IN_HAND * _ASK_EVERY) + _ASK_EVERY
            request = TallyRequest(namespace=breaker.namespace, dependency=breaker.dependency, number=breaker.asked)
            for partition in self._partitions:
                self._journal.forward(partition, request)

    def _share(self, breaker: Breaker) -> None:
        """Tell the partitions of an outage even if the breaker holds no one, so that no run is blamed for it."""
        now, settings = self._journal.now, self.settings(breaker.namespace, breaker.dependency)
        idle = breaker.state == "closed" or breaker.withheld
        if idle and now - breaker.shared_at > _SHARED_FOR / 2 and is_shared(breaker.tallies.values(), settings, now):
            breaker.shared_at = now
            news = BreakerChanged(
                namespace=breaker.namespace,
                dependency=breaker.dependency,
                held_for=max(0.0, breaker.held_until - now) if breaker.holding else 0.0,
                shared_for=_SHARED_FOR,
            )
            for partition in self._partitions:
                self._journal.forward(partition, news)

    def _decide(self, breaker: Breaker) -> None:
        """Decide without waiting for every partition: trees are spread at random, so most of them are a fair sample."""
        answered, breaker.answered, breaker.asked = breaker.answered, [], 0
        if 2 * len(answered) <= len(self._partitions) or self._journal.now < breaker.overruled_until:
            return
        breaker.tallies = {partition: breaker.tallies[partition] for partition in answered}
        settings = self.settings(breaker.namespace, breaker.dependency)
        if settings.enabled and (outage := find_outage(breaker.tallies.values(), settings, self._journal.now)):
            self._circuit(breaker).open(outage, *self._restraint(breaker))

    def _restraint(self, breaker: Breaker) -> tuple[str | None, str | None]:
        """The id of a silence that mutes the breaker, and the reason why it may not hold callers.

        Either may be None.
        """
        dependency = breaker.dependency
        finding = Finding(kind="", message="", detector=NAME, dependency=dependency, tool_name=dependency)
        for silence in self._silences.values():
            if silence.expires_at > self._journal.now and silence.mutes(breaker.namespace, finding):
                return silence.id, "silenced"
        settings = self.settings(breaker.namespace, dependency)
        if not settings.enabled:
            return None, "disabled"
        return None, None if settings.mode == "enforce" else settings.mode

    def _circuit(self, breaker: Breaker) -> Circuit:
        settings = self.settings(breaker.namespace, breaker.dependency)
        return Circuit(breaker, settings, self._journal, self._partitions)
