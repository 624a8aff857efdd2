"""What the runs of one client share."""

import os
from collections.abc import Callable
from typing import Any, Generic, Protocol, Self, TypeVar

from halfhalt._state.holds import Holds
from halfhalt_protocol import subjects
from halfhalt_protocol.events import ExecutionEvent, Receipt

K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")


class Root:
    """This client's part of one tree."""

    __slots__ = ("id", "open", "partition", "seq")

    def __init__(self, id: str) -> None:
        self.id = id
        self.partition = subjects.partition_of(id)
        self.open = 0
        self.seq = 0


class Transport(Protocol):
    """Where events go, and commands come from."""

    answering: bool
    """Whether an engine is known to be listening."""

    def send(self, root: Root, event: ExecutionEvent, size: int) -> None:
        """Number the event and take it. Its content is copies, of about `size` bytes."""

    def answer(self, reply: str, receipt: Receipt) -> None:
        """Take a receipt that follows an earlier one."""

    def hurry(self) -> float:
        """Send what is queued at once. Returns the seconds to allow for a verdict on it."""

    def where(self, execution_id: str) -> str:
        """Where a person can read what was done to a run."""

    def expect(self, deadline: float) -> None:
        """A call becomes overdue at this monotonic time."""

    def flush(self, timeout: float) -> bool: ...

    def close(self, timeout: float) -> None: ...

    def forked(self) -> "Transport":
        """Its replacement in a child process."""


class Recent(dict[K, V], Generic[K, V]):
    """A dict that forgets its oldest entries."""

    def note(self, key: K, value: V, most: int = 4096) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > 2 * most:  # in bulk, because taking a dict's first key again and again is quadratic
            for old in list(self)[:most]:
                del self[old]


class Registry(Generic[R]):
    """Change it only under the lock. `R` is the state of a run."""

    def __init__(self) -> None:
        self.transport: Transport | None = None
        self.namespace = subjects.DEFAULT_NAMESPACE
        self.reset()

    def reset(self) -> None:
        """Become a new emitter."""
        self.emitter = os.urandom(8).hex()
        self.runs: dict[R, None] = {}
        self.by_id: dict[str, R] = {}
        self.roots: dict[str, Root] = {}
        self.ended: Recent[str, None] = Recent()
        self.receipts: Recent[tuple[str, str | None], tuple[str, float | None]] = Recent()
        """By command and execution: the status, and when the run that gave it began."""
        self.released: Recent[str, None] = Recent()
        self.holds = Holds()
        self.waiters: dict[Callable[[], object], None] = {}
        """In order of arrival, so that a throttle's next slot goes to whoever has waited longest."""
        self.dropped = 0

    def add(self, run: R, id: str, root_id: str) -> Root:
        self.runs[run] = None
        self.by_id[id] = run
        root = self.roots.get(root_id) or self.roots.setdefault(root_id, Root(root_id))
        root.open += 1
        return root

    def remove(self, run: R, id: str, root: Root) -> None:
        self.runs.pop(run, None)
        if self.by_id.get(id) is run:
            del self.by_id[id]
        self.ended.note(id, None)
        root.open -= 1
        if not root.open:
            self.roots.pop(root.id, None)

    def wake_gates(self) -> None:
        """Have everything that waits at a gate ask again."""
        for wake in list(self.waiters):
            wake()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> Any:
        """A run that is sent to another process takes no connection with it."""
        return "DEFAULT" if self is DEFAULT else (Registry, (), {"namespace": self.namespace})


DEFAULT: Registry[Any] = Registry()
"""The default client's."""
