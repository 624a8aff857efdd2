"""A detector that testifies to which events the engine was shown, and in what order.

It folds each event into a digest and reports that on the run's last `progress`. The agent folds what it sent. An event
that is lost, repeated or out of order, or a window that a successor restores wrongly, gives another digest.
"""

from zlib import crc32

from msgspec import Struct

from halfhalt_detectors import Detector, Settings
from halfhalt_protocol.events import ExecutionEvent, Progress
from halfhalt_protocol.findings import Finding


def fold(digest, event):
    return crc32(f"{type(event).__name__} {event.seq}".encode(), digest)


class Testimony(Struct):
    digest: int = 0


class Witness(Detector[Settings, Testimony]):
    name = "witness"
    events = (ExecutionEvent,)
    settings = Settings
    window = Testimony

    def observe(self, event, window, settings, context):
        window.digest = fold(window.digest, event)
        return [Finding(kind="digest", message=str(window.digest))] if isinstance(event, Progress) else None


def install(folder):
    """Make the detector an entry point for processes that have `folder` on their path."""
    info = folder / "witness-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: witness\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[halfhalt.detectors]\nwitness = {__name__}:Witness\n")
