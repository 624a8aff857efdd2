"""Runs, from their summaries."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

import msgspec
from nats.aio.client import Client

from halfhalt_processor import summaries
from halfhalt_processor.reading.scan import Message, scan
from halfhalt_processor.summaries import PartitionSummary, RunSummary

LIVE_WITHIN = 2.5 * summaries.REFRESH_EVERY

_runs = msgspec.json.Decoder(RunSummary)
_partitions = msgspec.json.Decoder(PartitionSummary)


def decode_runs(messages: list[Message]) -> Iterator[RunSummary]:
    for message in messages:
        with contextlib.suppress(msgspec.DecodeError):  # a key that someone has deleted or overwritten
            yield _runs.decode(message.data)


async def recent_runs(client: Client, since: float | None = None, namespace: str | None = None) -> list[RunSummary]:
    """Every live run, and those that have ended since the time `since`, or just now."""
    start = min(since or time.time(), time.time() - LIVE_WITHIN)
    runs = await _read(client, summaries.runs_filter(namespace), start)
    return [run for run in runs if run.status in ("running", "lost") or run.seen_at >= (since or start)]


async def find_runs(client: Client, id: str, namespace: str | None = None) -> list[RunSummary]:
    """The runs that have `id` as their execution, root, correlation, session or trace id, oldest first."""
    filters = [summaries.runs_filter(namespace, index, id) for index in summaries.INDEXES]
    found = await asyncio.gather(*(_read(client, subject) for subject in filters))
    return sorted(_latest([run for runs in found for run in runs]), key=lambda run: (run.started_at, run.depth))


async def partition_summaries(client: Client) -> list[PartitionSummary]:
    found = {}
    async for messages in scan(client, summaries.STREAM, summaries.partition_subject()):
        for message in messages:
            with contextlib.suppress(msgspec.DecodeError):
                found[message.subject] = _partitions.decode(message.data)
    return [found[subject] for subject in sorted(found)]


async def _read(client: Client, subject: str, since: float | None = None) -> list[RunSummary]:
    reading = scan(client, summaries.STREAM, subject, since=since)
    return _latest([run async for messages in reading for run in decode_runs(messages)])


def _latest(runs: list[RunSummary]) -> list[RunSummary]:
    """An id that was run again under another correlation id has two keys."""
    return list({(run.namespace, run.execution_id): run for run in sorted(runs, key=lambda run: run.seen_at)}.values())
