"""What owners keep in KV for people to read: a summary of each run, and one of each partition.

Summaries are JSON, and fields are only added. Times are the log's, in seconds since the epoch.
"""

from msgspec import Struct

from halfhalt_protocol.commands import Command
from halfhalt_protocol.control import Control
from halfhalt_protocol.subjects import hash_id

SUMMARY_VERSION = 1
BUCKET = "HALFHALT_SUMMARIES"
STREAM = f"KV_{BUCKET}"
REFRESH_EVERY = 60.0
"""A run that has not ended is written again this often, so the bucket's last minutes hold all live runs."""

INDEXES = ("execution_id", "root_execution_id", "correlation_id", "session_id", "trace_id")


class Trouble(Struct, kw_only=True):
    """A finding, in brief."""

    detector: str
    kind: str
    message: str
    time: float


class RunSummary(Struct, kw_only=True, omit_defaults=True, gc=False):
    v: int
    namespace: str
    execution_id: str
    root_execution_id: str
    parent_execution_id: str | None = None
    correlation_id: str | None = None
    session_id: str | None = None
    trace_id: str | None = None
    agent: str
    labels: dict[str, str] | None = None
    depth: int = 0
    emitter: str
    status: str
    """running, lost, completed, cancelled or error."""
    waiting: str | None = None
    doing: str | None = None
    """The tool of the oldest open call."""
    started_at: float
    seen_at: float
    """Of the last event or heartbeat; for a run that has ended, its end."""
    steps: int = 0
    calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    findings: int = 0
    troubled: bool = False
    """It is lost, or has a finding from which it has not recovered."""
    last_finding: Trouble | None = None
    last_action: str | None = None
    """Of the last command that it applied."""
    prompt: str = ""
    """The start of its preview."""
    uses: tuple[str, ...] = ()
    """Its first tools, models and dependencies."""
    stopping: str | None = None
    """cancel or wrap_up, if it has been told to end and has not yet."""
    pausing: bool = False
    """A pause holds for it, whether or not it has come to a gate. Readers work this out."""
    wrapped_up: str | None = None
    """The detector, or "operator", whose wrap-up it ended by."""
    group: str | None = None
    """Under a holdout, control (it is only observed) or guarded."""
    blind_spots: dict[str, str] = {}
    """Their names, each with the model that it is about, if any."""


class CommandInForce(Struct, kw_only=True, omit_defaults=True):
    namespace: str
    root_execution_id: str | None = None
    command: Command
    expires_at: float


class SilenceInForce(Struct, kw_only=True):
    id: str
    control: Control
    expires_at: float


class EmitterSummary(Struct, kw_only=True):
    """A process's last heartbeat."""

    namespace: str
    emitter: str
    host: str
    pid: int
    cpu: float
    memory: int
    dropped: int
    seen_at: float


class BreakerSummary(Struct, kw_only=True):
    """The breaker of a dependency that has failed lately. Dependencies that are well have none."""

    namespace: str
    dependency: str
    state: str
    """closed (calls pass), open (all wait), probing (one may try) or releasing (more and more pass)."""
    since: float
    """When it came into this state. Probes do not count: for open and probing, it is when it opened."""
    failures: int = 0
    """Recent ones that count against the dependency."""
    successes: int = 0
    executions: int = 0
    """How many met those failures."""
    reason: str = ""
    command_id: str | None = None
    """Of the throttle in force, which `release` takes. None while it is closed, observing or silenced."""
    off_until: float | None = None
    """Set while an operator's release keeps it from opening."""
    released_by: str | None = None
    """The id of that release. To release it in turn arms the breaker again."""


class PartitionSummary(Struct, kw_only=True, omit_defaults=True):
    """Lists are cut to fit one message. An idle partition is not written again, so check `expires_at`."""

    v: int
    partition: str
    time: float
    lag: float = 0.0
    """Seconds from the storing of the last entry to its reading."""
    commands: list[CommandInForce] = []
    silences: list[SilenceInForce] = []
    emitters: list[EmitterSummary] = []
    breakers: list[BreakerSummary] = []
    """Only in the summary of the `fleet` partition."""
    left_out: int = 0


def run_subject(summary: RunSummary) -> str:
    """The key holds a hash of each id, so a wildcard on it is the index."""
    hashes = (hash_id(value) if (value := getattr(summary, name)) else "_" for name in INDEXES)
    return f"$KV.{BUCKET}.run.{summary.namespace}.{'.'.join(hashes)}"


def runs_filter(namespace: str | None = None, index: str | None = None, value: str = "") -> str:
    hashes = (hash_id(value) if name == index else "*" for name in INDEXES)
    return f"$KV.{BUCKET}.run.{namespace or '*'}.{'.'.join(hashes)}"


def partition_subject(partition: str = "*") -> str:
    return f"$KV.{BUCKET}.partition.{partition}"
