"""The processor, which runs the engines on JetStream.

A `Daemon` has one `Session` at a time. A session has a connection, a `Lease`, and an `Owner` for each partition that it
holds. A failed owner or session is never repaired. It is replaced by a new one that starts from the snapshots, as it
would after kill -9. So there is only one way to recover, and every start exercises it.
"""

from halfhalt_processor.connection import SetupError
from halfhalt_processor.daemon.observer import Observer
from halfhalt_processor.daemon.settings import Retention, Settings
from halfhalt_processor.daemon.supervisor import Daemon

__all__ = ["Daemon", "Observer", "Retention", "Settings", "SetupError"]
