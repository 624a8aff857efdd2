"""One prompt: what Amplifier's events say about it, whichever of them its orchestrator sends."""

import asyncio
import contextlib
import threading
from typing import Any

from halfhalt import Cancelled, ReplyInterrupted, Step, ToolCall
from halfhalt.adapters import AgentRun, AgentStep, Tokens, as_printed, field, nudge_text
from halfhalt.driver import Refused, current_scope, refusal_text, swallowing

Payload = dict[str, Any]


class ProviderStep(AgentStep):
    leaves_tools_to_client = True  # older providers pass over a request's `tool_choice`
    served_by: str | None = None
    """The model. Amplifier's own event names only the provider."""


class PromptRun(AgentRun):
    """Amplifier reports starts and ends as separate events. Handlers return the fields of a `HookResult`, or None."""

    coordinator: Any

    def __init__(self, agent: str, **options: Any) -> None:
        super().__init__(agent, **options)
        self.task = asyncio.current_task()
        """The orchestrator's."""
        self.begun = False
        self.status: str | None = None
        """As the orchestrator reports it."""
        self.refusal: Refused | None = None
        """What ended the run at a step's gate."""
        self.provider_error: BaseException | None = None
        self.open_step: ProviderStep | None = None
        self.announced: list[ToolCall] = []
        """Open calls that no watched tool has taken up."""
        self.watched_tools: set[str] = set()
        self._set_token, self._token_lock = False, threading.Lock()
        self._open_approvals = 0

    async def start(self) -> None:
        """At the first sign of work. A prompt that a hook denies gives none."""
        if not self.begun:
            self.begun = True
            await self.abegin(ask=False)
            self.on_cancel(self._cancel_loop)

    def _cancel_loop(self) -> None:
        token = self.coordinator.cancellation
        with self._token_lock:  # this is another thread, and a token set after the end would never be reset
            if not token.is_cancelled and not self.ended:
                self._set_token = True
                token.request_graceful()

    def reset_token(self) -> None:
        """After the end, or the session's next prompt would be cancelled too."""
        with self._token_lock:
            if self._set_token:
                self.coordinator.cancellation.reset()

    async def end_step(self, error: BaseException | None = None) -> None:
        step, self.open_step = self.open_step, None
        if step:
            await step.aend(error)

    async def before_model(self, data: Payload) -> Payload | None:
        await self.settle()
        self.provider_error = None
        step = self.open_step = ProviderStep(self, data.get("model") or data.get("provider"))
        if stopped := await _pass_gate(step):
            self.refusal = stopped if isinstance(stopped, Refused) else None
            return {"action": "deny", "reason": refusal_text(stopped)}
        if not step.nudges:
            return None
        nudge = {"context_injection": nudge_text(step), "context_injection_role": "user", "ephemeral": True}
        return {"action": "inject_context", **nudge}

    def read_reply(self, response: Any) -> None:
        with swallowing("reading an Amplifier reply"):
            self.provider_error, self.asked = None, {}
            for call in field(response, "tool_calls") or ():
                self.expect(*(field(call, part) for part in ("id", "name", "arguments")))
            content = field(response, "content") or ""
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            if step := self.open_step:
                texts, usage = (
                    [field(b, "text") for b in blocks if field(b, "type") == "text"],
                    field(response, "usage"),
                )
                step.read(texts, _tokens_of(usage))
                step.record(model=step.served_by, cost=field(usage, "cost_usd"))

    async def ask_again(self, cut: ProviderStep, error: ReplyInterrupted) -> ProviderStep:
        """The orchestrator sees one request, whose second attempt is a step of its own."""
        await cut.exchange.aclose()
        if not cut.may_ask_again:
            raise error
        await self.end_step(error)
        step = self.open_step = ProviderStep(self, cut.model, cuts=cut.cuts + 1)
        if stopped := await _pass_gate(step):
            raise stopped
        return step

    async def model_named(self, data: Payload) -> None:
        if isinstance(step := current_scope(), ProviderStep):
            step.served_by = data.get("model") or step.served_by

    async def after_model(self, data: Payload) -> None:
        with swallowing("reading Amplifier's usage"):
            if (step := self.open_step) and (usage := data.get("usage")):
                step.record(**_tokens_of(usage), cost=field(usage, "cost_usd"))
        await self.end_step()

    async def model_failed(self, data: Payload) -> None:
        await self.end_step(self.provider_error or _reported(data))

    async def model_streams(self, data: Payload) -> None:
        if self.open_step:
            with contextlib.suppress(Cancelled):
                self.open_step.chunk()

    async def provider_streams(self, data: Payload) -> None:
        """From inside `complete`, which a cut breaks into."""
        if isinstance(step := current_scope(), ProviderStep):
            with contextlib.suppress(Cancelled, ReplyInterrupted):
                await step.achunk(data.get("text") if data.get("block_type") in (None, "text", "thinking") else None)

    async def model_retried(self, data: Payload) -> None:
        error = _reported({**data, "error": {"type": data.get("error_type"), "msg": data.get("error_message")}})
        # A hook cannot stop the provider's retry, only hold it.
        with (self.open_step or self).inside(stoppable=False), contextlib.suppress(Cancelled, Refused):
            await self.aretry(error, layer="amplifier", delay=data.get("delay"))

    async def before_tool(self, data: Payload) -> Payload | None:
        name, args = data["tool_name"], data.get("tool_input")
        # Some orchestrators leave the id out, and then the model's reply has it.
        named = [id for id, asked in self.asked.items() if asked[0] == name]
        id = data.get("tool_call_id") or next(
            (id for id in named if self.asked[id][1] == args), next(iter(named), None)
        )
        call = self.claim(id, name, args)
        if stopped := await _pass_gate(call):
            return {"action": "deny", "reason": refusal_text(stopped)}
        self.announced.append(call)
        return None

    def take_up(self, name: str, args: object, id: str | None = None) -> ToolCall | None:
        named = [call for call in self.announced if (call.id == id if id else call.name == name)]
        if not named:
            return None
        call = next((call for call in named if call.args == args), named[0])
        self.announced.remove(call)
        return call

    async def after_tool(self, data: Payload) -> None:
        """A watched tool ends its own call. This is for the others, and for unknown ones."""
        name, id = data["tool_name"], data.get("tool_call_id")
        if (id or name not in self.watched_tools) and (call := self.take_up(name, data.get("tool_input"), id)):
            if "error" in data:
                await call.aend(_reported(data))
            else:
                await end_with(call, data.get("result"))

    async def settle(self) -> None:
        """Before the next step or the end. A call that another hook has denied gets no event from Amplifier."""
        await self.end_step(self.provider_error)
        denied, self.announced = self.announced, []
        for id, asked in list(self.asked.items()):
            denied.append(self.claim(id, *asked))
            await denied[-1].abegin(ask=False)
        for call in denied:
            await end_with(call, {"success": False, "output": "The call was not run: a hook or a person denied it."})

    async def approval_asked(self, data: Payload) -> None:
        work: list[Step | ToolCall] = [*self.announced, *filter(None, [self.open_step])]
        self._open_approvals += 1
        self.wait_for_person(text=data.get("tool_name"), work=work)

    async def approval_answered(self, data: Payload) -> None:
        self._open_approvals = max(0, self._open_approvals - 1)
        if not self._open_approvals:
            self.go_on()

    async def loop_ended(self, data: Payload) -> None:
        self.status = data.get("status") or self.status


async def _pass_gate(work: Step | ToolCall) -> BaseException | None:
    """Returns the cancel or refusal that has ended it, if any."""
    try:
        await work.abegin()
        await work.await_()
    except BaseException as error:
        await work.aend(error)
        if isinstance(error, Cancelled | Refused):
            return error
        raise
    return None


def _tokens_of(usage: object) -> Tokens:
    """Amplifier's input has the tokens that were read from a cache, and not those written to it."""
    given, made, read, written, reasoning = (
        field(usage, f"{name}_tokens") or 0 for name in ("input", "output", "cache_read", "cache_write", "reasoning")
    )
    return Tokens(
        input_tokens=given + written + (read if read > given else 0),  # older providers leave both out
        output_tokens=made,
        cached_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
    )


async def end_with(call: ToolCall, result: Any) -> None:
    """`result` is a `ToolResult`, its dict, or its text."""
    with swallowing("reading an Amplifier tool's result"):
        failed = False
        if (success := field(result, "success")) is not None:
            failed, output, blocks = not success, as_printed(field(result, "output")), field(result, "content")
            said = field(result, "error") if output is None else output
            result = blocks if said is None else [said, blocks] if blocks else said
        call.record(result, error=failed)
    await call.aend()


def _reported(data: Payload) -> Exception:
    """Stands for an exception of which an event gives only the name and text."""
    error = data.get("error")
    kind, text = field(error, "type") or "Error", field(error, "msg") or field(error, "message") or error
    made: Exception = type(str(kind), (Exception,), {"status_code": data.get("status_code")})(text)
    return made
