import asyncio
import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import sys
import threading
import types
import typing
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import halfhalt
from halfhalt.testing import send
from tests.emitter.helpers import forever, of, statuses, until

NUDGE = "Try something else."


@dataclasses.dataclass(frozen=True)
class Page:
    text: str


class Colour(enum.Enum):
    RED = "red"


class Report:
    def __str__(self):
        return "a report"


Point = collections.namedtuple("Point", "x y")


@pytest.fixture
def library(monkeypatch):
    """Makes classes that come from an installed package."""
    module = types.ModuleType("framework")
    module.__file__ = "/usr/lib/python3/site-packages/framework.py"
    monkeypatch.setitem(sys.modules, "framework", module)
    return lambda name, *bases: type(name, bases, {"__module__": "framework"})


def search(query: str, limit: int = 3) -> str:
    """Search the handbook."""
    return "nothing"


def nudged(result):
    """What a tool's result becomes while a nudge waits, and the nudges that still wait afterwards."""
    with halfhalt.execution("a") as run:
        send(run, "nudge", text=NUDGE)
        return halfhalt.guard(lambda: result)(), run.take_nudges()


def until_cancelled(call):
    """The results of calling until the default policy ends the run."""
    halfhalt.local()
    results = []
    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("a"):
        for number in range(40):
            try:
                results.append(call(number))
            except Exception as error:
                results.append(error)
    return results


def test_a_loop_is_nudged_blocked_and_cancelled(events):
    results = until_cancelled(lambda _: halfhalt.guard(search)("refunds"))
    assert results[:4] + results[5:11] == ["nothing"] * 10
    assert results[4].startswith("nothing\n\n") and "called 5 times" in results[4]
    assert all("called 11 times" in result for result in results[11:13])
    assert len(results) == 15 and all("final answer" in result for result in results[13:])
    assert len(of(events, halfhalt.ToolCompleted)) == 11


def test_a_nudge_is_applied_only_when_a_result_carries_it():
    halfhalt.local()
    receipts = {}
    halfhalt.on(halfhalt.Receipt, lambda receipt: receipts.update({receipt.id: receipt.status}))
    with halfhalt.execution("a"):
        for _ in range(5):
            halfhalt.guard(lambda: b"image", name="draw")()
        [nudge] = [id for id, status in receipts.items() if status == "accepted"]
        assert "`draw`" in halfhalt.guard(search)("refunds")
        assert receipts[nudge] == "applied"


def test_a_loop_whose_results_have_no_room_gets_its_nudge_with_the_block():
    results = until_cancelled(lambda _: halfhalt.guard(lambda: b"image", name="draw")())
    assert results[:11] == [b"image"] * 11
    assert ["called 5 times" in result for result in results[11:13]] == [True, False]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("text", f"text\n\n{NUDGE}"),
        ("", NUDGE),
        (None, NUDGE),
        (0, f"0\n\n{NUDGE}"),
        (False, f"False\n\n{NUDGE}"),
        (decimal.Decimal("1.50"), f"1.50\n\n{NUDGE}"),
        (datetime.date(2020, 1, 2), f"2020-01-02\n\n{NUDGE}"),
        (Colour.RED, f"Colour.RED\n\n{NUDGE}"),
        (Report(), f"a report\n\n{NUDGE}"),
        ({}, {"halfhalt": NUDGE}),
        ({"halfhalt": 1}, {"halfhalt": 1, "halfhalt_": NUDGE}),
        (collections.Counter("aa"), {"a": 2, "halfhalt": NUDGE}),
        ({"content": "text"}, {"content": "text", "halfhalt": NUDGE}),
        ({"status": "error", "content": []}, {"status": "error", "content": [{"text": NUDGE}]}),
        ({"content": [{"type": "image"}]}, {"content": [{"type": "image"}, {"type": "text", "text": NUDGE}]}),
        ([], [NUDGE]),
        ([Page("a")], [Page("a"), NUDGE]),
        ({1}, [1, NUDGE]),
        ((1, 2), [1, 2, NUDGE]),
        (("text", b"artifact"), (f"text\n\n{NUDGE}", b"artifact")),
        (Point(1, 2), [Point(1, 2), NUDGE]),
        (Page("a"), [Page("a"), NUDGE]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_nudge_is_added_to_any_data(result, expected):
    assert nudged(result) == (expected, [])


@given(
    st.recursive(
        st.none() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["content", "status", "halfhalt"]), inner),
        max_leaves=6,
    )
)
def test_json_takes_one_nudge_and_is_never_changed(result):
    before = copy.deepcopy(result)
    answer, waiting = nudged(result)
    assert (repr(answer).count(NUDGE), waiting, result) == (1, [], before)
    with halfhalt.execution("a"):
        assert halfhalt.guard(lambda: result)() is result


def test_what_may_mean_something_to_the_framework_is_left_alone(library, caplog):
    block = library("ImageBlock", Page)
    derived = type("Mine", (block,), {})
    for result in (block("a"), derived("a"), [block("a")], library("Text", str)("a"), b"a", object(), iter([1])):
        answer, waiting = nudged(result)
        assert answer is result and waiting == [NUDGE]
    assert "has no room" in caplog.text


def test_an_installed_applications_own_classes_are_data(library):
    page = library("Page", Page)("a")

    def read():
        return page

    read.__module__ = "framework.tools"
    with halfhalt.execution("a") as run:
        send(run, "nudge", text=NUDGE)
        assert halfhalt.guard(read)() == [page, NUDGE]


def test_a_result_that_cannot_be_shown_is_returned_and_the_nudge_waits(swallowed):
    result = type("Broken", (), {"__str__": lambda self: 1 / 0})()
    assert nudged(result) == (result, [NUDGE])
    assert isinstance(swallowed.pop(), ZeroDivisionError)


def test_a_refusal_is_the_result_and_carries_waiting_nudges():
    with halfhalt.execution("a", max_wait=0) as run:
        send(run, "nudge", text=NUDGE)
        send(run, "block", tool_name="search", text="Not that.")
        assert halfhalt.guard(search)("refunds") == f"Not that.\n\n{NUDGE}"
        send(run, "throttle", dependency="index", duration=60)
        assert halfhalt.guard(search, name="other", dependency="index")("refunds").startswith("Throttled")


@pytest.mark.parametrize("error", [ValueError("bad"), KeyError("key"), FileNotFoundError(2, "No such file")], ids=repr)
def test_a_tool_that_always_raises_is_nudged_and_its_error_is_not_changed(error, events):
    @halfhalt.guard
    def read():
        raise error

    before = error.args
    results = until_cancelled(lambda _: read())
    nudge = next(result for result in results if result is not error)
    assert nudge.startswith(f"Error: this call failed with {type(error).__name__}") and "`read`" in nudge
    assert results[0] is error and error.args == before
    assert not of(events, halfhalt.ToolCompleted)


def test_an_error_that_is_new_is_raised_and_the_nudge_waits():
    @halfhalt.guard
    def divide(by):
        return 1 / by

    with halfhalt.execution("a") as run:
        with pytest.raises(ZeroDivisionError):
            divide(0)
        divide(1)
        send(run, "nudge", text=NUDGE)
        with pytest.raises(ZeroDivisionError):
            divide(0)
        with pytest.raises(TypeError):
            divide(None)
        assert run.take_nudges() == [NUDGE]


def test_a_frameworks_request_for_approval_is_no_failure_and_always_passes(library, events):
    ask = library("AskThePerson", Exception)

    @halfhalt.guard
    def pay(context):
        raise ask

    with halfhalt.execution("a") as run:
        send(run, "nudge", text=NUDGE)
        for _ in range(3):
            with pytest.raises(ask):
                pay(library("ToolContext")())
    assert [event.refused for event in of(events, halfhalt.ToolFailed)] == ["deferred"] * 3


def test_injected_arguments_are_left_out(library, events):
    @halfhalt.guard(ignore=["call_id"])
    def find(query, ctx, agent, tool_context, call_id):
        return call_id and "nothing"

    context, agent = dataclasses.dataclass(library("RunContext")), library("Mine", library("Agent"))
    assert len(until_cancelled(lambda number: find("a", context(), agent(), Page(number), f"id {number}"))) == 15
    assert [event.args for event in of(events, halfhalt.ToolStarted)] == [{"query": "a"}] * 16


def test_the_models_arguments_are_kept_whatever_they_are_called(library, events):
    arguments = {
        "context": dataclasses.make_dataclass("SearchContext", ["topic"], namespace={"__module__": __name__})("a"),
        "agent": enum.Enum("Agent", "BILLING").BILLING,
        "tool_context": "text",
        "image": library("Image")(),
    }
    with halfhalt.execution("a"):
        halfhalt.guard(lambda **given: None)(**arguments)
    assert of(events, halfhalt.ToolStarted)[0].args == arguments


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"'qeury', but search takes only \['query', 'limit'\]"):
        halfhalt.guard(search, ignore="qeury")
    with pytest.raises(TypeError, match="write name='search'"):
        halfhalt.guard("search")
    with pytest.raises(TypeError, match="below other decorators"):
        halfhalt.guard(Report())


def read(shelf: str, page: "Page") -> "Page":
    """Read a page."""
    return page


class Reader:
    """Read a page."""

    def __call__(self, page: "Page") -> "Page":
        return page

    async def read(self, page: "Page") -> "Page":
        """Read a page."""
        return page


@pytest.mark.parametrize("decorate", [halfhalt.guard, halfhalt.tool, lambda fn: halfhalt.guard(halfhalt.tool(fn))])
@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (functools.partial(read, "top"), "read"),
        (Reader(), "Reader"),
        (Reader().read, "read"),
        (functools.partial(Reader.read, Reader()), "read"),
    ],
)
async def test_any_callable_keeps_what_a_schema_is_made_from(decorate, fn, name, events):
    wrapped = decorate(fn)
    assert (wrapped.__name__, wrapped.__doc__) == (name, "Read a page.")
    assert inspect.signature(wrapped) == inspect.signature(fn)
    assert typing.get_type_hints(wrapped) == {"page": Page, "return": Page}
    assert inspect.iscoroutinefunction(wrapped) == inspect.iscoroutinefunction(fn)
    async with halfhalt.execution("a"):
        result = wrapped(Page("a"))
        assert (await result if inspect.isawaitable(result) else result) == Page("a")
    assert [(call.tool_name, call.args) for call in of(events, halfhalt.ToolCompleted)] == [(name, {"page": Page("a")})]


def test_a_method_can_be_guarded_in_its_class(events):
    class Shelf:
        @halfhalt.guard
        def find(self, title):
            return title

    with halfhalt.execution("a"):
        assert Shelf().find("a") == "a"
    assert list(inspect.signature(Shelf().find).parameters) == ["title"]
    assert of(events, halfhalt.ToolStarted)[0].args == {"title": "a"}


async def test_a_sync_function_that_returns_a_coroutine_is_one_call_to_its_end(events):
    async with halfhalt.execution("a") as run:
        send(run, "nudge", text=NUDGE)
        assert await halfhalt.guard(lambda: asyncio.sleep(0, "late"))() == f"late\n\n{NUDGE}"
    assert [event.result for event in of(events, halfhalt.ToolCompleted)] == ["late"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_generator_has_the_nudge_in_its_last_item_or_yields_only_a_refusal(is_async, events):
    def plain():
        yield from ("working", "done")

    async def asynchronous():
        for item in plain():
            yield item

    guarded = halfhalt.guard(asynchronous if is_async else plain, name="work")

    async def items():
        return [item async for item in guarded()] if is_async else list(guarded())

    assert (inspect.isasyncgenfunction if is_async else inspect.isgeneratorfunction)(guarded)
    with pytest.raises(halfhalt.ExecutionCancelled):
        async with halfhalt.execution("a") as run:
            assert await items() == ["working", "done"]
            send(run, "nudge", text=NUDGE)
            assert await items() == ["working", f"done\n\n{NUDGE}"]
            send(run, "block", tool_name="work", text="Not that.")
            assert await items() == ["Not that."]
            after_the_block = len(events)
            run.cancel()
            await items()
    assert [event.result for event in of(events, halfhalt.ToolCompleted)] == [["working", "done"]] * 2
    assert of(events[after_the_block:], halfhalt.ToolFailed)[0].refused == "cancelled"


def test_a_generator_that_fails_while_a_nudge_waits_loses_no_item():
    @halfhalt.guard
    def work():
        yield "working"
        raise ValueError

    with halfhalt.execution("a") as run:
        send(run, "nudge", text=NUDGE)
        items = work()
        assert next(items) == "working"
        with pytest.raises(ValueError):
            next(items)
        assert run.take_nudges() == [NUDGE]


def test_long_streams_that_differ_only_late_are_no_loop():
    ends = iter("abcdefghijklmnop")

    @halfhalt.guard
    def tail():
        yield from ["line"] * 300
        yield next(ends)

    halfhalt.local()
    with halfhalt.execution("a"):
        assert [len(list(tail())) for _ in range(12)] == [301] * 12


@pytest.mark.parametrize(
    "twice",
    [
        lambda: halfhalt.guard(halfhalt.tool(name="find", kind="read")(search)),
        lambda: halfhalt.tool(halfhalt.guard(search, name="find", kind="read")),
        lambda: halfhalt.guard(halfhalt.guard(search, kind="read"), name="find"),
    ],
)
def test_two_decorators_make_one_call_and_one_nudge(twice, events):
    with halfhalt.execution("a") as run:
        send(run, "nudge", text=NUDGE)
        assert twice()("refunds") == f"nothing\n\n{NUDGE}"
        send(run, "block", tool_name="find", text="Not that.")
        assert twice()("refunds") == "Not that."
    assert [(event.tool_name, event.kind) for event in of(events, halfhalt.ToolStarted)] == [("find", "read")] * 2


def test_inside_an_adapters_call_the_nudge_is_left_for_the_next_step(events):
    with halfhalt.execution("a") as run:
        send(run, "nudge", text=NUDGE)
        with run.tool_call("search", {"query": "a"}, tool_call_id="1") as call:
            call.record(halfhalt.guard(search, kind="write")("a"))
        with run.step() as step:
            assert step.nudges == [NUDGE]
    assert [(event.result, event.kind) for event in of(events, halfhalt.ToolCompleted)] == [("nothing", "write")]


def test_a_call_on_a_bare_thread_is_put_down_to_no_run_and_says_so(events, caplog):
    with halfhalt.execution("lender") as lender:
        shared = halfhalt.guard(search)
        send(lender, "nudge", text=NUDGE)
        with halfhalt.execution("borrower", parent={}), ThreadPoolExecutor() as pool:
            assert pool.submit(shared, "a").result() == "nothing"
    assert not of(events, halfhalt.ToolStarted)
    assert "'search' ran outside any execution" in caplog.text and "halfhalt.bind" in caplog.text


def test_a_call_in_the_context_of_a_finished_run_says_so(caplog):
    with halfhalt.execution("a"):
        late = halfhalt.bind(halfhalt.guard(search))
    assert late("a") == "nothing"
    assert "ran outside any execution" in caplog.text


def test_runs_at_once_share_a_bound_tool_and_each_gets_its_own_nudge(events):
    shared, together = halfhalt.guard(search), threading.Barrier(4, timeout=60)

    def agent(name):
        with halfhalt.execution(name) as run:
            send(run, "nudge", text=name)
            together.wait()
            return workers.submit(halfhalt.bind(shared), name).result()

    with ThreadPoolExecutor(1) as workers, ThreadPoolExecutor(4) as agents:
        assert list(agents.map(agent, "abcd")) == [f"nothing\n\n{name}" for name in "abcd"]
    assert sorted(call.agent + call.args["query"] for call in of(events, halfhalt.ToolStarted)) == [
        name * 2 for name in "abcd"
    ]


@pytest.mark.parametrize("fails", [False, True])
def test_a_cancel_during_a_call_is_raised_at_its_end(fails):
    @halfhalt.guard
    def work():
        run.cancel()
        return 1 / (not fails)

    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("a") as run:
        with pytest.raises(halfhalt.Cancelled) as raised:
            work()
        raise raised.value
    assert raised.type is halfhalt.Cancelled


def test_an_agent_that_outlives_its_cancelled_run_is_still_stopped():
    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("a") as run:
        late = halfhalt.bind(halfhalt.guard(search))
        run.cancel()
    with pytest.raises(halfhalt.Cancelled):
        late("a")


def test_a_cancel_gets_past_a_framework_that_drops_cancelled_workers(events):
    dropped = []

    async def framework(tool):
        try:
            await asyncio.create_task(asyncio.to_thread(tool, "a"))
        except (Exception, asyncio.CancelledError) as error:
            dropped.append(error)

    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("a") as run:
        run.cancel()
        asyncio.run(framework(halfhalt.guard(search)))
    assert (dropped, statuses(events)) == ([], ["cancelled"])


async def test_an_interrupt_breaks_into_an_async_tool_and_is_its_result(events):
    async with halfhalt.execution("a") as run:
        call = asyncio.create_task(halfhalt.guard(forever)())
        await until(lambda: of(events, halfhalt.ToolStarted))
        send(run, "interrupt", text="It hung.", reason="It hung.")
        assert await call == "It hung."
    assert of(events, halfhalt.ToolFailed)[0].refused == "interrupted"


async def test_the_hosts_timeout_passes_through():
    async with halfhalt.execution("a"):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await halfhalt.guard(forever)()


def test_a_sub_agents_cancel_is_a_result_for_its_parent(events):
    @halfhalt.guard
    def delegate():
        with halfhalt.execution("child") as child:
            child.cancel("It looped.")
            halfhalt.guard(search)("a")

    with halfhalt.execution("parent"):
        assert delegate() == "It looped."
    assert statuses(events) == ["cancelled", "completed"]
