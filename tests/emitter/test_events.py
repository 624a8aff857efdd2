"""Every start gets exactly one end, with the right status and fields."""

import asyncio
import email.utils
import signal
import time
from types import SimpleNamespace

import pytest

import halfhalt
from halfhalt import ExecutionEnded, Retry, ToolCompleted, ToolFailed, ToolStarted, Waiting
from halfhalt.testing import send
from halfhalt_protocol.events import ToolEvent
from tests.emitter.helpers import forever, names, of, statuses, until


async def test_a_run_reports_its_steps_and_calls(events):
    async def search(query):
        return f"found {query}"

    async with halfhalt.execution("researcher", prompt="why?", correlation_id="r1", labels={"team": 7}) as run:
        async with run.step(model="m") as step:
            step.record("let me look", input_tokens=10, output_tokens=3, cost=0.5)
        assert await run.acall("search", search, {"query": "x"}, tool_call_id="c1", kind="read") == "found x"
        run.record("because")

    assert names(events) == [
        *("ExecutionStarted", "StepStarted", "StepCompleted"),
        *("ToolStarted", "ToolCompleted", "ExecutionEnded"),
    ]
    started, _, replied, called, returned, ended = events
    assert {(e.execution_id, e.root_execution_id, e.agent, e.correlation_id) for e in events} == {
        (run.id, run.id, "researcher", "r1")
    }
    assert (started.prompt, started.labels) == ("why?", {"team": "7"})
    assert (replied.step, replied.input_tokens, replied.output_tokens, replied.cost) == (1, 10, 3, 0.5)
    assert (called.step, called.tool_call_id, called.args, called.kind) == (1, "c1", {"query": "x"}, "read")
    assert (returned.result, ended.response, ended.status) == ("found x", "because", "completed")


@pytest.mark.parametrize(
    ("error", "status", "refused"),
    [
        (ValueError("no"), "error", None),
        (KeyboardInterrupt(), "cancelled", "cancelled"),
        (asyncio.CancelledError(), "cancelled", "cancelled"),
        (SystemExit(0), "completed", "cancelled"),
        (SystemExit(3), "error", "cancelled"),
    ],
)
def test_the_hosts_errors_pass_through_and_end_everything_once(events, error, status, refused):
    with pytest.raises(type(error)) as raised, halfhalt.execution("a") as run, run.step(), run.tool_call("t"):
        raise error
    assert raised.value is error
    assert names(events)[3:] == ["ToolFailed", "StepFailed", "ExecutionEnded"]
    assert (events[3].refused, events[5].status, events[5].cancelled_by) == (refused, status, None)


def test_ctrl_c_in_async_code_stays_a_keyboard_interrupt(events):
    async def main():
        async with halfhalt.execution("a") as run:
            asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
            await run.acall("wait", forever)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(main())
    finally:
        signal.signal(signal.SIGINT, before)
    assert statuses(events) == ["cancelled"]


async def test_a_call_that_outlives_its_run_ends_before_the_run_and_only_once(events):
    finish = asyncio.Event()
    async with halfhalt.execution("a") as run:
        task = asyncio.create_task(run.acall("slow", finish.wait))
        await until(lambda: of(events, ToolStarted))
    finish.set()
    assert await task is True
    assert names(events) == ["ExecutionStarted", "ToolStarted", "ToolFailed", "ExecutionEnded"]


def test_refused_and_unknown_tools_have_ids_and_ends(events):
    with halfhalt.execution("a") as run:
        send(run, "block", tool_name="rm", text="not that")
        assert run.call("rm", pytest.fail) == "not that"
        assert "no tool named 'nope'" in run.call("nope", None, {"x": 1}, tool_call_id="given")
    calls = [(type(e), e.tool_call_id) for e in of(events, ToolEvent)]
    assert calls == [(ToolStarted, "call-1"), (ToolFailed, "call-1"), (ToolStarted, "given"), (ToolFailed, "given")]
    assert [(e.refused, e.error_type) for e in of(events, ToolFailed)] == [
        ("blocked", "ToolBlocked"),
        (None, "UnknownTool"),
    ]


def test_a_reported_error_is_a_failure(events):
    with halfhalt.execution("a") as run, run.tool_call("t") as call:
        call.record("disk full", error=True)
    assert [(e.error, e.refused) for e in of(events, ToolFailed)] == [("disk full", None)]


def test_an_async_tool_given_to_call_is_a_clear_error():
    with pytest.raises(TypeError, match="acall"), halfhalt.execution("a") as run:
        run.call("t", forever)


def test_an_execution_runs_once(events):
    with halfhalt.execution("a") as run:
        pass
    with pytest.raises(RuntimeError, match="runs once"), run:
        pass
    assert statuses(events) == ["completed"]


def failure(**attributes):
    error = RuntimeError("busy")
    vars(error).update(attributes)
    return error


class Touchy(Exception):
    @property
    def response(self):
        raise RuntimeError("no response yet")


@pytest.mark.parametrize(
    ("error", "status_code", "retry_after"),
    [
        (failure(status_code=429, retry_after=2), 429, 2.0),
        (failure(status=503, headers={"retry-after": "7"}), 503, 7.0),
        (failure(response=SimpleNamespace(status_code=429, headers={"Retry-After": "1.5"})), 429, 1.5),
        (failure(headers={"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}), None, 0.0),
        (failure(status="RESOURCE_EXHAUSTED", headers={"Retry-After": "soon"}), None, None),
        (failure(status=2, retry_after=float("nan")), None, None),
        (Touchy(), None, None),
    ],
)
def test_http_details_come_from_any_clients_error(events, error, status_code, retry_after):
    with halfhalt.execution("a") as run:
        run.retry(error)
    (retry,) = of(events, Retry)
    assert (retry.error_type, retry.status_code, retry.retry_after) == (type(error).__name__, status_code, retry_after)


def test_retry_after_may_be_a_date(events):
    with halfhalt.execution("a") as run:
        run.retry(failure(headers={"Retry-After": email.utils.formatdate(time.time() + 1000, usegmt=True)}))
    assert 900 < of(events, Retry)[0].retry_after <= 1000


def test_retries_count_by_layer_and_name_their_call(events):
    with halfhalt.execution("a") as run, run.tool_call("fetch", tool_call_id="c", dependency="api"):
        run.retry(layer="http")
        run.retry(layer="http", delay=0.5)
        run.retry(layer="outer")
    assert [(e.layer, e.attempt, e.delay) for e in of(events, Retry)] == [
        ("http", 2, None),
        ("http", 3, 0.5),
        ("outer", 2, None),
    ]
    assert {(e.tool_name, e.tool_call_id, e.dependency) for e in of(events, Retry)} == {("fetch", "c", "api")}
    assert of(events, ToolCompleted)[0].attempt == 4


def test_a_retry_between_steps_is_about_the_one_that_failed(events):
    with halfhalt.execution("a") as run:
        for fails in (True, True, False, True):
            try:
                with run.step(model="m"):
                    if fails:
                        raise TimeoutError
            except TimeoutError as error:
                run.retry(error)
    assert [(e.dependency, e.attempt) for e in of(events, Retry)] == [("m", 2), ("m", 3), ("m", 2)]


async def test_overlapping_waits_end_with_the_last(events):
    async with halfhalt.execution("a") as run, run.waiting("approval"):
        with run.waiting():
            pass
        assert len(of(events, Waiting)) == 1
    assert [(e.on, e.text) for e in of(events, Waiting)] == [("person", "approval"), (None, None)]


async def test_the_decorator_reports_arguments_by_name(events):
    class Kit:
        @halfhalt.tool
        def add(self, a, b, *more):
            return a + b

    @halfhalt.tool(name="fetch", kind="poll", deadline=3)
    async def get(url):
        return url

    assert Kit().add(1, 2) == 3
    assert events == []
    async with halfhalt.execution("a"):
        assert (Kit().add(1, 2), Kit().add(1, b=2), Kit().add(1, 2, 3), await get("u")) == (3, 3, 3, "u")
    assert [(e.tool_name, e.args) for e in of(events, ToolStarted)] == [
        ("add", {"a": 1, "b": 2}),
        ("add", {"a": 1, "b": 2}),
        ("add", {"a": 1, "b": 2, "*": (3,)}),
        ("fetch", {"url": "u"}),
    ]
    assert [e.result for e in of(events, ToolCompleted)] == [3, 3, 3, "u"]


async def test_a_generator_tool_is_open_until_it_is_exhausted(events):
    @halfhalt.tool
    def lines():
        yield from "ab"

    @halfhalt.tool
    async def chunks():
        yield "c"

    async with halfhalt.execution("a"):
        assert [(line, of(events, ToolCompleted)) for line in lines()] == [("a", []), ("b", [])]
        assert [chunk async for chunk in chunks()] == ["c"]
    assert len(of(events, ToolCompleted)) == 2


async def test_nested_calls_are_one_call_with_the_decorators_options(events):
    @halfhalt.tool(kind="write", dependency="db", deadline=9)
    async def save(row):
        with halfhalt.current().tool_call("insert") as call:
            call.record("duplicate key", error=True)
        return "duplicate key"

    async with halfhalt.execution("a") as run:
        await run.acall("save", save, {"row": 1}, tool_call_id="c")
    started, failed = of(events, ToolEvent)
    assert (started.tool_call_id, started.kind, started.dependency, started.deadline) == ("c", "write", "db", 9)
    assert failed.error == "duplicate key"


def test_a_nested_call_with_its_own_id_or_execution_is_its_own(events):
    with halfhalt.execution("a") as run, run.tool_call("batch"):
        run.call("one", dict, tool_call_id="x")
        with halfhalt.execution("child") as child:
            child.call("two", dict)
    assert [e.tool_name for e in of(events, ToolStarted)] == ["batch", "one", "two"]
    assert len(of(events, ExecutionEnded)) == 2
