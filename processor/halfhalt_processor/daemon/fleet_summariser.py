"""Keeps the summary of the `fleet` partition, which lists the breakers, up to date."""

import asyncio
import time

import msgspec
import nats.errors

from halfhalt_detectors.breaker.circuit import Breaker
from halfhalt_detectors.breaker.evidence import recent_streaks
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_processor import summaries
from halfhalt_processor.connection import SetupError
from halfhalt_processor.daemon.lease import LeaseLost
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.observer import Observer
from halfhalt_processor.summaries import BreakerSummary, PartitionSummary

_EVERY = 0.5
_MAX_LISTED = 500


class FleetSummariser(Observer):
    def __init__(self, link: Link, fleet: FleetEngine) -> None:
        self._link = link
        self._fleet = fleet
        self._written: list[BreakerSummary] | None = None
        self._due = False
        self._lag = 0.0
        self._writing: asyncio.Task[None] | None = None

    async def flush(self, saving: bool) -> None:
        self._due, self._lag = True, max(0.0, time.time() - self._fleet.journal.now)
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_all())

    def close(self) -> None:
        if self._writing:
            self._writing.cancel()

    async def _write_all(self) -> None:
        while self._due:
            self._due = False
            try:
                await self._write()
            except (nats.errors.Error, LeaseLost, OSError, SetupError):
                # With no breaker left there are no ticks, so nothing else would bring another try.
                self._due = True
                self._fleet.journal.counts["summaries_delayed"] += 1
            await asyncio.sleep(_EVERY)

    async def _write(self) -> None:
        journal = self._fleet.journal
        breakers = [self._summary(breaker) for breaker in self._fleet.breakers]
        breakers.sort(key=lambda one: (one.state == "closed", -one.failures))
        if breakers == self._written:
            return
        listed = _MAX_LISTED
        while True:
            summary = PartitionSummary(
                v=summaries.SUMMARY_VERSION,
                partition=journal.partition,
                time=journal.now,
                lag=self._lag,
                breakers=breakers[:listed],
                left_out=len(breakers[listed:]),
            )
            if len(data := msgspec.json.encode(summary)) <= self._link.max_bytes or not listed:
                break
            listed //= 2
        await self._link.put(summaries.partition_subject(journal.partition), data)
        self._written = breakers

    def _summary(self, breaker: Breaker) -> BreakerSummary:
        now, tallies = self._fleet.journal.now, breaker.tallies.values()
        start = now - self._fleet.breakers.settings(breaker.namespace, breaker.dependency).within
        if breaker.outage:
            start = max(start, breaker.outage.began)
        streaks = recent_streaks(tallies, start)
        failures, executions = sum(streak.count for streak in streaks), len(streaks)
        if breaker.outage:  # callers that wait do not fail, but they are what keeps it open
            failures, executions = max(failures, breaker.outage.failures), max(executions, breaker.outage.executions)
        reason = breaker.finding.message if breaker.finding else ""
        off, release = now < breaker.overruled_until, breaker.overruled_by
        if breaker.withheld:
            reason += f" No one is held ({breaker.withheld})."
        elif off:
            who = f" ({': '.join(filter(None, (release.issuer, release.reason)))})" if release else ""
            reason = f"Released by an operator{who}."
        return BreakerSummary(
            namespace=breaker.namespace,
            dependency=breaker.dependency,
            state=breaker.state,
            since=breaker.since,
            failures=failures,
            successes=sum(at > start for tally in tallies for at in tally.successes),
            executions=executions,
            reason=reason,
            command_id=breaker.hold_id,
            off_until=breaker.overruled_until if off else None,
            released_by=release.id if off and release else None,
        )
