"""Runs, from their summaries. A run whose summary nobody keeps fresh has the status `unknown`."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator

import msgspec
from nats.aio.client import Client

from halfhalt_detectors.respond.holdout import CONTROL
from halfhalt_processor import summaries
from halfhalt_processor.reading.lanes import Lane
from halfhalt_processor.reading.processors import Processors, read_processors
from halfhalt_processor.reading.scan import Message, read_all
from halfhalt_processor.summaries import PartitionSummary, RunSummary
from halfhalt_protocol.subjects import partition_of

LIVE_WITHIN = 2.5 * summaries.REFRESH_EVERY
OPEN = ("running", "lost", "unknown")
"""The statuses of a run that is not known to have ended."""

_MAX_WORDS = 16
_runs = msgspec.json.Decoder(RunSummary)
_partitions = msgspec.json.Decoder(PartitionSummary)


def decode_runs(messages: list[Message], processors: Processors | None = None) -> Iterator[RunSummary]:
    """With `processors`, a run that they no longer watch becomes `unknown`."""
    for message in messages:
        try:
            run = _runs.decode(message.data)
        except msgspec.DecodeError:  # a key that someone has deleted or overwritten
            continue
        if processors and is_unwatched(run, message.time, processors):
            run.status = "unknown"
        yield run


def state_of(run: RunSummary | Lane) -> str:
    """Its status, or what is more worth knowing of one that is running."""
    if run.status != "running":
        return "wrapped_up" if run.wrapped_up else run.status
    if run.stopping:
        return "cancelling" if run.stopping == "cancel" else "wrapping_up"
    if run.waiting == "pause" or run.pausing:
        return "paused" if run.waiting == "pause" else "pausing"
    return "throttled" if run.waiting == "throttle" else "waiting" if run.waiting else "running"


def is_traced(run: RunSummary | Lane) -> bool:
    """Whether it is known only from its traces, so that no command can reach it."""
    return (run.labels or {}).get("via") == "otlp"


def filters_of(run: RunSummary) -> set[str]:
    """The statuses and states that find it. Whoever looks for paused runs also wants those not yet at a gate."""
    state = state_of(run)
    return {run.status, "paused" if state == "pausing" else state}


def text_of(run: RunSummary) -> str:
    """All that a search of runs looks through, in the form of `words_of`."""
    finding = run.last_finding
    parts = [run.agent, run.doing, run.waiting, run.prompt, *run.uses, "holdout" * (run.group == CONTROL)]
    parts += [getattr(run, name) for name in summaries.INDEXES]
    parts += [f"{name}={value}" for name, value in (run.labels or {}).items()]
    parts += [finding.detector, finding.kind, finding.message] if finding else []
    return "\n".join(filter(None, parts)).casefold()


def words_of(search: str) -> list[str]:
    """An id that was copied from where it is shortened has an ellipsis in it."""
    return search.casefold().replace("…", " ").split()[:_MAX_WORDS]


def tops_of(runs: Iterable[RunSummary]) -> list[RunSummary]:
    """The topmost of each tree, newest first."""
    tops = {(run.namespace, run.root_execution_id): run for run in sorted(runs, key=lambda run: -run.depth)}
    return sorted(tops.values(), key=lambda run: -run.started_at)


def is_unwatched(run: RunSummary, stored_at: float, processors: Processors) -> bool:
    """Whether a summary says `running`, and no processor would correct it."""
    if run.status != "running":
        return False
    unowned = processors.unowned and partition_of(run.root_execution_id) in processors.unowned
    return bool(unowned) or processors.now - stored_at > LIVE_WITHIN


async def recent_runs(
    client: Client, since: float | None = None, namespace: str | None = None, processors: Processors | None = None
) -> list[RunSummary]:
    """Every open run, and those that have ended since the time `since`, or just now."""
    processors = processors or await read_processors(client)
    start = processors.now - LIVE_WITHIN
    since = start if since is None else since
    if processors.unowned:  # what was live when the writing stopped
        start = min(start, max((one.time for one in await partition_summaries(client)), default=start) - LIVE_WITHIN)
    messages = await read_all(client, summaries.STREAM, summaries.runs_filter(namespace), min(since, start))
    return [run for run in _latest(messages, processors) if run.status in OPEN or run.seen_at >= since]


async def find_runs(
    client: Client,
    id: str,
    namespace: str | None = None,
    processors: Processors | None = None,
    indexes: tuple[str, ...] = summaries.INDEXES,
) -> list[RunSummary]:
    """The runs that have `id` as their execution, root, correlation, session or trace id, oldest first."""
    processors = processors or await read_processors(client)
    filters = [summaries.runs_filter(namespace, index, id) for index in indexes]
    found = await asyncio.gather(*(read_all(client, summaries.STREAM, subject) for subject in filters))
    runs = _latest([message for messages in found for message in messages], processors)
    return sorted(runs, key=lambda run: (run.started_at, run.depth))


async def partition_summaries(client: Client) -> list[PartitionSummary]:
    found = {}
    for message in await read_all(client, summaries.STREAM, summaries.partition_subject()):
        with contextlib.suppress(msgspec.DecodeError):
            found[message.subject] = _partitions.decode(message.data)
    return [found[subject] for subject in sorted(found)]


def _latest(messages: list[Message], processors: Processors) -> list[RunSummary]:
    """A key may be written again during a reading, and an id that ran again under another correlation id has two."""
    runs = decode_runs(sorted(messages, key=lambda message: message.sequence), processors)
    return list({(run.namespace, run.execution_id): run for run in runs}.values())
