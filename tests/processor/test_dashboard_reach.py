"""Nothing that is on record is out of the dashboard's reach, however much else there is."""

import asyncio
import time

import pytest

from halfhalt_processor.reading import tree_log
from halfhalt_processor.reading.processors import read_processors
from halfhalt_processor.web.dashboard import audit_table, reach, reader, run_table
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.audit import AnswerRecord, CommandRecord, FindingRecord, ReceiptRecord, SilenceRecord
from halfhalt_protocol.commands import Command, Target
from halfhalt_protocol.control import Control
from halfhalt_protocol.events import ExecutionEnded, ExecutionStarted, ToolCompleted, ToolFailed, ToolStarted
from halfhalt_protocol.findings import Finding
from tests.processor.test_dashboard import serve  # noqa: F401
from tests.processor.wire import RUN


@pytest.fixture
async def api(serve):  # noqa: F811
    return await serve()


async def test_every_call_of_a_huge_run_can_be_read_and_no_failure_is_left_out(api, wire, monkeypatch):
    monkeypatch.setattr(tree_log, "HEAD_BYTES", 2000)
    monkeypatch.setattr(tree_log, "BODY_BYTES", 12_000)
    began = time.monotonic()
    for number in range(120):
        call = {"tool_name": f"tool{number}", "tool_call_id": str(number)}
        events = [wire.event(ToolStarted, RUN, **call)]
        failed = number % 40 == 20
        events.append(
            wire.event(ToolFailed, RUN, error="no", **call) if failed else wire.event(ToolCompleted, RUN, **call)
        )
        for event in events:
            event.mono = time.monotonic() - began
        await wire.publish(RUN, *events)
        await asyncio.sleep(0.01)  # so that one part of the log spans more time than the parts overlap

    async def read(**query):
        timeline = await api.get("timeline", root=RUN, **query)
        return timeline.get("page") or timeline["executions"][0]

    def ids(part):
        return [int(row["id"]) for row in part["rows"] if row["kind"] == "call"]

    assert ids(await read(failed="true")) == [20, 60, 100]
    part = await read()
    seen = set(ids(part))
    assert {0, 20, 60, 119} < seen and len(seen) < 80
    start = 0
    while hole := next((row for row in part["rows"] if row["kind"] == "left_out" and row["start"] > start), None):
        start = hole["start"]
        part = await read(start=str(start - 0.1))
        seen |= set(ids(part))
    assert seen == set(range(120))

    monkeypatch.undo()
    assert ids(await read(offset=50, limit=3)) == [50, 51, 52]
    assert ids(await read(q="TOOL11")) == [11, *range(110, 120)]


class Trail:
    """Writes the audit trail as processors do."""

    def __init__(self, wire):
        self._wire = wire

    async def add(self, record, namespace="default"):
        record.namespace, record.time = namespace, time.time()
        await self._wire.js.publish(subjects.audit("fleet", namespace, None), codec.encode_record(record))

    async def order(self, id, action, answers=(), namespace="default", target=None, **fields):
        command = Command(id=id, action=action, target=Target(**target or {}), **{"issuer": "ana", **fields})
        await self.add(CommandRecord(command=command), namespace)
        for run in answers:
            receipt = ReceiptRecord(command_id=id, action=action, emitter="wire", execution_id=run, status="applied")
            await self.add(receipt, namespace or "default")

    async def find(self, id, agent, run="other"):
        found = Finding(id=id, kind="repeat", message="Again.", detector="loop", agent=agent, execution_id=run)
        await self.add(FindingRecord(finding=found))


@pytest.mark.parametrize("later", [0, 120], ids=["recent", "long past"])
async def test_a_search_finds_all_that_touched_a_run_an_agent_or_a_dependency(api, wire, monkeypatch, later):
    monkeypatch.setattr(audit_table, "MAX_RECORDS", 40)
    started = wire.event(ExecutionStarted, "Run-A", agent="billing", session_id="Chat-7")
    pay = wire.event(ToolStarted, "Run-A", tool_name="pay", tool_call_id="1", dependency="bank")
    await wire.publish("Run-A", started, pay)
    await wire.start("run-b", "writer")
    await api.when(lambda page: page["total"] == 2 and any("uses" in run for run in page["runs"]), "runs")

    trail, run = Trail(wire), {"execution_id": "Run-A"}
    await trail.order("c1", "throttle", [None], target={"agent": "billing"}, duration=300)
    await trail.order("c2", "release", [None], namespace=None, releases="c1", issuer="bo", reason="It is over.")
    await trail.order("c3", "pause", ["Run-A"], target=run, duration=300)
    await trail.order("c4", "resume", ["Run-A"], target=run, issuer="cy")
    await trail.add(SilenceRecord(id="c5", control=Control(namespace="default", **run, duration=0.5)))
    await trail.order("c6", "throttle", [None], target={"dependency": "bank"}, duration=0.01)
    await trail.add(SilenceRecord(id="c7", control=Control(namespace="default", agent="bill*", duration=60)))
    await trail.order("c8", "release", namespace=None, releases="c7")
    await trail.order("c9", "cancel", ["Run-A"], target={"agent": "billing"})
    await trail.order("e1", "throttle", namespace="eu", target={"agent": "shop"}, duration=300)
    await trail.order("e2", "release", namespace=None, releases="e1")
    await trail.find("f1", "writer", "run-b")
    await trail.add(AnswerRecord(execution_id="run-b", detector="loop", finding_id="f1", reason="A sweep.", steps=25))
    for number in range(later):
        await trail.find(f"noise-{number}", "noisy")

    async def found(**query):
        page = await api.when(lambda page: not page["read_until"], "audit", **query)
        return {entry["id"]: entry for entry in reversed(page["entries"])}

    all_nine = [f"c{number}" for number in range(1, 10)]
    for words, ids in {
        "billing": all_nine,
        "Run-A": all_nine,
        "Chat-7": all_nine,
        "run-b": ["f1"],
        "sweep": ["f1"],
        "bank": ["c6"],
        "c1": ["c1", "c2"],
        "billing cy": ["c3", "c4"],
    }.items():
        assert list(await found(q=words)) == ids, words
    entries = await found(q="billing")
    assert entries["c1"]["command"]["ended_by"]["reason"] == "It is over."
    assert entries["c2"]["command"]["released"]["action"] == "throttle"
    assert (entries["c5"]["agent"], entries["c8"]["command"]["outcome"]) == ("billing", "done")
    assert list(await found(namespace="eu")) == ["e1", "e2"]
    assert "e2" not in await found(namespace="default", kind="command")


async def test_a_tired_search_says_how_far_it_has_come_and_goes_on(api, wire, monkeypatch):
    monkeypatch.setattr(audit_table, "MAX_RECORDS", 10)
    monkeypatch.setattr(reader, "_LONG_READING", 0)
    monkeypatch.setattr("halfhalt_processor.reading.scan._BATCH", 20)
    for number in range(50):
        await Trail(wire).find(f"f{number}", "rare" if number in (0, 49) else "noisy")
    page = await api.get("audit", q="rare")
    assert page["read_until"] and page["total"] == 1
    page = await api.when(lambda page: not page["read_until"], "audit", q="rare")
    assert [entry["id"] for entry in page["entries"]] == ["f49", "f0"]


async def test_a_large_fleets_table_is_read_newest_first_until_it_is_full(api, wire, monkeypatch):
    for run in ("first", "second", "third"):
        await wire.publish(run, wire.started(run), wire.event(ExecutionEnded, run, status="completed"))
        await api.when(lambda page: page["counts"].get("completed"), "runs", id=run)
    monkeypatch.setattr(reach, "_READ_AT_ONCE", 0)
    monkeypatch.setattr(run_table, "LIVE_WITHIN", 0.01)
    monkeypatch.setattr(run_table, "MAX_ENDED", 2)
    table = run_table.RunTable()
    table.reach.want(3600)
    await table.update(wire.client, await read_processors(wire.client))
    assert [run.execution_id for run in table.runs] == ["third", "second"] and table.reach.enough
