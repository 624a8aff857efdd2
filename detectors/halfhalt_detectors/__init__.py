"""Detectors, policy and the engine: log entries in, findings and commands out. No I/O and no clock.

The names here are what a detector of your own needs.
"""

from halfhalt_detectors.detector import Context, Detector, Recovered, Verdicts
from halfhalt_detectors.settings import Duration, Settings
from halfhalt_protocol._moved import redirect

__all__ = ["Context", "Detector", "Duration", "Recovered", "Settings", "Verdicts"]

redirect(
    __name__,
    {name: f"builtin.{name}" for name in ("budget", "loop", "retry_storm", "stall")}
    | {name: f"respond.{name}" for name in ("dispatch", "ladder", "orders", "outbox", "rungs", "silences")}
    | {name: f"engine.{name}" for name in ("embedded", "fleet", "watchers")}
    | {"machine": "engine.base", "policy_values": "policy.values", "registry": "policy.registry"}
    | {"loop.judge": "builtin.loop.features", "loop.tools": "builtin.loop.features"}
    | {"forest": "runs.table", "grove": "runs.index", "state": "runs.state"},
    {
        "dispatch": {"Standing": "ActiveCommand"},
        "forest": {"Forest": "RunTable"},
        "grove": {"Grove": "NamespaceIndex"},
        "machine": {"Machine": "BaseEngine"},
        "state": {"Climb": "Escalation"},
    },
)
