"""Takes a span's arguments and result out of the envelopes that instrumentations wrap them in.

An envelope has ids and counters that differ on every call, so no two calls would look the same if it were left on.
"""

import re
from typing import Any

from halfhalt_processor.replay.formats import shapes
from halfhalt_processor.replay.formats.fields import arguments, first, table, word

_MAX_DEPTH = 6
_CALL_IDS = ("tool_call_id", "tool_use_id", "toolCallId", "toolUseId")
_ARGS = ("arguments", "args", "input")
_RESULTS = ("content", "response", "result", "output")
_CALLBACK = {"input_str", "tags", "metadata", "inputs", "kwargs"}
"""What LangChain gives a callback, all of which OpenLLMetry records."""
_CUT_CALLBACK = re.compile(r'\{"input_str": ?"((?:[^"\\]++|\\.)*+)"')  # by a limit on the length of attributes
_ID_IN_REPR = re.compile(r"(?: id='[^']*')?,? tool_call_id='[^']*'")


def args_in(recorded: Any, tool: str) -> Any:
    value = arguments(recorded)
    if calls := [call for message in _messages(value) for call in shapes.calls_in(message)]:
        return arguments(calls[0].args)
    outer = table(value)
    if len(outer.keys() & _CALLBACK) > (1 if "input_str" in outer else 3):
        return arguments(first(outer, "inputs", "input_str"))
    if isinstance(value, str) and (cut := _CUT_CALLBACK.match(value)):
        return cut[1]
    request = table(first(outer, "tool_call", "function")) or outer
    names_call = word(outer, "id", "call_id", *_CALL_IDS) or word(request, "id")
    if names_call and word(request, "name", "tool_name", "toolName") == tool and request.keys() & _ARGS:
        return arguments(first(request, *_ARGS))
    return value


def result_in(recorded: Any, tool: str) -> tuple[Any, bool]:
    """The result without its envelope, and whether the envelope says that the call failed."""
    value = arguments(recorded)
    failures: list[bool] = []

    def opened(item: Any, depth: int) -> Any:
        if isinstance(item, str):  # a ToolMessage that was printed, not serialised
            return _ID_IN_REPR.sub("", item) if "content=" in item and "tool_call_id='" in item else item
        if depth > _MAX_DEPTH or not isinstance(item, dict | list):
            return item
        if isinstance(item, list):
            return [opened(one, depth + 1) for one in item]
        if _is_answer(message := shapes.unwrapped(item), tool):
            answer = shapes.answer_of(message)
            failures.append(answer.error)
            return answer.result
        return {key: opened(one, depth + 1) for key, one in item.items()}

    inner = opened(value["output"] if table(value).keys() == {"output", "kwargs"} else value, 0)
    return (inner if failures or inner != value else recorded), any(failures)


def _messages(value: Any) -> list[dict[str, Any]]:
    """The GenAI conventions' messages, if that is what it is."""
    return [one for one in value if table(one).keys() >= {"role", "parts"}] if isinstance(value, list) else []


def _is_answer(item: dict[str, Any], tool: str) -> bool:
    if item.keys().isdisjoint(_RESULTS):
        return False
    named = word(item, "id", "call_id") and word(item, "name") == tool
    return bool(named or word(item, *_CALL_IDS) or word(item, "type") in ("tool_call_response", "function_call_output"))
