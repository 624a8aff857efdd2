"""The interface of fleet detectors, which judge by what many runs have done.

A fleet detector has two halves, called sides, which talk through log entries. The side in each partition sees the
events and reports what matters. The side in the fleet engine adds up the reports and sends back its decisions. Like any
detector, both depend only on their log, and keep everything that they remember in a bounded `state`.
"""

from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

from msgspec import Struct

from halfhalt_detectors.detector import Context, Verdicts
from halfhalt_detectors.journal import Journal
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.respond.responder import Responder
from halfhalt_detectors.respond.silences import Silence
from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_detectors.runs.table import RunTable
from halfhalt_protocol.events import Event, Heartbeat
from halfhalt_protocol.log import Batch, Entry, Forwardable, Order

T = TypeVar("T")
W = TypeVar("W", bound=Struct)

Excuse = Literal["held", "shared"]
"""Why a failure is not the run's fault: a breaker is holding the callers, or many trees have the same failure."""


class Partition(Protocol):
    """What a partition's engine offers its sides."""

    journal: Journal
    policy: Policy
    runs: RunTable
    responder: Responder

    def follow(self, detector: str, verdicts: Verdicts, context: Context) -> None:
        """Act on verdicts, under the settings of the policy's section `detector`."""

    def is_outage(self, namespace: str, dependency: str | None) -> bool: ...

    def excuse(self, tree: Tree, execution: Execution) -> None:
        """Lift the execution's findings and commands that an outage explains."""


class Fleet(Protocol):
    """What the fleet engine offers its sides."""

    journal: Journal
    partitions: tuple[str, ...]
    silences: dict[str, Silence]

    @property
    def policy(self) -> Policy: ...

    def broadcast(self, entry: Forwardable) -> None: ...


class Side(Generic[T]):
    key: ClassVar[str]
    """Its state's name in snapshots."""
    shape: ClassVar[Any]
    """The type of its state, which can be made with no arguments."""
    hears: ClassVar[tuple[type[Entry], ...]]
    """The entries that the other side sends it."""
    state: T

    @property
    def needs_ticks(self) -> bool:
        return False

    def tick(self) -> None:
        """A second or more has passed."""

    def review(self) -> None:
        """The policy has changed."""


class PartitionSide(Side[T]):
    window: ClassVar[type[Struct] | None] = None
    """What it remembers of each tree, if anything."""

    def __init__(self, partition: Partition, state: T) -> None:
        self.partition, self.journal, self.state = partition, partition.journal, state

    def wants(self) -> tuple[type[Event], ...]:
        """The events to show it under the present policy. A heartbeat is shown once for each execution."""
        raise NotImplementedError

    def observe(self, batch: Batch, event: Event, context: Context) -> Excuse | None:
        """It sees each event before the detectors do."""
        raise NotImplementedError

    def hear(self, entry: Any) -> None:
        raise NotImplementedError

    def meet(self, batch: Batch, heartbeat: Heartbeat) -> None:
        """A process has given a sign of life, or has just joined."""

    def is_outage(self, namespace: str, dependency: str | None) -> bool:
        return False

    def window_of(self, tree: Tree, shape: type[W]) -> W:
        window: W = tree.windows.get(self.key) or tree.windows.setdefault(self.key, shape())
        return window


class FleetSide(Side[T]):
    def __init__(self, fleet: Fleet, state: T) -> None:
        self.fleet, self.journal, self.state = fleet, fleet.journal, state

    def hear(self, partition: str, entry: Any) -> None:
        raise NotImplementedError

    def obey(self, order: Order) -> None:
        """An operator has given an order."""


class FleetDetector(Struct, frozen=True):
    in_partition: type[PartitionSide[Any]]
    in_fleet: type[FleetSide[Any]]
