"""Judges one call: did it bring anything new, and if not, how strong is that as a sign of a loop?"""

from functools import lru_cache

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from halfhalt_detectors.loop.memory import Sighting
from halfhalt_detectors.loop.window import LoopWindow
from halfhalt_detectors.state import OpenCall
from halfhalt_protocol.faults import HOPELESS, PASSING
from halfhalt_protocol.fingerprint import Fingerprint
from halfhalt_protocol.intent import intent_of_name, name_words

# What a step adds to the score.
CERTAIN = 1.0  # the same call, the same outcome, and nothing learnt in between
LIKELY = 0.7  # an error that the agent has met before
POSSIBLE = 0.4  # what healthy work also does now and then
SLIGHT = 0.25  # a first look back, or one more miss

_ACKNOWLEDGEMENT = 40  # bytes
_STREAMS = frozenset(("next", "pop", "take", "receive", "dequeue", "scroll"))
_SALT = 0x9E3779B97F4A7C15


class Judgement(Struct, frozen=True, gc=False):
    kind: str
    """news, change (news that altered something), nothing (neither good nor bad), poll, or a kind of loop."""
    strike: float = 0.0
    times: int = 1
    """How often it has been seen."""
    floor: float = 0.0
    """The least that the score can be after it, whatever else was learnt."""
    blockable: bool = False


NEWS, CHANGE, NOTHING = Judgement("news"), Judgement("change"), Judgement("nothing")


def key_of(*parts: int) -> int:
    key = 0
    for part in parts:
        key = (key + part) * _SALT % (1 << 64)
        key ^= key >> 29
    return key


@lru_cache(maxsize=1024)
def name_key(name: str) -> int:
    return xxh3_64_intdigest(name.encode("utf-8", "replace"))


def intent_of(call: OpenCall) -> str | None:
    """What the author says counts most, then the command, then the tool's name."""
    if call.kind in ("poll", "write"):
        return "wait" if call.kind == "poll" else "write"
    intent = intent_of_name(call.tool_name)
    if call.args.intent and (call.args.intent != "run" or not intent):
        intent = call.args.intent
    if call.args.query and intent in (None, "read"):
        intent = "search"
    return "read" if call.kind == "read" and intent != "search" else intent


class Judge:
    """Looks at one finished call, and adds it to the window's memory."""

    __slots__ = ("call", "intent", "output", "tool", "turn", "window")

    def __init__(self, window: LoopWindow, call: OpenCall, output: Fingerprint, intent: str | None) -> None:
        self.window, self.call, self.output, self.intent = window, call, output, intent
        self.tool, self.turn = name_key(call.tool_name), window.turn

    def refusal(self) -> Judgement:
        """The call was blocked. Insisting is a strike, and waiting before a new try is not, unless it had failed."""
        last = self._see(0, self.call.args.masked)
        known = next((s for s in self.window.suspects if s.call.args == self.call.args.masked), None)
        times = known.call.count + 1 if known else 1
        if last and self._paused(last) and not (known and known.kind == "failing_call"):
            return Judgement("poll", times=times)
        kind = known.kind if known and known.kind == "failing_call" else "repeat"
        return Judgement(kind, CERTAIN, times, blockable=True)

    def error(self, flagged: bool) -> Judgement:
        window, args, output = self.window, self.call.args, self.output
        cause = output.gist or output.masked
        same_call = None if args.partial else self._see(1, args.masked, cause, since=window.changed_in)
        verbatim = self._see(2, output.outline or output.masked)
        same_cause = self._see(3, cause, since=window.changed_in) or verbatim
        last = same_call or same_cause
        if last is None:
            return Judgement("errors", SLIGHT) if flagged else NEWS
        if last.turn >= self.turn or last.turn < window.changed_in:
            return NOTHING  # its batch has been judged already, or something has been tried since

        times = last.times + 1
        may_pass = output.fault in PASSING or (output.pending and output.fault not in HOPELESS)
        if may_pass and (self.call.kind == "poll" or self._paused(last)):
            return Judgement("poll", times=times)
        if may_pass:
            return Judgement("failing_call" if same_call else "same_error", POSSIBLE, times)
        if same_call:
            return Judgement("failing_call", CERTAIN, times, floor=LIKELY * last.times, blockable=True)
        count = window.failing[self.call.tool_name] = window.failing.get(self.call.tool_name, 0) + 1
        return Judgement("same_error", LIKELY if flagged else POSSIBLE, times, floor=POSSIBLE * count)

    def result(self) -> Judgement:
        window, args, output = self.window, self.call.args, self.output
        window.failing.pop(self.call.tool_name, None)
        chain, window.chain = window.chain, [id for id in output.ids[:4] if id not in args.ids]
        if args.partial or output.partial:
            return self._news()
        identity = args.masked + (args.labels if self._labels_matter() else 0)
        if last := self._see(4, identity, output.masked):
            return self._repeat(last, CERTAIN)
        new_lines = window.memory.new_lines(output.lines) if output.lines else None
        if output.outline and (last := self._see(5, identity, output.outline)):
            streams = not _STREAMS.isdisjoint(name_words(self.call.tool_name))
            return self._news() if streams else self._repeat(last, POSSIBLE)
        if args.outline and args.ids and len(output.ids) and self.intent not in ("search", "read"):
            last = self._see(6, args.outline)
            if last and new_lines != 1 << 20 and not set(chain).isdisjoint(args.ids):
                return Judgement("chain", POSSIBLE, last.times + 1)
        return self._known_answer(new_lines) or self._news()

    def _repeat(self, last: Sighting, strike: float) -> Judgement:
        window, pending = self.window, self.output.pending
        if last.turn >= self.turn or last.turn < window.changed_in:
            return NOTHING
        times = last.times + 1
        if self.call.kind == "poll" or (self.intent != "write" and self._paused(last)):
            return Judgement("poll", times=times)
        if last.turn < window.news_in:
            return Judgement("repeat", SLIGHT, times)
        return Judgement("repeat", min(strike, POSSIBLE) if pending else strike, times, blockable=not pending)

    def _known_answer(self, new_lines: int | None) -> Judgement | None:
        """A new call that only tells the agent what it knows. From a write that is an acknowledgement, and fine."""
        args, output = self.call.args, self.output
        listing = len(output.lines) >= 6
        if self.intent == "search" or (self.intent is None and args.outline and listing and output.size > args.size):
            asked = self._see(7, args.query) if args.query else None
            last = self._see(8, output.gist or output.masked)
            # One question put to many places, or for many numbers, is a sweep.
            if asked is None or args.target:
                if last:
                    return self._miss("same_answer", last)
                if listing and new_lines == 0 and self.intent == "search":
                    return Judgement("same_answer", SLIGHT)
        if args.target and self.intent not in ("write", "wait", "note"):
            read = self._see(9, args.target)
            if read and listing and new_lines == 0:
                return self._miss("rereading", read)
            if not listing and (last := self._see(10, args.target, output.gist or output.masked)):
                return self._miss("rereading", last)
        return None

    def _miss(self, kind: str, last: Sighting) -> Judgement:
        if last.turn >= self.turn or last.turn < self.window.changed_in:
            return NOTHING
        return Judgement(kind, POSSIBLE, last.times + 1)

    def _news(self) -> Judgement:
        intent, output = self.intent, self.output
        if intent == "note":
            return NOTHING
        looked = intent in ("search", "read") or (intent is None and output.size > 2 * self.call.args.size + 40)
        return NEWS if looked else CHANGE

    def _labels_matter(self) -> bool:
        """A request id is noise to `get_order`, and the target of `get_request` or `approve`."""
        if not self.call.args.labels or "request" in self.call.tool_name.lower():
            return True
        if self.intent is None:
            return self.output.size < _ACKNOWLEDGEMENT or self.output.exact != self.output.masked
        return self.intent not in ("search", "read")

    def _paused(self, last: Sighting) -> bool:
        return self.window.pace.paused(self.turn, last.turn, last.waited, self.output.pending)

    def _see(self, table: int, first: int, second: int = 0, since: int = 0) -> Sighting | None:
        key = (self.tool + table + (first * _SALT + second) * _SALT) % 0xFFFFFFFFA9
        return self.window.memory.see(key, self.turn, self.window.pace.waited, since)
