"""The interface under every adapter. See docs/driver.md.

An `Execution`, a `Step` and a `ToolCall` are each a `Scope`: `begin` it, act on the answer, and `end` it. Nothing waits
unless you ask it to, with `wait` or `await_`. Their `with` blocks are made of these same methods.
"""

from halfhalt._answers import Answer, GoOn, Refuse, Stop, Wait, refusal_text
from halfhalt._api.scope import Scope, current_scope, outside
from halfhalt._api.work import Attempt, Kind, Standby
from halfhalt._errors import TOLD_TO_THE_MODEL, Refused
from halfhalt._log import swallowing

__all__ = [
    "TOLD_TO_THE_MODEL",
    "Answer",
    "Attempt",
    "GoOn",
    "Kind",
    "Refuse",
    "Refused",
    "Scope",
    "Standby",
    "Stop",
    "Wait",
    "current_scope",
    "outside",
    "refusal_text",
    "swallowing",
]
