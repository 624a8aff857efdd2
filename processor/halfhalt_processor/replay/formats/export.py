"""What `halfhalt export` writes."""

from collections.abc import Iterator
from typing import Any

import msgspec

from halfhalt_processor.replay.exported import EXPORT_VERSION, ExportedTree
from halfhalt_processor.replay.formats.fields import tables
from halfhalt_processor.replay.run import Run
from halfhalt_processor.replay.source import InputError, Source
from halfhalt_protocol.events import EVENTS

_TYPES = [kind.__struct_config__.tag for kind in EVENTS]
_FAILED = ("cancelled", "error")


def claims(value: Any) -> bool:
    return isinstance(value, dict) and "halfhalt_export" in value


def read(values: Iterator[Any], source: Source) -> Iterator[Run]:
    warned = False
    for value in values:
        if not claims(value):
            raise InputError("not a tree from `halfhalt export`; keep each format in a file of its own")
        if (version := value["halfhalt_export"]) not in (EXPORT_VERSION, str(EXPORT_VERSION)):
            raise InputError(
                f"export version {str(version)[:20]} is unknown; this release reads {EXPORT_VERSION}, so upgrade it"
            )
        if _drop_unknown_events(value) and not warned:
            source.warn("some events are of a type that this release does not know, and count as lost")
            warned = True
        try:
            tree = msgspec.convert(value, ExportedTree, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InputError(f"a damaged export: {str(error)[:200]}") from None
        outcome = tree.outcome.strip().lower() or ("failure" if tree.status.lower() in _FAILED else "unknown")
        yield Run(id=tree.id, agent=tree.agent, outcome=outcome, line=source.line, exported=tree)


def _drop_unknown_events(value: dict[str, Any]) -> bool:
    dropped = False
    for batch in tables(value.get("batches"), "batches"):
        events = tables(batch.get("events"), "events")
        batch["events"] = [one for one in events if not isinstance(one.get("type"), str) or one["type"] in _TYPES]
        dropped |= len(batch["events"]) < len(events)
    return dropped
