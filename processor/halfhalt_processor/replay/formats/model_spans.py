"""Reads the reply and the token usage from the span of a model call, in any of the conventions."""

import re
from typing import Any

from halfhalt_processor.replay.formats import shapes
from halfhalt_processor.replay.formats.fields import arguments, count, first, number, table, text_of, word
from halfhalt_processor.replay.run import Step

_TOKENS = {
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    "cached_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.cachedInputTokens",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "reasoning_tokens": (
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.reasoningTokens",
    ),
}
_ASKED = re.compile(r"(?:llm\.output_messages|gen_ai\.completion)\..*tool_calls\.\d+\.(?:tool_call\.function\.)?name")
# Some conventions give each field of each message an attribute of its own.
_FIELD = r"\.(\d{1,6})\.(?:message\.)?(role|content|contents\.\d+\.message_content\.text)"
_INPUT = re.compile(rf"(?:llm\.input_messages|gen_ai\.prompt){_FIELD}")
_OUTPUT = re.compile(rf"(?:llm\.output_messages|gen_ai\.completion){_FIELD}")
_DETAILS = "gen_ai.client.inference.operation.details"
HIDDEN = ("__REDACTED__", "[REDACTED]", "<redacted>")


def read_step(attributes: dict[str, Any]) -> tuple[Step, int]:
    """The step, with no times and no calls, and how many calls the model asked for."""
    step = Step(
        model=word(attributes, "gen_ai.request.model", "llm.model_name", "gen_ai.response.model") or None,
        cost=number(attributes.get("llm.cost.total")),
    )
    for name, keys in _TOKENS.items():
        setattr(step, name, count(attributes, *keys))
    replies = _messages(attributes, _OUTPUT, "gen_ai.output.messages")
    step.reply = _text(replies) or _text([{"content": attributes.get("ai.response.text")}])
    for last in _messages(attributes, _INPUT, "gen_ai.input.messages", "ai.prompt.messages")[-1:]:
        step.user_text = _text([last]) if word(last, "role").lower() in ("user", "human") else None
    asked = sum(part.get("type") == "tool_call" for reply in replies for part in shapes.blocks_of(reply))
    return step, asked or sum(map(bool, map(_ASKED.fullmatch, attributes)))


def _messages(attributes: dict[str, Any], flattened: re.Pattern[str], *keys: str) -> list[dict[str, Any]]:
    if isinstance(listed := arguments(first(attributes, *keys, f"{_DETAILS}:{keys[0]}")), list):
        return list(map(table, listed))
    messages: dict[int, dict[str, Any]] = {}
    for match in filter(None, map(flattened.fullmatch, attributes)):
        message, value = messages.setdefault(int(match[1]), {"parts": []}), attributes[match[0]]
        if match[2] == "role":
            message["role"] = value
        else:
            message["parts"].append({"type": "text", "text": value})
    return [messages[index] for index in sorted(messages)]


def _text(messages: list[dict[str, Any]]) -> str | None:
    """The reply's text, or None if it was not recorded. Two hidden replies must not look like the same reply."""
    texts = [text_of(message.get("content")) for message in messages if isinstance(message.get("content"), str)]
    for part in (part for message in messages for part in shapes.blocks_of(message)):
        texts.append(text_of(first(part, "text", "content")) if part.get("type") == "text" else "")
    return "\n".join(text for text in texts if text and text not in HIDDEN) or None
