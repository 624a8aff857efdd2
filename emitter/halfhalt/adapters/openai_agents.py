"""Attaches halfhalt to the OpenAI Agents SDK.

The SDK's hooks cannot break into a call, and see no failure, refusal or streamed chunk. So the first `attach` wraps
the functions in `SEAMS`. Outside an attached agent's run they only call through.
"""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, Unpack

from agents import Agent, ItemHelpers, MaxTurnsExceeded, ModelBehaviorError, ToolApprovalItem, ToolCallOutputItem

from halfhalt._block import innermost
from halfhalt._context import current
from halfhalt._work import Step, ToolCall
from halfhalt.adapters._attachment import Attachment, Options
from halfhalt.adapters._core import TOLD_TO_THE_MODEL, field, guard, nudge_text, refusal_text
from halfhalt.adapters._streams import astream_in
from halfhalt.adapters._watch import Watch, Watches
from halfhalt.adapters._wrapping import wrap_all

__all__ = ["attach"]


class _Run(Watch):
    request: Any = None
    """The next model input. The SDK reads it anew for each attempt."""
    model: str | None = None


_attachments: dict[int, Attachment] = {}  # by `id`, since an agent cannot be hashed
_runs = Watches[_Run]()


def attach(agent: Agent[Any], **options: Unpack[Options]) -> Attachment:
    """Make each run that starts with `agent` an execution."""
    if not isinstance(agent, Agent):
        raise TypeError(f"attach takes an agents.Agent, not {type(agent).__name__}")
    if attachment := _attachments.get(id(agent)):
        attachment._update(options)
        return attachment
    attachment = Attachment(agent.name, **options)
    with guard("attaching to this version of openai-agents"):
        wrap_all(SEAMS)
        _keep(agent, attachment)
    return attachment


def _keep(agent: object, attachment: Attachment) -> None:
    weakref.finalize(agent, _attachments.pop, id(agent), None)
    _attachments[id(agent)] = attachment


def _clone(original: Any) -> Any:
    def clone(self: Any, **changes: Any) -> Any:
        made = original(self, **changes)
        if attachment := _attachments.get(id(self)):
            copy = attachment.clone()
            copy.agent = made.name if attachment.agent == self.name else attachment.agent
            _keep(made, copy)
        return made

    return clone


def _begin(agent: Any, input: object, options: dict[str, Any]) -> _Run | None:
    """An agent that runs inside an attached one, as a tool or a guardrail, is a child without being attached."""
    with guard("beginning a run"):
        attachment, parent = _attachments.get(id(agent)), current()
        if attachment is None and parent and parent in _runs:
            attachment = _runs[parent].attachment.clone()
            attachment.agent = agent.name
        if attachment:
            session = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
            prompt = input if isinstance(input, str | list) else None
            return _Run(attachment, prompt=prompt, session_id=attachment.session_id or session)
    return None


def _finish(watch: _Run, result: Any) -> None:
    with guard("reading a run's result"):
        if result.interruptions:
            watch.wait_for_person()
        watch.run.record(result.final_output)


def _run(original: Any) -> Any:
    async def run(self: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
        watch = _begin(starting_agent, input, options)
        if watch is None:
            return await original(self, starting_agent, input, **options)
        with _runs.holding(watch.run, watch):
            async with watch.run:
                result = await original(self, starting_agent, input, **options)
                _finish(watch, result)
                return result

    return run


def _run_streamed(original: Any) -> Any:
    async def start_streaming(*args: Any, **options: Any) -> Any:
        watch = _begin(options.get("starting_agent"), options.get("starting_input"), options)
        if watch is None:
            return await original(*args, **options)
        result: Any = options.get("streamed_result")
        try:
            with _runs.holding(watch.run, watch):
                async with watch.run:
                    await original(*args, **options)
                    _finish(watch, result)
                    with guard("reading a stream's end"):
                        # The SDK raises this one only in `stream_events`.
                        if result.max_turns is not None and result.current_turn > result.max_turns:
                            await watch.run._aend(MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded"))
                    return None
        finally:
            with guard("ending a stream"):
                _wake_the_reader(result)

    return start_streaming


def _wake_the_reader(result: Any) -> None:
    """A run that was cancelled before the SDK's loop began would leave `stream_events` waiting for ever."""
    if not result.is_complete:
        from agents.run_internal.run_steps import QueueCompleteSentinel

        result.is_complete = True
        result._event_queue.put_nowait(QueueCompleteSentinel())


def _filter_input(original: Any) -> Any:
    async def maybe_filter_model_input(*args: Any, **options: Any) -> Any:
        request = await original(*args, **options)
        if watch := _runs.here():
            with guard("reading a request"):
                watch.request = request
                model = options["run_config"].model or options["agent"].model
                name = model if isinstance(model, str) else getattr(model, "model", None)
                watch.model = name if isinstance(name, str) else None
        return request

    return maybe_filter_model_input


def _prepare(watch: _Run, step: Step, options: dict[str, Any]) -> None:
    with guard("preparing a request"):
        if step.nudges:
            watch.request.input = [*watch.request.input, {"role": "user", "content": nudge_text(step)}]
        rewind = options["rewind"]

        async def before_retry() -> None:
            await watch.run.aretry(sys.exception(), layer="openai-agents")
            await rewind()

        options["rewind"] = before_retry


def _record(step: Step, response: Any) -> None:
    text = "".join(ItemHelpers.extract_text(item) or "" for item in response.output)
    usage = response.usage
    step.record(text, input_tokens=usage and usage.input_tokens, output_tokens=usage and usage.output_tokens)


def _ask_model(original: Any) -> Any:
    async def get_response_with_retry(*args: Any, **options: Any) -> Any:
        if (watch := _runs.here()) is None:
            return await original(*args, **options)
        async with watch.run.step(watch.model) as step:
            _prepare(watch, step, options)
            response = await original(*args, **options)
            with guard("reading a reply"):
                _record(step, response)
            return response

    return get_response_with_retry


def _stream_model(original: Any) -> Any:
    def stream_response_with_retry(*args: Any, **options: Any) -> Any:
        if (watch := _runs.here()) is None:
            return original(*args, **options)
        step = watch.run.step(watch.model)

        async def events() -> Any:
            _prepare(watch, step, options)
            async with contextlib.aclosing(original(*args, **options)) as stream:
                async for event in stream:
                    yield event

        return astream_in(step, events(), functools.partial(_read_event, step))

    return stream_response_with_retry


def _read_event(step: Step, event: Any) -> None:
    step.chunk()
    if event.type == "response.completed":
        _record(step, event.response)
    elif event.type in ("response.failed", "response.incomplete", "response.error", "error"):
        # The SDK raises for these outside the stream, which then looks abandoned.
        response = getattr(event, "response", None)
        cause = getattr(response, "error", None) or getattr(response, "incomplete_details", None)
        step._end(ModelBehaviorError(f"{event.type}: {cause or getattr(event, 'message', '')}"))


def _act_on_reply(original: Any) -> Any:
    async def get_single_step_result_from_response(*args: Any, **options: Any) -> Any:
        if (watch := _runs.here()) is None:
            return await original(*args, **options)
        with guard("reading a reply's calls"):
            watch.asked.clear()
            for item in options["new_response"].output:
                watch.ask(field(item, "call_id"), field(item, "name") or field(item, "type"), _args_of(item))
        try:
            result = await original(*args, **options)
        except ModelBehaviorError as error:
            with guard("reporting an unknown tool"):
                for id, (name, _) in list(watch.asked.items()):
                    if f"{name} not found" in str(error):
                        watch.answered(id, error, error=True)
            raise
        with guard("reading what the SDK answered"):
            _settle(watch, result.session_step_items or result.new_step_items)
            if target := getattr(result.next_step, "new_agent", None):  # a filter may have removed its items
                names = {handoff.tool_name for handoff in options["handoffs"]}
                for id in [id for id, (name, _) in watch.asked.items() if name in names]:
                    watch.answered(id, target.name)
        return result

    return get_single_step_result_from_response


def _settle(watch: _Run, items: list[Any]) -> None:
    for item in items:
        id = field(item.raw_item, "call_id")
        if isinstance(item, ToolApprovalItem):
            watch.wait_for_person(id)
        elif isinstance(item, ToolCallOutputItem):
            # A function that has an answer and never ran is unknown, or was turned down by a guardrail.
            failed = field(item.raw_item, "type") == "function_call_output"
            watch.answered(id, item.output, error=failed or field(item.raw_item, "status") == "failed")


def _args_of(item: object) -> object:
    fields = (field(item, name) for name in ("arguments", "input", "action", "actions", "operation"))
    return next((value for value in fields if value is not None), None)


def _invoke_tool(original: Any) -> Any:
    async def invoke_function_tool(*args: Any, **options: Any) -> Any:
        call = None
        if watch := _runs.here():
            with guard("reading a call"):
                context, fn = options["context"], getattr(options["function_tool"], "__wrapped__", None)
                call = watch.call(context.tool_call_id, context.qualified_tool_name, options["arguments"], fn)
        if call is None:
            return await original(*args, **options)
        try:
            async with call:
                result = await original(*args, **options)
                with guard("reading a result"):
                    if not call._failed:
                        call.record(result.output, error=result.is_sdk_generated_error)
                return result
        except TOLD_TO_THE_MODEL as refusal:
            from agents.tool import _FunctionToolInvocationResult

            # Marked as an error, the text is not checked against the tool's output schema.
            return _FunctionToolInvocationResult(refusal_text(refusal), is_sdk_generated_error=True)

    return invoke_function_tool


def _handle_tool_error(original: Any) -> Any:
    async def maybe_invoke_failure_error_function(*args: Any, **options: Any) -> Any:
        """The SDK turns every exception into the same text, which would make them all look like one error."""
        call = innermost()
        if isinstance(call, ToolCall) and call._run in _runs:
            error = None
            with guard("reading a tool's error"):
                if options["context"].tool_call_id == call.id:
                    error = options["error"]
            if isinstance(error, TOLD_TO_THE_MODEL):
                raise error  # the model needs our reason, and `_invoke_tool` gives it
            if error is not None:
                call.record(error, error=True)
        return await original(*args, **options)

    return maybe_invoke_failure_error_function


SEAMS: dict[str, Callable[[Any], Any]] = {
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
