"""The run format: one object for each run, with its calls."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from halfhalt_processor.replay.formats.fields import outcome_of
from halfhalt_processor.replay.run import Call, Run, Step
from halfhalt_processor.replay.source import InputError, Source
from halfhalt_processor.replay.spool import is_list, spooled
from halfhalt_protocol.limits import Amount, Count

T = TypeVar("T")

_Seconds = Annotated[float, Meta(ge=-1e12, le=1e12)]
_USAGE = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens", "cost")


class _Call(Struct):
    tool: str | None
    step: int | None = None
    args: Any = None
    result: Any = msgspec.UNSET
    error: bool | None = False
    t: _Seconds | None = None
    dur: _Seconds | None = None
    user_before: bool | None = False
    user_text: str | None = None
    text: str | None = None
    model: str | None = None
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0
    cost: Amount = 0.0


class _Run(Struct):
    calls: list[Any]
    v: Literal[1] = 1
    id: str | int | None = None
    agent: str | None = None
    model: str | None = None
    outcome: str | None = None
    ended_by: str | None = None


def claims(value: Any) -> bool:
    return isinstance(value, dict) and is_list(value.get("calls"))


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    warned = False
    for value in values:
        run = _convert({**value, "calls": []} if claims(value) else value, _Run, "$")
        calls = (_convert(call, _Call, f"$.calls[{number}]") for number, call in enumerate(value["calls"]))
        steps = spooled(_steps(calls, run.model))
        if not warned and (key := _misnamed(value["calls"])):
            source.warn(f"a call's `{key[:40]}` is not read; its content goes in `args` and `result`")
            warned = True
        yield Run(
            line=source.line,
            id="" if run.id is None else str(run.id),
            steps=steps,
            agent=run.agent or "",
            outcome=outcome_of(run.outcome),
            ended_by=(run.ended_by or "").strip().lower(),
        )


def _convert(value: Any, kind: type[T], path: str) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem, _, field = str(error).partition(" - at `$")
        raise InputError(f"not a run: {problem} - at `{path}{field or '`'}") from None


def _misnamed(calls: Iterable[dict[str, Any]]) -> str | None:
    """Without their arguments, all calls of a tool would look alike."""
    incomplete = (call for call in calls if call["tool"] and ("args" not in call or "result" not in call))
    return next((key for call in incomplete for key in call if key not in _Call.__struct_fields__), None)


def _steps(calls: Iterable[_Call], model: str | None) -> Iterator[Step]:
    step, number = Step(), None
    for call in calls:
        if call.step is None or call.step != number or call.user_before or call.tool is None or not step.calls:
            if step.calls:
                yield step
            step = Step(
                user_before=bool(call.user_before),
                user_text=call.user_text,
                reply=call.text,
                model=call.model or model,
                **{name: getattr(call, name) for name in _USAGE},
            )
        number = call.step
        if call.tool is None:
            step.replied, step.listed = call.t, True
            yield step
            continue
        recorded = call.result is not msgspec.UNSET
        step.calls.append(
            Call(
                tool=call.tool,
                args=call.args,
                result=call.result if recorded else None,
                error=bool(call.error),
                answered=recorded or bool(call.error),
                start=call.t,
                duration=call.dur,
            )
        )
    if step.calls:
        yield step
