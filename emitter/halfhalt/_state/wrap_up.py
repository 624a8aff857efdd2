"""A run's last step: from the `wrap_up` command to the final answer, or to the cancel of a run that goes on."""

from halfhalt._answers import Stop
from halfhalt._state.nudges import Nudges
from halfhalt_protocol.commands import Command

_TEXT = "This run has to end now, and no more tools will run. Say what you have done, and what is left to do."
_MAX_FAILURES = 3
_MAX_REFUSALS = 20
"""A run with no steps cannot show that it goes on in any other way. This is more than the calls of a usual batch."""


class WrapUp:
    """What one execution has made of a wrap-up. The execution that the command names shares it with its descendants."""

    def __init__(self, command: Command, nudges: Nudges, outer: "WrapUp | None" = None) -> None:
        self.command, self._nudges, self._outer = command, nudges, outer
        self.text = command.text or _TEXT
        self.stop = stop_of(command)
        """The cancel, should it come to that."""
        self.from_step = None if outer else command.step
        """Set while it is not yet in force."""
        self.obeyed = self.answered = False
        self.failures = self.refusals = 0

    @property
    def is_spent(self) -> bool:
        """Whether the run has had its chance to end by itself."""
        return self.answered or self.failures >= _MAX_FAILURES or self.refusals >= _MAX_REFUSALS

    def obey(self) -> None:
        """A call was refused, or a step is final."""
        wrap_up: WrapUp | None = self
        while wrap_up and not wrap_up.obeyed:
            wrap_up.obeyed, wrap_up = True, wrap_up._outer

    def confirm(self) -> None:
        """The model has had the text."""
        wrap_up: WrapUp | None = self
        while wrap_up:
            wrap_up._nudges.confirm("applied", [self.text])
            wrap_up = wrap_up._outer


def stop_of(command: Command) -> Stop:
    kind, _, detector = command.issuer.partition(":")
    cause = detector if kind == "detector" and detector else "agent" if kind == "agent" else "operator"
    return Stop(command.id, command.reason or f"cancelled by {command.issuer or 'command'}", cause)
