"""The base class of all detectors, and the verdicts that a detector can return."""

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
    """The problem with this key is over. Its ladder starts afresh, and its blocks and throttles are lifted."""

    key: str = ""


class Unheeded(Struct, frozen=True):
    """The problem goes on where the model cannot react, so the next command need not wait for another step."""

    execution_id: str
    key: str = ""


class Escalate(Struct, frozen=True):
    """A finding that uses this ladder in place of the one in the detector's settings. Give it a key of its own."""

    finding: Finding
    ladder: tuple[Rung, ...]
    at_once: bool = False
    """The run has no work to keep, so no wrap-up goes before its cancel."""


class Answered(Struct, frozen=True):
    """The model has said that its behaviour is deliberate. This acts like `Recovered`, and is also audited."""

    reason: str
    steps: int
    key: str = ""


class Fruitless(Struct, frozen=True):
    """Reports that a step brought nothing new, and how many dollars it cost."""

    cost: float = 0.0
    turn: int = 0
    """The turn of that step, if it is not the latest one."""


Verdict = Finding | Escalate | Recovered | Answered | Unheeded | Fruitless
Verdicts = Sequence[Verdict] | None


class Context(Struct, gc=False):
    """What the engine knows about an event's run, with the event already counted in. Detectors must not change it."""

    tree: Tree
    execution: Execution
    now: float
    """The time at which the broker stored the event. For intervals inside one process, use the events' `mono`."""
    call: OpenCall | None = None
    """The call that the event belongs to, if its start was seen."""
    beat: OpenExecution | None = None
    """This execution's part of a heartbeat."""


class Detector(ABC, Generic[S, W]):
    """Turns one execution's events into findings.

    The same events must always give the same verdicts, because a processor that takes over reads them again. So a
    detector uses no clock, I/O, randomness or `hash()`, and keeps all its state in the window. It may return a finding
    for every event while a problem lasts. The ladder decides which of those are reported and acted on.
    """

    name: ClassVar[str]
    """Also the name of its section in the policy."""
    events: ClassVar[tuple[type[Event], ...]]
    """The types of event that it is given. It gets a heartbeat once for each open call, or once if there is none."""
    per_tree: ClassVar[bool] = False
    """Whether the settings of the root's agent hold for its whole tree."""
    outage_kinds: ClassVar[tuple[str, ...]] = ()
    """The kinds of finding that an outage could explain. They are lifted once many runs fail on one dependency."""
    paces: ClassVar[bool] = False
    """Whether this detector slows down the callers of a failing dependency.

    During an outage, other detectors see the failures as refused calls. This one sees them as they are, unless a
    breaker is holding the callers. Its `outage_kinds` are then not lifted, but cannot lead to a cancel.
    """
    settings: type[S]
    window: type[W]
    """A Struct of bounded size whose fields all have defaults. There is one for each execution."""

    @abstractmethod
    def observe(self, event: Event, window: W, settings: S, context: Context) -> Verdicts:
        """Judge one event. `settings` are those for the event's namespace, agent and tool."""

    def lost(self, silence: float, threshold: float) -> Finding | None:
        """The finding for an execution that has been silent for too long. It never leads to a command."""
        return None
