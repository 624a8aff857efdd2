"""Who speaks in a message, and which calls and results it holds, in the shapes that providers and frameworks use."""

from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from halfhalt_processor.replay.formats.fields import first, result_of, seconds, table, tables, word
from halfhalt_processor.replay.formats.speakers import tools_words

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "environment", "ipython"), "tool"),
}
_PLAIN_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CALL_TYPES = ("tool_use", "tool_call", "tool-call", "toolCall")
_CALL_KEYS = ("toolUse", "functionCall", "function_call")
_RESULT_TYPES = ("tool_result", "tool-result", "tool_call_response")
_RESULT_KEYS = ("toolResult", "functionResponse", "function_response")
_OWN_ITEMS = ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output")
_IDS = ("tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "call_id", "id")
_TIMES = ("timestamp", "created_at", "createdAt", "time", "ts")
_MAX_DEPTH = 4


class Asked(NamedTuple):
    id: str
    tool: str
    args: Any


class Answer(NamedTuple):
    id: str
    result: Any
    error: bool


def unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain stores a message under `data` or `kwargs`."""
    inner = table(message.get("kwargs" if "lc" in message else "data"))
    return inner if "content" in inner and "role" not in message and word(inner, "type") in _ROLES else message


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    message = unwrapped(value)
    if word(message, "role").lower() in _PLAIN_ROLES or is_call_item(message):
        return True
    if "messages" in message:  # an object that holds a conversation may list its calls too
        return False
    return not message.keys().isdisjoint(("role", "content", "parts")) and (
        asks(message) or "tool_call_id" in message or bool(answers_in(message))
    )


def is_call_item(item: dict[str, Any]) -> bool:
    # Tools that the provider runs have no `call_id`. They pass no gate, so they are not calls.
    kind = word(item, "type")
    return kind in _OWN_ITEMS or (bool(word(item, "call_id")) and kind.endswith(("_call", "_output")))


def role_of(message: dict[str, Any]) -> str:
    """system, user, assistant, tool, or empty. What a message holds counts for more than its label."""
    if is_call_item(message):
        return ""
    if word(message, "role"):
        named = _role_named(word(message, "role").strip().lower()[:20])
    else:
        named = _ROLES.get(word(message, "type"), "") if "content" in message else ""
    if asks(message):  # a result may repeat its call
        return "tool" if named == "tool" and word(message, "tool_call_id") else "assistant"
    return "tool" if word(message, "tool_call_id") or (named != "user" and answers_in(message)) else named


@lru_cache(maxsize=64)
def _role_named(label: str) -> str:
    return next((_ROLES[name] for name in get_close_matches(label, _ROLES, 1, 0.75)), "")


def time_of(message: dict[str, Any]) -> float | None:
    places = (message, table(message.get("extra")), table(message.get("metadata")))
    return next((seconds(time) for place in places if (time := first(place, *_TIMES)) is not None), None)


def blocks_of(message: dict[str, Any]) -> list[dict[str, Any]]:
    content = first(message, "content", "parts")
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def calls_in(message: dict[str, Any]) -> list[Asked]:
    """Raises InputError."""
    calls = [*tables(_listed_calls(message), "tool_calls"), *tables(message.get("invalid_tool_calls") or None, "calls")]
    if not calls and message.get("function_call"):
        calls = [{"function": message["function_call"]}]
    ids = {word(call, *_IDS) for call in calls} - {""}  # some frameworks keep each call in both places
    blocks = [block for block in _chosen(message, _CALL_TYPES, _CALL_KEYS) if word(block, *_IDS) not in ids]
    return list(map(_asked, blocks + calls))


def answers_in(message: dict[str, Any]) -> list[Answer]:
    return list(map(answer_of, _chosen(message, _RESULT_TYPES, _RESULT_KEYS)))


def answer_of(holder: dict[str, Any]) -> Answer:
    failed = first(holder, "is_error", "isError", "error") or holder.get("status") == "error"
    result = result_of(first(holder, "content", "response", "result", "output"))
    return Answer(word(holder, *_IDS), tools_words(result) if isinstance(result, str) else result, bool(failed))


def call_of_item(item: dict[str, Any]) -> Asked:
    """For an item of the Responses API whose type ends in `_call`."""
    tool = word(item, "name") or word(item, "type").removesuffix("_call")
    return Asked(word(item, "call_id"), tool, first(item, "arguments", "input", "action", "operation"))


def answer_of_item(item: dict[str, Any]) -> Answer:
    output, failed = first(item, "output", "tools"), item.get("status") == "failed"
    if isinstance(output, dict) and "success" in output and "content" in output:
        output, failed = output["content"], output["success"] is False
    return Answer(word(item, "call_id"), result_of(output), failed)


def usage_of(reply: dict[str, Any]) -> dict[str, Any]:
    return table(first(reply, "usage", "usage_metadata", "usageMetadata"))


def holds_call(value: Any, depth: int = 0) -> bool:
    """Whether there is a call anywhere near the top of it."""
    if isinstance(value, dict) and (is_call_item(value) or asks(value)):
        return True
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < _MAX_DEPTH and any(holds_call(item, depth + 1) for item in inside)


def _listed_calls(message: dict[str, Any]) -> Any:
    nested = table(message.get("additional_kwargs"))
    return message.get("tool_calls") or message.get("toolCalls") or nested.get("tool_calls") or None


def asks(message: dict[str, Any]) -> bool:
    listed = _listed_calls(message) or message.get("function_call") or message.get("invalid_tool_calls")
    return isinstance(listed, list | dict) or bool(_chosen(message, _CALL_TYPES, _CALL_KEYS))


def _chosen(message: dict[str, Any], types: tuple[str, ...], keys: tuple[str, ...]) -> list[dict[str, Any]]:
    """The blocks that have one of the types, and what others hold under one of the keys."""
    found = (block if block.get("type") in types else table(first(block, *keys)) for block in blocks_of(message))
    return [block for block in found if block]


def _asked(call: dict[str, Any]) -> Asked:
    function = table(first(call, "function", "custom")) or call
    tool = word(function, "name", "toolName", "function")
    return Asked(word(call, *_IDS), tool, first(function, "arguments", "args", "input"))
