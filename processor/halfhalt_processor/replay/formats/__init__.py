"""Recognises a file's format."""

from collections.abc import Iterator

from halfhalt_processor.replay.formats import runs
from halfhalt_processor.replay.run import Run
from halfhalt_processor.replay.source import InputError, Source


def read(source: Source) -> Iterator[Run]:
    try:
        yield from runs.read(source.values(), source)
    except InputError as error:
        raise InputError(f"{source.where()}: {error}") from None
