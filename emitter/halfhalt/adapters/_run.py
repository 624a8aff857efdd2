"""One run of an attached agent: what its model has asked for, and what has come of that."""

import json
from typing import Any, Self

from halfhalt import Execution, Step, ToolCall, current
from halfhalt.driver import current_scope

CANCELLED_TEXT = "This call was cancelled."
"""A result for the history, since providers refuse one in which a call has none."""

_MAX_ASKED = 1024


class AgentRun(Execution):
    """An execution that tracks calls. An adapter keeps its own state in a subclass, and finds it with `here`.

    A framework answers some calls by itself: an unknown tool, bad arguments, a hand-off. They are reported from here.
    """

    attachment: Any
    """The `Attachment` that made it."""

    def __init__(self, agent: str, **options: Any) -> None:
        if options.get("parent") is None:  # now, since a stream may be read elsewhere
            options["parent"] = current() or {}
        super().__init__(agent, **options)
        self.asked: dict[str, tuple[str, object]] = {}
        """By id, the name and arguments of each call that the model has asked for and that has not begun."""
        self._person = self.waiting(work=())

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
        self.go_on()
        call: ToolCall = self.attachment.tool_call(self, name, args, id, fn)
        return call

    def answered(self, id: str, result: object, *, error: bool = False, refused: str | None = None) -> None:
        """Report a call that the framework has dealt with, unless it was claimed."""
        if asked := self.asked.pop(id, None):
            self.attachment.tool_call(self, *asked, id).report(result, error=error, refused=refused)

    def wait_for_person(self, *ids: str) -> None:
        """The run cannot go on without its caller, and neither can the calls with these ids."""
        self._person.begin()
        for id in ids:
            self.answered(id, None, refused="deferred")

    def defer(self, call: ToolCall) -> None:
        self.wait_for_person()
        call.end(refused="deferred")

    def go_on(self) -> None:
        self._person.end()


def read_args(args: object) -> object:
    """Arguments as a value, so that the spacing and key order of a model's JSON do not make a call look new."""
    try:
        return json.loads(args or "{}") if type(args) is str else args
    except (ValueError, RecursionError):
        return args


def field(owner: object, name: str) -> Any:
    """For what a framework gives now as an object and now as a dict."""
    return owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)


def nudge_text(step: Step) -> str:
    """The message to put last in the model's request; empty if there is none."""
    return "\n\n".join(step.nudges)
