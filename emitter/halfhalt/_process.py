"""What all executions of this process share."""

import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from halfhalt._holds import Holds
from halfhalt_protocol import subjects
from halfhalt_protocol.events import ExecutionEvent

if TYPE_CHECKING:
    from halfhalt._execution import Execution

K = TypeVar("K")
V = TypeVar("V")

EXIT_SECONDS = 1.5
_MAX_RECENT = 4096


class Root:
    """This process's part of one tree."""

    __slots__ = ("id", "open", "partition", "seq")

    def __init__(self, id: str) -> None:
        self.id = id
        self.partition = subjects.partition_of(id)
        self.open = 0
        self.seq = 0


class Transport(Protocol):
    """Where events go, and commands come from."""

    def send(self, root: Root, event: ExecutionEvent, size: int) -> None:
        """Number the event and take it. Its content is snapshots, of about `size` bytes."""

    def expect(self, deadline: float) -> None:
        """A call becomes overdue at this monotonic time."""

    def flush(self, timeout: float) -> bool: ...

    def close(self, timeout: float) -> None: ...

    def forked(self) -> "Transport":
        """Its replacement in a child process."""


class Recent(dict[K, V], Generic[K, V]):
    """A dict that forgets its oldest entries."""

    def note(self, key: K, value: V) -> None:
        self.pop(key, None)
        self[key] = value
        if len(self) > 2 * _MAX_RECENT:  # in bulk, because taking a dict's first key again and again is quadratic
            for old in list(self)[:_MAX_RECENT]:
                del self[old]


class Process:
    def __init__(self) -> None:
        self.transport: Transport | None = None
        self.namespace = subjects.DEFAULT_NAMESPACE
        self.executions: dict[Execution, None] = {}
        self.reset()

    def reset(self) -> None:
        """Become a new emitter. After a fork, the open executions are the parent's to report."""
        for run in self.executions:
            run._disown()
        # One lock for everything, and reentrant: the garbage collector can close a generator's block at any moment.
        self.lock = threading.RLock()
        self.emitter = os.urandom(8).hex()
        self.executions = {}
        self.by_id: dict[str, Execution] = {}
        self.roots: dict[str, Root] = {}
        self.ended: Recent[str, None] = Recent()
        self.answers: Recent[tuple[str, str | None], tuple[str, float | None]] = Recent()
        self.released: Recent[str, None] = Recent()
        self.holds = Holds()
        self.waiters: dict[Callable[[], None], None] = {}
        """In order of arrival, so that a throttle's next turn goes to whoever has waited longest."""
        self.dropped = 0
        self._finalizer_set = False

    def close(self, timeout: float = EXIT_SECONDS) -> None:
        transport, self.transport = self.transport, None
        if transport:
            transport.close(timeout)

    def add(self, run: "Execution") -> Root:
        with self.lock:
            if not self._finalizer_set:
                self._set_finalizer()
            self.executions[run] = None
            self.by_id[run.id] = run
            root = self.roots.get(run.root_id)
            if root is None:
                root = self.roots[run.root_id] = Root(run.root_id)
            root.open += 1
            return root

    def _set_finalizer(self) -> None:
        """The children of multiprocessing skip atexit. They also clear its finalizers on starting, hence so late."""
        util = sys.modules.get("multiprocessing.util")
        if hasattr(util, "Finalize") and util and util.process.parent_process():
            self._finalizer_set = True
            util.Finalize(None, self.close, exitpriority=-1000)

    def remove(self, run: "Execution", root: Root) -> None:
        with self.lock:
            self.executions.pop(run, None)
            if self.by_id.get(run.id) is run:
                del self.by_id[run.id]
            self.ended.note(run.id, None)
            root.open -= 1
            if not root.open:
                self.roots.pop(root.id, None)

    def wake_gates(self) -> None:
        """Have everything that waits at a gate look again."""
        for wake in list(self.waiters):
            wake()


process = Process()
