"""An agent that also comes in by the gateway is one run: the gateway's. Its hooks then stand down."""

import asyncio
import time

import nats.errors
import structlog

from halfhalt_processor import summaries
from halfhalt_processor.connection import SetupError, Unreachable
from halfhalt_processor.ingress.connection import LazyConnection
from halfhalt_processor.reading.runs import decode_runs
from halfhalt_processor.reading.scan import read_all
from halfhalt_protocol.subjects import hash_id

LOOK_AFTER = 0.5
"""Seconds from a session's first hook to the first look. Each wait is twice the one before."""
_LOOKS = 7
_MAX_SESSIONS = 1024
_MAX_LOOKING = 64

log = structlog.get_logger()


class Handover:
    def __init__(self, connection: LazyConnection) -> None:
        self._connection = connection
        self._taken: dict[str, bool] = {}
        self._looking: set[asyncio.Task[None]] = set()

    def is_taken(self, session_id: str, namespace: str) -> bool:
        """As far as is known. No hook waits for the broker."""
        if (key := hash_id(session_id)) not in self._taken and len(self._looking) < _MAX_LOOKING:
            self._taken[key] = False
            if len(self._taken) > _MAX_SESSIONS:
                del self._taken[next(iter(self._taken))]
            self._looking.add(task := asyncio.create_task(self._look(key, session_id, namespace)))
            task.add_done_callback(self._looking.discard)
        return self._taken.get(key, False)

    def forget(self, session_id: str) -> None:
        """It may be resumed without the gateway."""
        self._taken.pop(hash_id(session_id), None)

    def close(self) -> None:
        for task in self._looking:
            task.cancel()

    async def _look(self, key: str, session_id: str, namespace: str) -> None:
        subject, since = summaries.runs_filter(namespace, "session_id", session_id), time.time()
        for look in range(_LOOKS):
            await asyncio.sleep(LOOK_AFTER * 2 ** max(0, look - 1))
            if key not in self._taken:
                return
            try:
                messages = await read_all(await self._connection.client(), summaries.STREAM, subject, since)
            except (Unreachable, SetupError, nats.errors.Error, TimeoutError):
                continue
            if any((run.labels or {}).get("via") == "gateway" for run in decode_runs(messages)) and key in self._taken:
                log.info("a gateway has this session, so its hooks stand down", session_id=session_id[:100])
                self._taken[key] = True
                return
