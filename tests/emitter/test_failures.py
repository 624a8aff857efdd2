"""How a status and a delay are read. `tests/clients` does the same with real clients."""

from collections import namedtuple
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import pytest

from halfhalt._failures import describe_error, failure_in
from halfhalt_protocol.content.faults import PASSING
from tests.support.failures import WRAPPINGS, ToolError, caused_by, failure_of, fault_of, while_handling


def answered(status, message="No.", /, **fields):
    error = Exception(message)
    vars(error).update(status_code=status, **fields)
    return error


class Flaky(ConnectionError):
    pass


@pytest.mark.parametrize("wrap", WRAPPINGS)
def test_a_wrapped_error_keeps_its_status_and_delay(wrap):
    error = wrap(answered(403, headers={"Retry-After": "5"}))
    assert describe_error(error) == (type(error).__name__, 403, 5)


@pytest.mark.parametrize("wrap", WRAPPINGS)
@pytest.mark.parametrize(
    ("make", "faults"),
    [
        (lambda: Flaky("No."), PASSING),
        (TimeoutError, PASSING),
        (lambda: answered(400, "ThrottlingException"), PASSING),
        (lambda: answered(429, "insufficient_quota"), ["quota"]),
        (lambda: answered(401), ["auth"]),
        (lambda: OSError("No."), ["unknown"]),
    ],
)
def test_a_wrapped_error_keeps_its_kind(wrap, make, faults):
    assert fault_of(wrap(make())) in faults


def test_a_subclass_can_pass_as_its_base_can_and_keeps_its_name():
    failure = failure_of(Flaky("No."))
    assert (failure.error_type, failure.status_code, failure.output.fault) == ("Flaky", None, "transient")


def test_an_error_that_was_only_being_handled_does_not_overrule_a_clear_one():
    assert fault_of(while_handling(answered(429), KeyError("name"))) == "permanent"
    assert fault_of(while_handling(answered(401), TimeoutError())) == "transient"
    assert fault_of(caused_by(answered(429), KeyError("name"))) == "rate_limit"
    assert fault_of(caused_by(answered(503), answered(401))) == "auth"


def test_a_cause_that_is_suppressed_is_left_out():
    assert describe_error(caused_by(None, while_handling(answered(503)))) == ("ToolError", None, None)


def test_a_group_can_pass_if_a_member_can():
    members = [answered(401), ValueError(), answered(429, retry_after=2), answered(429, retry_after=9)]
    assert describe_error(ExceptionGroup("", members)) == ("ExceptionGroup", 429, 9)
    assert fault_of(ExceptionGroup("", [answered(404), TimeoutError()])) == "transient"


def test_a_wrapper_that_copies_the_status_does_not_lose_the_delay():
    assert describe_error(while_handling(answered(429, retry_after=5), answered(429)))[1:] == (429, 5)


def test_circles_and_long_chains_end():
    first = last = ToolError()
    for _ in range(5000):
        last = caused_by(last)
    first.__cause__ = first
    assert describe_error(first) == describe_error(last) == ("ToolError", None, None)


def test_a_code_of_the_errors_own_is_no_status():
    assert describe_error(SystemExit(404)) == ("SystemExit", None, None)


@dataclass(slots=True)
class Slotted:
    status: int


class ComputedResponse:
    status = property(lambda _: 503)


@pytest.mark.parametrize("result", [Slotted(503), namedtuple("Reply", "status")(503), ComputedResponse()])
def test_a_response_may_keep_its_status_in_any_way(result):
    assert failure_in(result).status_code == 503


def test_nothing_lazy_is_evaluated():
    woken = []

    def wake(*_):
        woken.append(True)
        raise RuntimeError

    class Lazy:
        __class__ = property(wake)
        __getattr__ = __bool__ = __float__ = __iter__ = __eq__ = __str__ = wake

    class Row:
        status = property(wake)
        status_code = cached_property(wake)

    class StreamedResponse:
        status_code = 429
        content = text = _content = property(wake)

    for field in ("response", "headers", "status", "retry_after", "code", "message"):
        assert describe_error(answered(None, Lazy(), **{field: Lazy()})) == ("Exception", None, None)
    assert describe_error(answered(429, headers={"Retry-After": Lazy()})) == ("Exception", 429, None)
    assert describe_error(Lazy()) == (None, None, None)
    assert [failure_in(one) for one in (Lazy(), Row(), SimpleNamespace(status=Lazy()))] == [None] * 3
    assert str(failure_in(StreamedResponse())) == "HTTP 429"
    assert woken == []
