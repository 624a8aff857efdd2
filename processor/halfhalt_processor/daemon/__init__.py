"""The processor: it runs the engines on JetStream.

A `Daemon` has one `Session` at a time: a connection, a `Lease`, and an `Owner` for each partition that it holds.
Nothing is mended in place. An owner that fails is replaced, and so is a session; either starts from the snapshots,
as it would after kill -9. So there is one way to recover, and every start uses it.
"""

from halfhalt_processor.connection import SetupError
from halfhalt_processor.daemon.observer import Observer
from halfhalt_processor.daemon.settings import Retention, Settings
from halfhalt_processor.daemon.supervisor import Daemon

__all__ = ["Daemon", "Observer", "Retention", "Settings", "SetupError"]
