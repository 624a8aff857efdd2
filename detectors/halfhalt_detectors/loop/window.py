"""What the loop detector remembers of one execution."""

from msgspec import Struct, field

from halfhalt_detectors.loop.memory import Memory
from halfhalt_detectors.loop.pace import Pace
from halfhalt_protocol.findings import Evidence


class Suspect(Struct, array_like=True, gc=False):
    """A recent call that brought nothing new."""

    call: Evidence
    kind: str
    result: str
    """A preview."""


class LoopWindow(Struct, omit_defaults=True):
    memory: Memory = field(default_factory=Memory)
    pace: Pace = field(default_factory=Pace)

    score: float = 0.0
    score_before: float = 0.0
    """When the latest turn began."""
    turn: int = 0
    strike: float = 0.0
    """The heaviest of the latest turn."""
    floor: float = 0.0
    """What the latest turn's most persistent failure scores by itself."""
    suspects: list[Suspect] = []
    reported: bool = False

    news_in: int = 0
    """The latest turn that brought something new."""
    changed_in: int = 0
    """The latest turn whose news may have changed the world, and not only looked at it."""
    failing: dict[str, int] = {}
    """For each tool, how often it has met a known error since it last worked or anything was changed."""
    chain: list[int] = []
    """The ids that the latest result brought."""
    work: int = 0
    """A digest of all the news so far, which is the same for two executions that did the same."""
    reply: tuple[int, int, int] | None = None
    """The turn, hash and size of the model's latest reply, until it is known whether calls follow."""
