"""Turns tool use off for a run's final step."""

from contextlib import suppress
from typing import Any

from halfhalt.adapters import field
from halfhalt.adapters.langchain._run import GraphRun

_UNFORCED = (None, False, "auto", "none")
_NOT_WITHOUT_TOOLS = ("tools", "tool_choice", "parallel_tool_calls", "tool_config")


def without_tool_use(run: GraphRun, model: Any, options: dict[str, Any]) -> dict[str, Any]:
    """`options` are what `bind_tools` has made, in the provider's own form. Tools that give the answer stay on."""
    tools, choice = options.get("tools"), options.get("tool_choice")
    if not tools or "ls_structured_output_format" in options:
        return options
    is_forced = (field(choice, "type") or choice) not in _UNFORCED
    if run.has_structured_response or (is_forced and run.has_tool_node):
        answers = [tool for tool in tools if (name := _name_of(tool)) and name not in run.tool_names]
        if len(answers) == len(tools):
            return options
        if answers:
            return _bare(options) | _bound(model, answers, "any" if is_forced else None)
    # The tools stay if they can: some providers refuse a history with calls otherwise, and the prompt cache holds.
    off = {"type": "none"} if any(field(tool, "input_schema") is not None for tool in tools) else "none"
    if _bound(model, tools, off).get("tool_choice") == off:
        return _bare(options) | {"tools": tools, "tool_choice": off}
    return _bare(options)


def _bare(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _NOT_WITHOUT_TOOLS}


def _bound(model: Any, tools: list[Any], choice: object) -> dict[str, Any]:
    """The tools, and the choice as this model sends it, if it has one."""
    with suppress(Exception):  # each model has its own way to say that it has no such choice
        return {"tools": tools, "tool_choice": model.bind_tools(tools, tool_choice=choice).kwargs["tool_choice"]}
    return {"tools": tools}


def _name_of(tool: object) -> str | None:
    """None for a tool that the provider runs."""
    if isinstance(tool, str):
        return tool
    if field(tool, "type") not in (None, "function", "custom"):
        return None
    name: str | None = field(field(tool, "function") or field(tool, "toolSpec") or tool, "name")
    return name
