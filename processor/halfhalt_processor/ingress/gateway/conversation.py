"""One conversation, which has a run for each time that a person speaks."""

import os
import re
import time
from collections.abc import Iterable
from typing import Protocol

from halfhalt import Client, Execution, Finding, Step, ToolCall, execution
from halfhalt.driver import Standby, Stop
from halfhalt_processor.ingress.gateway.caller import Caller
from halfhalt_processor.ingress.gateway.history import Reply, Turn, digest
from halfhalt_processor.ingress.gateway.notes import Notes
from halfhalt_processor.replay.formats.shapes import Answer, Asked

STOPPED = "Stopped by halfhalt"

# How long a run stays open for its next request.
AFTER_ANSWER = 2.0
AFTER_DOUBT = 60.0
"""After a failure, or an answer in a run that has gone on from one before."""
AFTER_CALLS = 3600.0

_MAX_CALLS = 256
_MAX_HEARD = 64
_NUMBER = re.compile(r"\d+")


class Listener(Protocol):
    """Hears what a person may want to know. `found` is called from any thread."""

    def found(self, finding: Finding) -> None: ...

    def acted(self, run: Execution, what: str) -> None: ...

    def stopped(self, run: Execution, reason: str) -> None:
        """The model has had its last step, or a request was refused."""

    def revived(self, run: Execution) -> None:
        """A person has carried on after this run was stopped."""

    def blind(self, why: str) -> None: ...

    def broke(self, how: str) -> None:
        """An upstream could not be reached, or has gone silent."""


class Conversation:
    def __init__(
        self, client: Client, listener: Listener, caller: Caller, session: str, parent: "Conversation | None"
    ) -> None:
        self._client, self._listener, self.caller = client, listener, caller
        self.session = session or os.urandom(8).hex()
        self._parent = parent.run if parent else None
        self.run: Execution | None = None
        self.notes: Notes = ()
        self.replies = 0
        self.oldest_open = 0
        """The number of the earliest reply that the next request may follow. An agent may drop a cut or empty one."""
        self.busy = self.compacted = False
        self.unprompted = False
        """The latest request adds nothing to the model's last reply."""
        self.opening = self.depth = self.tip = 0
        """Of the latest request. Its tip is what it has added."""
        self.due = 0.0
        """When its run is ended, if no request comes."""
        self.stop: str | None = None
        """Why its run was stopped."""
        self.calls: list[tuple[str, ToolCall]] = []
        self._in_prose = self._went_on = self._chatty = self._refused = False
        self._heard: set[int] = set()
        self._findings: dict[str, str] = {}
        self._standby: Standby | None = None
        self._error: Exception | None = None
        self._left = False
        self._asked_at = self._replied_at = time.monotonic()
        self._call_seconds = 0.0

    def awaits(self, reply_number: int) -> bool:
        return not self.busy and not self.stop and reply_number >= self.oldest_open

    # From a request

    def time_calls(self, missed: int = 0) -> None:
        """The time since the last reply was spent in its calls, and in `missed` steps that other gateways carried."""
        in_model = missed * (self._replied_at - self._asked_at)
        self._call_seconds = max(time.monotonic() - self._replied_at - in_model, 0.0) / (1 + missed)

    def take(self, turn: Turn, *, answers: Iterable[Answer] = (), repeated: bool = False, old: bool = False) -> None:
        """Take in what the agent has added: `repeated` if it has been heard, and `old` if some of it may have been."""
        self._notice_cancel()
        if self._in_prose and self.calls and turn.said:
            answers, person = [Answer("", "\n".join(turn.said), False)], False
        else:
            person = not repeated and self._is_from_person(turn, old)
        works = self.run is not None and not self.run.ended
        if person and not (works and self.calls):
            self.end()
            self._begin(turn.words)
        elif not works and not self.stop:
            self._begin(turn.words, resumed=True)
        elif self.run and works:
            self._went_on |= self._standby is not None and not self._left and not self._error
            self._stand_by(None)
            self._end_calls(answers)
            if person:
                self.run.user_message(turn.words)
            elif not repeated and [report for report in turn.reports if not self._has_heard(report)]:
                self.run.progress()

    def _is_from_person(self, turn: Turn, old: bool) -> bool:
        """Words beside results are a harness's if they come at every step, or have come before."""
        words, chatty, self._chatty = turn.words, self._chatty, bool(turn.answers and turn.words)
        if not words or STOPPED in words:
            return False
        known = self._has_heard(digest(_NUMBER.sub("", words[:1000])))
        return self._refused or not (turn.answers or old) or not (known or chatty)

    def _has_heard(self, mark: int) -> bool:
        known = mark in self._heard
        if len(self._heard) < _MAX_HEARD:
            self._heard.add(mark)
        return known

    def _begin(self, prompt: str, resumed: bool = False) -> None:
        earlier = self.run
        if earlier and self.stop:
            self._listener.revived(earlier)
        self._went_on = resumed and earlier is not None
        run = self.run = execution(
            self.caller.agent,
            id=earlier.id if earlier and resumed else None,
            parent=self._parent or {},
            session_id=self.session,
            labels={"via": "gateway"},
            prompt=prompt or None,
            client=self._client,
            resumed=self._went_on,
        )
        self.stop, self._refused, self._findings, self._error, self._left = None, False, {}, None, False
        run.refuses_calls = False
        run.on(Finding, self._hear)
        run.begin()

    def _hear(self, finding: Finding) -> None:
        self._findings[finding.detector] = finding.message
        self._listener.found(finding)

    def _end_calls(self, answers: Iterable[Answer]) -> None:
        """By id, or else in order: some servers give no ids, or the same to all."""
        calls, self.calls, left = self.calls, [], list(answers)
        ids = {id for id, _ in calls}
        for id, call in calls:
            own = (answer for answer in left if answer.id == id)
            answer = next(own, None) or next((answer for answer in left if not id or answer.id not in ids), None)
            if answer:
                left.remove(answer)
                call.record(answer.result, error=answer.error, duration=self._call_seconds)
            call.end(refused=None if answer else "cancelled")

    def catch_up(self, reply: Reply, model: str | None) -> None:
        """A step that is only in the history: another gateway carried it."""
        if self.run and not self.run.ended:
            if not self.run.has_nudges:  # or it would pass for the step that had a wrap-up, and the next be cancelled
                step = self.run.step(model, nudges=False)
                step.begin(ask=False)
                step.record(reply.text)
                step.end()
            self._begin_calls(reply.calls)

    def begin_step(self, model: str | None, compacts: bool) -> Step:
        assert self.run
        self.compacted, self._asked_at = compacts, time.monotonic()
        if compacts:
            self.forget()
        return self.run.step(model, nudges=not compacts)

    def forget(self) -> None:
        """The history is being replaced by a summary."""
        self._stand_by("compaction")
        self._stand_by(None)

    # From a reply

    def replied(self, reply: Reply, command: Asked | None = None) -> None:
        """`command` is one that the reply gives as text."""
        assert self.run
        self._replied_at = time.monotonic()
        self._error, self._left, self._in_prose = None, False, command is not None
        if calls := [command] if command else reply.calls:
            self._begin_calls(calls)
            self.due = time.monotonic() + AFTER_CALLS
        else:
            self._rest(AFTER_DOUBT if self._went_on or self.compacted else AFTER_ANSWER)
        if cause := self.run.wrapped_up:
            reason = self._findings.get(cause) or f"It was told to wrap up ({cause})."
            self._listener.stopped(self.run, reason)
            if not calls:
                self.stop = reason
                self.end()

    def failed(self, error: Exception | None) -> None:
        """With no error, the client has left or the reply was cut."""
        self._error, self._left, self._replied_at = error, error is None, time.monotonic()
        self._rest(AFTER_DOUBT)

    def refuse(self) -> str:
        """The message for the agent."""
        self._notice_cancel()
        assert self.run and self.stop
        self._refused = True
        self._listener.stopped(self.run, self.stop)
        return f"{STOPPED}: {self.stop}"

    def _begin_calls(self, calls: list[Asked]) -> None:
        assert self.run
        for asked in calls[:_MAX_CALLS]:
            # The id is ours where it would not tell the calls apart.
            id = asked.id if asked.id and all(asked.id != other for other, _ in self.calls) else None
            call = self.run.tool_call(asked.tool or "tool", asked.args, tool_call_id=id)
            call.begin(ask=False)  # so it never stalls: a hung tool and an agent that has gone look the same
            self.calls.append((asked.id, call))

    def _rest(self, seconds: float) -> None:
        self._stand_by("compaction" if self.compacted else "harness")
        self.due = time.monotonic() + seconds

    def _stand_by(self, on: str | None) -> None:
        if self._standby:
            self._standby.end()
        self._standby = self.run.waiting(on=on, work=()) if on and self.run else None
        if self._standby:
            self._standby.begin()

    # The end

    def _notice_cancel(self) -> None:
        if self.run and self.run.cancelled and not self.run.ended:
            self.end()

    def sweep(self, now: float) -> None:
        if not self.busy and self.run and not self.run.ended and (now > self.due or self.run.cancelled):
            self.end()

    def end(self) -> None:
        if self.run and not self.run.ended:
            if isinstance(cancel := self.run.ask(), Stop):
                self.stop = cancel.reason
            self.run.end(self._error, refused="cancelled" if self._left else None)
            self.run.record(None)
        self.calls, self._standby, self._error = [], None, None
