"""Picks out the parts of a run that would be a loop if other runs repeated them: its writes, and how it fails."""

from halfhalt_detectors.builtin.loop.wording import INVITATION
from halfhalt_detectors.runs.state import Execution, OpenCall
from halfhalt_protocol import subjects
from halfhalt_protocol.content.faults import PASSING
from halfhalt_protocol.content.intent import name_words
from halfhalt_protocol.events import ExecutionEnded, Fingerprint
from halfhalt_protocol.findings import Evidence, LoopDetected
from halfhalt_protocol.log import Deed, Repeating

# Setting or saving the same thing again changes nothing. Tools with these words create something new each time.
_ADDS = frozenset(
    "send post publish notify reply tweet submit create insert append add charge pay refund transfer".split()  # noqa: SIM905
)
_READS = frozenset(("get", "list", "read", "fetch", "search", "find", "check"))
_BLANK = 2  # bytes of arguments
_WEIGHTY = 48  # bytes of arguments; this is enough for a message, and less is probably a flag or an id
_MAX_WORDS = 120


def digest(*parts: object) -> int:
    return int(subjects.hash_id(repr(parts))[:8], 16)


def write_of(call: OpenCall, agent: str, has_task: bool) -> Deed | None:
    weighty, words = call.args.size >= _WEIGHTY, name_words(call.tool_name)
    adds = call.kind in (None, "write") and not _ADDS.isdisjoint(words) and _READS.isdisjoint(words)
    # Runs whose tasks are unknown may be a chat's turns, each of which saves the session.
    declared = call.kind == "write" and (has_task or weighty)
    if not (adds or declared) or call.args.partial or call.args.size <= _BLANK:
        return None
    return Deed(
        hash=digest(call.tool_name, call.args.masked),
        agent=agent,
        call=Evidence(tool_name=call.tool_name, args=call.args.masked, preview=call.args.preview[:_MAX_WORDS]),
        weighty=weighty,
        stoppable=weighty or call.kind == "write",
    )


def failure_of(root: Execution, event: ExecutionEnded, stopped_by: str | None) -> Deed | None:
    if stopped_by:
        return Deed(hash=digest(stopped_by), agent=root.agent, error=f"a stop by `{stopped_by}`", stoppable=True)
    if root.status != "error":
        return None
    error = event.output or Fingerprint()
    named = event.error_type if event.error_type and not error.preview.startswith(event.error_type) else None
    return Deed(
        hash=digest(event.error_type, error.gist or error.masked),
        agent=root.agent,
        error=": ".join(filter(None, (named, error.preview[:_MAX_WORDS]))) or "an error",
        stoppable=error.fault not in PASSING,  # retrying is the right response to a temporary error
    )


def finding_of(news: Repeating, deed: Deed, may_answer: bool) -> LoopDetected:
    under = "in this session" if news.series.startswith("session:") else "under this correlation id"
    answer = f" {INVITATION}" * may_answer
    if call := deed.call:
        what = f"`{call.tool_name}` with the same arguments" + (f": {call.preview}" if call.preview else ".")
        return LoopDetected(
            kind="repeated_write",
            message=f"{news.runs} earlier runs {under} have each called {what}",
            advice=f"That call has already had its effect. Do not make it again unless something has changed.{answer}",
            score=news.runs,
            evidence=[Evidence(tool_name=call.tool_name, args=call.args, preview=call.preview, count=news.runs)],
        )
    return LoopDetected(
        kind="failing_runs",
        message=f"{news.runs} earlier runs in a row {under} have ended in the same way: {deed.error}",
        advice=f"The same approach will fail again. Try another, or stop and report what stands in the way.{answer}",
        score=news.runs,
    )
