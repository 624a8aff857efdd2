"""Collects what an engine produces while it reads its log.

Everything is numbered, so that duplicates can be recognised when another processor takes over and reads the same
entries.
"""

from collections import Counter

from msgspec import Struct

from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import Record
from halfhalt_protocol.log import Forwardable, Forwarded


class Output(Struct):
    """To be published, in order, before the next snapshot."""

    records: list[Record] = []
    forwards: list[tuple[str, Forwarded]] = []
    """Each with the partition whose log it goes to."""
    errors: list[tuple[str, BaseException]] = []
    """What was skipped because it raised, for the caller to log."""
    exceeded: list[tuple[str, str | None]] = []
    """The name of the count and the namespace, once for each limit that was met, for the caller to log."""
    touched: dict[int, tuple[Tree, Execution]] = {}
    """The executions that had an event, were lost or lost their id to a new run, each once, for the caller to count."""

    faults = property(lambda self: self.errors, doc="Its name in the first release.")


class Journal:
    def __init__(self, partition: str) -> None:
        self.partition = partition
        self.sequence = 0
        self.now = 0.0
        self.origins: dict[str, tuple[int, int]] = {}
        self.counts: Counter[str] = Counter()
        """Counters for the metrics. They are not saved in snapshots."""
        self._index = 0
        self._output = Output()

    def advance(self, sequence: int, now: float) -> None:
        self.sequence = sequence
        if now > self.now:  # a new stream leader's clock may be behind
            self.now = now
        self._index = 0

    def make_id(self, *about: object) -> str:
        """Make an id. It includes the time, because a store that was lost or restored reuses its sequence numbers."""
        return subjects.hash_id(repr((*about, self.sequence, self.now)))

    def is_new(self, forwarded: Forwarded) -> bool:
        if forwarded.position <= self.origins.get(forwarded.origin, (0, 0)):
            return False
        self.origins[forwarded.origin] = forwarded.position
        return True

    def record(self, record: Record) -> None:
        record.position = self._position()
        record.time = self.now
        self._output.records.append(record)

    def forward(self, partition: str, entry: Forwardable) -> None:
        forwarded = Forwarded(origin=self.partition, position=self._position(), entry=entry)
        self._output.forwards.append((partition, forwarded))

    def touch(self, tree: Tree, execution: Execution) -> None:
        self._output.touched[id(execution)] = tree, execution

    def skip(self, where: str, error: BaseException) -> None:
        self.counts["faults"] += 1
        self._output.errors.append((where, error))

    def exceed(self, count: str, namespace: str | None, amount: int = 1) -> None:
        """Something was refused or evicted. `count` is one of `limits.COUNTS`."""
        self.counts[count] += amount
        if (count, namespace) not in self._output.exceeded:
            self._output.exceeded.append((count, namespace))

    def take(self) -> Output:
        output, self._output = self._output, Output()
        return output

    def _position(self) -> tuple[int, int]:
        self._index += 1
        return self.sequence, self._index
