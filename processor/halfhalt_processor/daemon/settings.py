"""What an operator can set. Times are in seconds."""

from dataclasses import dataclass, field

from halfhalt._transports.access import Access

_DAY = 86400.0
_MIB = 1024 * 1024


@dataclass(frozen=True)
class Retention:
    """None means the default for a new stream, and whatever an existing one has."""

    max_age: float | None = None
    max_bytes: int | None = None


# Small, because JetStream reserves a stream's whole cap and refuses a stream that the disk could not hold.
DEFAULT_EVENTS = Retention(7 * _DAY, 256 * _MIB)
DEFAULT_AUDIT = Retention(30 * _DAY, 64 * _MIB)
DEFAULT_SUMMARIES = Retention(DEFAULT_EVENTS.max_age, 128 * _MIB)


@dataclass(frozen=True, kw_only=True)
class Settings:
    access: Access = field(default_factory=Access.from_environment)
    timeout: float = 5.0
    """For connecting, and for each answer from JetStream."""
    events: Retention = Retention()
    audit: Retention = Retention()
    replicas: int | None = None
    update_streams: bool = False
    """Apply the three settings above to streams that already exist."""
    tick: float = 1.0
    """The time between ticks, and between resends of a command."""
    snapshot_every: float = 10.0
    lease: float = 5.0
    """How long a silent processor keeps its partitions."""

    def __post_init__(self) -> None:
        if not 0.01 <= self.tick <= 4:
            raise ValueError("--tick must be between 10ms and 4s: the engine takes a longer gap for an outage")
        if self.lease < 0.1:
            raise ValueError("--lease must be 100ms or more")

    @property
    def round(self) -> float:
        """The time between renewals of the lease, and between checks of the other processors' leases."""
        return min(1.0, self.lease / 5)
