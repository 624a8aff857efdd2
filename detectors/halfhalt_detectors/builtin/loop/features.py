"""Says in plain terms what a finished call or a reply was like, and adds it to the window's memory.

Nothing is judged here. Facts hold whatever the tools are called; guesses come from names and keywords.
"""

from functools import lru_cache

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from halfhalt_detectors.builtin.loop.memory import Sighting
from halfhalt_detectors.builtin.loop.pace import expects_change
from halfhalt_detectors.builtin.loop.window import LoopWindow
from halfhalt_detectors.runs.state import OpenCall
from halfhalt_protocol.content.faults import HOPELESS
from halfhalt_protocol.content.intent import intent_of_name
from halfhalt_protocol.events import Fingerprint, StepCompleted, ToolCompleted, ToolFailed

MODEL = OpenCall(tool_name="", tool_call_id="", args=Fingerprint(), dependency="", turn=0)
"""Stands for the model in a step that failed or called nothing."""

# In bytes.
LABEL = 24  # a reply as short as this may rightly be the answer to many prompts
ACKNOWLEDGEMENT = 40
SENTENCE = 80
PARAGRAPH = 200
_LISTING = 3  # lines

_CALL, _OUTCOME, _NEAR, _CAUSE, _WORDING, _QUERY, _ANSWER, _WATCH, _FORM, _SHAPE, _WORDS, _LABELLED = range(12)
_MIX, _PRIME = 0x9E3779B97F4A7C15, (1 << 61) - 1


class Features(Struct, kw_only=True, gc=False):
    # Facts.
    called: bool = True
    """False for a reply with no call, and for a model call that failed."""
    failed: bool = False
    flagged: bool = False
    """The tool said that it failed, and not only its text."""
    refused: bool = False
    size: int = 0
    """Of the outcome."""
    times: int = 1
    """How often the closest thing that it repeats has been seen, this time included."""
    known: bool = False
    """The same call has had the same outcome before."""
    repeat: bool = False
    """And nothing unseen has come since."""
    changed: bool = False
    """Something may have been changed, or the model made to forget, since what it repeats."""
    waited: bool = False
    """The agent has waited since what it repeats."""
    slow: bool = False
    """A call since then has taken long to fail."""
    watched: bool = False
    """This call's result has been seen to change by itself."""
    regular: bool = False
    """A known outcome has come round after as many steps as the one before it did."""
    lines: int = 0
    """Of a listing; or the words of a short reply."""
    new_lines: int = 0
    known_answer: bool = False
    """The tool has said this before, but for what it quotes of the arguments."""
    known_form: bool = False
    """And but for its numbers and ids."""
    renumbered: bool = False
    """Call and result have been seen before, but for their numbers and ids."""
    chained: bool = False
    """It uses a number or an id that the result before handed out."""
    known_words: bool = False
    """Its arguments have a sentence, and each of their words has been used before."""
    args_size: int = 0
    said_before: bool = False
    """The model's reply is word for word an earlier one."""
    recited: int = 0
    """The size of the model's reply, if it is long and was written before, but for its numbers."""
    repeating: bool = False
    """The reply fell into repeating itself."""

    # Guesses.
    intent: str | None = None
    near: bool = False
    """It is `known`, but for arguments that look incidental, such as a timeout or an explanation."""
    metered: bool = False
    """Or for numbers in the result that look like counters."""
    relabelled: bool = False
    """It is `known`, but for what looks like a request id."""
    same_cause: bool = False
    """The error has been met before."""
    same_call: bool = False
    """The call has been made before."""
    expects: bool = False
    """The outcome says "not yet", or is an error that can pass."""
    hopeless: bool = False
    """It is an error that no waiting mends."""
    empty: bool = False
    """The outcome says that nothing was found."""
    sweeping: bool = False
    """It puts an earlier question to another place, or for another number."""
    windowed: bool = False
    """Its arguments choose a window, such as a range of lines."""

    @property
    def terse(self) -> bool:
        """The outcome is as short as an acknowledgement, which many different calls may rightly get."""
        return self.size < ACKNOWLEDGEMENT


def mix(key: int, part: int) -> int:
    return (key * _MIX + part) % _PRIME


@lru_cache(maxsize=1024)
def name_key(name: str) -> int:
    return xxh3_64_intdigest(name.encode("utf-8", "replace"))


def intent_of(call: OpenCall) -> str | None:
    """What the author says counts most, then the command, then the tool's name."""
    if call.kind in ("poll", "write"):
        return call.kind
    intent = intent_of_name(call.tool_name)
    if call.args.intent and (call.args.intent != "run" or not intent):
        intent = call.args.intent
    if call.args.query and intent in (None, "read"):
        intent = "search"
    return "read" if call.kind == "read" and intent != "search" else intent


def note_reply(window: LoopWindow, event: StepCompleted, reply: Fingerprint, turn: int) -> None:
    """Take in the model's words, which are evidence for whatever the step goes on to do."""
    window.pace.think(event.duration)
    # A conversation only grows. A smaller prompt is another question, which may rightly get the same answer.
    tokens = event.input_tokens or window.prompt_tokens  # a step that counted none says nothing of its prompt
    if tokens < window.prompt_tokens:
        window.unseen_in = turn
    if window.pace.held_up and tokens >= 2 * window.prompt_tokens:
        tokens = 0  # the harness has asked the model again within the step, so this is the sum of several prompts
    window.reply, window.prompt_tokens, window.said_before = reply, tokens, False
    if reply.size > LABEL:
        window.said_before = bool(window.memory.see(mix(_WORDS, reply.exact), turn, 0))
        if reply.size >= SENTENCE and window.memory.see(mix(_FORM, reply.outline or reply.exact), turn, 0):
            window.recited = turn, reply.size


def count_copies(window: LoopWindow, call: OpenCall) -> int:
    """How many of this very call have begun in a row in its step, with no pause between them."""
    turn, key, count = window.copies
    own = mix(name_key(call.tool_name), call.args.exact)
    idle = (call.started or 0.0) - (window.pace.busy_until or 0.0) if window.turn == turn else 0.0
    again = (turn, key) == (call.turn, own) and not call.args.partial and idle < 1
    window.copies = call.turn, own, count + 1 if again else 1
    return window.copies[2]


def features_of(
    window: LoopWindow, call: OpenCall, output: Fingerprint, end: ToolCompleted | ToolFailed | None = None
) -> Features:
    """Of a call that has ended. With `MODEL` and no `end`, of a reply or an error in a step that called nothing."""
    reply = window.reply
    # To write a script and to run it are often two steps, so these two go by the step before as well.
    recited = window.recited[1] * (window.recited[0] >= window.turn - 1)
    args_size, window.args_size = max(call.args.size, window.args_size), call.args.size
    found = Features(
        called=end is not None,
        failed=type(end) is ToolFailed or (bool(output.fault) and output is not reply),
        flagged=type(end) is not ToolCompleted,
        refused=type(end) is ToolFailed and bool(end.refused),
        size=output.size,
        args_size=args_size,
        said_before=window.said_before,
        recited=recited,
        repeating=output.repeating,
        intent=intent_of(call),
        expects=expects_change(output),
        hopeless=output.fault in HOPELESS and not (output.fault == "permanent" and output.says == "nothing"),
        empty=output.says == "nothing",
        windowed=bool(call.args.target),
    )
    look = _Look(window, call, output, found)
    if end:
        wordy = bool(reply and reply.size >= SENTENCE)
        nothing_yet = found.empty and output.size > 0 and found.intent != "search" and not wordy
        window.pace.note_gap(call.started, end.mono, found.expects, wordy, nothing_yet)
        look.slept = window.pace.note_call(call, end, output, found.intent)
    closest = look.same()
    if not found.same_call:
        window.pace.learn()
    alike = look.same_cause() if found.failed else look.alike()
    closest = closest or alike
    if closest:
        found.times = closest.times + 1
        found.changed = closest.turn < window.changed_in
        found.waited = window.pace.paused(window.turn, closest.turn, closest.waited)
        found.slow = window.pace.toiled_in >= closest.turn > 0
    return found


class _Look:
    """Compares one call with what the window remembers. Each method returns the sighting that it found closest."""

    slept = False

    def __init__(self, window: LoopWindow, call: OpenCall, output: Fingerprint, found: Features) -> None:
        self.window, self.args, self.output, self.found = window, call.args, output, found
        self.tool = name_key(call.tool_name)

    def same(self) -> Sighting | None:
        window, found = self.window, self.found
        # How long it was told to sleep is no part of what it asks.
        asked = self.args.outline if self.slept and self.args.outline else self.args.exact
        called = self._see(_CALL, asked)
        last = self._see(_OUTCOME, asked, self.output.masked)
        found.same_call, found.known = called is not None, last is not None
        found.repeat = last is not None and last.turn >= window.unseen_in
        if last:
            distance, before = window.turn - last.turn, window.period
            window.period, found.regular = distance, distance == before
            found.watched = bool(window.memory.peek(self._key(_WATCH, asked)))
        elif not found.failed:
            if called and found.called and called.turn >= window.acted_in:
                self._see(_WATCH, asked)
            window.unseen_in = window.turn
            window.acted_in = window.acted_in if called else window.turn
        return last

    def same_cause(self) -> Sighting | None:
        window, output, found = self.window, self.output, self.found
        cause = output.gist or output.masked
        # Errors that have words can be told again from tool to tool.
        by_cause = window.memory.see(
            cause if output.size else self._key(_CAUSE, cause), window.turn, window.pace.waited
        )
        by_wording = self._see(_WORDING, output.outline or output.masked)
        last = by_cause or by_wording
        found.same_cause = last is not None
        found.sweeping = bool(self.args.query and self._see(_QUERY, self.args.query)) and not found.same_call
        if last is None and not found.refused:
            window.unseen_in = window.turn
        return last

    def alike(self) -> Sighting | None:
        window, args, output, found = self.window, self.args, self.output, self.found
        asked = args.masked + args.labels + args.remarks
        near = self._see(_NEAR, asked, output.masked)
        metered = self._see(_NEAR, asked, output.outline) if output.outline and not found.expects else None
        answer = self._see(_ANSWER, output.gist or output.masked) if found.called else None
        form = self._see(_FORM, output.form) if output.form else None
        shape = self._see(_SHAPE, args.outline or args.exact, output.form) if output.form else None
        labelled = self._see(_LABELLED, args.masked, output.masked) if args.labels else None
        found.near, found.known_answer, found.known_form = bool(near), bool(answer), bool(form)
        found.metered, found.renumbered, found.relabelled = bool(metered), bool(shape), bool(labelled)
        if len(output.lines) >= 2 * _LISTING:
            found.lines, found.new_lines = len(output.lines) // 2, window.memory.count_new(output.lines)
        found.known_words = len(args.lines) >= 2 * _LISTING and not window.memory.count_new(args.lines)
        found.sweeping = bool(args.query and self._see(_QUERY, args.query)) and not found.same_call
        found.chained = bool(window.ids and args.ids) and not set(window.ids).isdisjoint(args.ids)
        window.ids = [id for id in output.ids if id not in args.ids] if output.ids else []
        return near or metered or labelled or shape or answer or form

    def _key(self, kind: int, first: int, second: int = 0) -> int:
        return (self.tool + kind + first * _MIX + second) * _MIX % _PRIME

    def _see(self, kind: int, first: int, second: int = 0) -> Sighting | None:
        window = self.window
        return window.memory.see(self._key(kind, first, second), window.turn, window.pace.waited)
