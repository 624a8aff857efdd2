"""The entries of a partition's log, which are the engine's only input."""

from msgspec import Struct

from halfhalt_protocol.commands import Command
from halfhalt_protocol.control import Control
from halfhalt_protocol.events import Event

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


Forwardable = Order | CancelRequest | CancelAnswer | Tally | TallyRequest | BreakerChanged | Probe | Quote


class Forwarded(Entry, tag="forwarded", kw_only=True):
    """An entry that one engine made for another.

    A successor makes it again, so the reader skips any whose `position` is not past the last from that `origin`.
    """

    origin: str
    position: tuple[int, int]
    """The sequence of the entry that caused it, and a count within that entry."""
    entry: Forwardable


InternalEntry = Tick | PolicyChanged | Forwarded
