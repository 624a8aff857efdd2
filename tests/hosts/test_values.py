"""Real lazy objects, proxies, models and arrays, as arguments and results."""

import datetime

import attrs
import django
import numpy
import pydantic
import pytest
import wrapt
from django.conf import settings
from django.utils.functional import SimpleLazyObject, lazy
from werkzeug.local import LocalProxy

import halfhalt
from tests.support.values import CALLS, calls_left_alone, is_cancelled

PLACES = pytest.mark.parametrize("place", ["argument", "result"])
LAZY = {
    "SimpleLazyObject": SimpleLazyObject,
    "lazy string": lambda load: lazy(load, str)(),
    "LocalProxy": LocalProxy,
    "ObjectProxy": lambda load: wrapt.ObjectProxy(LocalProxy(load)),
    "within an error": lambda load: ValueError(SimpleLazyObject(load)),
}


@pytest.mark.parametrize("make", LAZY.values(), ids=LAZY)
def test_a_lazy_object_is_not_evaluated(make):
    loads = []
    value = make(lambda: loads.append(1) or "loaded")
    loads.clear()
    halfhalt.local()
    with halfhalt.execution("a", prompt=value) as run:
        for _ in range(CALLS):
            assert run.call("process", lambda item: [item], {"item": value})[0] is value
    assert loads == []


def test_a_query_set_runs_no_query():
    if not settings.configured:
        databases = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
        settings.configure(DATABASES=databases, INSTALLED_APPS=["django.contrib.contenttypes"])
        django.setup()
    from django.contrib.contenttypes.models import ContentType
    from django.db import connection

    queries = []
    with connection.execute_wrapper(lambda _, sql, *rest: queries.append(sql)):
        for place in ("argument", "result"):
            assert calls_left_alone(lambda n: ContentType.objects.filter(id=n), place) == CALLS
    assert queries == []


class Order(pydantic.BaseModel, extra="allow"):
    status: str = "open"
    placed: datetime.datetime = pydantic.TypeAdapter(datetime.datetime).validate_python("2020-01-02T03:04:05+01:00")
    key: pydantic.SecretStr | None = None
    _row: int = 0


@attrs.define
class Job:
    status: str
    _row: int


def private(row):
    order = Order()
    order._row = row
    return order


VALUES = {
    "pydantic field": lambda n: Order(status="x" * n),
    "pydantic extra": lambda n: Order(row=n),
    "pydantic private attribute": private,
    "pydantic secret": lambda n: Order(key=str(n)),
    "attrs private attribute": lambda n: Job("open", n),
    "array content": lambda n: numpy.full((3, 4), n).T,
    "array shape": lambda n: numpy.zeros((*[1] * n, 8)),
    "array dtype": lambda n: numpy.zeros(2, [(f"column{n}", "i4")]),
    "array scalar": lambda n: {"row": numpy.int64(n)},
}


@PLACES
@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_calls_that_differ_are_left_alone(make, place):
    assert calls_left_alone(make, place) == CALLS


@PLACES
@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_calls_that_do_not_differ_are_cancelled(make, place):
    assert is_cancelled(make, place)


@PLACES
def test_an_array_of_objects_is_not_known_by_their_addresses(place):
    row = {}
    rows = numpy.array([row])
    assert calls_left_alone(lambda n: row.update(id=n) or rows, place) == CALLS
