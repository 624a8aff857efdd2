"""Which processors are alive. Ages come from the broker's clock, since the reader's may differ."""

import asyncio
import contextlib

import msgspec
from msgspec import Struct
from nats.aio.client import Client

from halfhalt_processor.reading.scan import broker_time, read_all
from halfhalt_processor.roster import ALL_PARTITIONS, ROSTER_KEY, Roster, Term, key_of
from halfhalt_processor.stream_names import LEASES


class Processor(Struct, kw_only=True):
    name: str
    alive: bool
    renewed_at: float | None
    partitions: list[str]
    """Those that it watches, or if it is not alive, those that it had."""
    unwatched: list[str] = []
    """Those that it holds and does not watch: it is catching up, or failing."""
    trouble: str = ""
    """What keeps it from its work, in its own words."""


class Processors(Struct, kw_only=True):
    now: float
    """By the broker's clock, which all stored times follow."""
    all: list[Processor]
    unowned: list[str]
    """Partitions that no live processor reads."""

    @property
    def running(self) -> bool:
        return any(processor.alive for processor in self.all)

    @property
    def advice(self) -> str:
        """For when none is running. One that stops takes its name along; one that is stuck or killed cannot."""
        if self.all:
            name = self.all[-1].name
            return f"{name} has fallen silent, so see its log, and run `halfhalt serve` again only if it has died"
        return "start `halfhalt serve`"

    @property
    def not_sent(self) -> str:
        """Why an order is refused when none is running."""
        return f"no processor is running, so nothing was sent; {self.advice}"


async def read_processors(client: Client) -> Processors:
    stream, prefix = f"KV_{LEASES}", f"$KV.{LEASES}."
    now, messages = await asyncio.gather(broker_time(client, stream), read_all(client, stream, f"{prefix}>"))
    keys = {message.subject.removeprefix(prefix): message for message in messages}
    owned: dict[str, list[str]] = {}
    with contextlib.suppress(KeyError, msgspec.DecodeError):
        owned = msgspec.json.decode(keys[ROSTER_KEY].data, type=Roster).owned
    processors = []
    for holder, partitions in owned.items():
        processor = Processor(name=holder, alive=False, renewed_at=None, partitions=sorted(partitions))
        with contextlib.suppress(KeyError, msgspec.DecodeError):
            lease = keys[key_of(holder)]
            term = msgspec.json.decode(lease.data, type=Term)
            processor.renewed_at, processor.alive = lease.time, term.seconds > max(0.0, now - lease.time)
            processor.trouble = term.trouble
            if processor.alive:
                processor.unwatched = [one for one in processor.partitions if one in term.unread]
                processor.partitions = [one for one in processor.partitions if one not in term.unread]
        processors.append(processor)
    read = {partition for one in processors if one.alive for partition in one.partitions}
    return Processors(now=now, all=processors, unowned=[one for one in ALL_PARTITIONS if one not in read])
