"""Counts one partition's outcomes for each dependency. The fleet engine hears nothing until something fails."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from halfhalt_detectors.breaker.evidence import KEPT, MANY
from halfhalt_detectors.breaker.settings import MAX_DEPENDENCIES, BreakerSettings
from halfhalt_detectors.journal import Journal
from halfhalt_protocol import subjects
from halfhalt_protocol.log import Streak, Tally, TallyRequest

_REPORT_EVERY = 0.1
"""The least time between reports. A change that comes sooner waits for the next outcome or tick."""


class Outcomes(Struct, omit_defaults=True):
    """The recent successes and failures of one dependency."""

    streaks: dict[str, Streak] = {}
    """By root id, the latest to fail last."""
    successes: list[float] = []
    answered_at: float = 0.0
    waiting: list[str] = []
    turned_away: bool = False
    used_at: float = 0.0
    reported_at: float = 0.0
    changed: bool = False
    """Whether anything has changed since the last report. If so, the next tick reports it."""
    urgent: bool = False
    """The change may open the breaker or end a probe, so it should not wait for a tick."""


Counted = dict[str, dict[str, Outcomes]]
"""By namespace and dependency."""


class Tallies:
    def __init__(self, journal: Journal, settings: Callable[[str, str], BreakerSettings], counted: Counted) -> None:
        self._journal = journal
        self._settings = settings
        self.counted = counted

    def fail(self, namespace: str, dependency: str, root_id: str, error: str, retry_after: float, held: bool) -> None:
        settings = self._settings(namespace, dependency)
        now, outcomes = self._journal.now, self._of(namespace, dependency)
        streak = outcomes.streaks.pop(root_id, None)
        if streak is None or now - streak.last > settings.within:
            streak = Streak(began=now, last=now, count=0)
        outcomes.streaks[root_id] = replace(
            streak, last=now, count=streak.count + 1, error=error, retry_after=retry_after
        )
        if len(outcomes.streaks) > KEPT:
            del outcomes.streaks[next(iter(outcomes.streaks))]
        outcomes.changed = True
        outcomes.urgent |= held or streak.count < settings.share
        if not streak.count and _cannot_wait(outcomes, retry_after, now - settings.within):
            self._report(namespace, dependency, outcomes)
        else:
            self._report_if_urgent(namespace, dependency, outcomes)

    def answer(self, namespace: str, dependency: str, root_id: str, success: bool, held: bool) -> None:
        """An error that is the caller's own is no success, but it does show a probe that the dependency answers."""
        if not (success or held):
            return
        now, outcomes = self._journal.now, self._of(namespace, dependency)
        outcomes.answered_at = now
        if success:
            outcomes.successes.append(now)
            del outcomes.successes[:-KEPT]
            if root_id in outcomes.streaks:
                del outcomes.streaks[root_id]
                outcomes.changed = True
        if held:
            outcomes.changed = outcomes.urgent = True
            self._report_if_urgent(namespace, dependency, outcomes)

    def set_waiting(self, namespace: str, dependency: str, emitters: list[str], turned_away: bool) -> None:
        if emitters or dependency in self.counted.get(namespace, ()):
            outcomes = self._of(namespace, dependency)
            outcomes.changed |= (outcomes.waiting, outcomes.turned_away) != (emitters, turned_away)
            outcomes.waiting, outcomes.turned_away = emitters, turned_away

    def forgive(self, namespace: str, dependency: str) -> None:
        """The breaker has let go. A streak keeps its beginning, so it is weighed against the successes to come."""
        if outcomes := self.counted.get(namespace, {}).get(dependency):
            outcomes.streaks = {root_id: replace(streak, count=0) for root_id, streak in outcomes.streaks.items()}
            outcomes.waiting, outcomes.turned_away = [], False

    def reply(self, request: TallyRequest) -> None:
        outcomes = self.counted.get(request.namespace, {}).get(request.dependency) or Outcomes()
        self._report(request.namespace, request.dependency, outcomes, request.number)

    def sweep(self) -> None:
        now = self._journal.now
        for namespace, dependencies in list(self.counted.items()):
            for dependency, outcomes in list(dependencies.items()):
                if outcomes.changed:
                    self._report(namespace, dependency, outcomes)
                elif now - outcomes.used_at > self._settings(namespace, dependency).within:
                    del dependencies[dependency]
            if not dependencies:
                del self.counted[namespace]

    def _of(self, namespace: str, dependency: str) -> Outcomes:
        dependencies = self.counted.get(namespace)
        if dependencies is None:
            dependencies = self.counted[namespace] = {}
        outcomes = dependencies.pop(dependency) if dependency in dependencies else Outcomes()
        dependencies[dependency] = outcomes
        outcomes.used_at = self._journal.now
        if len(dependencies) > MAX_DEPENDENCIES:
            del dependencies[next(iter(dependencies))]
            self._journal.exceed("dependencies_evicted", namespace)
        return outcomes

    def _report_if_urgent(self, namespace: str, dependency: str, outcomes: Outcomes) -> None:
        if outcomes.urgent and self._journal.now - outcomes.reported_at >= _REPORT_EVERY:
            self._report(namespace, dependency, outcomes)

    def _report(self, namespace: str, dependency: str, outcomes: Outcomes, answers: int = 0) -> None:
        outcomes.changed, outcomes.urgent, outcomes.reported_at = False, False, self._journal.now
        tally = Tally(
            namespace=namespace,
            dependency=dependency,
            streaks=list(outcomes.streaks.values()),
            successes=list(outcomes.successes),
            answered_at=outcomes.answered_at,
            waiting=outcomes.waiting,
            turned_away=outcomes.turned_away,
            answers=answers,
        )
        self._journal.forward(subjects.FLEET, tally)


def _cannot_wait(outcomes: Outcomes, retry_after: float, since: float) -> bool:
    """Whether a tree's first failure must be reported at once, since much may happen before the next tick.

    A run that retries without a pause is soon cancelled, and callers that were told to wait fail only once.
    """
    if outcomes.successes and outcomes.successes[-1] > outcomes.reported_at:
        return False
    failing = sum(streak.count > 0 and streak.last > since for streak in outcomes.streaks.values())
    return failing == MANY or (retry_after > 0 and failing < KEPT)
