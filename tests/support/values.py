"""Calls that differ only in the value that a test makes for each."""

import halfhalt

CALLS = 30


def calls_left_alone(make, place):
    """How many calls `local()` lets pass before it steps in. `make(n)` is the argument or the result of the nth."""
    halfhalt.local()
    found = []
    with halfhalt.execution("a") as run:
        run.on(halfhalt.Finding, found.append)
        for number in range(CALLS):
            _call(run, make(number), place)
            if found:
                return number
    return CALLS


def is_cancelled(make, place):
    """Whether calls that all have a new `make(0)` end in a cancel."""
    halfhalt.local()
    try:
        with halfhalt.execution("a") as run:
            for _ in range(CALLS):
                _call(run, make(0), place)
    except halfhalt.ExecutionCancelled:
        return True
    return False


def _call(run, value, place):
    if place == "argument":
        run.call("process", lambda item: "ok", {"item": value})
    else:
        run.call("process", lambda item: value, {"item": "next"})
