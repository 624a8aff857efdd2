"""Makes each use of a tool a call, and reports those that the SDK answers by itself."""

from typing import Any

from agents import ModelBehaviorError, ToolApprovalItem, ToolCallOutputItem

from halfhalt import ToolCall
from halfhalt.adapters import Seams, as_printed, field
from halfhalt.adapters.openai_agents._run import Run
from halfhalt.driver import TOLD_TO_THE_MODEL, current_scope, refusal_text, swallowing


async def _act_on_reply(original: Any, _: object, /, *args: Any, **options: Any) -> Any:
    if (run := Run.here()) is None:
        return await original(*args, **options)
    with swallowing("reading a reply's calls"):
        run.keep_turn(options["original_input"], options["pre_step_items"], options["new_response"])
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
        run.keep_turn(result.original_input, result.generated_items)
        _settle(run, result.session_step_items or result.new_step_items)
        if target := getattr(result.next_step, "new_agent", None):  # a filter may have removed its items
            names = {handoff.tool_name for handoff in options["handoffs"]}
            for id in [id for id, (name, _) in run.asked.items() if name in names]:
                run.answered(id, target.name)
    return result


def _settle(run: Run, items: list[Any]) -> None:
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
    if run := Run.here():
        with swallowing("reading a call"):
            context, fn = options["context"], getattr(options["function_tool"], "__wrapped__", None)
            call = run.claim(context.tool_call_id, context.qualified_tool_name, options["arguments"], fn)
    if run is None or call is None:
        return await original(*args, **options)
    try:
        async with call:
            result = await original(*args, **options)
            with swallowing("reading a result"):
                run.results[call.id] = result.output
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
    if isinstance(call, ToolCall) and isinstance(run := call.execution, Run):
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
    "agents.run_internal.run_loop.get_single_step_result_from_response": _act_on_reply,
    "agents.run_internal.tool_execution._invoke_function_tool_with_metadata": _invoke_tool,
    "agents.tool.maybe_invoke_function_tool_failure_error_function": _handle_tool_error,
}
