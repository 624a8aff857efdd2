"""Our events on Amplifier's own hook bus, in one shape whatever the orchestrator."""

from typing import Any

from halfhalt.adapters import Attachment
from halfhalt_protocol import events
from halfhalt_protocol.findings import Finding

_NAMES: dict[Any, str] = {
    events.ExecutionStarted: "halfhalt:execution_started",
    events.ExecutionEnded: "halfhalt:execution_ended",
    events.ToolStarted: "halfhalt:tool_started",
    events.ToolCompleted: "halfhalt:tool_completed",
    events.ToolFailed: "halfhalt:tool_failed",
    Finding: "halfhalt:finding",
}
# Amplifier's own events have a tool's input and result, where its redaction hooks expect them.
_FIELDS = (
    *("execution_id", "parent_execution_id", "root_execution_id", "correlation_id", "agent", "step", "duration"),
    *("prompt", "response", "status", "cancelled_by", "wrapped_up", "error_type", "refused"),
    *("tool_name", "tool_call_id", "detector", "message"),
)


def publish(attachment: Attachment, coordinator: Any) -> None:
    hooks = coordinator.hooks
    for kind, name in _NAMES.items():

        async def emit(record: object, name: str = name) -> None:
            await hooks.emit(name, {field: getattr(record, field) for field in _FIELDS if hasattr(record, field)})

        attachment.on(kind, emit)
    coordinator.register_contributor("observability.events", "hooks-halfhalt", lambda: list(_NAMES.values()))
