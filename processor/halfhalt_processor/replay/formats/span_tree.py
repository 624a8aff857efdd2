"""Sorts the spans of one trace into agents and steps. Replay and the daemon's OTLP route share it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from halfhalt_processor.replay.formats.spans import Span
from halfhalt_processor.replay.run import Step

_MAX_ANCESTORS = 256


class Group(NamedTuple):
    agent: str
    spans: list[Span]
    """Its steps and calls, by their start."""


def without_content(span: Span) -> Span:
    step = span.step and replace(span.step, reply=None, user_text=None)
    return replace(span, step=step, call=span.call and replace(span.call, args=None, result=None))


def group_by_agent(spans: Iterable[Span], trace: Mapping[str, Span], known: Collection[str] = ()) -> dict[str, Group]:
    """By the id of the span that owns the work, which is empty if none does. `known` are owners from before."""
    work: list[tuple[Span, list[Span]]] = []
    for span in sorted(spans, key=lambda span: span.start or 0.0):
        above = list(_ancestors(span, trace)) if span.step or span.call else []
        # Two layers of instrumentation give a span inside another of its kind.
        if (span.step and not (above and above[0].step)) or (
            span.call and not (above and above[0].call and above[0].call.tool == span.call.tool)
        ):
            work.append((span, [one for one in above if not one.step]))

    # Graph frameworks call the node around each model call an agent. Only one that has tools is a run of its own.
    owners = {above[0].id for span, above in work if span.call and above}.union(known)
    groups: dict[str, Group] = {}
    for span, above in work:
        owner = next((one for one in above if one.call or one.id in owners), None)
        if owner and owner.id not in owners:
            continue  # a model call that a tool makes for itself
        name = next((one.agent for one in above if one.agent and (one is owner or not owner)), "")
        groups.setdefault(owner.id if owner else "", Group(name, [])).spans.append(span)
        for one in above:
            if one.call:
                one.call.waits_on = "sub-agent"
    return {key: Group(group.agent, _without_twins(group.spans)) for key, group in groups.items()}


def steps_of(spans: Iterable[Span], answered: bool = False) -> Iterator[tuple[Step, list[Span]]]:
    """Each step of a group, with the spans that it is made of. `answered` if the step before called nothing."""
    for batch in _batches(spans):
        step = replace(batch[0].step or Step(), calls=[span.call for span in batch if span.call])
        if step.calls:
            step.replied = step.calls[0].start  # a model's span may stay open around its calls
        elif batch[0].asked:
            step.reply = None  # its calls have no spans, and the words alone would pass for a repeat
        # After a call, what stands in the user's role may be its result, or a prompt that is built anew each time.
        step.user_text = step.user_text if answered else None
        step.user_before = step.user_text is not None
        answered = is_answer(batch)
        yield step, batch


def is_answer(batch: list[Span]) -> bool:
    return not any(span.call or span.asked for span in batch)


def _batches(spans: Iterable[Span]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    busy_until = 0.0
    for span in spans:
        # Where no steps are reported, calls that overlap are one batch.
        if batch and (span.step or (not batch[0].step and (span.start is None or span.start >= busy_until))):
            yield batch
            batch = []
        batch.append(span)
        busy_until = max(busy_until, _end(span))
    if batch:
        yield batch


def _ancestors(span: Span, trace: Mapping[str, Span]) -> Iterator[Span]:
    """Only agents, steps and calls; the nearest first."""
    above = span
    for _ in range(min(len(trace), _MAX_ANCESTORS)):  # bad ids may form a ring
        parent = trace.get(above.parent_id)
        if parent is None or parent is span:
            return
        if parent.agent is not None or parent.step or parent.call:
            yield parent
        above = parent


def _without_twins(spans: list[Span]) -> list[Span]:
    """Two instrumentations side by side give two spans for one thing, each by its own convention."""
    kept: list[Span] = []
    single: dict[str | None, Span] = {}
    for span in spans:
        tool = span.call.tool if span.call else None
        other = single.pop(tool, None)
        if not (other and other.convention != span.convention and (span.start or 0.0) < _end(other)):
            single[tool] = span
            kept.append(span)
    return kept


def _end(span: Span) -> float:
    if span.call:
        return (span.call.start or 0.0) + (span.call.duration or 0.0)
    return (span.step and span.step.replied) or 0.0
