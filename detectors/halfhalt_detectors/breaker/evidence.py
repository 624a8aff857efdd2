"""Decides whether the partitions' tallies show an outage, and not bad luck or a problem of a few callers.

Only the failures since a caller's last success count, and only up to a cap for each caller. They are weighed against
all successes, by any caller, since that caller began to fail. So when a busy dependency goes down, that shows at once,
however well it did before. And callers that fail while others succeed never open the breaker.

Callers that were given a Retry-After would all come back at the same moment, so half as many of those are enough.
"""

from collections import Counter
from collections.abc import Collection
from statistics import median_low

from msgspec import Struct
from msgspec.structs import replace

from halfhalt_detectors.breaker.settings import BreakerSettings
from halfhalt_protocol.log import Streak, Tally

KEPT = 32
"""The most streaks of failures that a tally lists, and also the most successes. It keeps the latest."""
SUCCESS_WEIGHT = 2
MANY = 3
"""When this many trees are failing together, it is an outage and not their own fault."""


class Outage(Struct, frozen=True):
    failures: int
    successes: int
    executions: int
    began: float
    error: str
    retry_at: float
    """The retry time that most callers were given by Retry-After, so that no single caller decides it."""


def find_outage(tallies: Collection[Tally], settings: BreakerSettings, now: float) -> Outage | None:
    start = now - settings.within
    streaks = sorted(recent_streaks(tallies, start), key=lambda streak: -streak.began)
    if len(streaks) < settings.executions:
        return None
    successes = sorted(time for tally in tallies for time in tally.successes if time > start)
    # Before this, some partition had more successes than it lists.
    known_from = max((tally.successes[0] for tally in tallies if len(tally.successes) >= KEPT), default=start)
    failures = told = since = 0
    for executions, streak in enumerate(streaks, 1):
        if known_from > max(streak.began, start):
            break
        failures += min(streak.count, settings.share)
        told += streak.retry_after > 0
        while successes and successes[-1] >= streak.began:
            successes.pop()
            since += 1
        weight = max(failures - SUCCESS_WEIGHT * since, 2 * (told - SUCCESS_WEIGHT * since))
        if executions >= settings.executions and weight >= settings.failures:
            return _describe(streaks[:executions], since, settings)
    return None


def is_shared(tallies: Collection[Tally], settings: BreakerSettings, now: float) -> bool:
    """Whether so many runs are failing that none is to blame.

    This needs much less evidence than opening the breaker.
    """
    trees = min(MANY, settings.executions)
    return find_outage(tallies, replace(settings, executions=trees, failures=trees), now) is not None


def recent_streaks(tallies: Collection[Tally], start: float) -> list[Streak]:
    return [streak for tally in tallies for streak in tally.streaks if streak.count and streak.last > start]


def _describe(streaks: list[Streak], successes: int, settings: BreakerSettings) -> Outage:
    return Outage(
        failures=sum(streak.count for streak in streaks),
        successes=successes,
        executions=len(streaks),
        began=streaks[-1].began,
        error=Counter(streak.error for streak in streaks).most_common(1)[0][0],
        retry_at=median_low(
            streak.last + min(streak.retry_after, settings.max_retry_after) if streak.retry_after else 0.0
            for streak in streaks
        ),
    )
