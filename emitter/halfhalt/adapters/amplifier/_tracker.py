"""Amplifier reports starts and ends as separate events, so its steps and calls cannot be `with` blocks."""

from typing import Any

from halfhalt._work import Step, ToolCall, Work
from halfhalt.adapters._attachment import Attachment
from halfhalt.adapters._core import guard


class Tracker:
    """One execution, and what is open in it.

    A `begin` passes the gate, and sends the end too if it raises: `Cancelled`, or a `Refused`. Only the first end of
    anything counts, and an end without a start is ignored.
    """

    def __init__(self, attachment: Attachment, **options: Any) -> None:
        self.attachment = attachment
        self.run = attachment.execution(**options)
        self.step: Step | None = None
        self.calls: dict[str, ToolCall] = {}

    async def begin(self) -> None:
        await self.run._abegin()

    async def begin_step(self, model: str | None = None) -> Step:
        await self.end_step()
        step = self.step = self.run.step(model)
        await _pass_gate(step)
        return step

    async def end_step(self, error: BaseException | None = None) -> None:
        step, self.step = self.step, None
        if step:
            await step._aend(error)

    async def begin_call(self, name: str, args: object, id: str | None, fn: object = None) -> ToolCall:
        call = self.attachment.tool_call(self.run, name, args, id, fn)
        await _pass_gate(call)
        self.calls[call.id] = call
        return call

    async def end_call(self, id: str, result: object = None, *, error: BaseException | bool = False) -> None:
        """`error` is what the tool raised, or True if `result` is a failure that it reported."""
        if call := self.calls.pop(id, None):
            with guard("recording a tool's result"):
                call.record(result, error=error is not False)
            await call._aend(error if isinstance(error, BaseException) else None)

    async def end(self, error: BaseException | None = None, *, cancelled: bool = False) -> BaseException | None:
        """End the run and whatever is open in it. Returns what its caller should get raised, given `error`.

        `cancelled` says that the framework's own cancel stopped it.
        """
        outcome = self.run._outcome(error, False)
        self.step, self.calls = None, {}
        await self.run._aend(error, "cancelled" if cancelled else None)
        return outcome


async def _pass_gate(work: Work) -> None:
    try:
        await work._abegin()
        await work._agate()
    except BaseException as error:
        await work._aend(error)
        raise
