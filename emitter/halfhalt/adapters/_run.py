"""One run of an attached agent: what its model has asked for, and what has come of that."""

import json
from collections.abc import Hashable, Iterable
from typing import Any, Self

from halfhalt import Execution, Step, ToolCall, _hooks, current
from halfhalt._host.loops import running_loop
from halfhalt.adapters._approvals import Approvals, hand_back, take_back
from halfhalt.driver import Standby, current_scope

CANCELLED_TEXT = "This call was cancelled."
"""A result for the history, since providers refuse one in which a call has none."""

_MAX_ASKED = 1024


class AgentRun(Execution):
    """An execution that tracks calls. An adapter keeps its own state in a subclass, and finds it with `here`.

    A framework answers some calls by itself: an unknown tool, bad arguments, a hand-off. They are reported from here.
    """

    attachment: Any
    """The `Attachment` that made it."""
    resume_key: Hashable = None
    """Set it before the run is handed back for an approval: what its resume will pass as `resumes`."""
    requesting: Step | None = None
    """For a framework that makes a step's request outside that step: the step, while the framework has control."""

    def __init__(self, agent: str, **options: Any) -> None:
        if options.get("parent") is None:  # now, since a stream may be read elsewhere
            options["parent"] = current() or {}
        super().__init__(agent, **options)
        self.asked: dict[str, tuple[str, object]] = {}
        """By id, the name and arguments of each call that the model has asked for and that has not begun."""
        self.results: dict[str, Any] = {}
        """By id, the results since the model's last reply, which a framework may drop when it is cancelled."""
        self._origin: object = type(self), self.agent, self.client, getattr(options["parent"], "id", None)
        self._approvals, self._awaited, self._standbys = Approvals(), set[str](), list[Standby]()
        self._handed_back = self._resumed = False

    @classmethod
    def here(cls) -> Self | None:
        """The run that the caller is directly in. What happens inside a step or call is part of that."""
        scope = current_scope()
        return scope if isinstance(scope, cls) and not scope.ended else None

    def expect(self, id: str | None, name: str, args: object) -> None:
        """The model has asked for a call."""
        if id:
            self.asked[id] = name, args
        if len(self.asked) > _MAX_ASKED:
            self.asked.pop(next(iter(self.asked)), None)

    def claim(self, id: str | None, name: str, args: object, fn: object = None) -> ToolCall:
        """A call that is about to run. `fn` is the user's function, which may have `@halfhalt.tool`."""
        self.asked.pop(id or "", None)
        if id in self._awaited:
            self.go_on()
        call: ToolCall = self.attachment.tool_call(self, name, args, id, fn)
        return call

    def answered(self, id: str, result: object, *, error: bool = False, refused: str | None = None) -> None:
        """Report a call that the framework has dealt with, unless it was claimed."""
        if asked := self.asked.pop(id, None):
            self.attachment.tool_call(self, *asked, id).report(result, error=error, refused=refused)

    def wait_for_person(self, *ids: str, text: object = None, work: Iterable[Step | ToolCall] = ()) -> None:
        """The run cannot go on without an approval, and neither can the calls with these ids, or the open `work`."""
        self._standbys.append(standby := self.waiting(text, work=work))
        self._awaited.update(ids)
        self._approvals.ask()

        def report() -> None:
            standby.begin()
            for id in ids:
                self.answered(id, None, refused="deferred")

        if not self._approvals.hold(report):
            report()

    def defer(self, call: ToolCall) -> None:
        """A call that has begun asks for an approval."""
        self.wait_for_person(call.id)
        call.end(refused="interrupted" if self._approvals.automatic else "deferred")  # the latter says "to a person"

    def go_on(self) -> None:
        """Whatever approval was awaited has been given or refused."""
        self._approvals.answer()
        self._awaited.clear()
        while self._standbys:
            self._standbys.pop().end()

    def take_over(self, key: Hashable) -> Self:
        """This new run, or the one that it resumes, if that has been kept open."""
        self._approvals.automatic, found = take_back((key, self._origin))
        earlier: Self | None = found
        if earlier is None or earlier.ended:
            return self
        earlier._handed_back, earlier._resumed, earlier.resume_key = False, True, None
        earlier.go_on()
        return earlier

    def _prepare(self) -> None:
        if not self._resumed:
            super()._prepare()

    def _open(self) -> _hooks.Due | None:
        self._state.loop = running_loop()
        return None if self._resumed else super()._open()

    def _close(self, error: BaseException | None, refused: str | None) -> _hooks.Due | None:
        if self._handed_back or self.ended:
            return None
        if self.resume_key is not None and self._approvals.fresh and not (error or refused or self.cancelled):
            hand_back((self.resume_key, self._origin), self._approvals, self)
            self._handed_back = self._approvals.hold(lambda: _hooks.run(self._state.close(None)))
            if self._handed_back:
                return None
        self._approvals.release()
        return super()._close(error, refused)


def read_args(args: object) -> object:
    """Arguments as a value, so that the spacing and key order of a model's JSON do not make a call look new."""
    try:
        return json.loads(args or "{}") if type(args) is str else args
    except (ValueError, RecursionError):
        return args


def as_printed(result: object) -> object:
    """For a framework that gives its model the `str` of a result: that, if it leaves out some of an object's fields."""
    if fields := getattr(result, "__dict__", None):
        text = str(result)
        return result if all(f"{name}=" in text for name in fields) else text
    return result


def field(owner: object, name: str) -> Any:
    """For what a framework gives now as an object and now as a dict."""
    return owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)


def nudge_text(step: Step) -> str:
    """The message to put last in the model's request; empty if there is none."""
    return "\n\n".join(step.nudges)
