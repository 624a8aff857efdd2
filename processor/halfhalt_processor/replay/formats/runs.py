"""The run format: one object for each run, with its calls."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from halfhalt_processor.replay.run import Call, Run, Step
from halfhalt_processor.replay.source import InputError, Source

_Seconds = Annotated[float, Meta(ge=-1e12, le=1e12)]


class _Call(Struct):
    tool: str
    step: int | None = None
    args: Any = None
    result: Any = msgspec.UNSET
    error: bool | None = False
    t: _Seconds | None = None
    dur: _Seconds | None = None
    user_before: bool | None = False


class _Run(Struct):
    calls: list[_Call]
    v: Literal[1] = 1
    id: str | int | None = None
    agent: str | None = None
    model: str | None = None
    outcome: str | None = None
    ended_by: str | None = None


def claims(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("calls"), list)


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    warned = False
    for value in values:
        try:
            run = msgspec.convert(value, _Run, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InputError(f"not a run: {error}") from None
        if not warned and (key := _misnamed(value["calls"])):
            source.warn(f"a call's `{key[:40]}` is not read; its content goes in `args` and `result`")
            warned = True
        yield Run(
            line=source.line,
            id="" if run.id is None else str(run.id),
            steps=_steps(run),
            agent=run.agent or "",
            outcome=(run.outcome or "unknown").strip().lower(),
            ended_by=(run.ended_by or "").strip().lower(),
        )


def _misnamed(calls: list[dict[str, Any]]) -> str | None:
    """Without their arguments, all calls of a tool would look alike."""
    incomplete = (call for call in calls if "args" not in call or "result" not in call)
    return next((key for call in incomplete for key in call if key not in _Call.__struct_fields__), None)


def _steps(run: _Run) -> list[Step]:
    steps: list[Step] = []
    number = None
    for call in run.calls:
        if call.step is None or call.step != number or call.user_before:
            steps.append(Step(user_before=bool(call.user_before), model=run.model))
        number = call.step
        recorded = call.result is not msgspec.UNSET
        steps[-1].calls.append(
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
    return steps
