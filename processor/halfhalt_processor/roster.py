"""Who owns which partition: one key, changed by compare-and-set. A processor takes only what is free."""

import msgspec
from msgspec import Struct
from nats.js.errors import KeyNotFoundError
from nats.js.kv import KeyValue

from halfhalt_processor.connection import SetupError
from halfhalt_processor.stream_names import LEASES
from halfhalt_protocol import subjects

ALL_PARTITIONS = (subjects.FLEET, *subjects.PARTITIONS)
CHANGED = "halfhalt.processors.changed"
"""Announces a change, so that the others need not wait for their next look."""

ROSTER_KEY = "roster"
_VERSION = 1


class Term(Struct, omit_defaults=True):
    """The value of a lease."""

    v: int
    seconds: float
    """0 once the lease has been ended."""
    unread: list[str] = []
    """Every partition that the holder is not watching, its own or not. So one that it takes is here from the start."""
    trouble: str = ""
    """What keeps it from its work."""


def key_of(holder: str) -> str:
    return f"lease.{holder}"


class Roster(Struct, frozen=True):
    v: int
    owned: dict[str, list[str]]
    """The partitions of each lease holder, in the order of joining."""

    def share(self, holder: str) -> int:
        each, left_over = divmod(len(ALL_PARTITIONS), len(self.owned))
        return each + (list(self.owned).index(holder) < left_over)

    def free(self) -> list[str]:
        taken = {partition for partitions in self.owned.values() for partition in partitions}
        return [partition for partition in ALL_PARTITIONS if partition not in taken]

    def without(self, holders: set[str]) -> "Roster":
        return Roster(self.v, {holder: own for holder, own in self.owned.items() if holder not in holders})

    def settle(self, holder: str, busy: set[str]) -> "Roster":
        """Move `holder` towards its share. Of a surplus, it lets go only of what it is no longer `busy` with."""
        roster = Roster(self.v, self.owned | {holder: self.owned.get(holder, [])})
        own, share = roster.owned[holder], roster.share(holder)
        kept = own[:share] + [partition for partition in own[share:] if partition in busy]
        return Roster(self.v, roster.owned | {holder: kept + roster.free()[: max(share - len(kept), 0)]})


async def read_roster(bucket: KeyValue) -> tuple[Roster, int]:
    """Returns its revision too."""
    try:
        entry = await bucket.get(ROSTER_KEY)
    except KeyNotFoundError as error:
        return Roster(_VERSION, {}), error.entry.revision if error.entry else 0
    try:
        roster = msgspec.json.decode(entry.value or b"", type=Roster)
    except msgspec.DecodeError:
        roster = None
    if roster is None or roster.v != _VERSION:
        raise SetupError(
            f"the bucket {LEASES} is damaged, or from a later release; "
            f"stop all processors and delete it with `nats kv del {LEASES}`"
        )
    return roster, entry.revision or 0


async def write_roster(bucket: KeyValue, roster: Roster, revision: int) -> None:
    await bucket.update(ROSTER_KEY, msgspec.json.encode(roster), last=revision)
