"""Calls that differ are left alone wherever the difference lies, and true loops over such values are still caught."""

import array
import collections
import dataclasses
import io
import json
import math
import threading
import types

import pytest

import halfhalt
from tests.support.values import CALLS, calls_left_alone, is_cancelled


@dataclasses.dataclass
class Order:
    status: str = "open"


class Slotted:
    __slots__ = ("_key", "key")


class Both(Slotted):
    pass


class Handle:
    pass


class Upload(io.BytesIO):
    pass


def having(value, **attributes):
    for name, item in attributes.items():
        setattr(value, name, item)
    return value


def subclass_with_state(base, *args):
    kind = type("Own", (base,), {})
    return lambda n: having(kind(*args), key=n)


def either(zero, one):
    """Spells the number in binary, with two values that read alike."""
    return lambda n: [one if n >> bit & 1 else zero for bit in range(5)]


SEEN = {
    "plain": lambda n: {"key": n},
    "attribute set later": lambda n: having(Order(), key=n),
    "private attribute": lambda n: having(Order(), _key=n),
    "only private attributes": lambda n: having(Handle(), _key=n),
    "slots": lambda n: having(Slotted(), key=n),
    "slots and dict": lambda n: having(Both(), key=n, status="open"),
    "private slot": lambda n: having(Both(), _key=n, status="open"),
    "dict subclass": subclass_with_state(dict, {"a": 1}),
    "list subclass": subclass_with_state(list, ["first", "second", "third", "fourth", "fifth"]),
    "str subclass": subclass_with_state(str, "text"),
    "int subclass": subclass_with_state(int, 7),
    "exception subclass": subclass_with_state(Exception, "row"),
    "class": lambda n: type(f"Action{n}", (Order,), {})(),
    "surrogate": lambda n: f"file {chr(0xDC80 + n)}",
    "surrogate in a list": lambda n: [f"file {chr(0xDC80 + n)}"],
    "surrogate in a key": lambda n: {chr(0xDC80 + n): 1},
    "surrogate that is cut": lambda n: "x " * 9000 + chr(0xDC80 + n) + " x" * 9000,
    "bytes and their escapes": either(b"\xff", b"\\xff"),
    "bytes and text": either(b"a", "a"),
    "shape": lambda n: memoryview(bytes(64)).cast("B", [*[1] * n, 64]),
    "item type": either(array.array("i", [0]), array.array("f", [0])),
    "keys": either({1: "a"}, {"1": "a"}),
    "text and number": either("1", 1),
    "set and list": either({1}, [1]),
    "NaN and null": either(math.nan, None),
    "infinities": either(math.inf, -math.inf),
    "order": either(collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1)),
}
UNSEEN = {
    "named BytesIO": lambda n: having(io.BytesIO(b"%d" % n), name="a.pdf"),
    "subclass of BytesIO": lambda n: having(Upload(b"%d" % n), name="a.pdf"),
    "closure": lambda n: types.SimpleNamespace(name="a", _load=lambda: n),
    "exception with a closure": lambda n: having(ValueError("row"), load=lambda: n),
    "long JSON text": lambda n: json.dumps({"rows": [0] * 4100 + [n]}),
}
PLACES = pytest.mark.parametrize("place", ["argument", "result"])


@PLACES
@pytest.mark.parametrize("make", (SEEN | UNSEEN).values(), ids=SEEN | UNSEEN)
def test_calls_that_differ_are_left_alone(make, place):
    assert calls_left_alone(make, place) == CALLS


@PLACES
def test_so_are_calls_with_an_open_file(tmp_path, place):
    (tmp_path / "a").write_text("x" * CALLS)
    with open(tmp_path / "a") as file:
        assert calls_left_alone(lambda n: file.read(1) and file, place) == CALLS


@PLACES
@pytest.mark.parametrize("make", SEEN.values(), ids=SEEN)
def test_calls_that_do_not_differ_are_cancelled(make, place):
    assert is_cancelled(make, place)


def test_a_failure_is_known_by_its_message_whatever_hangs_on_it():
    def fail():
        raise having(PermissionError("no access"), connection=threading.Lock(), request_id=object())

    halfhalt.local()
    with pytest.raises(halfhalt.ExecutionCancelled), halfhalt.execution("a") as run:
        for _ in range(CALLS):
            try:
                run.call("process", fail, {})
            except PermissionError:
                continue
