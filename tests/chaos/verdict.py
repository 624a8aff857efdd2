"""Holds what the processors recorded against what the agents did."""

import time
from collections import Counter, defaultdict
from itertools import islice

import msgspec

from halfhalt_processor import stream_names, summaries
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import CommandRecord, FindingRecord, ReceiptRecord
from tests.chaos.rig import patience


def audit_of(rig):
    """Each record with the partition that made it."""
    messages = rig.read(stream_names.AUDIT, subjects.ALL_AUDIT)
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
            self.summaries[summary.execution_id] = summary

    def records(self, kind):
        return [record for _, record in self.audit if isinstance(record, kind)]

    def each_event_was_processed_once_and_in_order(self):
        """Detectors are shown no more of a cancelled run, so for a loop the totals in its summary must do."""
        digests = defaultdict(list)
        for finding in (record.finding for record in self.records(FindingRecord)):
            if finding.detector == "witness":
                digests[finding.execution_id].append(int(finding.message))
        for id, run in self.runs.items():
            if id not in self.loopers and digests[id] != [run["digest"]]:
                yield f"{id}: the agent's digest is {run['digest']}, and the audit stream has {digests[id]}"

    def each_summary_is_what_the_agent_did(self):
        """This includes `lost` for the runs of a killed agent."""
        for id, run in self.runs.items():
            summary = self.summaries.get(id)
            did = {name: run[name] for name in ("status", "steps", "calls", "tokens")}
            shown = summary and {name: getattr(summary, name) for name in did}
            if shown != did:
                yield f"{id}: the agent did {did}, and its summary shows {shown}"

    def each_loop_was_cancelled_once(self):
        """A cancel that an outage has delayed is answered `stale`, and only then may another follow."""
        answers, cancels = defaultdict(list), defaultdict(list)
        for record in self.records(ReceiptRecord):
            answers[record.command_id].append(record.status)
        for command in (record.command for record in self.records(CommandRecord)):
            if command.action == "cancel" and answers[command.id] not in (["stale"], ["undelivered", "stale"]):
                cancels[command.target.execution_id].append((command.id, answers[command.id]))
        for id in self.loopers:
            if cancels[id] != [(self.runs[id]["cancelled_by"], ["applied"])]:
                yield f"{id}: it ended by {self.runs[id]['cancelled_by']}, and the audit stream has {cancels[id]}"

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
    patient = patience()
    while True:
        verdict = Verdict(rig)
        complaints = [complaint for check in checks for complaint in islice(check(verdict), 10)]
        if not complaints or not patient():
            break
        time.sleep(2)
    assert not complaints, "\n".join(complaints)
    assert verdict.loopers and verdict.loopers != verdict.runs.keys()
    events = sum(run["events"] for run in verdict.runs.values())
    rig.say(f"checked {len(verdict.runs)} runs, {len(verdict.loopers)} of them loops, with {events} events")
    return verdict
