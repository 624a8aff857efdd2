"""What a detector is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Generic, TypeVar

from msgspec import Struct

from halfhalt_detectors.runs.state import Execution, OpenCall, Tree
from halfhalt_detectors.settings import Rung, Settings
from halfhalt_protocol.events import Event, OpenExecution
from halfhalt_protocol.findings import Finding

S = TypeVar("S", bound=Settings)
W = TypeVar("W", bound=Struct)


class Recovered(Struct, frozen=True):
    """The trouble with this key is over: its ladder starts afresh, and its blocks and throttles are lifted."""

    key: str = ""


class Unheeded(Struct, frozen=True):
    """The trouble goes on where this execution's model cannot react, so its next rung need not wait for a step."""

    execution_id: str
    key: str = ""


class Escalate(Struct, frozen=True):
    """A finding that climbs this ladder, and not the one in the detector's settings. Give it a key of its own."""

    finding: Finding
    ladder: tuple[Rung, ...]
    at_once: bool = False
    """The run has no work to keep, so no wrap-up goes before its cancel."""


class Answered(Struct, frozen=True):
    """The model has said that the trouble is meant. As `Recovered`, and the answer goes into the audit trail."""

    reason: str
    steps: int
    key: str = ""


class Fruitless(Struct, frozen=True):
    """A step that cost so many dollars brought nothing new."""

    cost: float = 0.0
    turn: int = 0
    """Which, if not the latest."""


Verdict = Finding | Escalate | Recovered | Answered | Unheeded | Fruitless
Verdicts = Sequence[Verdict] | None


class Context(Struct, gc=False):
    """What the engine knows around an event. It already includes the event. Detectors only read it."""

    tree: Tree
    execution: Execution
    now: float
    """The log's time. For intervals inside one process, use the events' `mono`."""
    call: OpenCall | None = None
    """The call that the event belongs to, if its start was seen."""
    beat: OpenExecution | None = None
    """This execution's part of a heartbeat."""


class Detector(ABC, Generic[S, W]):
    """Turns one execution's events into findings.

    The same events must give the same verdicts, so a detector has no clock, no I/O, no randomness and no `hash()`,
    and keeps all that it remembers in the window. It may return a finding for every event while a trouble lasts:
    the ladder decides which ones are reported and acted on.
    """

    name: ClassVar[str]
    """Also the name of its section in the policy."""
    events: ClassVar[tuple[type[Event], ...]]
    """What it wants to see. A heartbeat is shown once for each open call, or once if there is none."""
    per_tree: ClassVar[bool] = False
    """Whether the settings of the root's agent hold for its whole tree."""
    outage_kinds: ClassVar[tuple[str, ...]] = ()
    """The kinds of its findings that a dependency's outage would explain. Once many runs share one, they are lifted."""
    paces: ClassVar[bool] = False
    """It slows the callers of a failing dependency. So it is shown an outage that no breaker holds, where others see
    refused calls, and its `outage_kinds` then stay, but lead to no cancel."""
    settings: type[S]
    window: type[W]
    """A Struct of bounded size whose fields all have defaults. There is one for each execution."""

    @abstractmethod
    def observe(self, event: Event, window: W, settings: S, context: Context) -> Verdicts:
        """Judge one event. `settings` are those for the event's namespace, agent and tool."""

    def lost(self, silence: float, threshold: float) -> Finding | None:
        """What to report of an execution that has given no sign of life for too long. It never leads to a command."""
        return None
