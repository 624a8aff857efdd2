"""The events that a recorded run would have published."""

import heapq
from collections.abc import Iterator
from typing import Any

from halfhalt_processor.replay.people import People
from halfhalt_processor.replay.run import Call, Run, Step
from halfhalt_protocol.content import seal
from halfhalt_protocol.events import (
    ExecutionEnded,
    ExecutionEvent,
    ExecutionStarted,
    StepCompleted,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
    UserMessage,
    Waiting,
)
from halfhalt_protocol.limits import MAX_NAME_CHARS


def sealed_events(run: Run) -> Iterator[ExecutionEvent]:
    return map(seal, Narrator(run).events())


def is_timed(run: Run) -> bool:
    """Whether the run's times can be trusted.

    If some are missing, or all are the export's, it would look like a storm.
    """
    first, varied = None, False
    for step in run.steps:
        for time in (_replied(step), *(call.start for call in step.calls)):
            if time is None:
                return False
            first = time if first is None else first
            varied |= time != first
    return varied or len(run.steps) == 1


def _replied(step: Step) -> float | None:
    return step.calls[0].start if step.replied is None and step.calls else step.replied


class Narrator:
    """Makes a run's events in order of time.

    `mono` is the recording's clock, and `time` leaves out waits for a user.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._timed = is_timed(run)
        self._ids = {
            "execution_id": run.id[:MAX_NAME_CHARS],
            "root_execution_id": run.id[:MAX_NAME_CHARS],
            "agent": run.agent[:MAX_NAME_CHARS],
        }
        self._now = self._origin = self._at(run.steps[0].start, _replied(run.steps[0])) if run.steps else 0.0
        self._step = self._calls = self._waits = 0
        self._people = People()
        self._reply: str | None = None
        self._open: list[tuple[float, int, float, int, Call]] = []

    def events(self) -> Iterator[ExecutionEvent]:
        yield from self.begin()
        for step in self._run.steps:
            yield from self.tell_step(step)
        yield from self.end()

    def begin(self) -> Iterator[ExecutionEvent]:
        yield ExecutionStarted(**self._common())

    def end(self) -> Iterator[ExecutionEvent]:
        yield from self._end_calls(float("inf"))
        yield ExecutionEnded(status="completed", **self._common())

    def tell_step(self, step: Step) -> Iterator[ExecutionEvent]:
        replied = max(self._now, self._at(_replied(step)))
        yield from self._end_calls(replied)
        if step.user_before and self._step:
            asked = min(max(self._now, self._at(step.start, replied)), replied)
            pause = asked - self._now if self._timed else None
            if self._people.spoke(step.user_text, self._reply, pause):
                self._origin += asked - self._now
                self._now = asked
                yield UserMessage(**self._common())
        elif step.start is not None:
            self._now = min(max(self._now, self._at(step.start)), replied)
        self._step, self._reply = self._step + 1, step.reply
        yield StepStarted(model=step.model, **self._common())
        duration, self._now = replied - self._now, replied
        yield StepCompleted(
            model=step.model,
            response=step.reply,
            duration=duration if self._timed and step.start is not None else None,  # else it may hold a pause
            input_tokens=step.input_tokens,
            output_tokens=step.output_tokens,
            cached_tokens=step.cached_tokens,
            cache_write_tokens=step.cache_write_tokens,
            reasoning_tokens=step.reasoning_tokens,
            cost=step.cost,
            **self._common(),
        )
        for call in step.calls:
            start = self._at(call.start)
            if start > self._now:
                yield from self._end_calls(start)
                self._now = start
            yield ToolStarted(**self._of_call(call, self._calls, self._step))
            if call.waits_on:
                self._waits += 1
                yield Waiting(on=call.waits_on, **self._common())
            end = self._now + max(0.0, self._at(call.duration))
            heapq.heappush(self._open, (end, self._calls, self._now, self._step, call))
            self._calls += 1

    def _end_calls(self, until: float) -> Iterator[ExecutionEvent]:
        while self._open and self._open[0][0] <= until:
            end, number, start, step, call = heapq.heappop(self._open)
            self._now = max(self._now, end)
            if call.waits_on:
                self._waits -= 1
                if not self._waits:
                    yield Waiting(**self._common())
            fields = self._of_call(call, number, step)
            if self._timed and call.duration is not None:
                fields["duration"] = end - start
            if not call.answered:
                # Two results that were not recorded must not count as the same result.
                yield ToolFailed(refused="cancelled", **fields)
            elif call.error:
                yield ToolFailed(error=call.result, **fields)
            else:
                yield ToolCompleted(result=call.result, **fields)

    def _at(self, *times: float | None) -> float:
        """The first of `times` that is known."""
        return next((time for time in times if time is not None), 0.0) if self._timed else 0.0

    def _common(self) -> dict[str, Any]:
        mono = self._now if self._timed else None
        return {**self._ids, "time": self._now - self._origin, "mono": mono, "step": self._step}

    def _of_call(self, call: Call, number: int, step: int) -> dict[str, Any]:
        fields = self._common()
        fields.update(tool_name=call.tool[:MAX_NAME_CHARS], tool_call_id=str(number), args=call.args, step=step)
        return fields
