"""Holds one engine's half of each fleet detector. `fleetwide/sides.py` explains the halves."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from halfhalt_detectors.fleetwide.sides import Side
from halfhalt_protocol.log import Entry

S = TypeVar("S", bound=Side[Any])


class Sides(Generic[S]):
    def __init__(self, engine: object, kinds: Iterable[Any], snapshot: Raw | None) -> None:
        """Each finds its state in the engine's `snapshot` under its key, beside the engine's own fields."""
        saved = msgspec.msgpack.decode(snapshot, type=dict[str, Raw]) if snapshot else {}
        self._by_key: dict[str, S] = {}
        for kind in kinds:
            state = msgspec.msgpack.decode(saved[kind.key], type=kind.shape) if kind.key in saved else kind.shape()
            self._by_key[kind.key] = kind(engine, state)
        self._by_entry = {entry: side for side in self for entry in side.hears}

    def __iter__(self) -> Iterator[S]:
        return iter(self._by_key.values())

    def __getitem__(self, key: str) -> Any:
        return self._by_key[key]

    @property
    def needs_ticks(self) -> bool:
        return any(side.needs_ticks for side in self._by_key.values())

    def hearing(self, entry: Entry) -> S | None:
        return self._by_entry.get(type(entry))

    def save_beside(self, own: Struct) -> dict[str, Any]:
        fields = dict(zip(own.__struct_encode_fields__, msgspec.structs.astuple(own), strict=True))
        return fields | {key: side.state for key, side in self._by_key.items()}
