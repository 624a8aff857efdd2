"""What the loop detector remembers of one execution."""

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
    memory: Memory = field(default_factory=Memory)
    pace: Pace = field(default_factory=Pace)

    turn: int = 0
    """The latest that was judged. The next three are about this one."""
    score_before: float = 0.0
    struck_to: float | None = None
    """The score that its worst call leads to, unless another brings news."""
    floor: float = 0.0
    """The score of its most persistent failure, which holds in spite of news."""
    score: float = 0.0
    waste: float = 0.0
    """A moving average of what recent turns added to the score."""
    suspects: list[Suspect] = []
    """The latest last."""
    reported: bool = False

    news_in: int = 0
    """The latest turn that brought something new."""
    news_from: int = 0
    """The key of the tool that brought it."""
    changed_in: int = 0
    """The latest turn whose news may have altered something."""
    wrote_in: int = 0
    """The latest turn whose news surely did."""
    forgot_in: int = 0
    """The first turn after the latest compaction that counts."""
    failing: dict[str, float] = {}
    """For each tool, its strikes for known errors since it last worked."""
    chain: list[int] = []
    """The ids that came back when a task was last handed on."""
    work: int = 0
    """A digest of the news so far, which is the same for two executions that did the same."""
    began: float | None = None
    relay: Relay | None = None
    reports: list[int] = []
    """Hashes of the latest texts of progress."""

    calls_before_step: int = 0
    reply: Fingerprint | None = None
    """The model's latest, until it is known whether calls follow."""

    def suspect(self, tool_name: str, args: int) -> Suspect | None:
        return next((s for s in self.suspects if s.call.args == args and s.call.tool_name == tool_name), None)

    def clear(self) -> None:
        fresh = LoopWindow()
        for name in self.__struct_fields__:
            setattr(self, name, getattr(fresh, name))
