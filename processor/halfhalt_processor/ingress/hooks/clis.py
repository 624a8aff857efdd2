"""What differs between the coding CLIs. Each table puts one's hooks in Claude Code's terms, and words the answers."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from halfhalt.driver import Kind
from halfhalt_processor.ingress.hooks import hook_json
from halfhalt_processor.ingress.hooks.hook_json import CHUNK, GATES, MAX_TEXT, Answer, Hook
from halfhalt_processor.replay.formats.fields import result_of, table
from halfhalt_protocol.subjects import hash_id

Fields = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Cli:
    name: str
    setup: str
    """What a person does with the printed hooks."""
    events: Mapping[str, str]
    """Its hooks, each with the one of Claude Code's that it stands for."""
    fields: Callable[[Fields], Fields] = lambda hook: {}
    """From one of its hooks, the fields of `Hook` that it has under other names or in another form."""
    nudges_at: tuple[str, ...]
    """The hooks whose answer the model reads."""
    stops_at: tuple[str, ...]
    """The hooks whose answer can end the prompt."""
    deny: Callable[[str], Answer] = hook_json.deny
    kinds: Mapping[str, Kind]
    delegating: tuple[str, ...] = ()
    """The tools that run a sub-agent, if its hooks do not say whose they are."""
    prompts_with_feedback: bool = False
    """Whether the words of a hook that refuses a Stop come as a prompt, which looks like a person's."""
    ticks_per_second: int = 1
    """The unit of a hook's timeout."""

    @property
    def path(self) -> str:
        return f"/hooks/{self.name}"

    @property
    def marks_steps(self) -> bool:
        """Whether a hook comes between the results of one step and the model call of the next."""
        return "PostToolBatch" in self.events.values()

    def read(self, body: bytes | bytearray) -> Hook:
        """Raises ValueError."""
        return hook_json.read_hook(body, self._translate)

    def tell(self, event: str, nudges: list[str]) -> Answer:
        own = next(own for own, common in self.events.items() if common == event.removesuffix("Failure"))
        return hook_json.tell(own, nudges)

    def stop(self, event: str, reason: str, where_to_look: str) -> Answer:
        answer = {"continue": False, "stopReason": reason[:MAX_TEXT]} if event in self.stops_at else {}
        if event == "PreToolUse":  # where this cannot stop it, the denial may be all that the person sees
            answer |= self.deny(reason if answer else f"{reason[: MAX_TEXT // 2]}\n{where_to_look} {_END_YOUR_TURN}")
        return answer and answer | {"systemMessage": where_to_look}

    def _translate(self, hook: Fields) -> Fields:
        event = self.events.get(str(hook.get("hook_event_name")))
        return hook | {"hook_event_name": event} | self.fields(hook) if event else hook


def _same(*events: str) -> dict[str, str]:
    return dict(zip(events, events, strict=True))


_END_YOUR_TURN = "No more tools will run. End your turn now, and tell the user why."

CLAUDE_CODE = Cli(
    name=hook_json.AGENT,
    setup="Merge them into ~/.claude/settings.json, or pass their file to `claude --settings`.",
    events=_same(*hook_json.EVENTS),
    nudges_at=("UserPromptSubmit", "PostToolBatch"),
    stops_at=(*GATES, "Stop"),
    kinds={"AskUserQuestion": "human", "ExitPlanMode": "human", "BashOutput": "poll", "TaskOutput": "poll"},
)


def _codex_fields(hook: Fields) -> Fields:
    interrupted = hook["hook_event_name"] == "Interrupt"
    return {"prompt_id": hook.get("turn_id"), "notification_type": "idle_prompt" if interrupted else None}


CODEX = Cli(
    name="codex",
    setup="Merge them into ~/.codex/hooks.json, and trust them when Codex asks. Until then it runs none.",
    events=_same("UserPromptSubmit", "PreToolUse", "PostToolUse", "PermissionRequest", "PreCompact", "Stop")
    | _same("SubagentStart", "SubagentStop", "SessionEnd")
    | {"Interrupt": "Notification"},
    fields=_codex_fields,
    nudges_at=("UserPromptSubmit", "PostToolUse"),
    stops_at=("UserPromptSubmit", "PreCompact", "Stop"),  # it ignores a whole answer that tries to stop at a call
    kinds={"request_user_input": "human", "collaborationwait_agent": "poll", "wait_agent": "poll"},
)

_PROCESS_IDS = re.compile(r"^(?:Process Group PGID|Background PIDs): .*\n?", re.MULTILINE)  # which hide a repeat
_EXIT_CODE = re.compile(r"^Exit Code: [1-9]", re.MULTILINE)


def _gemini_fields(hook: Fields) -> Fields:
    request, response = table(hook.get("llm_request")), table(hook.get("llm_response"))
    fields = {"model": request.get("model"), "last_assistant_message": hook.get("prompt_response")}
    if isinstance(messages := request.get("messages"), list):
        fields["conversation"] = hash_id(repr(messages[:1]))
    if response:
        fields["replies"] = [{"text": response.get("text") or "", "usage": table(response.get("usageMetadata"))}]
    if tool := hook.get("tool_name"):  # its calls have no ids
        fields["tool_use_id"] = hash_id(repr((tool, hook.get("tool_input"))))
    if output := table(hook.get("tool_response")):
        result = fields["tool_response"] = result_of(output.get("llmContent"))
        failed = bool(output.get("error"))
        if tool == "run_shell_command" and isinstance(result, str):
            result = fields["tool_response"] = _PROCESS_IDS.sub("", result)
            failed |= bool(_EXIT_CODE.search(result))
        if failed:
            fields |= {"hook_event_name": "PostToolUseFailure", "error": result}
    if hook.get("notification_type") == "ToolPermission":
        fields["notification_type"] = "permission_prompt"
    return fields


GEMINI = Cli(
    name="gemini",
    setup="Merge them into ~/.gemini/settings.json.",
    events={"BeforeAgent": "UserPromptSubmit", "AfterAgent": "Stop"}
    | {"BeforeModel": "PostToolBatch", "AfterModel": CHUNK, "BeforeTool": "PreToolUse", "AfterTool": "PostToolUse"}
    | _same("Notification", "SessionEnd"),
    fields=_gemini_fields,
    nudges_at=("UserPromptSubmit", "PostToolUse", "PostToolUseFailure"),
    stops_at=(*GATES, CHUNK, "Stop"),
    deny=lambda reason: {"decision": "deny", "reason": reason[:MAX_TEXT]},
    kinds={"ask_user": "human", "exit_plan_mode": "human", "read_background_output": "poll"},
    delegating=("invoke_agent",),
    prompts_with_feedback=True,
    ticks_per_second=1000,
)

CLIS = {cli.name: cli for cli in (CLAUDE_CODE, CODEX, GEMINI)}
