"""Claude Code's session files, and its `--output-format stream-json`."""

from collections.abc import Iterator
from typing import Any

from halfhalt_processor.replay.formats import shapes
from halfhalt_processor.replay.formats.fields import seconds, table, text_of, word
from halfhalt_processor.replay.formats.transcript import Transcript
from halfhalt_processor.replay.run import Run, Step
from halfhalt_processor.replay.source import InputError, Source

_AGENT = "claude-code"
_WAITS_ON = {"Task": "sub-agent", "Agent": "sub-agent", "AskUserQuestion": "person", "ExitPlanMode": "person"}
_LIMITS = {"error_max_turns": "step_limit", "error_max_budget_usd": "cost_limit"}
_REPEATS = ("progress", "stream_event", "result", "attachment")
"""Lines whose calls are in other lines too."""


def claims(value: Any) -> bool:
    line = table(value)
    if line.get("type") in ("user", "assistant"):
        return isinstance(line.get("message"), dict)
    return line.get("type") in ("queue-operation", "file-history-snapshot") or "leafUuid" in line


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    session = _Session()
    for line in values:
        if not isinstance(line, dict):
            raise InputError("a line of a Claude Code transcript must be an object")
        if session.is_over_at(line):
            yield from session.runs()
            session = _Session()
        session.add(line)
    yield from session.runs()


def _is_typed_meanwhile(attachment: dict[str, Any]) -> bool:
    """What a user types while the agent works is stored as an attachment, and so are notices from background tasks."""
    return attachment.get("type") == "queued_command" and attachment.get("commandMode", "prompt") == "prompt"


class _Session:
    def __init__(self) -> None:
        self._id = ""
        self._chains: dict[str, Transcript] = {}
        """The main conversation under "", and one for each sub-agent."""
        self._chain_of: dict[str, str] = {}

    def is_over_at(self, line: dict[str, Any]) -> bool:
        """A resumed session gets a new id, but goes on from a line of the old one."""
        id = word(line, "sessionId", "session_id")
        return (
            "message" in line
            and bool(id and self._id and id != self._id)
            and word(line, "parentUuid") not in self._chain_of
        )

    def add(self, line: dict[str, Any]) -> None:
        uuid, kind = word(line, "uuid"), line.get("type")
        if uuid in self._chain_of:
            return
        chain = word(line, "parent_tool_use_id")
        if line.get("isSidechain"):
            chain = word(line, "agentId") or self._chain_of.get(word(line, "parentUuid")) or uuid or "sub-agent"
        if uuid:
            self._chain_of[uuid] = chain
        if kind == "result" and "" in self._chains:
            self._chains[""].run.ended_by = _LIMITS.get(word(line, "subtype"), "")
        if _is_typed_meanwhile(attachment := table(line.get("attachment"))) and chain in self._chains:
            self._chains[chain].user(seconds(line.get("timestamp")), text_of(attachment.get("prompt")))
        if kind not in ("user", "assistant") and not shapes.is_message(line.get("message")):
            if kind not in _REPEATS and shapes.holds_call(line) and self._chains:
                next(iter(self._chains.values())).run.damaged = True
            return
        if not isinstance(message := line.get("message"), dict):
            raise InputError(f"a line of type `{kind}` needs a `message` object")
        self._id = word(line, "sessionId", "session_id") or self._id
        if chain not in self._chains:
            self._chains[chain] = Transcript(f"{self._id}/{chain}" if chain else self._id, _AGENT)
        transcript = self._chains[chain]
        steps = transcript.run.steps
        at_work = bool(steps and (steps[-1].calls or not steps[-1].reply))
        # These are the program's own words. Between turns they still end a wait that was not the agent's.
        if at_work and (line.get("isMeta") or line.get("isCompactSummary")):
            return
        if not line.get("isApiErrorMessage") and message.get("model") != "<synthetic>":
            transcript.add({"role": kind, **message}, seconds(line.get("timestamp")))

    def runs(self) -> Iterator[Run]:
        for transcript in self._chains.values():
            if transcript.run.steps:
                yield transcript.finish(_with_waits)


def _with_waits(step: Step) -> Step:
    for call in step.calls:
        call.waits_on = _WAITS_ON.get(call.tool)
    return step
