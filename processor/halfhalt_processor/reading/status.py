"""The fleet's health, and what is in force."""

import asyncio
import contextlib

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from nats.aio.client import Client

from halfhalt_processor import ledger
from halfhalt_processor.blind_spots import AgentBlindSpot, AgentSightings, Sightings, sightings_key, still_blind
from halfhalt_processor.reading.processors import Processor, Processors, read_processors
from halfhalt_processor.reading.runs import partition_summaries
from halfhalt_processor.reading.scan import read_all
from halfhalt_processor.roster import ALL_PARTITIONS
from halfhalt_processor.summaries import BreakerSummary, CommandInForce, EmitterSummary, SilenceInForce

_EMITTER_KEPT = 60.0
_LAG_KEPT = 30.0  # a partition that has caught up and gone idle does not report again


class Partition(Struct, kw_only=True):
    name: str
    owner: str | None
    """None if no live processor reads it."""
    lag: float
    """Seconds by which its reading was behind the log when it last reported."""


class Status(Struct, kw_only=True):
    now: float
    running: bool
    """Whether any processor is alive. If none is, the rest is what was last known."""
    processors: list[Processor]
    partitions: list[Partition]
    emitters: list[EmitterSummary]
    """Processes with a heartbeat in the last minute; those that have dropped most come first."""
    commands: list[CommandInForce]
    silences: list[SilenceInForce]
    breakers: list[BreakerSummary]
    left_out: int
    """Emitters, commands and silences that did not fit into the partitions' summaries."""
    blind_spots: list[AgentBlindSpot] = []
    """Those of the last day that no later run of the same agent has shown to be mended."""


async def read_status(client: Client) -> Status:
    processors, summaries, sightings = await asyncio.gather(
        read_processors(client), partition_summaries(client), _read_sightings(client)
    )
    now = processors.now
    owners = {partition: one.name for one in processors.all if one.alive for partition in one.partitions}
    lags = {one.partition: one.lag for one in summaries if now - (one.time + one.lag) < _LAG_KEPT}

    # Each partition has its own copy of an operator's order, and its own part of a heartbeat.
    beats = sorted((emitter for one in summaries for emitter in one.emitters), key=lambda emitter: emitter.seen_at)
    emitters = {(one.namespace, one.emitter): one for one in beats if now - one.seen_at < _EMITTER_KEPT}
    # Some may still list a throttle that its breaker has replaced.
    in_force = [held for one in sorted(summaries, key=lambda one: one.time) for held in one.commands]
    commands = {held.command.finding_id or held.command.id: held for held in in_force if held.expires_at > now}
    silences = {held.id: held for one in summaries for held in one.silences if held.expires_at > now}
    return Status(
        now=now,
        running=processors.running,
        processors=processors.all,
        partitions=[Partition(name=name, owner=owners.get(name), lag=lags.get(name, 0.0)) for name in ALL_PARTITIONS],
        emitters=sorted(emitters.values(), key=lambda one: (-one.dropped, one.namespace, one.host, one.pid)),
        commands=sorted(commands.values(), key=lambda one: (one.command.action == "cancel", one.expires_at)),
        silences=sorted(silences.values(), key=lambda one: one.expires_at),
        breakers=[breaker for one in summaries for breaker in one.breakers],
        left_out=sum(one.left_out for one in summaries),
        blind_spots=still_blind(sightings, now),
    )


async def _read_sightings(client: Client) -> list[AgentSightings]:
    found = []
    for message in await read_all(client, ledger.STREAM, ledger.subject_of(sightings_key())):
        with contextlib.suppress(msgspec.DecodeError):  # a key that someone has deleted
            found += msgspec.json.decode(message.data, type=Sightings).agents
    return found


def processors_in(status: Status) -> Processors:
    unowned = [partition.name for partition in status.partitions if partition.owner is None]
    return Processors(now=status.now, all=status.processors, unowned=unowned)


def within(status: Status, namespace: str | None) -> Status:
    """Without what concerns only other namespaces."""
    if namespace is None:
        return status
    return replace(
        status,
        emitters=[one for one in status.emitters if one.namespace == namespace],
        commands=[one for one in status.commands if one.namespace == namespace],
        silences=[one for one in status.silences if one.control.namespace in (None, namespace)],
        breakers=[one for one in status.breakers if one.namespace == namespace],
        blind_spots=[one for one in status.blind_spots if one.namespace == namespace],
    )
