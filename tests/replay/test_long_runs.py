"""A run of any length is read a piece at a time, with the same result."""

import io
import json
import random
import tempfile
import tracemalloc

import pytest

from halfhalt_processor.replay import formats, source, spool, values
from halfhalt_processor.replay.spool import Spool, is_list, spooled
from tests.replay.samples import FORMATS, LOOP, WORK, calls_of, run

STREAMED = ["run", "anthropic", "chat, a message a line", "claude code", "codex", "atif", "openinference"]
ATOMS = [None, True, False, -12, 10**20, 1.5e-9, "", "é\n\U0001f600", '"]}' * 9]


def any_json(chance, depth=0):
    if depth and (depth > 3 or chance.random() < 0.4):
        return chance.choice(ATOMS)
    items = [any_json(chance, depth + 1) for _ in range(chance.randrange(4))]
    return chance.choice([items, dict(zip(chance.sample(["calls", "steps", "a", '"'], 3), items, strict=False))])


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(spool, "MAX_HELD_BYTES", 0)
    monkeypatch.setattr(values, "_PIECE", 100)


@pytest.mark.parametrize("piece", [1, 7, 1000])
@pytest.mark.parametrize("indented", [False, True])
def test_values_are_what_the_json_module_reads_wherever_the_pieces_end(piece, indented):
    chance = random.Random(piece)
    expected = [any_json(chance) for _ in range(100)]

    class Trickle(io.StringIO):
        def readline(self, size):
            return super().readline(piece)

    reader = values.Values(Trickle("\n".join(json.dumps(one, indent=indented or None) for one in expected)), 10**6)
    reader.by_line = not indented
    assert [reader.take() for _ in iter(reader.peek, "")] == expected


def test_a_spool_reads_like_its_list(small):
    deep = []
    for _ in range(900):
        deep = [deep]
    items = [{"n": n} for n in range(100)]
    stored = spooled(items)
    assert isinstance(stored, Spool) and is_list(stored)
    assert (list(stored), stored[-100], stored[5:70:9], len(stored)) == (items, items[0], items[5:70:9], 100)
    assert spooled([1, deep, *items])[1] is deep


@pytest.mark.parametrize("name", [*STREAMED, "array of runs"])
def test_a_run_on_disk_gets_the_same_report(halfhalt, write, request, name):
    path = write(*FORMATS[name](WORK + LOOP * 2))
    in_memory = halfhalt("replay", "--json", path).stdout
    request.getfixturevalue("small")
    assert halfhalt("replay", "--json", path).stdout == in_memory and '"wrap_up"' in in_memory


@pytest.mark.parametrize("name", STREAMED)
def test_a_run_may_be_larger_than_one_value_and_takes_a_fraction_of_its_size(write, monkeypatch, name):
    monkeypatch.setattr(source, "MAX_VALUE_CHARS", 2**20)
    monkeypatch.setattr(spool, "MAX_HELD_BYTES", 2**18)
    calls = [("read", {"page": page}, f"{page:016}" * 2000) for page in range(300)]
    path = write(*FORMATS[name](calls))
    tracemalloc.start()
    try:
        [found] = formats.read(source.Source(path, pytest.fail))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [(call.tool, call.args, call.result) for call in calls_of(found)] == calls
    assert peak < 300 * 32_000 / 2


def test_without_room_for_a_long_run_the_fix_is_named(halfhalt, write, small, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    result = halfhalt("replay", write(run(LOOP * 2)))
    assert result.exit_code == 1 and "set TMPDIR" in result.stderr
