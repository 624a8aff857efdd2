import asyncio
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import halfhalt
from halfhalt._hooks import place
from tests.emitter.helpers import of


def child_of(parent):
    with halfhalt.execution("child", parent=parent) as child:
        return child


async def test_context_follows_tasks_and_threads():
    async def in_task():
        return halfhalt.current()

    async with halfhalt.execution("a") as run:
        assert await asyncio.create_task(in_task()) is run
        assert await asyncio.to_thread(halfhalt.current) is run
        bound, bound_async = halfhalt.bind(lambda _: halfhalt.current()), halfhalt.bind(in_task)
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(bound, range(8))) == [run] * 8
            assert pool.submit(halfhalt.current).result() is None
    assert await bound_async() is run
    assert halfhalt.current() is None


def test_a_nested_execution_is_a_child(events):
    with halfhalt.execution("root", correlation_id="c", session_id="s") as root, halfhalt.execution("mid") as mid:
        child, detached = child_of(None), child_of({})
    assert (child.root_id, child.parent_id, child.correlation_id, child.session_id) == (root.id, mid.id, "c", "s")
    assert (detached.root_id, detached.parent_id) == (detached.id, None)
    assert [event.depth for event in of(events, halfhalt.ExecutionStarted)] == [0, 1, 2, 0]


SPELLINGS = [
    dict,
    lambda headers: {key.title(): f" {value} " for key, value in headers.items()} | {"Accept": "*/*"},
    lambda headers: {"HTTP_" + key.upper().replace("-", "_"): value for key, value in headers.items()} | {"x": None},
    lambda headers: [(key.encode(), value.encode()) for key, value in headers.items()],
]


@given(id=st.text(st.characters(), min_size=1, max_size=300), spell=st.sampled_from(SPELLINGS))
def test_any_id_survives_any_spelling_of_headers(id, spell):
    with halfhalt.execution("root", id=id, correlation_id=id + "\r\n") as root, halfhalt.execution("mid") as mid:
        headers = halfhalt.inject()
    assert all(re.fullmatch(r"[A-Za-z0-9%._~-]+", text) for pair in headers.items() for text in pair)
    child = child_of(spell(headers))
    assert (child.root_id, child.parent_id, child.correlation_id) == (root.id, mid.id, root.correlation_id)
    assert child._state.depth == 2


def test_a_parent_in_another_namespace_is_only_a_link():
    headers = {"halfhalt-parent": "p", "halfhalt-root": "r", "halfhalt-namespace": "other", "halfhalt-cancelled": "c"}
    child = child_of(headers)
    assert (child.parent_id, child.root_id, child.cancelled) == ("p", child.id, False)


@pytest.mark.parametrize("parent", ["an-id", 7, [1, 2]])
def test_a_parent_of_the_wrong_type_is_a_clear_error(parent):
    with pytest.raises(TypeError, match="inject"):
        halfhalt.execution("a", parent=parent)


def test_interleaved_streams_each_see_their_own_run_and_leave_nothing_behind():
    def stream(name):
        with halfhalt.execution(name) as run:
            for _ in range(50):
                with run.step():
                    yield halfhalt.current() is run and run.parent_id is None

    assert all(a and b for a, b in zip(stream("a"), stream("b"), strict=True))
    assert place.get() is None


def test_the_active_opentelemetry_trace_is_noted(events, monkeypatch):
    span = SimpleNamespace(get_span_context=lambda: SimpleNamespace(trace_id=0xABC))
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", SimpleNamespace(get_current_span=lambda: span))
    child_of(None)
    assert events[0].trace_id == "abc".zfill(32)
