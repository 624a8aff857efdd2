"""The ledger: what each agent's runs did, summed by the minute and by the hour, for `halfhalt report`.

Its size depends on the number of agents and not of runs, so it outlasts events and summaries and is quick to read.
Each partition keeps its own in the bucket of snapshots, from which nothing expires. It is JSON, and fields are only
added. Times are the log's.
"""

from typing import Self

from msgspec import Struct, field
from msgspec.structs import asdict

from halfhalt_processor.stream_names import SNAPSHOTS

LEDGER_VERSION = 1
MINUTE, HOUR, DAY = 60, 3600, 86400
KEPT_FOR = {MINUTE: 3 * HOUR, HOUR: 35 * DAY}
"""By the length of a page."""
STREAM = f"KV_{SNAPSHOTS}"
POLICY_KEY = "policy"
"""Beside the ledger: the policy in force, which the log forgets."""


class _Sums(Struct, kw_only=True, omit_defaults=True):
    def add(self, other: Self) -> None:
        for name, value in asdict(other).items():
            if value:
                setattr(self, name, getattr(self, name) + value)


class Counts(_Sums, kw_only=True):
    """Each thing is counted when it happens, so a run that is still open is in them as far as it has come."""

    runs: int = 0
    """That began."""
    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    uncosted_steps: int = 0
    """Those with no tokens or no price, which `cost` lacks."""
    fruitless_steps: int = 0
    fruitless_cost: float = 0.0
    nudges: int = 0
    """Those by detectors that reached the agent, read or not."""
    unread_nudges: int = 0
    recoveries: int = 0
    """Nudges after which the run needed no more."""
    answers: int = 0
    stops: int = 0
    """Runs that a detector's wrap-up or cancel ended."""
    withheld_stops: int = 0
    """Runs that it would have, but for the mode or the holdout."""
    false_alarms: int = 0


class Sample(_Sums, kw_only=True):
    """The trees of one group of a holdout that are over. Squares and cubes are summed for the intervals."""

    runs: int = 0
    completed: int = 0
    """Without a wrap-up."""
    stopped: int = 0
    """By a detector, or would have been."""
    uncosted: int = 0
    """Those whose cost is not known in full."""
    steps: float = 0.0
    steps_2: float = 0.0
    steps_3: float = 0.0
    cost: float = 0.0
    cost_2: float = 0.0
    cost_3: float = 0.0


class Row(Struct, kw_only=True, omit_defaults=True):
    namespace: str | None
    agent: str | None
    """None for the sum of those that had no room on the page. Then `namespace` may be None too."""
    counts: Counts = field(default_factory=Counts)
    groups: dict[str, Sample] = {}
    """For the trees that have this agent at their root."""

    def add(self, other: "Row") -> None:
        self.counts.add(other.counts)
        for group, sample in other.groups.items():
            self.groups.setdefault(group, Sample()).add(sample)


class Page(Struct, kw_only=True):
    v: int
    start: int
    seconds: int
    rows: list[Row]


class Head(Struct, kw_only=True):
    """A partition's open pages, and what it knows of its closed ones."""

    v: int
    through: tuple[float, int] = (0.0, 0)
    """The time and sequence of the last entry that is counted. A successor reads some again, and skips them."""
    pages: list[Page] = []
    """The hour's lacks what is in the minute's."""
    gaps: list[tuple[float, float]] = []
    """Times of which something may be missing. The first is from 0 to when the counting began."""
    kept_from: dict[int, int] = {}
    """By the length of a page: those that start earlier are gone."""
    shelves: dict[str, int] = {}
    """The bytes on each shelf."""


class StoredPolicy(Struct, kw_only=True):
    v: int
    text: str | None
    """None if a message has no room for it."""


def shelf_of(page: Page) -> str:
    """Closed pages are removed a shelf at a time: an hour of minutes, or a day of hours."""
    return f"{page.seconds}.{page.start - page.start % shelf_seconds(page.seconds)}"


def shelf_seconds(seconds: int) -> int:
    return HOUR if seconds == MINUTE else DAY


def head_key(partition: str = "*") -> str:
    return f"ledger.{partition}.head"


def page_key(partition: str = "*", shelf: str = "*.*", start: int | str = "*") -> str:
    return f"ledger.{partition}.{shelf}.{start}"


def subject_of(key: str) -> str:
    return f"$KV.{SNAPSHOTS}.{key}"
