"""The API's query parameters."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from halfhalt_detectors.settings import Duration
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.subjects import check_namespace

_Text = Annotated[str, Meta(max_length=1000)]
_LONGEST = 366 * 86400.0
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
        return self.q.casefold().split()[:16]


class RunsQuery(PageQuery, kw_only=True):
    status: Literal["troubled", "running", "lost", "unknown", "completed", "cancelled", "error"] | None = None
    agent: _Text | None = None


class AuditQuery(PageQuery, kw_only=True):
    kind: Literal["finding", "command", "silence"] | None = None


class TreesQuery(Query, kw_only=True):
    id: _Text


class TimelineQuery(Query, kw_only=True):
    root: _Text
    focus: _Text | None = None
    folded: bool = True


def parse(parameters: Mapping[str, str], kind: type[_Q]) -> _Q:
    """An empty parameter is one left out."""
    given = {name: value for name, value in parameters.items() if value}
    try:
        query = msgspec.convert(given, kind, strict=False, dec_hook=_duration)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ProtocolError(f"bad query: {str(error)[:200]}; it takes {', '.join(kind.__struct_fields__)}") from None
    if query.namespace:
        check_namespace(query.namespace)
    return query


def _duration(_: type, text: object) -> Duration:
    return Duration(min(Duration.parse(text), _LONGEST))
