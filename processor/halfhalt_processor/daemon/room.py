"""The limits that the NATS account reports. The server's own limits show only when it refuses a request."""

from dataclasses import dataclass

from nats.js import JetStreamContext

from halfhalt_processor.connection import SetupError


@dataclass(frozen=True)
class Room:
    """The account's limits. 0 means that there is no limit, or none that we know of."""

    consumers: int = 0
    """For each stream."""
    streams: int = 0
    disk: int = 0
    stream_disk: int = 0
    stream_memory: int = 0
    tiers: tuple[int, ...] = ()
    """The numbers of replicas that it has limits for. If there are any, it allows no others."""


async def read_room(js: JetStreamContext, replicas: int | None) -> Room:
    try:
        account = await js.account_info()
    except SetupError:  # this user may not ask
        return Room()
    tiers = {int(name.removeprefix("R")): tier for name, tier in (account.tiers or {}).items()}
    limits = tiers.get(replicas or min(tiers, default=1), account).limits
    return Room(
        consumers=max(limits.max_consumers, 0),
        streams=max(limits.max_streams, 0),
        disk=max(limits.max_storage, 0),
        stream_disk=max(limits.storage_max_stream_bytes, 0),
        stream_memory=max(limits.memory_max_stream_bytes, 0),
        tiers=tuple(sorted(tiers)),
    )
