"""What halfhalt makes of an exception, by the way that an agent's takes."""

from contextlib import suppress

import halfhalt
import halfhalt.testing
from halfhalt_protocol.content import seal


def failure_of(error):
    """The sealed event of a call that raises `error`, or fails with it as its text."""
    with halfhalt.testing.capture() as events, halfhalt.execution("agent") as run:
        with suppress(Exception), run.tool_call("fetch", {}) as call:
            if isinstance(error, Exception):
                raise error
            call.record(error, error=True)
        [failed] = [event for event in events if isinstance(event, halfhalt.ToolFailed)]
    return seal(failed)


def fault_of(error):
    return failure_of(error).output.fault


def raised_by(fn, *args, **options):
    try:
        fn(*args, **options)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


class ToolError(Exception):
    pass


def caused_by(error, outer=None):
    outer = outer or ToolError("The search did not work.")
    outer.__cause__ = error
    return outer


def while_handling(error, outer=None):
    outer = outer or ToolError("The search did not work.")
    outer.__context__ = error
    return outer


def in_a_group(error):
    return ExceptionGroup("unhandled errors in a TaskGroup", [error])


WRAPPINGS = [caused_by, while_handling, in_a_group, lambda error: caused_by(in_a_group(caused_by(error)))]
