"""A run's last step: from the `wrap_up` command to the final answer, or to the cancel of a run that goes on."""

from collections.abc import Iterator

from halfhalt._answers import Stop
from halfhalt._state.nudges import Nudges
from halfhalt_protocol.commands import Command

_TEXT = "This run has to end now, and no more tools will run. Say what you have done, and what is left to do."
_MAX_FAILURES = 3
_MAX_REFUSALS, _MAX_ALIKE = 20, 2
"""In all, and of one call. Where no steps are reported, only more than a usual batch has shows that a run goes on."""


class WrapUp:
    """What one execution has made of a wrap-up. That of a descendant has its parent's as `outer`."""

    def __init__(self, command: Command, nudges: Nudges, outer: "WrapUp | None" = None) -> None:
        self.command, self._nudges, self.outer = command, nudges, outer
        self.text = command.text or _TEXT
        self.stop = stop_of(command)
        """The cancel, should it come to that."""
        self.from_step = None if outer else command.step
        """Set while it is not yet in force."""
        self.obeyed = self.told = self.answered = False
        self.failures = 0
        self._refused: list[object] = []

    @property
    def in_force(self) -> bool:
        return self.from_step is None

    @property
    def is_spent(self) -> bool:
        """Whether the run has had its chance to end by itself."""
        return self.answered or self.failures >= _MAX_FAILURES

    def may_refuse(self, call: object) -> bool:
        """For a run with no steps: note one more refusal, unless it has had enough of them."""
        if len(self._refused) >= _MAX_REFUSALS or self._refused.count(call) >= _MAX_ALIKE:
            return False
        self._refused.append(call)
        return True

    def obey(self) -> None:
        """A call was refused, or a step is final."""
        for wrap_up in self._outwards():
            wrap_up.obeyed = True

    def confirm(self) -> None:
        """The model has had the text."""
        self.told = True
        self.obey()
        for wrap_up in self._outwards():
            wrap_up._nudges.confirm("applied", [self.text])

    def _outwards(self) -> Iterator["WrapUp"]:
        wrap_up: WrapUp | None = self
        while wrap_up:
            yield wrap_up
            wrap_up = wrap_up.outer


def stop_of(command: Command) -> Stop:
    kind, _, detector = command.issuer.partition(":")
    cause = detector if kind == "detector" and detector else "agent" if command.issuer == "agent" else "operator"
    return Stop(command.id, command.reason or f"cancelled by {command.issuer or 'command'}", cause)
