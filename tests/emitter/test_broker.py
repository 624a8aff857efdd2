"""`connect()` against a real broker: what is stored, and what comes back."""

import asyncio
import itertools
import json
import threading
from contextlib import ExitStack

import pytest

import halfhalt
from halfhalt import ExecutionCancelled, Heartbeat, Receipt, ToolCompleted, ToolStarted
from halfhalt_protocol import subjects
from tests.emitter.helpers import command, forever, names, of, python
from tests.support.broker import Broker, free_port, wait_until
from tests.support.emitter import Log, registry


def test_a_tree_shares_one_subject_and_one_count(log, monkeypatch):
    monkeypatch.setenv("NATS_URL", log.url)
    monkeypatch.setenv("HALFHALT_NAMESPACE", "team")
    halfhalt.connect()
    with halfhalt.execution("a", id="any id.*") as run, halfhalt.execution("child") as child:
        child.call("t", lambda password: "done", {"password": "hunter2"})
    assert halfhalt.flush(30)
    assert {subject for subject, _ in log.messages()} == {subjects.events("team", run.id)}
    events = log.events()
    assert [event.seq for event in events] == [1, 2, 3, 4, 5, 6]
    assert (events[2].args, events[2].input.preview) == (None, '{"password":"***"}')
    assert events[3].output.preview == "done"


def test_capture_none_sends_no_text(log, monkeypatch):
    monkeypatch.setenv("HALFHALT_CAPTURE", "None")
    halfhalt.connect(log.url)
    with pytest.raises(ValueError), halfhalt.execution("a", prompt="private") as run:
        run.call("t", lambda q: "private", {"q": "private"})
        raise ValueError("private")
    assert halfhalt.flush(30)
    assert len(log.events()) == 4
    assert "private" not in repr(log.events())


class Unruly:
    def __str__(self):
        raise RuntimeError

    __repr__ = __float__ = __bool__ = __str__


def test_no_value_loses_an_event(log):
    halfhalt.connect(log.url, capture="full")
    cycle = {}
    cycle["self"] = cycle
    values = [cycle, "x" * 100_000_000, bytes(100_000_000), Unruly(), "\ud800", 2**99, float("nan"), -1, {1: {2, "a"}}]
    for value in values:
        name = value if isinstance(value, str | int | float | Unruly) else "name"
        options = {"id": name, "session_id": name, "labels": {name: name}, "prompt": value, "max_wait": name}
        with halfhalt.execution(name, **options) as run:
            with run.step(name) as step:
                step.record(value, input_tokens=name, cost=name)
            run.call(name, lambda v: v, {"v": value}, tool_call_id=name, dependency=name, deadline=name, kind=name)
            run.retry(value, attempt=name, layer=name, delay=name)
            run.progress(value)
    assert halfhalt.flush(30)
    assert len(log.events()) == 8 * len(values)


def test_long_ids_stay_distinct():
    first, second = (halfhalt.execution("a", id="x" * 1000 + end).id for end in "12")
    assert first != second
    assert len(first) == 256


def test_content_is_fixed_when_it_is_reported(log):
    halfhalt.connect(log.url, linger=100)
    args, result = {"page": [1]}, ["first"]
    with halfhalt.execution("a") as run:
        run.call("t", lambda page: page.append(2) or result, args)
        result[0] = "second"
    assert halfhalt.flush(30)
    assert log.events(ToolStarted)[0].input.preview == '{"page":[1]}'
    assert log.events(ToolCompleted)[0].output.preview == '["first"]'


async def test_a_command_is_applied_once_and_answered_each_time(log, caplog):
    halfhalt.connect(log.url)
    with pytest.raises(ExecutionCancelled, match="enough"):
        async with halfhalt.execution("a") as run:
            assert halfhalt.flush(30)
            log.deliver(data=b"\xc1 not a delivery")
            log.deliver(command=command("cancel", run), reply="halfhalt.events.0.other.process")
            nudge = command("nudge", run, id="n", text="hm")
            for count in (1, 2):
                log.deliver(command=nudge)
                wait_until(lambda count=count: len(log.events(Receipt)) == count)
                assert run.take_nudges() == (["hm"] if count == 1 else [])
            assert not run.cancelled
            log.deliver(command=command("cancel", run, id="c", reason="enough"))
            await forever()
    assert await asyncio.to_thread(halfhalt.flush, 30)
    assert [(r.id, r.status, r.execution_id) for r in log.events(Receipt)] == [(i, "applied", run.id) for i in "nnc"]
    assert names(log.events(halfhalt.Event))[-2:] == ["Receipt", "ExecutionEnded"]
    assert caplog.text.count("ignored a command") == 1


def test_each_partition_hears_of_its_own_runs_in_messages_of_bounded_size(log):
    halfhalt.connect(log.url, heartbeat=0.2)
    candidates = (f"{number:0200}" for number in itertools.count())
    ids = {"elsewhere", *itertools.islice((id for id in candidates if subjects.partition_of(id) == "0"), 100)}

    def heard():
        beats = [(subject, b.events[0]) for subject, b in log.messages() if isinstance(b.events[0], Heartbeat)]
        return {beat.execution_id for _, heartbeat in beats for beat in heartbeat.executions} == ids and beats

    with ExitStack() as stack:
        for id in ids:
            stack.enter_context(halfhalt.execution("a", id=id, parent={}))
        for subject, heartbeat in wait_until(heard):
            partitions = {subjects.partition_of(beat.root_execution_id) for beat in heartbeat.executions}
            assert [subjects.process_events("default", partition) for partition in partitions] == [subject]
            assert len(heartbeat.executions) < 100
            assert heartbeat.memory > 0
    wait_until(lambda: registry.transport._pulse.due == float("inf"), what="the heartbeats to stop")


def test_a_passed_deadline_brings_a_heartbeat_forward(log):
    halfhalt.connect(log.url, heartbeat=3600)
    with halfhalt.execution("a") as run:
        assert halfhalt.flush(30)
        with run.tool_call("t", tool_call_id="c", deadline=0.02):
            (heartbeat,) = wait_until(lambda: log.events(Heartbeat))
    assert heartbeat.executions[0].calls["c"] >= 0.02
    assert names(log.events(halfhalt.Event))[1:3] == ["ToolStarted", "Heartbeat"]


@pytest.fixture
def guarded(broker, tmp_path):
    """A broker whose user `agent` is confined to the namespace `team`."""
    permissions = {
        "publish": ["halfhalt.events.*.team.*"],
        "subscribe": ["halfhalt.commands.team.*", "_INBOX.halfhalt.team.>"],
    }
    users = [{"user": "admin", "password": "a"}, {"user": "agent", "password": "right", "permissions": permissions}]
    (tmp_path / "nats.conf").write_text(json.dumps({"authorization": {"users": users}}))
    broker.kill()
    server = Broker(tmp_path / "guarded", "-c", tmp_path / "nats.conf").start()
    yield Log(server.url, user="admin", password="a").create()
    server.kill()


@pytest.mark.parametrize(
    ("password", "namespace", "complaint"),
    [("right", "team", None), ("wrong", "team", "refused the credentials"), ("right", "other", "does not allow")],
)
def test_permissions_confine_an_agent_and_a_mistake_is_one_line(guarded, caplog, password, namespace, complaint):
    halfhalt.connect(guarded.url.replace("://", f"://agent:{password}@"), namespace=namespace)
    with halfhalt.execution("a"):
        pass
    if complaint:
        wait_until(lambda: complaint in caplog.text)
    assert halfhalt.flush(0.3 if complaint else 30) == (not complaint)
    assert len(guarded.events()) == (0 if complaint else 2)
    assert len(caplog.records) == (1 if complaint else 0)
    assert password not in caplog.text


def test_import_is_light_and_leaves_logging_alone():
    python("""
        import logging, sys, threading
        import halfhalt
        assert not {"nats", "halfhalt_detectors", "structlog", "rich", "click", "aiohttp"} & set(sys.modules)
        assert not logging.getLogger().handlers and not logging.getLogger("halfhalt").handlers
        assert threading.active_count() == 1
    """)


def test_a_short_script_sends_its_events_at_exit(log):
    script = """
        import halfhalt
        halfhalt.connect(linger=100)
        with halfhalt.execution("a"):
            pass
    """
    assert python(script, NATS_URL=log.url.replace("127.0.0.1", "localhost")).stderr == ""
    assert names(log.events()) == ["ExecutionStarted", "ExecutionEnded"]


def test_exit_is_quiet_over_a_websocket(tmp_path):
    port = free_port()
    server = Broker(tmp_path / "ws", config=f'websocket {{ listen: "127.0.0.1:{port}", no_tls: true }}').start()
    script = """
        import halfhalt
        halfhalt.connect()
        with halfhalt.execution("a"):
            pass
        assert halfhalt.flush(30)
    """
    try:
        log = Log(server.url).create()
        assert python(script, NATS_URL=f"ws://127.0.0.1:{port}").stderr == ""
        assert names(log.events()) == ["ExecutionStarted", "ExecutionEnded"]
        server.freeze()
        python(script.replace("assert halfhalt.flush(30)", ""), NATS_URL=f"ws://127.0.0.1:{port}")
    finally:
        server.kill()


def test_forked_children_are_emitters_of_their_own(log):
    script = """
        import gc, multiprocessing, os, sys
        import halfhalt

        def child(name):
            with halfhalt.execution(name) as run:
                run.call("t", gc.collect)

        halfhalt.connect(linger=100)
        with halfhalt.execution("parent") as parent:
            assert halfhalt.flush(30)
            parent.call("queued at the fork", dict)
            worker = multiprocessing.get_context("fork").Process(target=child, args=["worker"])
            worker.start()
            worker.join()
            if os.fork() == 0:
                child("fork")
                sys.exit()
            os.wait()
        assert halfhalt.flush(30)
    """
    assert "halfhalt:" not in python(script, NATS_URL=log.url).stderr
    by_emitter = {}
    for _, batch in log.messages():
        by_emitter.setdefault(batch.emitter, []).extend(of(batch.events, halfhalt.ExecutionEvent))
    assert [[(e.agent, e.seq) for e in events] for events in by_emitter.values()] == [
        [(agent, seq) for seq in (1, 2, 3, 4)] for agent in ("parent", "worker", "fork")
    ]
    assert len({event.root_execution_id for event in log.events()}) == 1


def test_a_host_that_is_out_of_threads_carries_on_and_is_served_later(log, monkeypatch, swallowed):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with halfhalt.execution("a") as run, monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        halfhalt.connect(log.url)
        assert run.call("t", dict) == {}
    assert halfhalt.flush(30)
    assert names(log.events()) == ["ToolStarted", "ToolCompleted", "ExecutionEnded"]
    assert {type(error) for error in swallowed} == {RuntimeError}
    swallowed.clear()
