"""Silences, which mute the findings that match a pattern for a time."""

from fnmatch import fnmatchcase

from msgspec import Struct

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import MAX_SILENCES
from halfhalt_protocol.control import Control
from halfhalt_protocol.findings import Finding


class Silence(Struct, frozen=True):
    id: str
    control: Control
    expires_at: float

    def mutes(self, namespace: str, finding: Finding) -> bool:
        control = self.control
        patterns = (
            (control.namespace, namespace),
            (control.agent, finding.agent),
            (control.detector, finding.detector),
            (control.tool_name, finding.tool_name),
            (control.dependency, finding.dependency),
        )
        return control.execution_id in (None, finding.execution_id, finding.root_execution_id) and all(
            pattern is None or (value is not None and fnmatchcase(value, pattern)) for pattern, value in patterns
        )


def make_room(silences: dict[str, Silence], journal: Journal) -> None:
    """Evict the silence with the least time left. A new one is never refused, because it may be an emergency stop."""
    if len(silences) >= MAX_SILENCES:
        soonest = silences.pop(min(silences.values(), key=lambda silence: silence.expires_at).id)
        if soonest.expires_at > journal.now:
            journal.exceed("silences_evicted", soonest.control.namespace)
