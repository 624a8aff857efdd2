"""Stops AI agents that loop, hang or hammer a failing service, and leaves working ones alone.

Call `connect()` or `local()` once, and put each run of your agent in an `execution()` block.
"""

from halfhalt._client import Client, default_client
from halfhalt._context import bind, inject, shield
from halfhalt._errors import Cancelled, CannotAttach, ExecutionCancelled, Throttled, ToolBlocked, ToolInterrupted
from halfhalt._execution import Execution, current, execution
from halfhalt._guard import guard
from halfhalt._hooks import on
from halfhalt._instrument import instrument
from halfhalt._tool import tool
from halfhalt._work import Step, ToolCall
from halfhalt_protocol.events import (
    EVENTS,
    Event,
    ExecutionEnded,
    ExecutionEvent,
    ExecutionStarted,
    Heartbeat,
    Progress,
    Receipt,
    Retry,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
    UserMessage,
    Waiting,
)
from halfhalt_protocol.findings import BudgetExceeded, Finding, LoopDetected, RetryStormDetected, StallDetected

__all__ = [
    "EVENTS",
    "BudgetExceeded",
    "Cancelled",
    "CannotAttach",
    "Client",
    "Event",
    "Execution",
    "ExecutionCancelled",
    "ExecutionEnded",
    "ExecutionEvent",
    "ExecutionStarted",
    "Finding",
    "Heartbeat",
    "LoopDetected",
    "Progress",
    "Receipt",
    "Retry",
    "RetryStormDetected",
    "StallDetected",
    "Step",
    "StepCompleted",
    "StepFailed",
    "StepStarted",
    "Throttled",
    "ToolBlocked",
    "ToolCall",
    "ToolCompleted",
    "ToolFailed",
    "ToolInterrupted",
    "ToolStarted",
    "UserMessage",
    "Waiting",
    "bind",
    "connect",
    "current",
    "default_client",
    "disconnect",
    "execution",
    "flush",
    "guard",
    "inject",
    "instrument",
    "local",
    "on",
    "shield",
    "tool",
]

connect, local = default_client.connect, default_client.local
flush, disconnect = default_client.flush, default_client.disconnect

# Tracebacks and pickles then use the public names.
for _error in (Cancelled, CannotAttach, ExecutionCancelled, Throttled, ToolBlocked, ToolInterrupted):
    _error.__module__ = __name__
