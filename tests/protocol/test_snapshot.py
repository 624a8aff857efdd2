"""Cost is checked by counting what is read and kept, never by the clock."""

import dataclasses
import datetime
import enum
import itertools
import pathlib
import types

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfhalt_protocol import codec
from halfhalt_protocol.content import seal
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.events import ToolCompleted

MAX_BYTES = 1024 * 1024


def sent(value):
    """The fingerprint of `value`, after the trip to a processor."""
    event = ToolCompleted(execution_id="a", root_execution_id="a", tool_name="t", tool_call_id="c", result=value)
    return codec.decode_batch("default", codec.encode_batch("e", [codec.encode_event(seal(event))])).events[0].output


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(allow_nan=False) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=10,
    )
)
def test_plain_data_is_copied_whole(value):
    taken = copy_of(value)
    assert (taken.value, taken.partial) == (value, False)


@dataclasses.dataclass
class Point:
    x: int


class Colour(enum.Enum):
    RED = "red"


class Name(str):
    pass


@pytest.mark.parametrize(
    ("value", "copy"),
    [
        (Point(1), {"x": 1}),
        (types.SimpleNamespace(x=(1, 2)), {"x": [1, 2]}),
        (types.MappingProxyType({1: Colour.RED}), {"1": "red"}),
        ({"b", "a"}, ["a", "b"]),
        (Name("a"), "a"),
        (b"a\xff", "a\\xff"),
        (2**70, hex(2**70)),
        (datetime.date(2020, 1, 2), "2020-01-02"),
        (pathlib.PurePosixPath("/a"), "/a"),
        (OSError(2, "No such file"), "[Errno 2] No such file"),
        (ValueError({"code": 7}), {"code": 7}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_objects_become_plain_data(value, copy):
    taken = copy_of(value)
    assert (taken.value, type(taken.value), taken.partial) == (copy, type(copy), False)


def test_later_changes_do_not_reach_the_copy():
    value = {"pages": [1], "at": Point(1), "buffer": bytearray(b"a")}
    taken = copy_of(value)
    value["pages"].append(2)
    value["at"].x = 2
    value["buffer"] += b"b"
    assert taken.value == {"pages": [1], "at": {"x": 1}, "buffer": "a"}


def test_a_dict_that_changes_while_it_is_read_is_partial():
    value = {}

    class Meddler(Exception):
        def __str__(self):
            value["new"] = 1
            return "x"

    value.update(first=Meddler(), second=2)
    assert copy_of(ValueError(value)).partial  # only within an error does any code run
    assert "new" in value


def test_a_cycle_ends_and_a_shared_value_is_no_cycle():
    shared = [1]
    value = {"a": shared, "b": shared}
    value["self"] = value
    assert copy_of(value).value == {"a": [1], "b": [1], "self": "<cycle>"}


def nested(depth, width):
    value = 0
    for _ in range(depth):
        value = [value] * width
    return value


HUGE = {
    "long": lambda: list(range(100_000)),
    "wide": lambda: dict.fromkeys(range(100_000)),
    "deep": lambda: nested(5000, 1),
    "exponential": lambda: nested(15, 10),
    "strings": lambda: ["x" * 10_000_000] * 5000,
    "string subclasses": lambda: [Name("x" * 10_000_000)] * 5000,
    "bytes": lambda: [b"\xff" * 32_000] * 5000,
    "integers": lambda: [1 << 80_000_000] * 5000,
    "errors": lambda: [ValueError(list(range(100_000)))] * 5000,
    "private attributes": lambda: [types.SimpleNamespace(**{f"_{n}": n for n in range(5000)})] * 5000,
}


@pytest.mark.parametrize("make", HUGE.values(), ids=HUGE)
def test_a_huge_value_gives_a_small_partial_copy(make):
    taken = copy_of(make())
    assert taken.partial
    assert len(msgspec.msgpack.encode(taken.value)) <= taken.size <= MAX_BYTES


def test_an_endless_container_is_read_only_so_far():
    counter = itertools.count()

    class Endless(list):
        def __iter__(self):
            return counter

    assert copy_of([Endless(), Endless()]).partial
    assert next(counter) < 5000


@pytest.mark.parametrize("kind", [str, str.encode])
def test_a_change_in_the_part_that_is_cut_still_shows(kind):
    one, same, other = (copy_of(kind("x" * 100_000 + middle + "x" * 100_000)) for middle in "aab")
    assert one == same != other
    assert not one.partial and one.size < 40_000


def test_keys_that_read_alike_make_it_partial():
    assert copy_of({1: "a", "1": "b"}).partial


def test_an_iterator_is_not_used_up():
    lines = iter(["a"])
    assert copy_of(lines).partial
    assert list(lines) == ["a"]


def test_repr_and_properties_are_never_run():
    ran = []

    class Lazy:
        def __repr__(self):
            ran.append("repr")
            return ""

        @property
        def rows(self):
            ran.append("rows")

    assert copy_of([Lazy(), {Lazy(): 1}, ValueError(Lazy()), KeyError(Lazy())]).partial
    assert not ran


def refuse(*_):
    raise RuntimeError("no")


HOSTILE = {
    "attributes": lambda: type("A", (), {"__getattribute__": refuse})(),
    "metaclass": lambda: type("Meta", (type,), {"__getattribute__": refuse})("A", (), {})(),
    "items": lambda: type("A", (dict,), {"items": refuse})(),
    "iteration": lambda: type("A", (list,), {"__iter__": refuse})(),
    "message": lambda: type("A", (Exception,), {"__str__": refuse})(),
}


@pytest.mark.parametrize("make", HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_object_spoils_only_itself(make):
    taken = copy_of({"bad": make(), "good": 1})
    assert (taken.value, taken.partial) == ({"bad": "<A>", "good": 1}, True)


def test_ctrl_c_gets_through():
    class Interrupted(Exception):
        def __str__(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copy_of(Interrupted())


@pytest.mark.parametrize(
    "value",
    ["\ud800", {"\ud800": ["\udfff"]}, {1: 1, None: 2, (1, 2): 3}, {1, "a"}, -(2**64), float("nan"), object(), print],
    ids=lambda value: type(value).__name__,
)
def test_what_msgpack_cannot_encode_still_reaches_the_processor(value):
    assert sent(value).preview
    assert sent(value) == sent(value)
