"""A hook and its answers, in Claude Code's terms, which the other CLIs' are put into."""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from halfhalt_processor.replay.formats.speakers import persons_words

PATH = "/hooks/claude-code"
AGENT = "claude-code"
MAX_WAIT, LONGEST_MAX_WAIT = 60.0, 3600.0

GATES = ("UserPromptSubmit", "PreToolUse", "PostToolBatch")
"""The hooks whose answer may be held back."""
CALL_ENDS = ("PostToolUse", "PostToolUseFailure")
ENDS = ("Stop", "StopFailure", "SubagentStop")
EVENTS = (*GATES, *CALL_ENDS, *ENDS, "SubagentStart", "PermissionRequest", "Notification", "PreCompact", "SessionEnd")
CHUNK = "Chunk"
"""A piece of the model's reply. Only Gemini CLI sends it."""

DELEGATED = "The sub-agent is working in the background."

_NOTICE = re.compile(r"<(?:task-notification|agent-message)\b[^<>]*>")
_WRAPPING = re.compile(
    r"<(task-id|tool-use-id|output-file|note)>[^<]*</\1>\n?|\n<usage>.*"  # ids and timings, which hide a repeat
    r"|</?(status|summary|result|task-notification|agent-message)>"
)
MAX_TEXT = 10_000  # Claude Code's limit on added context

Answer = dict[str, Any]
"""An empty one lets the CLI go on. "allow" is never said: it would skip the user's permission prompt."""


class Call(Struct, kw_only=True):
    tool_name: str = ""
    tool_use_id: str = ""
    tool_input: Any = None
    tool_response: Any = None


class Reply(Struct, kw_only=True):
    """One of the model's, from the CLI's transcript. Without an id it is a chunk of the reply that is under way."""

    id: str = ""
    model: Any = None
    text: str = ""
    usage: dict[str, Any] = {}
    """So far, as the provider gave it."""
    result: str = ""
    """What the model was told of the last call that it asked for."""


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
    transcript_path: Any = None
    agent_transcript_path: Any = None
    replies: list[Reply] | None = None
    """The latest ones, oldest first. None if nobody has looked for them."""
    conversation: str | None = None
    """For a CLI that does not name its sub-agents: stands for the first message of the model's input."""
    follows: str | None = None
    """The model's answer to the prompt before."""
    is_feedback: bool = False
    """The prompt is what a hook that refuses a Stop has said before."""

    @property
    def is_notice(self) -> bool:
        """A prompt from a background task or the harness, or an echo. Only its text tells it from a person's."""
        prompt = self.prompt
        has_words = isinstance(prompt, str) and bool(prompt.strip())
        return has_words and (self.is_feedback or not persons_words(prompt, self.follows))


def read_hook(body: bytes | bytearray, translate: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> Hook:
    """Raises ValueError."""
    try:
        # Not msgspec's parser, which refuses the half of a character that JavaScript leaves when it cuts a string.
        fields = json.loads(body)
        hook = msgspec.convert(translate(fields) if isinstance(fields, dict) else fields, Hook)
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
    return {"continue": False, "stopReason": reason[:MAX_TEXT]} | (deny(reason) if event == "PreToolUse" else {})


def deny(reason: str) -> Answer:
    return _specific("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason[:MAX_TEXT])


def tell(event: str, nudges: list[str]) -> Answer:
    return _specific(event, additionalContext="\n\n".join(nudges)[:MAX_TEXT]) if nudges else {}


def _specific(event: str, **fields: str) -> Answer:
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}
