"""A list that moves to a temporary file when it grows large, so that a run of any length takes little memory."""

import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, TypeGuard, TypeVar, overload

T = TypeVar("T")

MAX_HELD_BYTES = 2 * 1024 * 1024
RECENT = 32


class NoRoom(Exception):
    """The temporary file cannot be written."""


class Spool(Sequence[T]):
    """The `RECENT` last items may still be changed in place. Earlier ones may come back as copies."""

    def __init__(self) -> None:
        self._held: dict[int, T] = {}
        self._length = self._weight = 0
        self._file: IO[bytes] | None = None
        self._starts = array("Q")

    def append(self, item: T) -> None:
        self._held[self._length] = item
        self._length += 1
        settled = self._length - RECENT
        if settled > 0 and self._weight <= MAX_HELD_BYTES:
            self._weight += len(_pickled(self._held[settled - 1]))
        if self._weight > MAX_HELD_BYTES:
            try:
                self._store(settled)
            except OSError as error:
                raise NoRoom(
                    f"a long run needs a temporary file ({error.strerror}); set TMPDIR to a folder that has room"
                ) from None

    def simplest(self) -> Sequence[T]:
        """A plain list, if all is still in memory."""
        return self if self._file else list(self._held.values())

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return map(self._item, range(self._length))

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: int | slice) -> T | list[T]:
        chosen = range(self._length)[index]
        return self._item(chosen) if isinstance(chosen, int) else list(map(self._item, chosen))

    def _item(self, index: int) -> T:
        if index in self._held or not self._file:
            return self._held[index]
        self._file.seek(self._starts[index])
        item: T = pickle.load(self._file)  # the file has no name, and only we have written to it
        return item

    def _store(self, count: int) -> None:
        if not self._file:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        for index in range(len(self._starts), count):
            self._starts.append(self._file.seek(0, 2))
            if data := _pickled(self._held[index]):
                del self._held[index]
            while data:
                data = data[self._file.write(data) :]


def spooled(items: Iterable[T]) -> Sequence[T]:
    spool: Spool[T] = Spool()
    for item in items:
        spool.append(item)
    return spool.simplest()


def is_list(value: Any) -> TypeGuard[Sequence[Any]]:
    return type(value) in (list, Spool)


def _pickled(item: object) -> bytes:
    """Empty for what is nested too deeply, which stays in memory."""
    try:
        return pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
    except RecursionError:
        return b""
