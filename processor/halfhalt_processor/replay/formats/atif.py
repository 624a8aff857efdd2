"""The Agent Trajectory Interchange Format, which Harbor writes."""

from collections.abc import Iterator
from typing import Any

from halfhalt_processor.replay.formats.fields import (
    count,
    first,
    number,
    result_of,
    seconds,
    table,
    tables,
    text_of,
    word,
)
from halfhalt_processor.replay.formats.prose import command_in
from halfhalt_processor.replay.formats.transcript import Transcript
from halfhalt_processor.replay.run import Run
from halfhalt_processor.replay.source import InputError, Source


def claims(value: Any) -> bool:
    return word(table(value), "schema_version").upper().startswith("ATIF")


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    for value in values:
        trajectories = [table(value)]
        for trajectory in trajectories:  # grows as sub-agents are found
            run = _run(trajectory)
            run.line = source.line
            yield run
            trajectories += tables(trajectory.get("subagent_trajectories"), "subagent_trajectories")


def _run(trajectory: dict[str, Any]) -> Run:
    if "steps" not in trajectory:
        raise InputError("an ATIF trajectory needs `steps`")
    agent = table(trajectory.get("agent"))
    transcript = Transcript(word(trajectory, "trajectory_id", "session_id"), word(agent, "name"))
    for entry in tables(trajectory["steps"], "steps"):
        speaker, time = word(entry, "source").lower(), seconds(entry.get("timestamp"))
        if entry.get("is_copied_context"):  # done in an earlier trajectory, and judged there
            continue
        if speaker == "user" and not entry.get("tool_calls"):
            transcript.user(time, text_of(entry.get("message")))
        elif speaker in ("agent", "assistant") or entry.get("tool_calls"):
            transcript.model = word(entry, "model_name") or word(agent, "model_name") or None
            _add_step(transcript, entry, time)
    return transcript.finish()


def _add_step(transcript: Transcript, entry: dict[str, Any], time: float | None) -> None:
    step, metrics = transcript.step(time), table(entry.get("metrics"))
    step.reply = text_of(entry.get("message")) or None
    step.input_tokens, step.output_tokens = count(metrics, "prompt_tokens"), count(metrics, "completion_tokens")
    step.cached_tokens, extra = count(metrics, "cached_tokens"), table(metrics.get("extra"))
    step.cache_write_tokens = count(extra, "cache_creation_input_tokens")
    step.reasoning_tokens = count(extra, "reasoning_tokens", "reasoning_output_tokens")
    step.cost = number(metrics.get("cost_usd"))
    asked = tables(entry.get("tool_calls"), "tool_calls")
    calls = [transcript.call("", word(call, "function_name"), call.get("arguments"), time) for call in asked]
    by_id = {word(call, "tool_call_id"): made for call, made in zip(asked, calls, strict=True)}
    results = tables(table(entry.get("observation")).get("results"), "observation.results")
    if results and not calls and (command := command_in(step.reply or "")):
        calls = [transcript.call(*command, time)]
    if not (calls or results or entry.get("reasoning_content")):
        step.reply = step.reply or ""
    # Results without ids fill from the end: one screen of output for a batch of keystrokes belongs to the last.
    named = [result for result in results if word(result, "source_call_id")]
    for result in named + [result for result in reversed(results) if not word(result, "source_call_id")]:
        id = word(result, "source_call_id")
        call = by_id.get(id) if id else next((call for call in reversed(calls) if not call.answered), None)
        if call is None:
            continue
        call.error = bool(first(table(result.get("extra")), "is_error", "tool_result_is_error"))
        call.result = result_of(result.get("content"))
        call.answered = call.error or call.result is not None
