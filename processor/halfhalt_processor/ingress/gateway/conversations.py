"""Finds the conversation that a request carries on, by the reply that it follows.

Each reply is filed under a few marks, the strictest first. A reply is carried on once: a second request that follows
it is a branch, and begins a conversation of its own. So every step of a run is in the history of its latest request,
and neither conversations that begin alike nor side requests can add up to a loop.
"""

from collections import OrderedDict, deque
from itertools import islice
from typing import NamedTuple

from halfhalt import Client
from halfhalt_processor.ingress.gateway.caller import Caller, Thread
from halfhalt_processor.ingress.gateway.conversation import Conversation, Listener
from halfhalt_processor.ingress.gateway.history import History, Reply, Turn, digest
from halfhalt_processor.replay.formats.shapes import Answer

MAX_CONVERSATIONS = 10_000
_KEPT_REPLIES = 4  # of each, for retries and branches
_LOOK_BACK = 8  # replies that other gateways have carried
_MIN_ID_CHARS = 9  # shorter ones are counters
_MAX_MARKED_CALLS = 16
_MAX_STRAYS = 20
_STRAYS = (
    f"{_MAX_STRAYS} requests in a row followed replies that this gateway does not know, so no loop can be seen. "
    'Unless it has just started, see "Conversations" in docs/gateway.md'
)


class Place(NamedTuple):
    """Where in a history a reply stands."""

    opening: int
    depth: int
    after: int
    """The mark of the agent's message before it."""
    results: int

    @classmethod
    def of(cls, history: History, depth: int) -> "Place":
        return cls(history.opening, depth, *history.marks_before(depth))


def _marks(reply: Reply, place: Place) -> list[int]:
    said = reply.mark
    marks = [digest(place, said), *map(digest, reply.references[-_MAX_MARKED_CALLS:])]
    # A history may have been trimmed, or a call's arguments tidied. Some servers' ids are only a name and a count.
    for call in reply.calls[-_MAX_MARKED_CALLS:]:
        if len(call.id) >= _MIN_ID_CHARS:
            marks += digest(call.id, place.opening), digest(*call)
    return [*marks, digest(place.after, said)]


class _Found(NamedTuple):
    conversation: Conversation
    number: int
    """Of the reply that the request follows."""
    turns: list[Turn]
    """That reply's turn, and those after it."""


class Conversations:
    def __init__(self, client: Client, listener: Listener) -> None:
        self._client, self._listener = client, listener
        self._marks_of: OrderedDict[Conversation, deque[list[int]]] = OrderedDict()
        """All conversations, the longest silent first, with the marks of their last replies."""
        self._by_mark: dict[tuple[Thread, int], dict[Conversation, int]] = {}
        self._latest: dict[Thread, Conversation] = {}
        """In each thread that a header names, the one that does its work."""
        self._sessions: dict[str, Conversation] = {}
        self._open: set[Conversation] = set()
        self._strays = 0
        """Requests in a row whose results belong to no conversation."""

    def __len__(self) -> int:
        return len(self._marks_of)

    def follow(self, history: History, caller: Caller, model: str | None) -> Conversation:
        """Report what the request brings to the conversation that it belongs to."""
        tip = history.tip
        if (found := self._find(history, caller.thread)) and self._may_go_on(found, history):
            conversation = found.conversation
            self._go_on(found, history, model)
        elif not found and (joined := self._by_header(history, caller)):
            conversation = joined
            self._join(conversation, history, model)
        else:
            conversation = self._begin(caller)
            conversation.notes = found.conversation.notes if found else ()
            conversation.take(history.latest)
        if history.latest.answers:
            self._strays = 0 if found or conversation.replies else self._strays + 1
            if self._strays >= _MAX_STRAYS:
                self._listener.blind(_STRAYS)
        conversation.opening, conversation.depth, conversation.tip = history.opening, len(history), tip
        conversation.unprompted = bool(found and len(found.turns) == 1 and history.ends_with_reply)
        self._marks_of.move_to_end(conversation)
        self._open.add(conversation)
        works = caller.is_named or (history.offers_tools and not (found and found.conversation is not conversation))
        if caller.thread.session and works:
            self._latest[caller.thread] = conversation
        return conversation

    def _find(self, history: History, thread: Thread) -> _Found | None:
        if isinstance(previous := history.field("previous_response_id"), str):
            known = self._lookup(thread, [digest(previous)])
            return _Found(*known, [history.latest]) if known else None
        turns: list[Turn] = []
        for turn in islice(history.turns(), _LOOK_BACK):
            turns.insert(0, turn)
            marks = _marks(turn.reply, Place.of(history, turn.depth)) if turn.reply else []
            if known := self._lookup(thread, marks if len(turns) == 1 else marks[:-1]):
                return _Found(*known, turns)
            if len(turns) == 1 and (known := self._lookup(thread, [history.tip])) and known[0].awaits(known[1]):
                return _Found(*known, turns)
        return None

    def _lookup(self, thread: Thread, marks: list[int]) -> tuple[Conversation, int] | None:
        """Those under one mark cannot be told apart, so any that waits will do."""
        for mark in marks:
            if filed := self._by_mark.get((thread, mark)):
                return next((one for one in filed.items() if one[0].awaits(one[1])), next(reversed(filed.items())))
        return None

    def _may_go_on(self, found: _Found, history: History) -> bool:
        conversation = found.conversation
        if conversation.busy or history.is_aside:
            return False
        # The same request again, from an agent that has lost or dropped the calls that it got.
        again = conversation.tip == history.tip and bool(conversation.calls)
        return bool(conversation.stop) or found.number >= conversation.oldest_open or again

    def _go_on(self, found: _Found, history: History, model: str | None) -> None:
        conversation, (turn, *later) = found.conversation, found.turns
        repeated = conversation.tip == history.tip
        if conversation.stop:
            return conversation.take(history.latest, repeated=repeated)
        old = conversation.compacted and conversation.opening != history.opening
        answers = _answers(conversation, history, turn) if found.number == conversation.replies else []
        conversation.oldest_open = found.number
        conversation.time_calls(missed=len(later))
        conversation.take(turn, answers=answers, repeated=repeated or (bool(later) and not answers), old=old)
        for turn in later:
            if not (turn is history.latest and history.ends_with_reply):  # which is then the agent's own beginning
                self._catch_up(conversation, history, turn, model)
        return None

    def _catch_up(self, conversation: Conversation, history: History, turn: Turn, model: str | None) -> None:
        assert turn.reply
        conversation.catch_up(turn.reply, model)
        self.file(conversation, turn.reply, Place.of(history, turn.depth))
        conversation.take(turn, answers=turn.answers)

    def _by_header(self, history: History, caller: Caller) -> Conversation | None:
        conversation, turn = self._latest.get(caller.thread), history.latest
        if not conversation or conversation.busy or history.is_aside:
            return None
        if caller.is_named:
            return conversation
        grew = conversation.opening == history.opening and len(history) > conversation.depth and turn.reply
        summed_up = conversation.compacted or (turn.said and not turn.words and not turn.answers)
        return conversation if history.offers_tools and (grew or summed_up) else None

    def _join(self, conversation: Conversation, history: History, model: str | None) -> None:
        """Only a header links the request to those before, so steps in between may be missing."""
        turn, ids = history.latest, {id for id, _ in conversation.calls}
        conversation.time_calls()
        summed_up = conversation.compacted or (conversation.opening != history.opening and not turn.answers)
        is_ours = not turn.reply or any(answer.id in ids for answer in turn.answers)
        if is_ours or summed_up or conversation.stop or not turn.answers:
            if summed_up:
                conversation.forget()
            repeated, old = conversation.tip == history.tip, summed_up and bool(conversation.compacted or ids)
            return conversation.take(turn, answers=turn.answers if is_ours else (), repeated=repeated, old=old)
        conversation.take(turn, repeated=True)
        if conversation.run and turn.depth > conversation.depth:  # what we have missed may have been news
            conversation.run.progress()
        return self._catch_up(conversation, history, turn, model)

    def _begin(self, caller: Caller) -> Conversation:
        session, key = caller.thread.session, caller.thread.key
        if (holder := self._sessions.get(session)) and holder.caller.thread.key != key:
            session = f"{session}~{key.hex()[:8]}"  # or the two would share a budget
        parent = self._latest.get(caller.parent) if caller.parent else None
        conversation = Conversation(self._client, self._listener, caller, parent.session if parent else session, parent)
        self._marks_of[conversation] = deque()
        if session and session == caller.thread.session:
            self._sessions[session] = conversation
        if len(self) > MAX_CONVERSATIONS and (idle := next((one for one in self._marks_of if not one.busy), None)):
            self._forget(idle)
        return conversation

    def file(self, conversation: Conversation, reply: Reply, place: Place, optional: bool = False) -> None:
        """Note a reply, for the request that will follow it. The agent may go on without an `optional` one."""
        conversation.replies += 1
        if not optional:
            conversation.oldest_open = conversation.replies
            conversation.tip = conversation.tip if reply.calls else 0
        self._file(conversation, _marks(reply, place))

    def expect_retry(self, conversation: Conversation) -> None:
        """For a request that follows no reply of ours, and so could not be found otherwise."""
        if not conversation.oldest_open:
            self._file(conversation, [conversation.tip])

    def _file(self, conversation: Conversation, marks: list[int]) -> None:
        kept = self._marks_of[conversation]
        if marks not in kept:
            kept.append(marks)
        for mark in marks:
            self._by_mark.setdefault((conversation.caller.thread, mark), {})[conversation] = conversation.replies
        if len(kept) > _KEPT_REPLIES:
            self._unfile(conversation, set(kept.popleft()).difference(*kept))

    def _unfile(self, conversation: Conversation, marks: set[int]) -> None:
        for mark in marks:
            filed = self._by_mark[key := (conversation.caller.thread, mark)]
            del filed[conversation]
            if not filed:
                del self._by_mark[key]

    def _forget(self, conversation: Conversation) -> None:
        self._unfile(conversation, set[int]().union(*self._marks_of.pop(conversation)))
        self._open.discard(conversation)
        thread = conversation.caller.thread
        if self._latest.get(thread) is conversation:
            del self._latest[thread]
        if self._sessions.get(thread.session) is conversation:
            del self._sessions[thread.session]
        conversation.end()

    def sweep(self, now: float) -> None:
        """End the runs to which no request has come. Their conversations stay, for a person to carry on."""
        for conversation in list(self._open):
            conversation.sweep(now)
            if not conversation.run or conversation.run.ended:
                self._open.discard(conversation)
                if not conversation.replies and not conversation.busy and not conversation.caller.is_named:
                    self._forget(conversation)

    def close(self, error: Exception | None = None) -> None:
        """With `error`, the runs that are in the middle of their calls have failed."""
        for conversation in sorted(self._open, key=lambda one: not one.caller.parent):  # children first
            if error and conversation.calls:
                conversation.failed(error)
            conversation.end()


def _answers(conversation: Conversation, history: History, turn: Turn) -> list[Answer]:
    """Some agents put each of a reply's calls into the history by itself, followed by its result."""
    answers = list(turn.answers)
    missing = {id for id, _ in conversation.calls} - {answer.id for answer in answers}
    for earlier in islice(history.turns(), len(conversation.calls)) if missing else ():
        answers += [answer for answer in earlier.answers if answer.id in missing]
        missing -= {answer.id for answer in answers}
    return answers
