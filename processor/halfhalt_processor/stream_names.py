"""The streams and buckets that the daemon keeps and others read. `summaries` names its own."""

EVENTS = "HALFHALT_EVENTS"
AUDIT = "HALFHALT_AUDIT"
LEASES = "HALFHALT_LEASES"
SNAPSHOTS = "HALFHALT_SNAPSHOTS"
