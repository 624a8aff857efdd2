"""Makes each request to a model a step."""

import contextlib
import copy
import itertools
import sys
from collections.abc import AsyncGenerator
from typing import Any

from agents import ModelBehaviorError

from halfhalt import ReplyInterrupted
from halfhalt.adapters import AgentStep, Seams, delta_of, nudge_text, texts_of, tokens_of
from halfhalt.adapters.openai_agents._run import Run
from halfhalt.driver import swallowing


async def _filter_input(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    request = await original(*args, **options)
    if run := Run.here():
        with swallowing("reading a request"):
            run.request = request
            if not run.has_reply:
                run.keep_input(options["input_items"])  # with a session's items
    return request


def _get_model(original: Any, _: None, /, agent: Any, run_config: Any, *args: Any, **options: Any) -> Any:
    model = original(agent, run_config, *args, **options)
    if run := Run.here():
        with swallowing("reading a model's name"):
            names = run_config.model or agent.model, getattr(model, "model", None)
            run.model = next((name for name in names if isinstance(name, str)), None)
    return model


def _offer(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    tools, handoffs = offered = original(*args, **options)
    if run := Run.here():
        run.has_tools = bool(tools or handoffs)
    return offered


def _last_settings(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    """They may be the agent's own, and the final step changes them."""
    settings = original(*args, **options)
    if run := Run.here():
        settings = run.settings = copy.copy(settings)
    return settings


def _prepared(run: Run, step: AgentStep, options: dict[str, Any]) -> dict[str, Any]:
    with swallowing("preparing a request"):
        if step.final:
            run.settings.tool_choice = "none" if run.has_tools else None  # a choice among no tools is refused
        if step.nudges:
            run.request.input = [*run.request.input, {"role": "user", "content": nudge_text(step)}]

        async def before_retry() -> None:
            await run.aretry(sys.exception(), layer="openai-agents")
            await options["rewind"]()

        return options | {"rewind": before_retry}
    return options


async def _ask_model(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    if (run := Run.here()) is None:
        return await original(*args, **options)
    async with AgentStep(run, run.model) as step:
        response = await original(*args, **_prepared(run, step, options))
        with swallowing("reading a reply"):
            step.read(texts_of(response), tokens_of(response.usage))
        return response


def _stream_model(original: Any, _: None, /, *args: Any, **options: Any) -> Any:
    run = Run.here()
    return _stream(run, original, args, options) if run else original(*args, **options)


async def _stream(run: Run, original: Any, args: Any, options: dict[str, Any]) -> AsyncGenerator[Any, None]:
    """The SDK acts only on a reply that is complete, so one that was cut leaves nothing behind."""

    async def events(step: AgentStep) -> AsyncGenerator[Any, None]:
        async with contextlib.aclosing(original(*args, **_prepared(run, step, options))) as stream:
            async for event in stream:
                await step.achunk(_read_event(step, event))
                yield event

    input = run.request.input
    for cuts in itertools.count():
        step, run.request.input = AgentStep(run, run.model, cuts=cuts), input
        try:
            async with contextlib.aclosing(step.astream(events(step))) as stream:
                async for event in stream:
                    yield event
            return
        except ReplyInterrupted:
            await step.exchange.aclose()
            if not step.may_ask_again:
                raise


def _read_event(step: AgentStep, event: Any) -> str | None:
    """Returns its words or reasoning."""
    with swallowing("reading a stream"):
        if event.type == "response.completed":
            response = event.response
            step.read(texts_of(response), tokens_of(response.usage))
        elif event.type in ("response.failed", "response.incomplete", "response.error", "error"):
            # The SDK raises for these outside the stream, which then looks abandoned.
            response = getattr(event, "response", None)
            cause = getattr(response, "error", None) or getattr(response, "incomplete_details", None)
            step.end(ModelBehaviorError(f"{event.type}: {cause or getattr(event, 'message', '')}"))
        return "".join(delta_of(event))
    return None


SEAMS: Seams = {
    "agents.run_internal.run_loop.maybe_filter_model_input": _filter_input,
    "agents.run_internal.run_loop.get_model": _get_model,
    "agents.run_internal.run_loop.resolve_tool_name_collisions": _offer,
    "agents.run_internal.run_loop.model_settings_with_prompt_cache_key": _last_settings,
    "agents.run_internal.run_loop.get_response_with_retry": _ask_model,
    "agents.run_internal.run_loop.stream_response_with_retry": _stream_model,
}
