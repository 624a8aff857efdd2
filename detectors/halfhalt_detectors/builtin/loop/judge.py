"""Judges one call: did it bring anything new, and if not, how strong a sign of a loop is that?"""

import math
from functools import lru_cache

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from halfhalt_detectors.builtin.loop.memory import Sighting
from halfhalt_detectors.builtin.loop.settings import BLOCK_AT, NUDGE_AT
from halfhalt_detectors.builtin.loop.tools import traits_of
from halfhalt_detectors.builtin.loop.window import LoopWindow
from halfhalt_detectors.runs.state import OpenCall
from halfhalt_protocol.content.faults import HOPELESS, PASSING
from halfhalt_protocol.events import Fingerprint

# What a step adds to the score.
CERTAIN = 1.0  # the same call, the same outcome, and nothing learnt in between
LIKELY = 0.7  # an error that the agent has met before
PATIENT = 0.5  # a retry after a pause, of an error that may or may not pass
POSSIBLE = 0.4  # what healthy work also does now and then
SLIGHT = 0.25  # a first look back, or a new error
WAITING = 0.04
# Evidence that fits healthy work however long it lasts can raise the score no further than these.
ONLY_A_NUDGE = 1.2 * NUDGE_AT
BELOW_CANCEL = 1.2 * BLOCK_AT

_ACKNOWLEDGEMENT = 40  # bytes
_CONTENT = 120  # bytes
_LISTING = 3  # lines
_SHORT_CYCLE = 4  # turns
_LATELY = 8  # turns
_MAX_FAILING = 8
_BARE_STATUS = 14  # bytes, as in "exit status 1"
# The kinds of thing that are remembered for each tool.
_CALL, _OUTCOME, _OUTLINE, _FAILURE, _CAUSE, _WORDING, _QUERY, _ANSWER, _TARGET, _TASK, _RECEIPT, _SUBJECT = range(12)
_REFUSAL = 12
_MIX, _PRIME = 0x9E3779B97F4A7C15, (1 << 61) - 1


class Judgement(Struct, frozen=True, gc=False):
    kind: str
    """A kind of loop, or one of those below."""
    strike: float = 0.0
    times: int = 1
    """How often it has been seen."""
    floor: float = 0.0
    """The least that the score can be after it, whatever else was learnt."""
    ceiling: float = math.inf
    """It does not raise the score beyond this."""
    blockable: bool = False


NOTHING = Judgement("nothing")
"""Neither progress nor a sign of a loop."""
NEWS = Judgement("news")
"""The agent has learnt something."""
CHANGE = Judgement("change")
"""News from a call that may have altered something, so that it is worth running a check again."""
WRITE = Judgement("write")
"""News from a call that surely has."""
TRIED = Judgement("errors", SLIGHT)
"""An old error after a change. It counts a little, but an agent that tries something is not to be told off."""
_NEW_ERROR = Judgement("errors", SLIGHT, ceiling=BELOW_CANCEL)


def mix(key: int, part: int) -> int:
    return (key * _MIX + part) % _PRIME


@lru_cache(maxsize=1024)
def name_key(name: str) -> int:
    return xxh3_64_intdigest(name.encode("utf-8", "replace"))


class Judge:
    """Looks at one finished call, and adds it to the window's memory."""

    __slots__ = ("args", "intent", "name", "output", "tool", "traits", "window")

    def __init__(self, window: LoopWindow, call: OpenCall, output: Fingerprint, intent: str | None) -> None:
        self.window, self.args, self.output, self.intent = window, call.args, output, intent
        self.name, self.tool, self.traits = call.tool_name, name_key(call.tool_name), traits_of(call.tool_name)

    def refusal(self) -> Judgement:
        """The call was blocked. Insisting is a strike; trying again after a pause is not, unless it had failed."""
        known = self.window.suspect(self.name, self.args.masked)
        if known is None or not known.call.blockable:
            return self._refused_by_another()
        last, times = self._see(_OUTCOME, self.args.masked), known.call.count + 1
        if known.kind == "failing_call":
            return self._failure(known.kind, CERTAIN, times, LIKELY * (times - 1))
        if last and self._paused(last):
            return _poll(times)
        return Judgement("repeat", CERTAIN, times, blockable=True)

    def _refused_by_another(self) -> Judgement:
        """By a hook or an operator. That may be lifted at any time, so no block of ours must take its place."""
        last = self._see(_REFUSAL, self.args.masked, since=self.window.news_in)
        if last is None or self._excused(last, self.window.news_in):
            return NOTHING
        if self._paused(last):
            return Judgement("refused", WAITING, last.times + 1, ceiling=ONLY_A_NUDGE)
        # One more try of each refused call is a fair way to find out whether the refusal holds.
        return Judgement("refused", CERTAIN, last.times + 1) if last.times > 1 else NOTHING

    def error(self, flagged: bool) -> Judgement:
        """`flagged` if the tool said that it failed, and not only its text."""
        window, args, output = self.window, self.args, self.output
        cause = output.gist or output.masked
        # A check is worth running again after any change. A write that fails needs more than that.
        since = window.wrote_in if self.intent == "write" else window.changed_in
        same_call = self._see(_FAILURE, args.masked, cause, since)
        same_wording = self._see(_WORDING, output.outline or output.masked)
        same_cause = self._see(_CAUSE, cause, since=window.wrote_in) or same_wording
        sweeping = args.query and self._see(_QUERY, args.query) and not same_call and output.fault == "unknown"
        tried_before = self._see(_CALL, args.masked)
        elsewhere = window.memory.see(cause, window.turn, window.pace.waited, window.wrote_in) if output.gist else None
        last = same_call or same_cause
        if last is None and elsewhere and window.wrote_in <= elsewhere.turn < window.turn and output.size:
            return Judgement("same_error", POSSIBLE, elsewhere.times + 1)
        if last is None:
            return self._news() if not flagged else NOTHING if tried_before else _NEW_ERROR
        if sweeping or last.turn >= window.turn:
            return NOTHING
        if last.turn < (since if same_call else window.wrote_in):
            return TRIED if flagged else NOTHING

        kind, times = "failing_call" if same_call else "same_error", last.times + 1
        if output.fault in PASSING or (output.says == "pending" and output.fault not in HOPELESS):
            # Time that ever new calls spend in timing out is no pause.
            guessing = flagged and output.says and not tried_before and window.pace.rested_in < last.turn
            if self._paused(last) and not guessing:
                return _poll(times)
            return Judgement(kind, POSSIBLE, times, ceiling=BELOW_CANCEL if self._works_at_times() else math.inf)
        if same_call and (strike := self._patience()) < CERTAIN and self._paused(last):
            if strike > WAITING:
                return Judgement(kind, strike, times, floor=strike * last.times)
            self._see(_FAILURE, args.masked, cause, window.turn + 1)  # these tries must not count later
            return _poll(same_wording.times + 1 if same_wording else times)
        if same_call:
            return self._failure(kind, CERTAIN, times, LIKELY * last.times)
        if self.traits.checks and not flagged:
            return NOTHING
        if output.says == "already":  # a batch that was begun before
            return Judgement(kind, POSSIBLE, times, ceiling=ONLY_A_NUDGE)
        # A sweep in which most targets fail, or a look for something optional beside each piece of work.
        absent = self.intent in ("read", "search") and output.says == "nothing" and last.turn < window.news_in
        if not args.intent and (absent or self._works_at_times()):
            return Judgement(kind, POSSIBLE, times, ceiling=BELOW_CANCEL)
        # A search that finds nothing often counts as failed, and so does many a command that says nothing.
        vague = output.fault == "unknown" and output.size <= (2 * _ACKNOWLEDGEMENT if self.intent == "search" else 0)
        return self._failure(kind, LIKELY if flagged and not vague else POSSIBLE, times)

    def result(self) -> Judgement:
        window, args, output = self.window, self.args, self.output
        if window.failing.pop(self.name, None):
            window.waste = 0.0  # the tool that was failing works
        if args.partial or output.partial or self.traits.chance:
            return self._news()
        call = self._identity() if args.labels or args.remarks or args.aim else args.masked
        if last := self._see(_OUTCOME, call, output.masked):
            if output.exact == output.masked or args.intent:
                return self._repeat(last, POSSIBLE if self.traits.moves else CERTAIN)
            # What looks like noise may be the id of one more thing that was taken or made.
            strike = POSSIBLE if self.intent == "write" else CERTAIN
            return self._news() if self.traits.streams else self._repeat(last, strike)
        known_lines = window.memory.knows_lines(output.lines) if len(output.lines) >= 2 * _LISTING else None
        if last := self._nearly_same(call):
            # The counters of something that is under way may be its progress.
            return self._news() if self.traits.streams else self._repeat(last, POSSIBLE, if_pending=BELOW_CANCEL)
        if self.intent == "idle":
            return self._miss("idle", last) if (last := self._see(_CALL, 0)) else NOTHING
        if self.intent in ("write", "wait", "poll", "note"):
            return self._chain() or self._news()
        return self._chain() or self._known_answer(call, known_lines) or self._news()

    def reply(self) -> Judgement:
        """Of a step that called no tool. The steps' prompts are not known, so a short answer may rightly recur."""
        output = self.output
        if output.partial or 0 < output.size < _CONTENT:
            return NEWS
        last = self._see(_OUTCOME, output.masked, since=self.window.news_in)
        if last is None or last.turn < self.window.news_in:
            return NEWS if output.size else NOTHING
        if output.size or self._paused(last):
            kind = "same_reply" if output.size else "empty_reply"
            return Judgement(kind, POSSIBLE if output.size else WAITING, last.times + 1, ceiling=ONLY_A_NUDGE)
        return Judgement("empty_reply", CERTAIN, last.times + 1)

    def failed_step(self) -> Judgement:
        last = self._see(_FAILURE, self.output.gist or self.output.masked, since=self.window.news_in)
        if last is None or last.turn < self.window.news_in:
            return NOTHING
        return Judgement("failing_step", LIKELY, last.times + 1)

    def _patience(self) -> float:
        """The strike for meeting this error again after a pause."""
        output = self.output
        if output.fault not in HOPELESS:
            return WAITING if output.size <= _BARE_STATUS else PATIENT
        # What is not there yet may be what the agent is waiting for.
        return LIKELY if output.fault == "permanent" and output.says == "nothing" else CERTAIN

    def _failure(self, kind: str, strike: float, times: int, floor: float = 0.0) -> Judgement:
        """A tool that never works keeps its strikes, whatever other tools find out meanwhile."""
        failing = self.window.failing
        strikes = failing[self.name] = failing.pop(self.name, 0.0) + (0.0 if self.window.floor else strike)
        if len(failing) > _MAX_FAILING:
            del failing[next(iter(failing))]
        return Judgement(kind, strike, times, floor=max(floor, strikes), blockable=strike == CERTAIN)

    def _repeat(self, last: Sighting, strike: float, if_pending: float = math.inf) -> Judgement:
        """`if_pending` is the ceiling for a result that says "not yet"."""
        if self._excused(last, self.window.changed_in):
            return NOTHING
        times = last.times + 1
        if self._paused(last):
            return _poll(times)
        if last.turn < self.window.news_in or (times == 2 and self.window.turn - last.turn > _SHORT_CYCLE):
            return Judgement("repeat", SLIGHT, times, ceiling=BELOW_CANCEL)
        if self.output.says == "pending":
            return Judgement("repeat", min(strike, POSSIBLE), times, ceiling=if_pending)
        return Judgement("repeat", strike, times, blockable=strike == CERTAIN)

    def _nearly_same(self, call: int) -> Sighting | None:
        """But for counters; or for the number on a receipt; or for the words that go with a hand-off."""
        args, output, traits = self.args, self.output, self.traits
        last = self._see(_OUTLINE, call, output.outline) if output.outline else None
        if output.form and (self.intent == "write" or (self.intent is None and traits.delegates and args.form)):
            receipt, latest = self._see(_RECEIPT, call, output.form), self._see(_RECEIPT, 0)
            # One more batch or migration has neither a text to hand in twice, nor another call that undoes it.
            if receipt and latest and (args.form or latest.turn > receipt.turn):
                last = receipt
        if traits.hands_off and args.subject:
            last = self._see(_SUBJECT, args.subject, output.masked) or last
        return last

    def _chain(self) -> Judgement | None:
        """The same task again, handed to whatever the last such call started."""
        window, args, output = self.window, self.args, self.output
        if not (args.form and output.ids) or self.intent in ("search", "read"):
            return None
        earlier, window.chain = window.chain, [id for id in output.ids[:4] if id not in args.ids]
        last = self._see(_TASK, args.form, output.form)
        if last and last.turn < window.turn and not set(earlier).isdisjoint(args.ids):
            return Judgement("chain", POSSIBLE, last.times + 1)
        return None

    def _known_answer(self, call: int, known_lines: bool | None) -> Judgement | None:
        """A new call that only tells the agent what it knows. Equal answers about different targets are work."""
        args, output = self.args, self.output
        answer = output.gist or output.masked
        # Many lookups share a few short answers, such as "in stock". That is only a miss if nothing was found.
        plain = known_lines is not None or output.says == "nothing"
        asked = (args.query or args.form) if output.size >= _ACKNOWLEDGEMENT else (args.query and args.form)
        telling = plain or (asked and output.size > _BARE_STATUS)
        worded = self.intent == "read" and args.form and known_lines is not None and not args.target
        searching = worded or (self.intent == "search" and (telling or args.intent))
        if not (searching or args.target):
            return NOTHING if known_lines and self.intent == "read" and not self._see(_CALL, call) else None
        again = self._see(_CALL, call)
        if searching:
            # One question put to many places, or for many numbers, is a sweep.
            sweeping = args.query and self._see(_QUERY, args.query) and not again
            last = self._see(_ANSWER, answer)
            if last and not sweeping:
                return self._miss("same_answer", last, math.inf if telling else BELOW_CANCEL)
            if known_lines and not (sweeping or again):
                return Judgement("same_answer", POSSIBLE)
        if (
            args.target
            and not again
            and (known_lines is not None or (self.intent and (plain or output.size >= _CONTENT)))
        ):
            last = self._see(_TARGET, args.target, answer if known_lines is None else 0)
            if last and known_lines is not False:
                return self._miss("rereading", last)
        return None

    def _miss(self, kind: str, last: Sighting, ceiling: float = math.inf) -> Judgement:
        if self._excused(last, self.window.changed_in):
            return NOTHING
        # A poll asks the same thing each time, so new words after a delay only show a slow model or a slow search.
        waiting = self.window.pace.rested_in >= last.turn if kind == "same_answer" else self._paused(last)
        return _poll(last.times + 1) if waiting else Judgement(kind, POSSIBLE, last.times + 1, ceiling=ceiling)

    def _news(self) -> Judgement:
        intent, self.window.news_from = self.intent, self.tool
        if intent in ("write", "note"):
            return WRITE if intent == "write" else NOTHING
        if intent is None and self.output.size < _ACKNOWLEDGEMENT:
            return WRITE
        # Of a tool without a verb, one that returns much more than it is given only looks.
        looked = self.output.size > 2 * self.args.size + _ACKNOWLEDGEMENT if intent is None else intent != "run"
        return NEWS if looked else CHANGE

    def _identity(self) -> int:
        """A request id is noise to `get_order`, and the target of `get_request` or `approve`."""
        args, output, intent, traits = self.args, self.output, self.intent, self.traits
        looks = intent not in (None, "write", "note", "ask")
        passes_on = traits.hands_off or (intent is None and traits.delegates and args.form)
        if args.aim == "bare":
            listing = len(output.lines) >= 2 * _LISTING and not traits.labelled
            return 0 if (looks or traits.hands_off) and (listing or not args.labels) else args.masked
        # A few words without a figure may be the same answer about many requests.
        answers = (looks and args.aim == "named") or output.ids or output.size >= _ACKNOWLEDGEMENT
        looks_up = answers and (looks or (intent is None and args.aim == "named"))
        labels = 0 if (looks_up or passes_on) and not traits.labelled else args.labels
        narrated = looks or traits.hands_off or (intent is None and traits.runs)
        return args.masked + labels + (0 if narrated else args.remarks)

    def _works_at_times(self) -> bool:
        return self.window.news_from == self.tool and self.window.turn - self.window.news_in <= _LATELY

    def _excused(self, last: Sighting, changed_in: int) -> bool:
        """Its batch has been judged already, or something has been changed or forgotten since."""
        return last.turn >= self.window.turn or last.turn < max(changed_in, self.window.forgot_in)

    def _paused(self, last: Sighting) -> bool:
        window = self.window
        pending = self.output.says == "pending" and self.intent != "write"
        return self.intent == "poll" or window.pace.paused(window.turn, last.turn, last.waited, pending)

    def _see(self, kind: int, first: int, second: int = 0, since: int = 0) -> Sighting | None:
        window = self.window
        key = ((self.tool + kind + first * _MIX) * _MIX + second * _MIX) % _PRIME
        return window.memory.see(key, window.turn, window.pace.waited, since)


def _poll(times: int) -> Judgement:
    return Judgement("poll", WAITING, times, ceiling=ONLY_A_NUDGE)
