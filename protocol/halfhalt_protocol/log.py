"""The entries of a partition's log, which are the engine's only input."""

from operator import add
from typing import NamedTuple

from msgspec import Struct

from halfhalt_protocol.commands import Command
from halfhalt_protocol.control import Control
from halfhalt_protocol.events import Event
from halfhalt_protocol.findings import Evidence, Finding

NEXT_TO_JOIN = "*"


class Entry(Struct, tag_field="type", kw_only=True, omit_defaults=True):
    """One message of the log."""


class Batch(Entry, tag="batch", kw_only=True):
    """Sealed events from one emitter."""

    namespace: str
    emitter: str
    events: list[Event]
    skipped: int = 0
    """Events of the message that could not be read."""
    skipped_because: str = ""
    """What was wrong with the first of them."""
    json: bool = False
    """The emitter writes JSON, and is answered in JSON."""


class Order(Entry, tag="order", kw_only=True):
    """A control message. The fleet engine gives it an id and a time, and passes it to every partition."""

    action: str
    control: Control
    id: str = ""
    time: float = 0.0
    stamp: str | None = None
    """For its commands. Left out, it is made from the time."""


class Tick(Entry, tag="tick", kw_only=True):
    """Time has passed. A processor that reads back its own `mark` has caught up."""

    mark: str = ""


class PolicyChanged(Entry, tag="policy_changed", kw_only=True):
    """The policy from here on, as the text of its file."""

    text: str = ""
    observe: bool = False


class CancelRequest(Entry, tag="cancel_request", kw_only=True):
    """A partition asks to cancel a run. Only the fleet engine can count cancels across partitions."""

    namespace: str
    command_id: str
    per_minute: int


class CancelAnswer(Entry, tag="cancel_answer", kw_only=True):
    command_id: str
    granted: bool


class Streak(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One tree's failures on a dependency since its last success there. Times are the log's."""

    began: float
    last: float
    count: int
    error: str = ""
    retry_after: float = 0.0
    """Of the last failure."""


class Tally(Entry, tag="tally", kw_only=True):
    """What a partition has lately seen of a dependency. Each replaces the last, so none is counted twice."""

    namespace: str
    dependency: str
    streaks: list[Streak] = []
    successes: list[float] = []
    """When the latest ones came."""
    answered_at: float = 0.0
    """Of the latest outcome that does not count against the dependency."""
    waiting: list[str] = []
    """Some emitters with a caller that the breaker holds."""
    turned_away: bool = False
    """One of them would not wait, and may have exited since."""
    answers: int = 0
    """The number of the request, if it was asked for."""


class TallyRequest(Entry, tag="tally_request", kw_only=True):
    namespace: str
    dependency: str
    number: int


class BreakerChanged(Entry, tag="breaker_changed", kw_only=True):
    """`command`, or none, takes the place of every throttle that this breaker has in force."""

    namespace: str
    dependency: str
    command: Command | None = None
    held_for: float = 0.0
    """Seconds for which the breaker wants to hear every outcome; 0 when it lets go."""
    cause: str = ""
    """Why the earlier throttles are lifted."""
    shared_for: float = 0.0
    """If set, no throttle changes: for so many seconds the failures are an outage that many trees share."""


class Probe(Entry, tag="probe", kw_only=True):
    """In one process, `command` takes the place of the throttle with the id `replaces`."""

    namespace: str
    emitter: str
    """Or `NEXT_TO_JOIN`."""
    command: Command
    replaces: str


class Rates(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Dollars per million tokens."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    """These two are `input` if they are left out."""
    reasoning: float | None = None
    """`output` if it is left out."""
    above: int = 0
    """They hold for the whole of a step with more input tokens than this."""


Price = tuple[Rates, ...]
"""By rising `above`. Empty for a model whose price is unknown."""


class Quote(Entry, tag="quote", kw_only=True):
    """A partition's note to itself, and to all who read its log, of what it charges a step from `time` on."""

    names: tuple[str, ...]
    """The step's model and dependency, as far as it has them."""
    price: Price = ()
    time: float


class Amounts(NamedTuple):
    """What has been spent. `cost` is in dollars and `time` in seconds."""

    steps: float = 0.0
    tokens: float = 0.0
    cost: float = 0.0
    time: float = 0.0

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(add, self, other))

    def less(self, other: "Amounts") -> "Amounts":
        """Never below zero."""
        return Amounts(*[a - b if a > b else 0.0 for a, b in zip(self, other, strict=True)])


class Charge(Struct, frozen=True, kw_only=True, omit_defaults=True):
    namespace: str
    account: str
    """`session:` and its id, `agent:` and its name, or `namespace`."""
    day: int = 0
    """Since the epoch; 0 for a session."""
    new: Amounts
    """Since this partition's last charge."""
    own: Amounts
    """All that the partition counts as its own, `new` included."""
    sent_at: float = 0.0


class Charges(Entry, tag="charges", kw_only=True):
    """What a partition has spent of budgets that it shares with others. It is answered by `Balances`."""

    charges: list[Charge]


class Balance(Struct, frozen=True, kw_only=True, omit_defaults=True):
    namespace: str
    account: str
    day: int = 0
    others: Amounts
    """The account's total, less the charge's `own`."""
    sent_at: float = 0.0
    """The charge's."""


class Balances(Entry, tag="balances", kw_only=True):
    balances: list[Balance]


class BlindSpot(Entry, tag="blind_spot", kw_only=True):
    """A budget cannot count. The fleet engine sends it back to be reported, unless one `about` the same has been."""

    namespace: str
    about: str
    finding: Finding


class Length(Struct, frozen=True, kw_only=True):
    namespace: str
    agent: str
    spent: Amounts


class Lengths(Entry, tag="lengths", kw_only=True):
    """Trees that have completed, to learn from."""

    runs: list[Length]


class Usual(Entry, tag="usual", kw_only=True):
    """The most that an agent's usual runs have taken."""

    namespace: str
    agent: str
    longest: Amounts


class Deed(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A write that a run made, or the way in which it failed."""

    hash: int
    agent: str = ""
    call: Evidence | None = None
    error: str = ""
    refused: bool = False
    """The write was tried, and blocked."""
    weighty: bool = False
    """Its arguments are long enough to be a message."""
    stoppable: bool = False


class RunEnded(Entry, tag="run_ended", kw_only=True):
    """A root with a session or correlation id has ended. Most have no deeds, and then say no more."""

    namespace: str
    agent: str
    series: list[str]
    started_at: float
    deeds: list[Deed] = []
    task: int = 0
    task_form: int = 0
    """Hashes of the prompt and of what people said: whole, and without numbers."""
    outcomes: list[int] = []
    """Hashes of its calls with their results."""
    unseen: bool = False
    """It has more outcomes than are listed."""
    nudged: bool = False
    answered: bool = False


class Repeating(Entry, tag="repeating", kw_only=True):
    """So many `runs` of a series have done this `deed`. With none, the series is no loop any more."""

    namespace: str
    series: str
    deed: Deed | None = None
    runs: int = 0
    severity: int = 0
    at: float = 0.0
    """When it was last done."""
    until: float = 0.0
    """A run that begins later starts afresh."""
    task: int = 0
    task_form: int = 0
    outcomes: list[int] = []
    """With severity 2, those that are nothing new."""


_Added = Quote | Charges | Balances | BlindSpot | Lengths | Usual | RunEnded | Repeating
"""Since the first release."""
Forwardable = Order | CancelRequest | CancelAnswer | Tally | TallyRequest | BreakerChanged | Probe | _Added


class Forwarded(Entry, tag="forwarded", kw_only=True):
    """An entry that one engine made for another.

    A successor makes it again, so the reader skips any whose `position` is not past the last from that `origin`.
    """

    origin: str
    position: tuple[int, int]
    """The sequence of the entry that caused it, and a count within that entry."""
    entry: Forwardable
    added: _Added | None = None
    """Only on the wire. See `packed`."""

    def packed(self) -> "Forwarded":
        """As it is stored. A first-release processor would report an entry of a later kind as unreadable, and set
        off an alert. So that goes into a field which it ignores, and `entry` is an answer to no request.
        """
        if not isinstance(self.entry, _Added):
            return self
        packed = Forwarded(origin=self.origin, position=self.position, entry=CancelAnswer(command_id="", granted=False))
        packed.added = self.entry
        return packed

    def __post_init__(self) -> None:
        if self.added is not None:  # it is being decoded
            self.entry, self.added = self.added, None


InternalEntry = Tick | PolicyChanged | Forwarded
