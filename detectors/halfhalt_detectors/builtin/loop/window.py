"""What the loop detector remembers of one execution. A field named `*_in` holds a turn."""

from msgspec import Struct, field

from halfhalt_detectors.builtin.loop.memory import Memory
from halfhalt_detectors.builtin.loop.pace import Pace
from halfhalt_protocol.events import Fingerprint
from halfhalt_protocol.findings import Evidence


class Suspect(Struct, array_like=True, gc=False):
    """A recent call that brought nothing new."""

    call: Evidence
    kind: str
    result: str
    """A preview."""
    refusals: int = 0
    """How many of the calls counted were blocked, and so never ran."""


class Relay(Struct, gc=False):
    """The children that an execution has run one after another, outside any call."""

    outcomes: list[int] = []
    agents: list[str] = []
    """Since the last news, the latest last."""
    hand_offs: int = 0
    """Since the last news. Each scores 1."""
    work: int = 0
    """The parent's own, when the last child ended."""
    ended: float | None = None


class LoopWindow(Struct, omit_defaults=True):
    # What has been seen. `features` writes these.
    memory: Memory = field(default_factory=Memory)
    pace: Pace = field(default_factory=Pace)
    acted_in: int = 0
    """The latest call that had not been made before, and did not fail."""
    unseen_in: int = 0
    """The same, or an outcome that had not come before. Proof needs none of these between two repeats."""
    period: int = 0
    """How many turns back the latest outcome had come before."""
    ids: list[int] = []
    """Those that the latest result handed out."""
    reply: Fingerprint | None = None
    """The model's latest."""
    recited: tuple[int, int] = (0, 0)
    """The turn and size of the latest long reply that the model had written before."""
    args_size: int = 0
    """Of the latest call."""
    said_before: bool = False
    """The latest reply was word for word an earlier one."""
    prompt_tokens: int = 0
    copies: tuple[int, int, int] = (0, 0, 0)
    """The turn and key of the latest call to begin, and how many of it have begun in a row."""

    # The evidence so far. `score` writes these.
    turn: int = 0
    rule: str = ""
    """The one that decides this turn."""
    score_before: float = 0.0
    score: float = 0.0
    proofs_before: int = 0
    proofs: int = 0
    """Turns of proof since anything was unseen."""
    news_in: int = 0
    """The latest that brought something new, or may have."""
    changed_in: int = 0
    """The latest whose news may have altered something, so that a check is worth running again."""
    compacted_in: int = 0
    work: int = 0
    """A digest of the news so far, which is the same for two executions that did the same."""
    cost: float = 0.0
    """Of this turn's step."""

    # What the model has been told, and has answered.
    suspects: list[Suspect] = []
    """The latest last."""
    reported: bool = False
    answers: int = 0
    meant_until: tuple[int, int] = (0, 0)
    """The last turns in which an answer excuses proof, and suspicion."""

    began: float | None = None
    relay: Relay | None = None
    reports: list[int] = []
    """Hashes of the latest texts of progress."""
    calls_before_step: int = 0

    # Snapshots of version 1 have these, and are written back whole.
    struck_to: float | None = None
    floor: float | None = None
    waste: float | None = None

    def suspect(self, tool_name: str, args: int) -> Suspect | None:
        return next((s for s in self.suspects if s.call.args == args and s.call.tool_name == tool_name), None)

    def clear(self) -> None:
        fresh = LoopWindow()
        for name in self.__struct_fields__:
            setattr(self, name, getattr(fresh, name))
