"""A reply that repeats itself is noticed, and no look-alike is."""

import pickle
from random import Random

import pytest

from halfhalt_protocol.content.repetition import Repetition, repeats_itself
from tests.support.replies import cases

CASES = cases()
LOOPS = [case for case in CASES if case["cut"]]


def each(chosen):
    return pytest.mark.parametrize("case", chosen, ids=[ascii(case["name"][:50]) for case in chosen])


@each(CASES)
def test_loops_are_told_from_healthy_text(case):
    assert repeats_itself(case["text"]) == (case["cut"] is not None)


@each(LOOPS)
def test_the_place_does_not_depend_on_the_chunks(case):
    head, chance = case["text"].encode()[: case["cut"]].decode(), Random(0)
    for longest in (5, 300, 10**6):
        check, start = Repetition(), 0
        while start < len(head) - 1:
            end = min(start + chance.randint(0, longest), len(head) - 1)
            assert not check.feed(head[start:end])
            start = end
        assert check.feed(head[-1])


def test_the_unit_begins_with_its_sentence():
    check = Repetition()
    check.feed("Well, " + "I will look again. " * 200)
    assert check.unit == "I will look again. "


def test_memory_is_bounded():
    chance = Random(0)
    texts = chance.randbytes(200_000).decode("utf-8", "surrogateescape"), "".join(f"{n}. Yes.\n" for n in range(30_000))
    for text in texts:
        check = Repetition()
        assert not check.feed(text)
        assert len(pickle.dumps(check)) < 16 * 1024
