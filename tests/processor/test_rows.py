"""From events to a timeline's rows: nothing that went wrong is lost on the way."""

import itertools
import random

import pytest

from halfhalt_processor.reading.lanes import lanes_of
from halfhalt_processor.reading.rows import Row, fold, shorten
from halfhalt_protocol import events as e
from halfhalt_protocol.content import seal
from halfhalt_protocol.log import Batch

RUN = {"execution_id": "run", "root_execution_id": "run"}
_ids = itertools.count()


def rows_of(*events, capture="preview"):
    sealed = [seal(event, capture) for event in events]
    for number, event in enumerate(sealed):
        event.mono = number / 100
    return lanes_of([(100.0, Batch(namespace="default", emitter="e", events=sealed))])["run"].rows


def call(*retries, args=None, **end):
    named = {**RUN, "tool_name": "charge", "tool_call_id": str(next(_ids))}
    kind = e.ToolCompleted if "result" in end else e.ToolFailed
    return [e.ToolStarted(**named, args=args), *(e.Retry(**named, **one) for one in retries), kind(**named, **end)]


def step(reply):
    return [e.StepStarted(**RUN), e.StepCompleted(**RUN, response=reply)]


def test_a_call_that_succeeded_at_last_keeps_its_errors():
    tries = {"error": "timed out", "error_type": "TimeoutError"}, {"error": "busy", "status_code": 503}
    [row] = rows_of(*call(*tries, result="paid"))
    assert (row.outcome, row.output, row.failed) == ("ok", "paid", True)
    assert [(one.number, one.error) for one in row.errors] == [(1, "TimeoutError: timed out"), (2, "503: busy")]
    [row] = rows_of(*call(*({"error": f"try {n}"} for n in range(1, 31)), result="paid"))
    assert (row.attempts, [one.number for one in row.errors]) == (31, [1, 2, 3, 4, 5, 26, 27, 28, 29, 30])


@pytest.mark.parametrize(
    "error, capture, shown",
    [("'email'", "preview", "KeyError: 'email'"), ("KeyError: 1", "preview", "KeyError: 1"), ("x", "none", "KeyError")],
)
def test_an_error_has_its_type_once(error, capture, shown):
    assert rows_of(*call(error=error, error_type="KeyError"), capture=capture)[0].output == shown


@pytest.mark.parametrize("capture", ["preview", "none"])
def test_only_what_is_the_same_is_folded(capture):
    ids = "0199f3a2-7b10-7c3e-8f21-5a9d04c1e7b2", "0199f3a2-7b11-7a01-9c44-0be6f27d31aa"
    differing = [
        [call(result={"request_id": id}) for id in ids],
        [call(result={"charge": id}) for id in ("ch_3NxK9a2eZvKYlo2C1a2b3c4d", "ch_3NxK9a2eZvKYlo2C9z8y7x6w")],
        [call(args={"request_id": id}, result="ok") for id in ids],
        [call(error="no", error_type=name) for name in ("KeyError", "OSError")],
        [call({"error": "busy"}, result="ok"), call(result="ok")],
        [step("Hello."), step("Goodbye.")],
    ]
    for first, second in differing:
        assert [row.count for row in fold(rows_of(*first, *second, capture=capture))] == [1, 1]
        assert [row.count for row in fold(rows_of(*first, *first, capture=capture))] == [2]
    rounds = [*step("Let me see."), *call(result="ok"), *step("Once more."), *call(result="ok")]
    assert [row.count for row in fold(rows_of(*rounds, capture=capture))] == [2]


def test_a_reply_that_was_cut_shows_what_it_repeated():
    repeating = e.ReplyRepeating(**RUN, text="and again")
    [row] = rows_of(e.StepStarted(**RUN), repeating, e.StepFailed(**RUN, error="Cut.", refused="interrupted"))
    assert (row.cut, row.output) == (True, "and again")


@pytest.mark.parametrize("seed", range(20))
def test_shortening_keeps_every_failure_and_says_where_the_rest_is(seed):
    chance = random.Random(seed)
    kinds = chance.choices([("call", "ok"), ("call", "failed"), ("finding", "")], [30, 2, 1], k=chance.randrange(400))
    rows = [Row(kind=kind, outcome=outcome, start=number) for number, (kind, outcome) in enumerate(kinds)]
    kept = shorten(rows, chance.randrange(10, 60))
    assert all(row in kept for row in rows if row.outcome != "ok")
    opened = [rows[row.offset : row.offset + row.count] if row.kind == "left_out" else [row] for row in kept]
    assert list(itertools.chain(*opened)) == rows

    bounded = shorten(rows, 10, most_failed=3)
    assert sum(row.failures or row.failed for row in bounded) == sum(row.failed for row in rows)
