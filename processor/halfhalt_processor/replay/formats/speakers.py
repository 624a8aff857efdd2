"""Tells a person's words from what a harness says in the user's role, since only a person resets the detectors."""

import re

_TAGS = (
    # Claude Code
    *("system-reminder", "task-notification", "agent-message", "teammate-message", "user-prompt-submit-hook"),
    *("local-command-caveat", "local-command-stdout"),
    # Codex
    *("environment_context", "user_instructions", "hook_prompt", "subagent_notification", "turn_aborted"),
    # Gemini CLI
    *("session_context", "hook_context", "state_snapshot"),
)
_OPENING_TAG = re.compile(rf"\s*<({'|'.join(_TAGS)})(?:\s[^<>]*)?>")
_WHOLE_MESSAGES = (
    # compactions
    "This session is being continued from a previous conversation",
    "Another language model started to solve this problem",
    "Continue if you have next steps, or stop and ask for clarification",
    # stop hooks, and other ways to put the model back to work
    "Stop hook feedback:",
    "SubagentStop hook feedback:",
    "Output token limit hit",
    "[Your previous response had no visible output",
    "[SYSTEM NOTIFICATION - NOT USER INPUT]",
    "# AGENTS.md instructions for",
)


def persons_words(text: str, reply: str | None = None) -> str:
    """What is left of a user's message without the harness's part: empty if no person spoke.

    `reply` is what the model said just before. A message that only gives it back is an echo.
    """
    start = 0
    while opening := _OPENING_TAG.match(text, start):  # a person may name a tag, but does not begin with one
        closing = text.find(f"</{opening[1]}>", opening.end())
        start = len(text) if closing < 0 else closing + len(opening[1]) + 3
    words = text[start:].strip()
    return "" if words.startswith(_WHOLE_MESSAGES) or (reply is not None and words == reply.strip()) else words


def tools_words(result: str) -> str:
    """A result without the reminders that Claude Code puts after it, which change while the result does not.

    One that carries a person's message stays, since that is news.
    """
    end = len(result.rstrip())
    while result.endswith("</system-reminder>", 0, end):
        start = result.rfind("\n<system-reminder>", 0, end)
        if start < 0 or result.find("The user sent", start, end) >= 0:
            break
        while start and result[start - 1] == "\n":
            start -= 1
        if not start:  # it is all that the tool said
            break
        end = start
    return result if end == len(result.rstrip()) else result[:end]
