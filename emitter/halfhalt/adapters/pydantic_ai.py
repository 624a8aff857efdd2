"""Attaches halfhalt to a Pydantic AI agent."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

from pydantic import ValidationError
from pydantic_ai import Agent, DeferredToolRequests, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    RunCancelled,
    SkipToolExecution,
    ToolFailed,
)
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    TextPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptPart,
)

from halfhalt import ReplyInterrupted
from halfhalt.adapters import (
    CANCELLED_TEXT,
    WRAPPED_UP,
    AgentRun,
    AgentStep,
    Attachment,
    Options,
    Seams,
    Tokens,
    attach_to,
    attachment_of,
    nudge_text,
)
from halfhalt.driver import TOLD_TO_THE_MODEL, refusal_text, swallowing

__all__ = ["attach", "wrapped_up"]

_UNNAMED = "agent"
_CUT = "That reply was cut off."


class _Run(AgentRun):
    is_answering = False
    """`run_stream` has handed a reply to its caller as the answer, and can make no other request."""


def attach(agent: Agent[Any, Any], **options: Unpack[Options]) -> Attachment:
    """Make each run of `agent` an execution."""
    if not isinstance(agent, Agent):
        raise TypeError(f"attach takes a pydantic_ai.Agent, not {type(agent).__name__}")
    return attach_to(agent, agent.name or _UNNAMED, options, SEAMS)


def wrapped_up(result: Any) -> str | None:
    """The detector, or "operator", that had this result's run wrap up."""
    cause: str | None = (result.metadata or {}).get(WRAPPED_UP)
    return cause


def _iter(original: Any, agent: Any, /, *args: Any, **options: Any) -> Any:
    attachment = attachment_of(agent, agent.name or _UNNAMED)
    return _run(agent, original, attachment, *args, **options) if attachment else original(*args, **options)


@contextlib.asynccontextmanager
async def _run(
    self: Any, original: Any, attachment: Attachment, /, user_prompt: Any = None, **options: Any
) -> AsyncIterator[Any]:
    """The agent is called `self` so that the framework, which names it after its variable, looks past this frame."""
    conversation = options.get("conversation_id")
    if attachment.agent == _UNNAMED and self.name:  # the framework infers a name at the first run
        attachment.agent = self.name
    session_id = attachment.session_id or (None if conversation == "new" else conversation)
    resumes = None
    if options.get("deferred_tool_results") is not None:
        with swallowing("reading a run's history"):
            resumes = _resume_key(options.get("message_history") or ())
    run = attachment.execution(_Run, resumes=resumes, prompt=user_prompt, session_id=session_id)
    ours, agent_run = _Capability(run), None
    options["capabilities"] = [*(options.get("capabilities") or ()), ours]
    run.keep(lambda: options.get("message_history") or [])
    async with run:
        try:
            async with original(user_prompt, **options) as agent_run:
                ours.agent_run = agent_run
                run.keep(lambda: _answer_open_calls(list(agent_run.all_messages()), run.results))
                yield agent_run
        except Exception as error:
            with swallowing("reading a failed run"):
                ours.fail(error)
            raise
        finally:
            if run.cancelled and agent_run is not None:
                with swallowing("tidying a run's messages"):
                    _answer_open_calls(agent_run.all_messages(), run.results)
        with swallowing("reading a run's result"):
            ours.finish(agent_run)


def _last_reply(messages: Sequence[ModelMessage]) -> tuple[list[ToolCallPart], list[Any]]:
    """The calls in the model's last reply, and the parts of the requests since."""
    parts: list[Any] = []
    for message in reversed(messages):
        if not isinstance(message, ModelRequest):
            return message.tool_calls, parts
        parts[:0] = message.parts
    return [], parts


def _resume_key(messages: Sequence[ModelMessage]) -> object:
    return next((message.run_id for message in reversed(messages) if not isinstance(message, ModelRequest)), None)


def _answer_open_calls(messages: list[ModelMessage], finished: dict[str, Any]) -> list[ModelMessage]:
    """After a cancel. The caller may have captured this list, and providers refuse a history with a gap."""
    calls, parts = _last_reply(messages)
    answered = {getattr(part, "tool_call_id", None) for part in parts}
    if calls := [call for call in calls if call.tool_call_id not in answered]:
        results = [
            ToolReturnPart(call.tool_name, finished[call.tool_call_id], call.tool_call_id)
            if call.tool_call_id in finished
            else ToolReturnPart(call.tool_name, CANCELLED_TEXT, call.tool_call_id, outcome="failed")
            for call in calls
        ]
        last: Any = messages.pop() if isinstance(messages[-1], ModelRequest) else ModelRequest([])
        messages.append(replace(last, parts=[*results, *last.parts]))
    return messages


def _hand_over(original: Any, _: object, /, *args: Any, **options: Any) -> Any:
    if run := _Run.here():
        run.is_answering = True
    return original(*args, **options)


# Every way to run an agent goes through `iter`. A capability's `wrap_run` could not stop the caller's task.
SEAMS: Seams = {"pydantic_ai.Agent.iter": _iter, "pydantic_ai.result.StreamedRunResult.__init__": _hand_over}


class _Capability(AbstractCapability[Any]):  # type: ignore[misc, unused-ignore]
    """The steps and calls of one run."""

    agent_run: Any = None

    def __init__(self, run: _Run) -> None:
        self._run = run
        self._step: AgentStep | None = None
        self._cuts = 0
        self._asking: Any = None
        """The task in which the open step waits for its stream to be read."""
        self._offered: dict[str, Any] = {}

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        # Outside the user's capabilities, whose retries and timeouts must not act on our gates.
        return CapabilityOrdering(position="outermost")

    @property
    def has_wrap_run_event_stream(self) -> bool:
        return False  # True would make the framework stream every request

    async def wrap_model_request(self, ctx: RunContext[Any], *, request_context: Any, handler: Any) -> Any:
        run, model = self._run, None
        with swallowing("reading a request"):
            run.go_on()
            self._settle(request_context.messages)
            model = request_context.model.model_name
        step = self._step = AgentStep(run, model, cuts=self._cuts)
        self._asking = asyncio.current_task()
        try:
            async with step:
                response = await handler(request_context)
                with swallowing("reading a reply"):
                    self._read(step, response, request_context.model_request_parameters)
                return response
        except ReplyInterrupted:
            if run.is_answering or not step.may_ask_again:
                raise
        self._cuts += 1
        with swallowing("asking again"):
            self.agent_run.ctx.state.output_retries_used -= 1  # those are the user's
        raise ModelRetry(_CUT)

    def _read(self, step: AgentStep, response: Any, parameters: Any) -> None:
        self._cuts, self._offered, self._run.results = 0, parameters.tool_defs, {}
        for call in response.tool_calls:
            self._run.expect(call.tool_call_id, call.tool_name, call.args or {})
        texts = [part.content for part in response.parts if isinstance(part, TextPart)]
        step.read(texts, _tokens_of(response.usage), response.model_name)

    async def prepare_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        """Before each attempt. What changes here is sent, and stays out of the history."""
        step = self._open_step()
        if step is None:
            return request_context
        self._run.requesting = step  # a stream is opened by the task that reads it
        with swallowing("preparing a request"):
            # Falling back to another model is no retry, and must not wait for the first one's breaker.
            if request_context.attempt > 1 and request_context.model.model_name == step.model:
                with step.inside(stoppable=False):
                    await self._run.aretry(attempt=request_context.attempt, layer="pydantic-ai")
            if step.final:  # this leaves the output tools on
                request_context.model_settings = {**(request_context.model_settings or {}), "tool_choice": "none"}
                self._mark()
            if step.nudges and isinstance(request_context.messages[-1], ModelRequest):
                *earlier, last = request_context.messages
                nudged = replace(last, parts=[*last.parts, UserPromptPart(nudge_text(step))])
                request_context.messages = [*earlier, nudged]
        return request_context

    async def wrap_run_event_stream(self, ctx: RunContext[Any], *, stream: AsyncIterable[Any]) -> AsyncIterator[Any]:
        try:
            async for event in stream:
                if step := self._open_step():
                    await self._read_event(step, event)
                self._run.requesting = None  # the reader may make requests of its own
                yield event
                self._run.requesting = self._open_step()
        except Exception as error:
            # A stream fails in the task that reads it, and `wrap_model_request` would only see a cancel.
            if step := self._open_step():
                await step.aend(error)
            raise
        finally:
            if close := getattr(stream, "aclose", None):
                await close()

    async def _read_event(self, step: AgentStep, event: Any) -> None:
        try:
            step.chunk()
            if text := _delta_of(event):
                await step.achunk(text)
        except ReplyInterrupted:
            if self._run.is_answering or not step.may_ask_again:
                raise
            await asyncio.wait([self._asking], timeout=1)  # it is broken into, and the framework then drops the stream

    async def wrap_tool_validate(self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **given: Any) -> Any:
        try:
            return await given["handler"](args)
        except (ValidationError, ModelRetry, ToolFailed) as error:
            with swallowing("reporting invalid arguments"):
                self._run.answered(call.tool_call_id, error, error=True)
            raise

    async def wrap_tool_execute(self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, **given: Any) -> Any:
        run = self._run
        try:
            async with run.claim(call.tool_call_id, call.tool_name, call.args or {}, _function_of(ctx, call)) as ours:
                try:
                    result = await given["handler"](args)
                except (ApprovalRequired, CallDeferred):
                    run.defer(ours)
                    raise
                except SkipToolExecution as skip:
                    with swallowing("reading a result"):
                        ours.record(_seen(skip.result))
                    await ours.aend()
                    raise
                with swallowing("reading a result"):
                    run.results[ours.id] = result.return_value if isinstance(result, ToolReturn) else result
                    ours.record(_seen(result))
                return result
        except TOLD_TO_THE_MODEL as refusal:
            # Not `ModelRetry`, which ends the run once the tool's retries are spent.
            raise ToolFailed(refusal_text(refusal)) from refusal

    async def handle_deferred_tool_calls(self, ctx: RunContext[Any], *, requests: DeferredToolRequests) -> None:
        """Only takes note, before a handler of the user's asks a person."""
        self._defer(requests)

    def _handles_deferred_tool_calls(self, ctx: RunContext[Any]) -> bool:
        return False

    def finish(self, agent_run: Any) -> None:
        self._settle(agent_run.all_messages())
        self._mark()  # again, since the framework has made the metadata anew
        if agent_run.result is None:
            return
        if isinstance(output := agent_run.result.output, DeferredToolRequests):
            self._run.resume_key = _resume_key(agent_run.all_messages())
            self._defer(output)
            return
        for id, (name, _) in list(self._run.asked.items()):  # `run_stream` keeps their answers out of the history
            if name in self._offered and self._offered[name].kind == "output":
                self._run.answered(id, output)
        self._run.record(output)

    def fail(self, error: Exception) -> None:
        for id, (name, _) in list(self._run.asked.items()):
            if name not in self._offered:
                self._run.answered(id, error, error=True)
        if isinstance(error, RunCancelled) and not isinstance(error, TimeoutError):
            self._run.end(refused="cancelled")

    def _mark(self) -> None:
        if cause := self._run.wrapped_up:
            state = self.agent_run.ctx.state
            state.metadata = {**(state.metadata or {}), WRAPPED_UP: cause}

    def _open_step(self) -> AgentStep | None:
        return self._step if self._step and not self._step.ended else None

    def _defer(self, requests: DeferredToolRequests) -> None:
        with swallowing("reading deferred calls"):
            self._run.wait_for_person(*(call.tool_call_id for call in (*requests.approvals, *requests.calls)))

    def _settle(self, messages: Sequence[ModelMessage]) -> None:
        """Report the calls that the framework has answered by itself since the model's last reply."""
        for part in _last_reply(messages)[1]:
            if isinstance(part, ToolReturnPart) and part.outcome != "skipped":
                self._run.answered(part.tool_call_id, part.content, error=part.outcome != "success")


def _delta_of(event: Any) -> str | None:
    """The words or reasoning that an event adds to the reply."""
    if event.event_kind == "part_start" and event.part.part_kind in ("text", "thinking"):
        return str(event.part.content)
    return getattr(getattr(event, "delta", None), "content_delta", None)


def _tokens_of(usage: Any) -> Tokens:
    reasoning = (usage.details.get(name, 0) for name in ("reasoning_tokens", "thoughts_tokens"))
    return Tokens(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        reasoning_tokens=getattr(usage, "output_reasoning_tokens", 0) or max(reasoning),
    )


def _seen(result: object) -> object:
    """Without its metadata, which is for the application."""
    if not isinstance(result, ToolReturn):
        return result
    return result.return_value if result.content is None else [result.return_value, result.content]


def _function_of(ctx: Any, call: ToolCallPart) -> object:
    """The user's function, if the tool is one, for what `@halfhalt.tool` says of it."""
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        tool = ctx.tool_manager.tools[call.tool_name]
        return getattr(tool, "source_tool", tool).call_func.__self__.function
    return None
