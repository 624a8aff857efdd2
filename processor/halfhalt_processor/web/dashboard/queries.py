"""The API's query parameters."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from halfhalt_detectors.settings import Duration
from halfhalt_processor.reading.runs import words_of
from halfhalt_processor.reading.timeline import Paging
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.subjects import check_namespace

FOR_EVER = 366 * 86400.0

_Text = Annotated[str, Meta(max_length=1000)]
_Status = Literal["running", "lost", "unknown", "completed", "cancelled", "error"]
_State = Literal["troubled", "cancelling", "wrapping_up", "paused", "throttled", "waiting", "wrapped_up"]
_Q = TypeVar("_Q", bound="Query")


class Query(Struct, kw_only=True, forbid_unknown_fields=True):
    namespace: str | None = None


class PageQuery(Query, kw_only=True):
    q: _Text = ""
    since: Duration = Duration(3600)
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=500)] = 50

    @property
    def words(self) -> list[str]:
        return words_of(self.q)


class RunsQuery(PageQuery, kw_only=True):
    status: _Status | _State | None = None
    agent: _Text | None = None
    sort: Literal["cost", "tokens", "steps", "calls", "time"] | None = None
    """The most first. Otherwise the troubled come first."""
    id: _Text | None = None
    """In place of the table, a run for each tree in which this names something, of any age."""


class AuditQuery(PageQuery, kw_only=True):
    kind: Literal["finding", "command", "silence"] | None = None


class TreesQuery(Query, kw_only=True):
    id: _Text
    exact: bool = False
    """It is an execution's own id."""


class TimelineQuery(Query, kw_only=True):
    root: _Text
    focus: _Text | None = None
    folded: bool = True
    start: float = -math.inf
    end: float = math.inf
    offset: Annotated[int, Meta(ge=0)] | None = None
    limit: Annotated[int, Meta(ge=1, le=500)] = 100
    q: _Text = ""
    failed: bool = False

    @property
    def window(self) -> tuple[float, float] | None:
        return None if (self.start, self.end) == (-math.inf, math.inf) else (self.start, self.end)

    @property
    def paging(self) -> Paging | None:
        asked = self.offset is not None or self.q or self.failed
        return (
            Paging(offset=self.offset or 0, limit=self.limit, words=words_of(self.q), failed=self.failed)
            if asked
            else None
        )


def parse(parameters: Mapping[str, str], kind: type[_Q]) -> _Q:
    """An empty parameter is one left out."""
    given = {name: value for name, value in parameters.items() if value}
    try:
        query = msgspec.convert(given, kind, strict=False, dec_hook=_duration)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ProtocolError(f"bad query: {str(error)[:200]}; it takes {', '.join(kind.__struct_fields__)}") from None
    if isinstance(query, AuditQuery) and query.words and "since" not in given:
        query.since = Duration(FOR_EVER)
    if query.namespace:
        check_namespace(query.namespace)
    return query


def _duration(_: type, text: object) -> Duration:
    return Duration(min(Duration.parse(text), FOR_EVER))
