"""Holds what the processors recorded against what the agents did."""

import time
from collections import Counter, defaultdict

import msgspec

from halfhalt_processor import summaries
from halfhalt_processor.daemon import streams
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import CommandRecord, FindingRecord, ReceiptRecord
from tests.chaos.rig import PATIENCE


def audit_of(rig):
    """Each record with the partition that made it."""
    messages = rig.read(streams.AUDIT, subjects.ALL_AUDIT)
    return [(message.subject.split(".")[2], codec.decode_record(message.data)) for message in messages]


class Verdict:
    """Each check yields its complaints."""

    def __init__(self, rig):
        self.rig = rig
        self.runs = {run["id"]: run for agents in rig.agents for run in agents.lines("kind")}
        self.loopers = {id for id, run in self.runs.items() if run["kind"] == "looper"}
        self.audit = audit_of(rig)
        self.summaries = {}
        for message in rig.read(summaries.STREAM, summaries.runs_filter()):
            summary = msgspec.json.decode(message.data, type=summaries.RunSummary)
            self.summaries[summary.execution_id] = summary, message.time

    def records(self, kind):
        return [record for _, record in self.audit if isinstance(record, kind)]

    def each_event_was_processed_once_and_in_order(self):
        digests = defaultdict(list)
        for finding in (record.finding for record in self.records(FindingRecord)):
            if finding.detector == "witness":
                digests[finding.execution_id].append(int(finding.message))
        for id, run in self.runs.items():
            if "digest" in run and digests[id] != [run["digest"]]:
                yield f"{id}: the agent's digest is {run['digest']}, and the audit stream has {digests[id]}"

    def each_summary_is_what_the_agent_did(self):
        """This includes `lost` for the runs of a killed agent."""
        for id, run in self.runs.items():
            summary, stored_at = self.summaries.get(id, (None, None))
            did = {name: run[name] for name in ("status", "steps", "calls", "tokens")}
            shown = summary and {name: getattr(summary, name) for name in did}
            if shown != did and not (summary and self._was_held_up(summary, stored_at)):
                yield f"{id}: the agent did {did}, and its summary shows {shown}"

    def _was_held_up(self, summary, stored_at):
        """A summary that was on its way through a process when that froze may land on top of a later one."""
        unfinished = summary.status in ("running", "lost")
        return unfinished and any(summary.seen_at < thawed_at <= stored_at for thawed_at in self.rig.thaws)

    def each_loop_was_cancelled_once(self):
        applied = defaultdict(list)
        for record in self.records(ReceiptRecord):
            if (record.action, record.status) == ("cancel", "applied"):
                applied[record.execution_id].append(record.command_id)
        for id in self.loopers:
            if applied[id] != [self.runs[id]["cancelled_by"]]:
                yield f"{id}: it ended by {self.runs[id]['cancelled_by']}, and the audit stream has {applied[id]}"

    def no_healthy_run_got_a_command(self):
        for record in self.records(CommandRecord):
            if record.command.target.execution_id not in self.loopers:
                yield f"issued to a healthy run: {record.command}"
        findings = {record.finding.id for record in self.records(FindingRecord)}
        for line in (line for agents in self.rig.agents for line in agents.lines("receipt")):
            if line["run"] not in self.loopers and line["receipt"] not in findings:
                yield f"delivered to a healthy run: {line}"
        for id, run in self.runs.items():
            if id not in self.loopers and run["status"] not in ("completed", "lost"):
                yield f"{id} ended as {run['status']}"

    def nothing_was_recorded_twice(self):
        positions = Counter((partition, record.position) for partition, record in self.audit)
        commands = Counter(record.command.id for record in self.records(CommandRecord))
        yield from (f"recorded {count} times: {key}" for key, count in (positions + commands).items() if count > 1)

    def no_engine_raised(self):
        for processor in self.rig.processors:
            yield from (str(line) for line in processor.logs() if "raised" in line["event"])


NOTHING_LOST = (
    Verdict.each_event_was_processed_once_and_in_order,
    Verdict.each_summary_is_what_the_agent_did,
    Verdict.each_loop_was_cancelled_once,
)
NO_HARM = (Verdict.no_healthy_run_got_a_command, Verdict.nothing_was_recorded_twice, Verdict.no_engine_raised)


def judge(rig, checks=NOTHING_LOST + NO_HARM):
    """The processors may still be catching up, so a complaint counts only if it lasts."""
    deadline = time.monotonic() + PATIENCE
    while True:
        verdict = Verdict(rig)
        complaints = [complaint for check in checks for complaint in check(verdict)]
        if not complaints or time.monotonic() > deadline:
            break
        time.sleep(2)
    assert not complaints, "\n".join([f"{len(complaints)} complaints:", *complaints[:20]])
    assert verdict.loopers and verdict.loopers != verdict.runs.keys()
    events = sum(run["events"] for run in verdict.runs.values())
    rig.say(f"checked {len(verdict.runs)} runs, {len(verdict.loopers)} of them loops, with {events} events")
    return verdict
