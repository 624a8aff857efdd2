"""What `halfhalt export` writes."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from halfhalt_processor.replay.exported import EXPORT_VERSION, ExportedTree, Stored
from halfhalt_processor.replay.formats.fields import outcome_of, tables
from halfhalt_processor.replay.run import Run
from halfhalt_processor.replay.source import InputError, Source
from halfhalt_processor.replay.spool import is_list, spooled
from halfhalt_protocol.events import EVENTS

T = TypeVar("T")

_TYPES = [kind.__struct_config__.tag for kind in EVENTS]
_FAILED = ("cancelled", "error")


def claims(value: Any) -> bool:
    return isinstance(value, dict) and "halfhalt_export" in value


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    def stored(batch: dict[str, Any]) -> Stored:
        events = tables(batch.get("events"), "events")
        known = [one for one in events if not isinstance(one.get("type"), str) or one["type"] in _TYPES]
        if len(known) < len(events):
            source.lose("some events are of a type that this release does not know, and count as lost")
        return _convert({**batch, "events": known}, Stored)

    for value in values:
        if not claims(value):
            raise InputError("not a tree from `halfhalt export`; keep each format in a file of its own")
        if (version := value["halfhalt_export"]) not in (EXPORT_VERSION, str(EXPORT_VERSION)):
            raise InputError(
                f"export version {str(version)[:20]} is unknown; this release reads {EXPORT_VERSION}, so upgrade it"
            )
        tree = _convert({**value, "batches": []} if is_list(value.get("batches")) else value, ExportedTree)
        tree.batches = spooled(map(stored, tables(value["batches"], "batches")))
        outcome = outcome_of(tree.outcome or (tree.status if tree.status.lower() in _FAILED else None))
        yield Run(id=tree.id, agent=tree.agent, outcome=outcome, line=source.line, exported=tree)


def _convert(value: dict[str, Any], kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"a damaged export: {str(error)[:200]}") from None
