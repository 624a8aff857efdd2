"""Stops AI agents that loop, hang or hammer a failing service, and leaves working ones alone.

Call `connect()` or `local()` once, and put each run of your agent in an `execution()` block.
"""

from halfhalt._api.client import Client, default_client
from halfhalt._api.context import bind, inject, shield
from halfhalt._api.execution import Execution, current, execution
from halfhalt._api.guard import guard
from halfhalt._api.instrument import instrument
from halfhalt._api.tool import tool
from halfhalt._api.work import Step, ToolCall
from halfhalt._errors import (
    Cancelled,
    CannotAttach,
    ExecutionCancelled,
    ReplyInterrupted,
    Throttled,
    ToolBlocked,
    ToolInterrupted,
)
from halfhalt._hooks import on
from halfhalt_protocol._moved import redirect
from halfhalt_protocol.events import (
    EVENTS,
    Event,
    ExecutionEnded,
    ExecutionEvent,
    ExecutionStarted,
    Heartbeat,
    Progress,
    Receipt,
    ReplyRepeating,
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
    "ReplyInterrupted",
    "ReplyRepeating",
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
for _error in (Cancelled, CannotAttach, ExecutionCancelled, ReplyInterrupted, Throttled, ToolBlocked, ToolInterrupted):
    _error.__module__ = __name__

# A program that embeds the daemon needs these two.
redirect(__name__, {"_access": "_transports.access", "_policy_file": "_transports.policy_file"}, {})
