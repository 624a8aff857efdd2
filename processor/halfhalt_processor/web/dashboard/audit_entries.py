"""The entries of the audit trail's page, and which of them a search finds."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from msgspec import Struct

from halfhalt_processor.reading.audit import Case, Intervention, join
from halfhalt_processor.reading.touch import Run, Touch, covers
from halfhalt_processor.web.dashboard.queries import AuditQuery
from halfhalt_protocol.audit import Record, SilenceRecord
from halfhalt_protocol.commands import Command
from halfhalt_protocol.control import Control

RunKey = tuple[str | None, str]
"""A namespace, if it is known, and an execution's id."""


class AuditEntry(Struct, kw_only=True, omit_defaults=True):
    id: str
    kind: str
    """finding, command or silence: the field of that name is set."""
    time: float
    namespace: str | None
    finding: Case | None = None
    command: Intervention | None = None
    silence: SilenceRecord | None = None
    released_at: float | None = None
    """Of a silence."""
    released_by: Command | None = None
    agent: str = ""
    """Of the run that an order names, or that the order which it releases names."""
    left_out: int = 0
    """A finding's earlier commands, or a command's earlier receipts."""

    @property
    def commands(self) -> list[Intervention]:
        return self.finding.commands if self.finding else [self.command] if self.command else []

    @property
    def matcher(self) -> Control | None:
        """Of a silence, or of its release."""
        return self.silence.control if self.silence else self.command.released_silence if self.command else None

    @property
    def run(self) -> RunKey | None:
        """The one that an order names."""
        one = self.command
        aim = self.matcher or (one and (one.released or one.command).target)
        return (self.namespace, aim.execution_id) if aim and aim.execution_id else None

    @property
    def until(self) -> float:
        if self.silence:
            return self.released_at or self.time + (self.silence.control.duration or 0.0)
        return max((one.until for one in self.commands), default=self.time)


def entries_of(records: Iterable[Record], agents: Mapping[RunKey, str]) -> list[AuditEntry]:
    trail = join(records)
    explained = {one.command.id for case in trail.findings for one in case.commands}
    releases = {one.command.releases: one for one in reversed(trail.commands) if one.released_silence}
    entries = [
        AuditEntry(id=case.finding.id, kind="finding", time=case.time, namespace=case.namespace, finding=case)
        for case in trail.findings
    ]
    entries += [
        AuditEntry(id=one.command.id, kind="command", time=one.time, namespace=one.namespace, command=one)
        for one in trail.commands
        if one.command.id not in explained
    ]
    for one in trail.silences:
        entries.append(
            AuditEntry(id=one.id, kind="silence", time=one.time, namespace=one.control.namespace, silence=one)
        )
        if release := releases.get(one.id):
            entries[-1].released_at, entries[-1].released_by = release.time, release.command
    named: dict[RunKey, str] = {
        (case.namespace, case.finding.execution_id): case.finding.agent for case in trail.findings
    }
    named |= {(r.namespace, r.execution_id or ""): r.agent for one in trail.commands for r in one.receipts if r.agent}
    for entry in entries:
        if run := entry.run:
            entry.agent = named.get(run) or agents.get(run, "")
    return entries


class Search:
    """An entry must have every word: in its text, or as the id or agent of a run that it touched."""

    def __init__(self, query: AuditQuery, runs: Mapping[str, list[Run]] | None = None) -> None:
        """`runs` are those that each word names."""
        self._query = query
        self._words = [_Word(word, (runs or {}).get(word, [])) for word in query.words]

    def finds(self, entry: AuditEntry) -> bool:
        query = self._query
        if query.kind not in (None, entry.kind) or (query.namespace and entry.namespace not in (None, query.namespace)):
            return False
        text = _text(entry) if self._words else ""
        return all(word.text in text or word.touched_by(entry) for word in self._words)


class _Word:
    def __init__(self, text: str, runs: list[Run]) -> None:
        self.text, self._runs = text, runs
        self._by_id = {run.id: run for run in runs}
        self._by_emitter: dict[str, list[Run]] = {}
        for run in runs:
            self._by_emitter.setdefault(run.emitter, []).append(run)

    def touched_by(self, entry: AuditEntry) -> bool:
        if matcher := entry.matcher:
            patterns = filter(None, (matcher.agent, matcher.tool_name, matcher.dependency))
            return any(fnmatchcase(self.text, one.casefold()) for one in patterns if one != "*") or any(
                entry.time < run.end and run.start <= entry.until and covers(matcher, run) for run in self._runs
            )
        for touch in map(Touch, entry.commands if self._runs else ()):
            near = [self._by_id[id] for id in touch.runs if id in self._by_id]
            if any(map(touch.reached, near)) or any(
                touch.reached(run) for emitter in touch.processes for run in self._by_emitter.get(emitter, ())
            ):
                return True
        return False


def _text(entry: AuditEntry) -> str:
    parts: list[str | None] = [entry.id, entry.kind, entry.agent, *_who_and_why(entry.released_by)]
    if case := entry.finding:
        found = case.finding
        parts += [found.detector, found.kind, found.message, found.agent, found.execution_id, found.root_execution_id]
        parts += [found.correlation_id, found.session_id, found.dependency, found.tool_name, case.silenced_by]
        parts += [call.tool_name for call in found.evidence]
        parts += ["answered intended", case.answer.reason] if case.answer else []
        if marked := case.false_alarm:
            parts += ["false alarm", marked.control.issuer, marked.control.reason]
    for one in entry.commands:
        parts += [one.outcome, one.withheld, *_who_and_why(one.ended_by)]
        for command in filter(None, (one.command, one.released)):
            target = command.target
            parts += [command.action, command.releases, target.execution_id, target.agent, target.dependency]
            parts += [*_who_and_why(command), "" if command.finding_id else command.text]
            parts += [call.tool_name for call in command.calls]
        parts += {id for each in one.receipts for id in (each.execution_id, each.root_execution_id, each.agent)}
    if control := entry.matcher:
        parts += ["silence", control.issuer, control.reason, control.agent, control.detector, control.execution_id]
        parts += [control.tool_name, control.dependency]
    return "\n".join(filter(None, parts)).casefold()


def _who_and_why(command: Command | None) -> list[str]:
    return [command.id, command.issuer, command.reason] if command else []
