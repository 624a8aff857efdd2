"""How much one partition's engine may hold, and how namespaces share that. docs/limits.md lists it all."""

from msgspec import Struct

MAX_EXECUTIONS = 20_000
MAX_NAMESPACES = 1024
MAX_OPEN_CALLS = 256  # of one execution
MAX_TROUBLES = 2 * MAX_OPEN_CALLS  # of one execution, in which each open call may hang
MAX_MODELS = 256  # whose prices are held
MAX_AGENTS = 1000  # of a namespace, whose usual length or day's spending is known
MAX_SESSIONS = 20_000  # of a namespace, whose spending is known
MAX_SERIES = 5000  # of a namespace: sessions and correlation ids whose runs have lately failed or written
MAX_REPORTED = 100  # runs or accounts in one log entry
MAX_SILENCES = 1000
MAX_JOINED = 1024  # processes that are remembered from their joining
MAX_RESENDS = 1000  # for one namespace at one tick

COUNTS = (
    "executions_evicted",
    "executions_refused",
    "namespaces_refused",
    "calls_evicted",
    "troubles_evicted",
    "commands_evicted",
    "descendants_evicted",
    "deliveries_evicted",
    "dependencies_evicted",
    "agents_evicted",
    "accounts_evicted",
    "series_evicted",
    "silences_evicted",
    "summaries_dropped",
)
"""The counters of what was refused or evicted, one for each limit."""


class Limits(Struct):
    """The limits for each namespace, which all derive from the policy's `max_executions`."""

    executions: int = MAX_EXECUTIONS

    @property
    def open_calls(self) -> int:
        return 5 * self.executions

    @property
    def commands(self) -> int:
        return self.executions

    @property
    def reached(self) -> int:
        """Executions and processes that the commands in force remember."""
        return 10 * self.executions

    @property
    def deliveries(self) -> int:
        return 2 * self.executions


class Quota:
    """Counts what each namespace holds of one kind. All together may hold twice what one may."""

    def __init__(self) -> None:
        self.held: dict[str, int] = {}
        self._total = 0

    def add(self, namespace: str, change: int) -> None:
        self._total += change
        if count := self.held.pop(namespace, 0) + change:
            self.held[namespace] = count

    def payer(self, namespace: str, most: int) -> str | None:
        """The namespace that must evict an item before `namespace` can add one, or None if there is room.

        That is `namespace` itself, or one that holds more.
        """
        own = self.held.get(namespace, 0)
        if own >= most:
            return namespace
        if self._total < 2 * most:
            return None
        count, largest = max(zip(self.held.values(), self.held, strict=True))
        return largest if count > own + 1 else namespace
