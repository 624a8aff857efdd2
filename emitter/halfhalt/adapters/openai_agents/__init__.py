"""Attaches halfhalt to the OpenAI Agents SDK.

The SDK's hooks cannot break into a call, and see no failure, refusal or streamed chunk. So the first `attach` wraps
the functions in `SEAMS`. Outside an attached agent's run they only call through.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, Unpack

from agents import Agent, MaxTurnsExceeded, RunState

from halfhalt import shield
from halfhalt.adapters import (
    WRAPPED_UP,
    Attachment,
    Options,
    Seams,
    attach_to,
    attachment_of,
    field,
    keep_attachment,
    own_attachment,
)
from halfhalt.adapters.openai_agents import _models, _tools
from halfhalt.adapters.openai_agents._run import Run
from halfhalt.driver import swallowing

__all__ = ["attach", "wrapped_up"]


def attach(agent: Agent[Any], **options: Unpack[Options]) -> Attachment:
    """Make each run that starts with `agent` an execution."""
    if not isinstance(agent, Agent):
        raise TypeError(f"attach takes an agents.Agent, not {type(agent).__name__}")
    return attach_to(agent, agent.name, options, SEAMS)


def wrapped_up(result: object) -> str | None:
    """The detector, or "operator", that had this result's run wrap up."""
    return getattr(result, WRAPPED_UP, None)


def _clone(original: Any, agent: Any, /, **changes: Any) -> Any:
    made = original(**changes)
    if attachment := own_attachment(agent):
        kept = keep_attachment(made, attachment.clone())
        kept.agent = made.name if attachment.agent == agent.name else attachment.agent
    return made


def _begin(agent: Any, input: object, options: dict[str, Any]) -> Run | None:
    with swallowing("beginning a run"):
        if attachment := attachment_of(agent, agent.name):
            session = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
            prompt = input if isinstance(input, str | list) else None
            state = options.get("run_state") or input
            resumes = _resume_key(state.get_interruptions()) if isinstance(state, RunState) else None
            run = attachment.execution(Run, resumes=resumes, prompt=prompt, session_id=attachment.session_id or session)
            run.keep_input(state)
            return run
    return None


def _resume_key(requests: list[Any]) -> str:
    """The ids alone will not do: some providers count theirs from 0 in every reply."""
    return repr([(item.call_id, field(item.raw_item, "id"), item.name, item.arguments) for item in requests])


@contextlib.asynccontextmanager
async def _running(run: Run, session: Any) -> AsyncIterator[None]:
    """A call that needed approval is in the session before its result, and a cancel must not leave it so."""
    try:
        async with run:
            yield
    finally:
        if run.cancelled and session is not None:
            with shield(), swallowing("tidying a session"):
                await session.add_items(run.missing_results(await session.get_items()))


def _finish(run: Run, result: Any) -> None:
    with swallowing("reading a run's result"):
        if result.interruptions:
            run.resume_key = _resume_key(result.interruptions)
            run.wait_for_person()
        if run.wrapped_up:
            setattr(result, WRAPPED_UP, run.wrapped_up)
        run.record(result.final_output)


async def _run_whole(original: Any, self: Any, /, starting_agent: Any, input: Any, **options: Any) -> Any:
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


SEAMS: Seams = {
    "agents.agent.Agent.clone": _clone,
    "agents.run.AgentRunner.run": _run_whole,
    "agents.run.start_streaming": _run_streamed,
    **_models.SEAMS,
    **_tools.SEAMS,
}
