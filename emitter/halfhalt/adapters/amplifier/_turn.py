"""One prompt: what Amplifier's events say about it, whichever of them its orchestrator sends."""

import asyncio
import contextlib
from contextvars import ContextVar
from typing import Any

from halfhalt._errors import Cancelled, Refused
from halfhalt._gate import Wait
from halfhalt._hooks import arun
from halfhalt._process import process
from halfhalt._work import ToolCall
from halfhalt.adapters._attachment import Attachment
from halfhalt.adapters._core import field, guard, nudge_text, refusal_text
from halfhalt.adapters.amplifier._tracker import Tracker

Payload = dict[str, Any]

current_turn: ContextVar["Turn | None"] = ContextVar("halfhalt_amplifier_turn", default=None)


class Turn(Tracker):
    """The handlers return the fields of a `HookResult`, or None to carry on."""

    def __init__(self, attachment: Attachment, coordinator: Any, **options: Any) -> None:
        super().__init__(attachment, **options)
        self.coordinator = coordinator
        self.task = asyncio.current_task()
        """The orchestrator's."""
        self.begun = False
        self.status: str | None = None
        """As the orchestrator reports it."""
        self.refusal: Refused | None = None
        """What ended the run at a step's gate."""
        self.provider_error: BaseException | None = None
        self.asked: list[Any] = []
        """The model's tool calls that have not been announced."""
        self.unclaimed: list[ToolCall] = []
        """Open calls that no watched tool has taken up."""
        self.watched_tools: set[str] = set()
        self.set_token = False
        self._approvals: list[Wait] = []

    async def begin(self) -> None:
        """At the first sign of work. A prompt that a hook denies gives none."""
        if not self.begun:
            self.begun = True
            self.run._on_stop(self._cancel_loop)
            await super().begin()

    def _cancel_loop(self) -> None:
        token = self.coordinator.cancellation
        with process.lock:  # this is another thread, and a token set after the end would never be reset
            if not token.is_cancelled and not self.run._ended:
                self.set_token = True
                token.request_graceful()

    async def before_model(self, data: Payload) -> Payload | None:
        await self.settle()
        self.provider_error = None
        try:
            step = await self.begin_step(data.get("model") or data.get("provider"))
        except Cancelled as cancel:
            return {"action": "deny", "reason": cancel.reason}
        except Refused as refusal:
            self.refusal = refusal
            return {"action": "deny", "reason": refusal_text(refusal)}
        if not step.nudges:
            return None
        nudge = {"context_injection": nudge_text(step), "context_injection_role": "user", "ephemeral": True}
        return {"action": "inject_context", **nudge}

    def read_reply(self, response: Any) -> None:
        with guard("reading an Amplifier reply"):
            self.provider_error, self.asked = None, list(field(response, "tool_calls") or ())
            content = field(response, "content") or ""
            if not isinstance(content, str):
                content = "\n\n".join(field(block, "text") for block in content if field(block, "type") == "text")
            if self.step:
                self.step.record(content)
            self._count(field(response, "usage"))

    def _count(self, usage: Any) -> None:
        if self.step and usage:
            self.step.record(
                input_tokens=field(usage, "input_tokens"),
                output_tokens=field(usage, "output_tokens"),
                cost=field(usage, "cost_usd"),
            )

    async def after_model(self, data: Payload) -> None:
        with guard("reading Amplifier's usage"):
            self._count(data.get("usage"))
        await self.end_step()

    async def model_failed(self, data: Payload) -> None:
        await self.end_step(self.provider_error or _reported(data))

    async def model_streams(self, data: Payload) -> None:
        if self.step:
            with contextlib.suppress(Cancelled):
                self.step.chunk()

    async def model_retried(self, data: Payload) -> None:
        error = _reported({**data, "error": {"type": data.get("error_type"), "msg": data.get("error_message")}})
        hooks, gate = self.run._retry(self.step, error, None, None, "amplifier", data.get("delay"))
        with contextlib.suppress(Cancelled, Refused):  # a hook cannot stop the provider's retry, only hold it
            await arun(hooks)
            await gate.await_()

    async def before_tool(self, data: Payload) -> Payload | None:
        name, args = data["tool_name"], data.get("tool_input")
        try:
            self.unclaimed.append(await self.begin_call(name, args, self._id_of(name, args, data.get("tool_call_id"))))
        except Cancelled as cancel:
            return {"action": "deny", "reason": cancel.reason}
        except Refused as refusal:
            return {"action": "deny", "reason": refusal_text(refusal)}
        return None

    def _id_of(self, name: str, args: object, id: str | None) -> str | None:
        """Some orchestrators leave the id out, and then the model's reply has it."""
        named = [call for call in self.asked if (field(call, "id") == id if id else field(call, "name") == name)]
        if not named:
            return id
        call = next((call for call in named if field(call, "arguments") == args), named[0])
        self.asked.remove(call)
        return id or field(call, "id")

    def claim(self, name: str, args: object, id: str | None = None) -> ToolCall | None:
        named = [call for call in self.unclaimed if (call.id == id if id else call.name == name)]
        if not named:
            return None
        call = next((call for call in named if call._args == args), named[0])
        self.unclaimed.remove(call)
        return call

    async def after_tool(self, data: Payload) -> None:
        """A watched tool ends its own call. This is for the others, and for unknown ones."""
        name, id = data["tool_name"], data.get("tool_call_id")
        if (id or name not in self.watched_tools) and (call := self.claim(name, data.get("tool_input"), id)):
            if "error" in data:
                await self.end_call(call.id, error=_reported(data))
            else:
                await self.end_with(call, data.get("result"))

    async def end_with(self, call: ToolCall, result: Any) -> None:
        """`result` is a `ToolResult`, its dict, or its text."""
        failed = False
        with guard("reading an Amplifier tool's result"):
            if (success := field(result, "success")) is not None:
                failed, output = not success, field(result, "output")
                result = (field(result, "error") or field(result, "content")) if output is None else output
        await self.end_call(call.id, result, error=failed)

    async def settle(self) -> None:
        """Before the next step or the end. A call that another hook has denied gets no event from Amplifier."""
        await self.end_step(self.provider_error)
        asked, unclaimed, self.asked, self.unclaimed = self.asked, self.unclaimed, [], []
        for wanted in asked:
            name, args, id = (field(wanted, part) for part in ("name", "arguments", "id"))
            call = self.attachment.tool_call(self.run, name, args, id)
            with contextlib.suppress(Refused):
                await call._abegin()
            unclaimed.append(self.calls.setdefault(call.id, call))
        for call in unclaimed:
            await self.end_call(call.id, "The call was not run: a hook or a person denied it.", error=True)

    async def approval_asked(self, data: Payload) -> None:
        self._approvals.append(Wait(self.run, [*self.unclaimed, *filter(None, [self.step])]))
        await arun(self._approvals[-1].begin("person", data.get("tool_name")))

    async def approval_answered(self, data: Payload) -> None:
        if self._approvals:
            await arun(self._approvals.pop(0).end())

    async def loop_ended(self, data: Payload) -> None:
        self.status = data.get("status") or self.status


def _reported(data: Payload) -> Exception:
    """Stands for an exception of which an event gives only the name and text."""
    error = data.get("error")
    kind, text = field(error, "type") or "Error", field(error, "msg") or field(error, "message") or error
    made: Exception = type(str(kind), (Exception,), {"status_code": data.get("status_code")})(text)
    return made
