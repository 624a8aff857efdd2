"""Verdicts as text for people, and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from rich.text import Text

from halfhalt_detectors.builtin.loop.rules import BY_NAME
from halfhalt_detectors.settings import describe_seconds
from halfhalt_detectors.spend import amounts
from halfhalt_processor.replay.blind_spots import blind_spots
from halfhalt_processor.replay.player import Explained, Moment, Verdict, Work
from halfhalt_processor.replay.run import Run
from halfhalt_processor.terminal import counted, plain

_MAX_MOMENTS = 8
_MAX_EVIDENCE = 3
_COLOURS = {"wrap_up": "bold red", "cancel": "bold red", "report": "dim"}
_FATES = ("left alone", "reported only", "stepped in, not stopped", "stopped")


def as_json(file: str, run: Run, verdict: Verdict, explain: bool = False) -> dict[str, Any]:
    steps = [{**msgspec.to_builtins(step), "evidence": _strength(step)} for step in verdict.steps]
    return {
        "id": run.id,
        "file": file,
        "calls": verdict.total.calls,
        "findings": [{"call": moment.call, **msgspec.to_builtins(moment.finding)} for moment in verdict.moments],
        "commands": [{"call": call, **msgspec.to_builtins(command)} for call, command in verdict.commands],
        "saved": msgspec.to_builtins(verdict.saved),
        "blind_spots": blind_spots(run, verdict).names,
        **({"steps": steps} if explain else {}),
    }


def describe(file: str, run: Run, verdict: Verdict) -> Text:
    """One run that has findings, or whose steps are explained."""
    facts = [f"{file}:{run.line}" if run.line else file, run.agent, counted(verdict.total.calls, "call")]
    facts += [f"recorded as a {run.outcome}"] if run.outcome in ("success", "failure") else []
    text = Text.assemble((plain(run.id), "bold"), f"  ({plain(', '.join(filter(None, facts)))})\n")
    moments = verdict.moments
    if verdict.steps:
        text += _explain(verdict.steps)
    for moment in moments[: _MAX_MOMENTS - 1] if len(moments) > _MAX_MOMENTS else moments:
        text += _describe_moment(moment)
    if len(moments) > _MAX_MOMENTS:
        text += Text(f"  … {len(moments) - _MAX_MOMENTS} more; --json lists them all\n", "dim")
        text += _describe_moment(moments[-1])
    for call in moments[-1].finding.evidence[:_MAX_EVIDENCE] if moments else ():
        if call.preview and call.preview not in moments[-1].finding.message:
            text += Text(f"{'':22}{plain(call.tool_name)} {plain(call.preview[:90])}\n", "dim")
    if verdict.cancelled:
        text += f"  The stop would have saved {_savings(verdict.saved, verdict.total)}.\n"
    return text


def _explain(steps: list[Explained]) -> Text:
    in_tree = len({step.execution_id for step in steps}) > 1
    text = Text(f"  {'step':>5} {'call':>5}  {'rule':<17}{'evidence':<11}{'score':>5}  tool\n", "dim")
    for step in steps:
        strength, call = _strength(step), step.call + 1 if step.tool else ""
        where = plain(step.tool or "(no call)") + f"  in {plain(step.execution_id)}" * in_tree
        line = f"  {step.step:>5} {call:>5}  {step.rule:<17}{strength:<11}{step.score:>5.2f}  {where}\n"
        text += Text(line, "dim" if strength == "news" else "")
    return text


def _strength(step: Explained) -> str:
    return BY_NAME[step.rule].strength.name.lower()


def _describe_moment(moment: Moment) -> Text:
    action = moment.command.action if moment.command else "report"
    where = f"call {moment.call + 1}" if moment.call >= 0 else "start"
    withheld = {None: "", "cap": " (not sent: max_cancels_per_minute)", "holdout": " (not sent: holdout)"}.get(
        moment.withheld, f" (not sent in {moment.withheld} mode)"
    )
    return Text.assemble(
        f"  {where:<10}",
        (f"{action:<10}", "dim" if withheld else _COLOURS.get(action, "yellow")),
        plain(moment.finding.message),
        (f" [{plain(moment.finding.detector)}]{withheld}\n", "dim"),
    )


def _savings(saved: Work, total: Work) -> str:
    parts = []
    if saved.calls:
        parts.append(f"{saved.calls:,} of {counted(total.calls, 'call')} ({saved.calls / total.calls:.0%})")
    elif saved.steps:
        parts.append(counted(saved.steps, "step"))
    parts += [counted(saved.tokens, "token")] if saved.tokens else []
    parts += [amounts.describe("cost", saved.cost)] if saved.cost >= 0.005 else []
    parts += [describe_seconds(saved.seconds)] if saved.seconds >= 1 else []
    return ", ".join(parts) or "nothing, as the recording ends there"


class Summary:
    def __init__(self) -> None:
        self._total, self._saved = Work(), Work()
        self._fates: Counter[int] = Counter()
        self._good_fates: Counter[int] = Counter()
        self._untimed = self._without_calls = self._unanswered = self._without_args = self._unseen = 0

    def add(self, run: Run, verdict: Verdict) -> None:
        self._total.add(verdict.total)
        self._saved.add(verdict.saved)
        fate = 3 if verdict.cancelled else 2 if verdict.commands else 1 if verdict.moments else 0
        self._fates[fate] += 1
        self._good_fates[fate] += run.outcome == "success" and not run.went_wrong
        blind = blind_spots(run, verdict)
        self._untimed += blind.untimed
        self._without_calls += not blind.calls
        self._unanswered += blind.unanswered
        self._without_args += blind.without_args
        self._unseen += blind.unseen

    def describe(self, doubts: Sequence[str] = ()) -> Text:
        """`doubts` say what could not be judged."""
        runs, good = self._fates.total(), self._good_fates.total()
        text = Text.assemble((f"Replayed {counted(runs, 'run')} with {counted(self._total.calls, 'call')}.", "bold"))
        if self._fates[0] == runs:
            text += (
                " Nothing was found, but that is no all-clear." if doubts else " halfhalt would not have stepped in."
            )
        else:
            text += Text(f"\n{'runs':>35}{'of them successful' if good else '':>21}".rstrip(), "dim")
            for fate, name in enumerate(_FATES):
                successful = f"{self._good_fates[fate]:>21,}" if good else ""
                text += f"\n  {name:<26}{self._fates[fate]:>7,}{successful}"
        if self._fates[3]:
            text += f"\nIn all, stops would have saved {_savings(self._saved, self._total)}."
        for doubt in doubts:
            text += Text(f"\nNot judged: {plain(doubt)}.", "yellow")
        notes = (
            (self._untimed, "run", "without times, where stalls, retry storms and pacing cannot be seen"),
            (self._without_calls, "run", "without tool calls"),
            (self._unanswered, "call", "without a recorded result, which cannot count as a repeat"),
            (self._without_args, "call", "without recorded arguments, which cannot count as a repeat"),
            (self._unseen, "call", "that the model asked for, without a tool span"),
        )
        for number, noun, what in notes:
            if number:
                text += Text(f"\nNote: {counted(number, noun)} {what}.", "dim")
        return text
