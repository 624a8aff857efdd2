"""One run of an agent: what its model has asked for, and what has come of that."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from halfhalt import _hooks
from halfhalt._block import innermost
from halfhalt._execution import Execution
from halfhalt._gate import Wait
from halfhalt._work import ToolCall
from halfhalt.adapters._attachment import Attachment
from halfhalt.adapters._core import report_call

T = TypeVar("T")

_MAX_ASKED = 1024


class Watch:
    """One execution, with the calls that its model has asked for and that have not begun.

    A framework answers some calls by itself: an unknown tool, bad arguments, a hand-off. They are reported from here.
    """

    def __init__(self, attachment: Attachment, **options: Any) -> None:
        self.attachment = attachment
        self.run = attachment.execution(**options)
        self.asked: dict[str, tuple[str, object]] = {}
        self._person = Wait(self.run, [])

    def ask(self, id: str | None, name: str, args: object) -> None:
        if id:
            self.asked[id] = name, args
        if len(self.asked) > _MAX_ASKED:
            self.asked.pop(next(iter(self.asked)), None)

    def call(self, id: str | None, name: str, args: object, fn: object = None) -> ToolCall:
        self.asked.pop(id or "", None)
        self.go_on()
        return self.attachment.tool_call(self.run, name, args, id, fn)

    def answered(self, id: str, result: object, *, error: bool = False, refused: str | None = None) -> None:
        """Start and end a call that the framework has dealt with, unless it was reported as it ran."""
        if asked := self.asked.pop(id, None):
            report_call(self.attachment.tool_call(self.run, *asked, id), result, error=error, refused=refused)

    def wait_for_person(self, *ids: str) -> None:
        """The run cannot go on without its caller, and neither can the calls with these ids."""
        _hooks.run(self._person.begin("person"))
        for id in ids:
            self.answered(id, None, refused="deferred")

    def defer(self, call: ToolCall) -> None:
        self.wait_for_person()
        call._end(refused="deferred")

    def go_on(self) -> None:
        if self._person in self.run._waits:
            _hooks.run(self._person.end())


class Watches(dict[Execution, T]):
    """An adapter's open executions, for its wrappers on the framework's classes to find."""

    @contextlib.contextmanager
    def holding(self, run: Execution, watch: T) -> Iterator[None]:
        self[run] = watch
        try:
            yield
        finally:
            del self[run]

    def here(self) -> T | None:
        """The one that the caller is directly in. What happens inside a step or call is part of that."""
        block = innermost()
        return self.get(block) if isinstance(block, Execution) else None
