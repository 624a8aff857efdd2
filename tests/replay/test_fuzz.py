"""Importers on files whose bytes are damaged, and on shapes that could make their work quadratic."""

import gzip
import json
import random

import pytest

from halfhalt_processor.replay import formats
from halfhalt_processor.replay.source import InputError, Source
from tests.replay.samples import FORMATS, LOOP, WORK, answer, chat, claude_code, span, tool_span, use
from tests.support.feed import work

SPLICES = [b"", b"\n", b"\xff", b"\x00", b"\\ud800", b"1e999", b"9" * 5000, b"[" * 2000, b'"', b"}", b"\xef\xbb\xbf"]
SAVINGS = [
    str.encode,
    str.encode,
    lambda text: text.encode("utf-16"),
    lambda text: gzip.compress(text.encode(), mtime=0),
]


def read_all(path):
    return list(formats.read(Source(path, lambda warning: None)))


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_bytes_give_runs_or_an_error_that_names_the_file(write, name):
    chance, outcomes = random.Random(name), set()
    lines = FORMATS[name](WORK[:1] + LOOP[:1])
    for _ in range(80):
        indent = chance.choice([None, None, 1])
        data = chance.choice(SAVINGS)("".join(json.dumps(line, indent=indent) + "\n" for line in lines))
        at = chance.randrange(len(data))
        splice = chance.choice([chance.choice(SPLICES), chance.randbytes(1), data[chance.randrange(len(data)) :][:60]])
        path = write(data[:at] + splice + data[at + chance.choice([0, 1, 1, 30, len(data)]) :])
        try:
            read_all(path)
            outcomes.add("read")
        except InputError as error:
            assert str(error).startswith(path) and len(str(error)) < len(path) + 300
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def nested_agents(count):
    agents = [span(f"a{n}", f"a{n - 1}", n, count, {"openinference.span.kind": "AGENT"}) for n in range(count)]
    return agents + [tool_span(f"t{n}", f"a{n}", n, n + 1) for n in range(count)]


def unanswered_calls(count):
    asks = {"role": "assistant", "content": [use(f"call-{n}") for n in range(count)]}
    return [[asks, {"role": "user", "content": [answer(f"other-{n}") for n in range(count)]}]]


SHAPES = {
    "a ring of spans": lambda count: [tool_span(str(n), str((n - 1) % count), n, n + 1) for n in range(count)],
    "nested agents": nested_agents,
    "unanswered calls": unanswered_calls,
    "many requests": lambda count: [{"messages": chat([("read", {"page": n}, "text")])} for n in range(count)],
    "many sessions": lambda count: [line for n in range(count) for line in claude_code(LOOP[:1], f"s{n}-")],
}


@pytest.mark.parametrize("name", SHAPES)
def test_work_grows_in_step_with_the_file(write, name):
    def cost(count):
        path = write(*SHAPES[name](count))
        return work(lambda: read_all(path))

    assert cost(600) < 3 * cost(300)  # a square would give 4; a span looks at up to 256 of its ancestors
