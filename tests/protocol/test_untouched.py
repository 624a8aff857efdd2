"""Looking at a value runs none of its code, and leaves it as it was."""

import array
import collections
import dataclasses
import datetime
import decimal
import enum
import gc
import io
import mmap
import pathlib
import sys
import types
import uuid
import weakref
from unittest import mock

import pytest

from halfhalt_protocol.content import seal
from halfhalt_protocol.content.copy import copy_of
from halfhalt_protocol.events import ToolCompleted

METHODS = (
    "__getattr__ __getattribute__ __len__ __bool__ __iter__ __next__ __getitem__ __contains__ __reversed__ __eq__ "
    "__lt__ __hash__ __str__ __repr__ __format__ __int__ __index__ __float__ __bytes__ __buffer__ __fspath__ "
    "__sizeof__ __dir__ __getstate__ __reduce__ __reduce_ex__ __copy__ __instancecheck__ __subclasscheck__ "
    "items keys values copy encode decode isascii bit_length isoformat utcoffset tobytes"
)
PROPERTIES = "__class__ __dict__ args tzinfo itemsize shape"


class Watch:
    """Makes classes that note every touch of theirs and of their instances, once it is on."""

    def __init__(self):
        self.touched = None

    def spy(self, base, name):
        def method(*args, **options):
            if self.touched is not None:
                self.touched.append(name)
                raise RuntimeError(name)
            if name == "__getattr__" or not hasattr(base, name):
                raise AttributeError(name)
            return id(args[0]) if name == "__hash__" else getattr(base, name)(*args, **options)

        return method

    def subclass(self, base, leave_out=""):
        hooks = "__getattribute__ __hash__ __eq__ __repr__ __instancecheck__ __subclasscheck__"
        meta = type("Meta", (type,), {name: self.spy(type, name) for name in hooks.split()})
        body = {name: self.spy(base, name) for name in METHODS.split()}
        body |= {name: property(self.spy(base, name)) for name in PROPERTIES.split()}
        return meta("Spy", (base,), {name: item for name, item in body.items() if name not in leave_out.split()})


BASES = {
    object: (),
    dict: ({"a": 1},),
    collections.OrderedDict: (),
    collections.defaultdict: (),
    collections.deque: ([1],),
    list: ([1],),
    tuple: ([1],),
    set: ([1],),
    frozenset: ([1],),
    str: ("a" * 40_000,),
    bytes: (b"a",),
    bytearray: (40_000,),
    array.array: ("i", [1]),
    int: (2**70,),
    float: (1.5,),
    complex: (1,),
    decimal.Decimal: (1,),
    datetime.date: (2020, 1, 2),
    datetime.datetime: (2020, 1, 2),
    datetime.time: (1,),
    datetime.timedelta: (1,),
    types.SimpleNamespace: (),
    io.BytesIO: (b"a",),
    ValueError: ("a",),
    OSError: (2, "a"),
}


@dataclasses.dataclass
class Box:
    shown: object
    _private: object


@pytest.mark.parametrize("leave_out", ["", "__dict__ __iter__ items __getattr__ __getattribute__ __class__ __str__"])
@pytest.mark.parametrize("base", BASES, ids=lambda base: base.__name__)
def test_no_code_of_a_value_or_its_class_runs(base, leave_out):
    watch = Watch()
    kind = watch.subclass(base, leave_out)
    spy = kind(*BASES[base])
    places = [[spy], {"a": spy}, {spy: 1}, {spy}, collections.OrderedDict({spy: 1}), Box(spy, 1), Box(1, spy), kind]
    places += [types.MappingProxyType(spy)] if base is dict else []
    if not issubclass(base, Exception):  # an error is asked for its message
        places += [spy, ValueError(spy), KeyError(spy, 1), OSError(2, "a", spy), SyntaxError("a", (spy, 1, 1, ""))]
    watch.touched = []
    try:
        for place in places:
            event = ToolCompleted(execution_id="a", root_execution_id="a", tool_name="t", tool_call_id="c")
            event.args = event.result = copy_of(place)
            seal(event, "full")
    finally:
        touched, watch.touched = watch.touched, None
    assert touched == []


def test_nor_does_that_of_a_zone_an_enum_a_path_or_a_descriptor():
    ran = []

    def note(*_):
        ran.append(sys._getframe(1).f_code.co_name)

    zone = type("Zone", (datetime.tzinfo,), {"utcoffset": note})()
    field = type("Field", (), {"__get__": note, "__set__": lambda *_: None})()

    class Colour(enum.Enum):
        RED = 1
        value = property(note)

    @dataclasses.dataclass
    class Row:
        cell: int

    Row.cell = field
    values = [datetime.datetime(2020, 1, 2, tzinfo=zone), datetime.time(1, tzinfo=zone), Colour.RED, Row(1)]
    values += [type("Id", (uuid.UUID,), {"__str__": note})(int=1)]
    values += [type("Path", (pathlib.PurePosixPath,), {"__str__": note})("a")]
    ran.clear()
    taken = [copy_of(value) for value in values]
    assert ran == []
    assert [one.value for one in taken[:3]] == ["2020-01-02 00:00:00", "01:00:00", 1]
    assert taken[3].partial  # the descriptor keeps the value who knows where


def test_a_mock_records_no_call():
    double = mock.MagicMock(spec=dict)
    assert copy_of([double]).partial
    assert double.mock_calls == []


def test_streams_stay_where_they_were(tmp_path):
    (tmp_path / "a").write_text("abc")
    with open(tmp_path / "a") as text, open(tmp_path / "a", "r+b") as raw, mmap.mmap(raw.fileno(), 0) as mapped:
        for stream in (text, raw, mapped, io.BytesIO(b"abc"), io.StringIO("abc")):
            stream.read(1)
            assert copy_of(stream).partial
            assert stream.read() in ("bc", b"bc")


@pytest.mark.parametrize("buffer", [bytearray(100_000), array.array("b", bytes(100_000))], ids=["bytearray", "array"])
def test_a_buffer_can_be_resized_at_every_moment(buffer):
    refused = []

    def resize(*_):
        try:
            buffer.append(0)
        except BufferError as error:
            refused.append(error)

    sys.setprofile(resize)  # stands for another thread
    try:
        taken = copy_of(buffer)
    finally:
        sys.setprofile(None)
    assert not refused
    assert not taken.partial


def test_neither_a_value_nor_its_class_is_kept_alive():
    kind = dataclasses.make_dataclass("Once", ["x"], slots=True)
    assert copy_of(kind(1)).value == {"x": 1}
    alive = weakref.ref(kind)
    del kind
    gc.collect()
    assert alive() is None


def test_a_stack_that_is_all_but_full_gives_a_partial_copy():
    taken = []

    def descend():
        try:
            descend()
        except RecursionError:
            taken.append(copy_of([Box(1, 2)]))

    descend()
    assert taken[0].partial
