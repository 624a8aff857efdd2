"""What Claude Code sends to a hook, and the answers that we give."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

PATH = "/hooks/claude-code"
AGENT = "claude-code"
MAX_WAIT, LONGEST_MAX_WAIT = 60.0, 3600.0

GATES = ("UserPromptSubmit", "PreToolUse", "PostToolBatch")
"""The hooks whose answer may be held back."""
CALL_ENDS = ("PostToolUse", "PostToolUseFailure")
ENDS = ("Stop", "StopFailure", "SubagentStop")
EVENTS = (*GATES, *CALL_ENDS, *ENDS, "SubagentStart", "PermissionRequest", "Notification", "PreCompact", "SessionEnd")

DELEGATED = "The sub-agent is working in the background."

_NOTICE = re.compile(r"<(?:task-notification|agent-message)\b[^<>]*>")
_WRAPPING = re.compile(
    r"<(task-id|tool-use-id|output-file|note)>[^<]*</\1>\n?|\n<usage>.*"  # ids and timings, which hide a repeat
    r"|</?(status|summary|result|task-notification|agent-message)>"
)
_MAX_TEXT = 10_000  # Claude Code's limit on added context

Answer = dict[str, Any]
"""An empty one lets Claude Code go on. "allow" is never said: it would skip the user's permission prompt."""


class Call(Struct, kw_only=True):
    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: Any = None
    tool_response: Any = None


class Hook(Call, kw_only=True):
    hook_event_name: str
    session_id: str
    prompt_id: str | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    cwd: str | None = None
    model: Any = None
    prompt: Any = None
    tool_calls: list[Call] = []
    error: Any = None
    error_details: Any = None
    is_interrupt: bool | None = None
    last_assistant_message: Any = None
    background_tasks: Any = None
    stop_hook_active: Any = None
    notification_type: str | None = None

    @property
    def is_notice(self) -> bool:
        """A background task has ended or spoken. That comes as a prompt; only its text tells it from a person's."""
        return isinstance(self.prompt, str) and bool(_NOTICE.match(self.prompt.lstrip()))


def read_hook(body: bytes | bytearray) -> Hook:
    """Raises ValueError."""
    try:
        # Not msgspec's parser, which refuses the half of a character that JavaScript leaves when it cuts a string.
        hook = msgspec.convert(json.loads(body), Hook)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    if hook.hook_event_name in ("PreToolUse", *CALL_ENDS) and not (hook.tool_name and hook.tool_use_id):
        raise ValueError(f"{hook.hook_event_name} needs `tool_name` and `tool_use_id`")
    return hook


def result_of(response: Any) -> Any:
    """The part of a tool's output that the model reads. The rest has timings and ids, which hide a repeat."""
    match response:
        case {"status": "async_launched"}:
            return DELEGATED
        case {"backgroundTaskId": str(), "stdout": "", "stderr": ""}:
            return "The command is running in the background."
        case {"stdout": str(out), "stderr": str(err)} if out or err:
            return f"{out}\n{err}".strip()
        case {"file": {"content": str(content)}}:
            return content
        case {"agentId": _, "content": content}:
            return content
    return response


def read_notices(prompt: str) -> list[tuple[str, str]]:
    """For each, the id of the call that began its task, if it names one, and what it says."""
    found = ((re.search(r"<tool-use-id>([^<]*)", part), part) for part in _NOTICE.split(prompt)[1:])
    return [(id[1] if id else "", _WRAPPING.sub("", part).strip()) for id, part in found]


def stop(event: str, reason: str) -> Answer:
    return {"continue": False, "stopReason": reason[:_MAX_TEXT]} | (deny(reason) if event == "PreToolUse" else {})


def deny(reason: str) -> Answer:
    return _specific("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason[:_MAX_TEXT])


def tell(event: str, nudges: list[str]) -> Answer:
    return _specific(event, additionalContext="\n\n".join(nudges)[:_MAX_TEXT]) if nudges else {}


def _specific(event: str, **fields: str) -> Answer:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}
