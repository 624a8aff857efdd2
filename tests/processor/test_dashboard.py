"""The dashboard's API, over a real broker and daemon. tests/browser has the page."""

import asyncio
import contextlib
import re
import threading
from collections import Counter

import aiohttp
import pytest
from yarl import URL

from halfhalt_detectors.policy import Policy
from halfhalt_processor.daemon import Daemon
from halfhalt_processor.web import serving
from halfhalt_processor.web.dashboard import audit_table, reader, run_table, view
from halfhalt_protocol.events import ExecutionEnded, ExecutionStarted, Receipt, ToolStarted
from tests.processor.wire import RUN, until


class Api:
    def __init__(self, session):
        self.session = session

    async def ask(self, path, body=None, **query):
        method = "GET" if body is None else "POST"
        async with self.session.request(method, f"/api/v1/{path}", params=query, json=body) as response:
            return response.status, await response.json()

    async def get(self, path, **query):
        status, answer = await self.ask(path, **query)
        assert status == 200, answer
        return answer

    async def when(self, check, path, **query):
        async def checked():
            status, answer = await self.ask(path, **query)
            return status == 200 and check(answer) and answer

        return await until(checked)

    async def ids(self, **query):
        return [run["execution_id"] for run in (await self.get("runs", **query))["runs"]]


@pytest.fixture
async def serve(settings, monkeypatch):
    """Serves the dashboard of a daemon, which need not be running."""
    monkeypatch.setattr(view, "FRESH_FOR", 0.15)
    monkeypatch.setattr(reader, "FRESH_FOR", 0.15)
    async with contextlib.AsyncExitStack() as stack:

        async def start(running=True, **options):
            daemon = Daemon(settings(tick=0.5), Policy())
            if running:
                await stack.enter_async_context(daemon)
            url = await stack.enter_async_context(serving(daemon, "127.0.0.1", 0, **options))
            return Api(await stack.enter_async_context(aiohttp.ClientSession(url)))

        yield start
    assert "halfhalt-dashboard" not in [thread.name for thread in threading.enumerate()]


async def test_any_processor_lists_the_fleet_with_troubled_runs_first(serve, wire, monkeypatch):
    await serve()
    api = await serve(running=False)  # it owns nothing
    await wire.start(RUN, "coder")
    await wire.repeat(RUN, 6)
    await wire.publish("old", wire.event(ExecutionStarted, "old", agent="Writer", labels={"region": "eu"}))
    await wire.start("new")
    for run in ("ended-1", "ended-2"):
        await wire.publish(run, wire.started(run), wire.event(ExecutionEnded, run, status="completed"))

    page = await api.when(lambda page: page["counts"] == {"running": 3, "completed": 2, "troubled": 1}, "runs")
    assert await api.ids() == [RUN, "new", "old", "ended-2", "ended-1"]
    assert (page["total"], page["namespaces"], page["complete_since"]) == (5, ["default"], None)
    assert await api.ids(status="troubled") == await api.ids(agent="coder") == await api.ids(q="LOOP needle") == [RUN]
    assert await api.ids(q="writer region=eu", status="") == ["old"]
    assert await api.ids(offset=1, limit=2) == ["new", "old"]
    assert await api.ids(since="1ms") == [RUN, "new", "old"]
    assert len(await api.ids(since="7d")) == 5
    assert await api.ids(namespace="other") == []

    monkeypatch.setattr(run_table, "MAX_ENDED", 1)
    await wire.start("newer")
    page = await api.when(lambda page: page["complete_since"], "runs")
    assert [run["execution_id"] for run in page["runs"] if run["status"] == "completed"] == ["ended-2"]


async def test_an_order_waits_for_its_receipt_and_joins_the_trail(serve, wire, monkeypatch):
    api = await serve()
    await wire.publish(RUN, wire.event(ExecutionStarted, RUN, agent="coder", session_id="chat/7"))
    await wire.repeat(RUN, 6)
    await wire.answer(await wire.command("nudge"))
    trees = await api.when(lambda answer: answer["trees"], "trees", id="chat/7")
    assert trees == {"trees": [{"namespace": "default", "root_execution_id": RUN}]}

    order = {"execution_id": RUN, "issuer": "on call", "reason": "too costly"}
    assert await api.ask("plans/pause", order) == (200, {"runs": 1})
    assert not wire.commands("pause")
    pausing = asyncio.create_task(api.ask("orders/pause", order))
    await wire.answer(await wire.command("pause"))
    _, outcome = await pausing
    assert (outcome["status"], outcome["ok"]) == ("applied", True)

    _, silence = await api.ask("orders/silence", {"agent": "coder"})
    await api.when(lambda status: status["silences"] and status["commands"], "status")
    assert (await api.ask("orders/release", {"command_id": silence["id"]}))[1]["ok"]
    trail = await api.when(lambda page: any("released_at" in entry for entry in page["entries"]), "audit")
    assert [entry["kind"] for entry in trail["entries"]] == ["command", "silence", "command", "finding"]
    assert trail["entries"][-1]["finding"]["commands"][0]["outcome"] == "applied"
    assert [entry["id"] for entry in (await api.get("audit", q="Costly"))["entries"]] == [outcome["id"]]
    assert (await api.get("audit", kind="silence"))["total"] == 1

    async def kinds(folded):
        (lane,) = (await api.get("timeline", root=RUN, folded=folded))["executions"]
        return Counter(row["kind"] for row in lane["rows"] if row["kind"] != "gap")

    assert await kinds("false") == {"call": 6, "finding": 1, "command": 1}
    assert (await kinds("true"))["repeat"] == 1

    monkeypatch.setattr(audit_table, "MAX_RECORDS", 2)
    assert (await api.get("audit", since="7d"))["complete_since"]


async def test_a_timeline_has_the_execution_asked_for_and_only_throttles_that_concern_it(serve, wire):
    api = await serve()
    events = [wire.started(RUN)]
    for number in range(205):
        events.append(wire.event(ExecutionStarted, RUN, parent_execution_id=RUN))
        events[-1].execution_id = f"child-{number}"
    await wire.publish(RUN, *events, wire.event(ToolStarted, RUN, tool_name="pay", tool_call_id="1", dependency="bank"))
    await wire.control("throttle", dependency="bank")
    await wire.publish(RUN, Receipt(id=(await wire.command("throttle")).id, status="applied"))

    def held(timeline):
        lanes = timeline["executions"]
        return [lane["execution_id"] for lane in lanes if any("command" in row for row in lane.get("rows", ()))]

    timeline = await api.when(held, "timeline", root=RUN, focus="child-0")
    assert held(timeline) == [RUN]
    assert [lane["execution_id"] for lane in timeline["executions"][:3]] == [RUN, "child-0", "child-7"]
    assert timeline["executions_left_out"] == 6


async def test_a_bad_request_is_told_what_is_wrong(serve):
    api = await serve(running=False)
    assert "halfhalt has not run on this NATS" in (await api.ask("runs"))[1]["error"]
    api = await serve()
    for path, body, query, expected, words in [
        ("runs", None, {"limit": "501"}, 400, "<= 500"),
        ("runs", None, {"stauts": "lost"}, 400, "it takes"),
        ("runs", None, {"since": "soon"}, 400, "not a duration"),
        ("audit", None, {"namespace": "a.>"}, 400, "namespace"),
        ("trees", None, {}, 400, "`id`"),
        ("timeline", None, {"root": "* > nobody"}, 404, "no tree"),
        ("orders/explode", {}, {}, 400, "use one of"),
        ("orders/cancel", {}, {}, 400, "needs a target"),
        ("orders/cancel", {"executionId": "x", "namespace": "default"}, {}, 400, "executionId"),
        ("orders/cancel", {"execution_id": "nobody"}, {}, 409, "nothing was sent"),
        ("orders/release", {"command_id": "c1"}, {}, 409, "not in force"),
    ]:
        status, answer = await api.ask(path, body, **query)
        assert (status, words in answer["error"]) == (expected, True), answer
    assert (await api.get("audit"))["total"] == 0


async def test_the_files_need_no_token_and_name_no_other_site(serve):
    api = await serve(running=False, token="0123456789abcdef")
    assert (await api.ask("runs"))[0] == 401
    waiting, seen = [URL("/")], set()
    while waiting:
        async with api.session.get(url := waiting.pop()) as response:
            assert response.status == 200, url
            text = (await response.text()).replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"https?://|innerHTML|outerHTML|insertAdjacentHTML", text), url
        named = {url.join(URL(name)) for name in re.findall(r'(?:from |src=|href=)"(\S+\.\w+)"', text)}
        waiting += named - seen
        seen |= named
    assert len(seen) > 20
    async with api.session.get("/static/..%2Fapi.py") as response:
        assert response.status == 404

    headless = await serve(running=False, headless=True)
    for path, status in (("/", 404), ("/api/v1/runs", 404), ("/metrics", 200)):
        async with headless.session.get(path) as response:
            assert response.status == status


async def test_viewers_share_an_answer_and_a_crowd_of_questions_is_turned_away(settings, monkeypatch):
    monkeypatch.setattr(reader, "_MAX_WAITING", 2)
    shared, asked, go = reader.Reader(settings(), "test"), [], threading.Event()

    async def job(_):
        asked.append(threading.current_thread())
        await until(go.is_set)
        return len(asked)

    try:
        viewers = [asyncio.create_task(shared.read(question, job)) for question in "aaab"]
        await until(lambda: len(asked) == 2)
        with pytest.raises(reader.Busy):
            await shared.read("c", job)
        viewers.pop(0).cancel()  # a closed tab takes nobody's answer away
        go.set()
        assert await asyncio.gather(*viewers) == [b"2"] * 3
        assert threading.current_thread() not in asked
    finally:
        await shared.close()
