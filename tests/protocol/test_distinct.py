"""Two values that differ never have the same whole fingerprint."""

import array
import collections
import dataclasses
import datetime
import decimal
import enum
import io
import json
import math
import pathlib
import random
import types

import msgspec
import pytest

from halfhalt_protocol.content.copier import Copier
from halfhalt_protocol.content.copy import Copy, copy_of
from halfhalt_protocol.content.fingerprint import fingerprint_input, fingerprint_output


class Level(enum.Enum):
    ONE = 1


@dataclasses.dataclass
class Data:
    a: object


class Record(msgspec.Struct):
    a: object


class Slotted:
    __slots__ = ("_b", "a")


class Both(Slotted):
    pass


OWN = {base: type("Own", (base,), {}) for base in (dict, list, tuple, str, int, float, bytes, Exception, io.BytesIO)}
Pair = collections.namedtuple("Pair", "a b")


def having(value, **attributes):
    for name, item in attributes.items():
        setattr(value, name, item)
    return value


def ring(length, back_to):
    links = [[] for _ in range(length)]
    for link, following in zip(links, [*links[1:], links[back_to]], strict=True):
        link.append(following)
    return links[0]


# No two of these are the same, and many read alike.
LEAVES = [
    *(None, True, 1, 1.0, "1", b"1", bytearray(b"1"), decimal.Decimal(1), pathlib.PurePath("1"), Level.ONE, "None"),
    *(math.nan, math.inf, -math.inf, 2**70, 2**70 + 1, "?", "\ud800", "\ud801", "\\ud800", "😀", "\ud83d\ude00"),
    *(b"\xff", b"\\xff", "\\xff", datetime.date(2020, 1, 2), "2020-01-02", "<cycle>"),
    *(datetime.time(1), datetime.time(1, fold=1), datetime.time(1, tzinfo=datetime.UTC)),
]
UNHASHABLE = [
    *(array.array(code, [0]) for code in "if"),
    *(memoryview(bytes(4)).cast("B", shape) for shape in ([4], [2, 2])),
    *(ring(2, 0), ring(2, 1), [["<cycle>"]], [], (), set(), {}),
]
KEYS = [leaf for leaf in LEAVES if type(leaf) is not bytearray]
# Each keeps both of its parts.
JOINS = [
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    Pair,
    lambda a, b: collections.deque([a, b]),
    lambda a, b: {"a": a, "b": b},
    lambda a, b: collections.OrderedDict(a=a, b=b),
    lambda a, b: collections.OrderedDict(b=b, a=a),
    lambda a, b: types.MappingProxyType({"a": a, "b": b}),
    lambda a, b: types.SimpleNamespace(a=a, b=b),
    lambda a, b: types.SimpleNamespace(a=a, _b=b),
    lambda a, b: having(Data(a), b=b),
    lambda a, b: having(Data(a), _b=b),
    lambda a, b: having(Slotted(), a=a, _b=b),
    lambda a, b: having(Both(), a=a, b=b),
    lambda a, b: Record([a, b]),
    lambda a, b: ValueError(a, b),
    lambda a, b: having(OSError(2, "a"), filename=a, b=b),
    lambda a, b: having(OWN[dict](a=a), b=b),
    lambda a, b: having(OWN[list]([a]), b=b),
    lambda a, b: having(OWN[tuple]([a]), b=b),
    lambda a, b: having(OWN[Exception](a), b=b),
    *(lambda a, b, base=base: having(OWN[base](1), a=a, b=b) for base in (str, int, float, bytes)),
    lambda a, b: having(OWN[io.BytesIO](), a=a, b=b),
]
WITH_KEYS = [lambda key: {key: 0}, lambda key: {key}, lambda key: frozenset([key]), lambda key: {(key,): 0}]


def recipe(rng, depth):
    """Nested numbers, from which `build` makes a different value for each."""
    if depth and rng.random() < 0.7:
        return ["join", rng.randrange(len(JOINS)), recipe(rng, depth - 1), recipe(rng, depth - 1)]
    if rng.random() < 0.3:
        return ["key", rng.randrange(len(WITH_KEYS)), rng.randrange(len(KEYS))]
    return ["leaf", rng.randrange(len(LEAVES) + len(UNHASHABLE))]


def build(steps):
    match steps:
        case ["join", number, a, b]:
            return JOINS[number](build(a), build(b))
        case ["key", number, key]:
            return WITH_KEYS[number](KEYS[key])
    return (LEAVES + UNHASHABLE)[steps[1]]


def changed(steps, rng):
    """With one small part replaced."""
    if steps[0] != "join":
        return recipe(rng, 0)
    place = rng.randrange(1, 4)
    part = rng.randrange(len(JOINS)) if place == 1 else changed(steps[place], rng)
    return [*steps[:place], part, *steps[place + 1 :]]


@pytest.mark.parametrize("fingerprint", [fingerprint_input, fingerprint_output])
def test_values_that_differ_have_different_fingerprints(fingerprint):
    rng, seen = random.Random(1), {}
    for _ in range(200):
        first = recipe(rng, rng.randrange(4))
        for steps in [first, *(changed(first, rng) for _ in range(12))]:
            taken, again = (fingerprint(copy_of({"value": build(steps)})) for _ in range(2))
            assert taken == again
            if not taken.partial:
                assert seen.setdefault(taken.exact, steps) == steps
    assert len(seen) > 1000


def plain(rng, depth):
    if depth and rng.random() < 0.7:
        items = [plain(rng, depth - 1) for _ in range(rng.randrange(4))]
        return items if rng.random() < 0.5 else {f"k{n}": item for n, item in enumerate(items)}
    return rng.choice([None, True, 1, -0.5, 2**70, "a", "漢字😀", "x" * 40_000])


def test_plain_data_has_no_mark_and_the_same_copy_by_either_path():
    rng = random.Random(2)
    for _ in range(200):
        value = plain(rng, 3)
        taken = copy_of(value)
        assert Copier().copy(value) == (taken.value, 0)
        assert fingerprint_output(taken) == fingerprint_output(Copy(taken.value, 0))


def test_the_order_of_keys_and_members_makes_no_difference():
    one, other = (dict.fromkeys(keys, (1,)) | {"set": set(keys)} for keys in ([0, 8, "0x"], ["0x", 8, 0]))
    assert fingerprint_input(copy_of(one)) == fingerprint_input(copy_of(other))


def test_private_attributes_are_in_no_copy():
    assert copy_of(having(Data(1), _password="hunter2")).value == {"a": 1}


def test_arguments_in_json_text_differ_also_past_the_limit_of_items():
    one, other = (fingerprint_input(copy_of(json.dumps({"rows": [0] * 4100 + [n]}))) for n in (1, 2))
    assert one.masked != other.masked
