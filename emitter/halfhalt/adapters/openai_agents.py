"""Attaches halfhalt to the OpenAI Agents SDK.

The SDK's hooks cannot break into a call, and see no failure, refusal or streamed chunk. So the first `attach` wraps
the functions in `SEAMS`. Outside an attached agent's run they only call through.
"""

import contextlib
import functools
import sys
from collections.abc import AsyncIterator
from typing import Any, Unpack

from agents import (
    Agent,
    ItemHelpers,
    MaxTurnsExceeded,
    ModelBehaviorError,
    RunState,
    ToolApprovalItem,
    ToolCallOutputItem,
)

from halfhalt import Step, ToolCall, shield
from halfhalt.adapters import (
    CANCELLED_TEXT,
    AgentRun,
    Attachment,
    Options,
    Seams,
    as_printed,
    attach_to,
    attachment_of,
    field,
    keep_attachment,
    nudge_text,
    own_attachment,
)
from halfhalt.driver import TOLD_TO_THE_MODEL, current_scope, refusal_text, swallowing

__all__ = ["attach"]


class _Run(AgentRun):
    request: Any = None
    """The next model input. The SDK reads it anew for each attempt."""
    model: str | None = None

    @functools.cached_property
    def errors(self) -> dict[ToolCall, object]:
        """What the open calls' tools have raised."""
        return {}


def attach(agent: Agent[Any], **options: Unpack[Options]) -> Attachment:
    """Make each run that starts with `agent` an execution."""
    if not isinstance(agent, Agent):
        raise TypeError(f"attach takes an agents.Agent, not {type(agent).__name__}")
    return attach_to(agent, agent.name, options, SEAMS)


def _clone(original: Any, agent: Any, /, **changes: Any) -> Any:
    made = original(**changes)
    if attachment := own_attachment(agent):
        copy = keep_attachment(made, attachment.clone())
        copy.agent = made.name if attachment.agent == agent.name else attachment.agent
    return made


def _begin(agent: Any, input: object, options: dict[str, Any]) -> _Run | None:
    with swallowing("beginning a run"):
        if attachment := attachment_of(agent, agent.name):
            session = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
            prompt = input if isinstance(input, str | list) else None
            state = options.get("run_state") or input
            resumes = _resume_key(state.get_interruptions()) if isinstance(state, RunState) else None
            return attachment.execution(
                _Run, resumes=resumes, prompt=prompt, session_id=attachment.session_id or session
            )
    return None


def _resume_key(requests: list[Any]) -> str:
    """The ids alone will not do: some providers count theirs from 0 in every reply."""
    return repr([(item.call_id, field(item.raw_item, "id"), item.name, item.arguments) for item in requests])


@contextlib.asynccontextmanager
async def _running(run: _Run, session: Any) -> AsyncIterator[None]:
    """A call that needed approval is in the session before its result, and a cancel must not leave it so."""
    try:
        async with run:
            yield
    finally:
        if run.cancelled and session is not None:
            with shield(), swallowing("tidying a session"):
                ids: dict[str, bool] = {}
                for item in await session.get_items():
                    if (kind := item.get("type")) in ("function_call", "function_call_output"):
                        ids[item["call_id"]] = kind == "function_call"
                result = {"type": "function_call_output", "output": CANCELLED_TEXT}
                await session.add_items([result | {"call_id": id} for id, is_open in ids.items() if is_open])


def _finish(run: _Run, result: Any) -> None:
    with swallowing("reading a run's result"):
        if result.interruptions:
            run.resume_key = _resume_key(result.interruptions)
            run.wait_for_person()
        run.record(result.final_output)


async def _run(original: Any, self: Any, /, starting_agent: Any, input: Any, **options: Any) -> Any:
    run = _begin(starting_agent, input, options)
    if run is None:
        return await original(starting_agent, input, **options)
    async with _running(run, options.get("session")):
        result = await original(starting_agent, input, **options)
        _finish(run, result)
        return result


async def _run_streamed(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    run = _begin(options.get("starting_agent"), options.get("starting_input"), options)
    if run is None:
        return await original(*args, **options)
    result: Any = options.get("streamed_result")
    try:
        async with _running(run, options.get("session")):
            await original(*args, **options)
            _finish(run, result)
            with swallowing("reading a stream's end"):
                # The SDK raises this one only in `stream_events`.
                if result.max_turns is not None and result.current_turn > result.max_turns:
                    await run.aend(MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded"))
            return None
    finally:
        with swallowing("ending a stream"):
            _wake_the_reader(result)


def _wake_the_reader(result: Any) -> None:
    """A run that was cancelled before the SDK's loop began would leave `stream_events` waiting for ever."""
    if not result.is_complete:
        from agents.run_internal.run_steps import QueueCompleteSentinel

        result.is_complete = True
        result._event_queue.put_nowait(QueueCompleteSentinel())


async def _filter_input(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    request = await original(*args, **options)
    if run := _Run.here():
        with swallowing("reading a request"):
            run.request = request
            model = options["run_config"].model or options["agent"].model
            name = model if isinstance(model, str) else getattr(model, "model", None)
            run.model = name if isinstance(name, str) else None
    return request


def _prepare(run: _Run, step: Step, options: dict[str, Any]) -> None:
    with swallowing("preparing a request"):
        if step.nudges:
            run.request.input = [*run.request.input, {"role": "user", "content": nudge_text(step)}]
        rewind = options["rewind"]

        async def before_retry() -> None:
            await run.aretry(sys.exception(), layer="openai-agents")
            await rewind()

        options["rewind"] = before_retry


def _record(step: Step, response: Any) -> None:
    text = "".join(ItemHelpers.extract_text(item) or "" for item in response.output)
    usage = response.usage
    step.record(text, input_tokens=usage and usage.input_tokens, output_tokens=usage and usage.output_tokens)


async def _ask_model(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    if (run := _Run.here()) is None:
        return await original(*args, **options)
    async with run.step(run.model) as step:
        _prepare(run, step, options)
        response = await original(*args, **options)
        with swallowing("reading a reply"):
            _record(step, response)
        return response


def _stream_model(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    if (run := _Run.here()) is None:
        return original(*args, **options)
    step = run.step(run.model)

    async def events() -> Any:
        _prepare(run, step, options)
        async with contextlib.aclosing(original(*args, **options)) as stream:
            async for event in stream:
                yield event

    return step.astream(events(), functools.partial(_read_event, step))


def _read_event(step: Step, event: Any) -> None:
    step.chunk()
    if event.type == "response.completed":
        _record(step, event.response)
    elif event.type in ("response.failed", "response.incomplete", "response.error", "error"):
        # The SDK raises for these outside the stream, which then looks abandoned.
        response = getattr(event, "response", None)
        cause = getattr(response, "error", None) or getattr(response, "incomplete_details", None)
        step.end(ModelBehaviorError(f"{event.type}: {cause or getattr(event, 'message', '')}"))


async def _act_on_reply(original: Any, _: object, /, *args: Any, **options: Any) -> Any:
    if (run := _Run.here()) is None:
        return await original(*args, **options)
    with swallowing("reading a reply's calls"):
        run.asked.clear()
        for item in options["new_response"].output:
            run.expect(field(item, "call_id"), field(item, "name") or field(item, "type"), _args_of(item))
    try:
        result = await original(*args, **options)
    except ModelBehaviorError as error:
        with swallowing("reporting an unknown tool"):
            for id, (name, _) in list(run.asked.items()):
                if f"{name} not found" in str(error):
                    run.answered(id, error, error=True)
        raise
    with swallowing("reading what the SDK answered"):
        _settle(run, result.session_step_items or result.new_step_items)
        if target := getattr(result.next_step, "new_agent", None):  # a filter may have removed its items
            names = {handoff.tool_name for handoff in options["handoffs"]}
            for id in [id for id, (name, _) in run.asked.items() if name in names]:
                run.answered(id, target.name)
    return result


def _settle(run: _Run, items: list[Any]) -> None:
    for item in items:
        id = field(item.raw_item, "call_id")
        if isinstance(item, ToolApprovalItem):
            run.wait_for_person(id)
        elif isinstance(item, ToolCallOutputItem):
            # A function that has an answer and never ran is unknown, or was turned down by a guardrail.
            failed = field(item.raw_item, "type") == "function_call_output"
            run.answered(id, item.output, error=failed or field(item.raw_item, "status") == "failed")


def _args_of(item: object) -> object:
    fields = (field(item, name) for name in ("arguments", "input", "action", "actions", "operation"))
    return next((value for value in fields if value is not None), None)


async def _invoke_tool(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    call = None
    if run := _Run.here():
        with swallowing("reading a call"):
            context, fn = options["context"], getattr(options["function_tool"], "__wrapped__", None)
            call = run.claim(context.tool_call_id, context.qualified_tool_name, options["arguments"], fn)
    if run is None or call is None:
        return await original(*args, **options)
    try:
        async with call:
            result = await original(*args, **options)
            with swallowing("reading a result"):
                if (error := run.errors.get(call)) is not None:
                    call.record(error, error=True)
                else:
                    is_json = getattr(options["function_tool"], "output_json_schema", None)
                    call.record(
                        result.output if is_json else as_printed(result.output), error=result.is_sdk_generated_error
                    )
            return result
    except TOLD_TO_THE_MODEL as refusal:
        from agents.tool import _FunctionToolInvocationResult

        # Marked as an error, the text is not checked against the tool's output schema.
        return _FunctionToolInvocationResult(refusal_text(refusal), is_sdk_generated_error=True)
    finally:
        run.errors.pop(call, None)


async def _handle_tool_error(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    """The SDK turns every exception into the same text, which would make them all look like one error."""
    call = current_scope()
    if isinstance(call, ToolCall) and isinstance(run := call.execution, _Run):
        error: object = None
        with swallowing("reading a tool's error"):
            if options["context"].tool_call_id == call.id:
                error = options["error"]
        if isinstance(error, TOLD_TO_THE_MODEL):
            raise error  # the model needs our reason, and `_invoke_tool` gives it
        if error is not None:
            run.errors[call] = error
    return await original(*args, **options)


SEAMS: Seams = {
    "agents.agent.Agent.clone": _clone,
    "agents.run.AgentRunner.run": _run,
    "agents.run.start_streaming": _run_streamed,
    "agents.run_internal.run_loop.maybe_filter_model_input": _filter_input,
    "agents.run_internal.run_loop.get_response_with_retry": _ask_model,
    "agents.run_internal.run_loop.stream_response_with_retry": _stream_model,
    "agents.run_internal.run_loop.get_single_step_result_from_response": _act_on_reply,
    "agents.run_internal.tool_execution._invoke_function_tool_with_metadata": _invoke_tool,
    "agents.tool.maybe_invoke_function_tool_failure_error_function": _handle_tool_error,
}
