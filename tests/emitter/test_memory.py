"""The queue counts the memory that it really holds, whatever the content."""

import dataclasses
import tracemalloc

import msgspec
import pytest

from halfhalt import _values
from halfhalt._transports.queue import EventQueue
from halfhalt._transports.sealing import Sealer
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.events import ToolCompleted
from tests.support.emitter import registry


@dataclasses.dataclass
class Row:
    number: int
    text: str


CONTENT = {
    "ascii": lambda n: f"{n}" + "word " * 1000,
    "one emoji": lambda n: f"{n}😀" + "word " * 1000,
    "chinese": lambda n: {"text": f"{n}" + "漢字" * 1000},
    "cut": lambda n: [f"{n}😀" + "word " * 8000],
    "short and wide": lambda n: [f"{n}😀{i}" for i in range(100)],
    "wide keys": lambda n: {f"{n}😀{i}" + "k" * 50: 1.5 * i for i in range(100)},
    "small dicts": lambda n: [{f"k{n}{i}": f"v{i}"} for i in range(100)],
    "empty containers": lambda n: [[{}, []] for _ in range(50)],
    "ints": lambda n: [2**62 + i for i in range(100)],
    "large ints": lambda n: [2**2000 + i for i in range(20)],
    "objects": lambda n: [Row(1000 + i, f"row {i}") for i in range(50)],
    "next to nothing": lambda n: None,
}


def held_and_counted(content, name=lambda n: f"n{n}", encode=False):
    queue = EventQueue(registry, 2**30, Sealer("full"))
    tracemalloc.start()
    try:
        for n in range(40):
            result, labels = copy_of(content(n)), _values.labels({name(n): name(-n)})
            ids = {field: name(n) for field in ("execution_id", "root_execution_id", "tool_name", "tool_call_id")}
            event = ToolCompleted(**ids, result=result, labels=labels, time=n + 0.1, mono=n + 0.2, duration=n + 0.3)
            msgspec.msgpack.encode(event)  # as an earlier event with the same strings would be
            assert queue.put(f"subject{n % 4}", event, result.size + _values.size_of(labels))
        messages = []
        if encode:
            while queue.encode(100):
                pass
            messages += [queue.next_message(100_000), queue.next_message(100_000)]
        return tracemalloc.get_traced_memory()[0], queue.bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("content", CONTENT.values(), ids=CONTENT)
def test_events_that_wait_to_be_encoded(content):
    held, counted = held_and_counted(content)
    assert 0.5 < held / counted < 1.2


def test_long_wide_names_and_labels():
    held, counted = held_and_counted(lambda n: None, name=lambda n: f"{n}😀" + "x" * 250)
    assert 0.5 < held / counted < 1.2


def test_encoded_events_and_messages_in_flight():
    held_and_counted(CONTENT["one emoji"], encode=True)  # fills the caches of patterns
    held, counted = held_and_counted(CONTENT["one emoji"], encode=True)
    assert 0.8 < held / counted < 1.2


def test_names_and_numbers_never_ask_for_a_class():
    class Lazy:
        @property
        def __class__(self):
            raise RuntimeError("evaluated")

        def __str__(self):
            return "lazy"

    assert (_values.name(Lazy()), _values.number(Lazy()), _values.labels(Lazy())) == ("lazy", None, None)
