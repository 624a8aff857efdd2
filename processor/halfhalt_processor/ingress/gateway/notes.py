"""What the gateway has told a model. The agent does not know of it, so it is put back into each later request."""

from typing import NamedTuple

from halfhalt_processor.ingress.gateway.history import History

_MAX_NOTES = 64


class Note(NamedTuple):
    after: int
    """The index of the message that it follows."""
    mark: int
    """That message's, by which it is found if it has moved."""
    texts: tuple[str, ...]


Notes = tuple[Note, ...]


def placed(notes: Notes, history: History) -> Notes:
    """Those whose message is still there."""
    found = ((_index_of(note, history), note) for note in notes)
    return tuple(note._replace(after=index) for index, note in found if index is not None)


def _index_of(note: Note, history: History) -> int | None:
    if 0 <= note.after < len(history) and history.mark_of(note.after) == note.mark:
        return note.after
    nearest = sorted(range(len(history)), key=lambda index: abs(index - note.after))
    return next((index for index in nearest if history.mark_of(index) == note.mark), None)


def with_nudges(notes: Notes, nudges: list[str], history: History, after: int) -> Notes:
    if not nudges:
        return notes
    there = [text for note in notes if note.after == after for text in note.texts]
    note = Note(after, history.mark_of(after) if after >= 0 else 0, tuple(dict.fromkeys(there + nudges)))
    return (*(other for other in notes if other.after != after), note)[-_MAX_NOTES:]


def texts_of(notes: Notes) -> dict[int, str]:
    return {note.after: "\n\n".join(note.texts) for note in notes}
