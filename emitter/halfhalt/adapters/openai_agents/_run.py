"""One run, and its items so far."""

from collections.abc import Iterable, Sequence
from typing import Any

from agents import ItemHelpers, RunState, ToolApprovalItem

from halfhalt import ToolCall
from halfhalt.adapters import CANCELLED_TEXT, AgentRun


class Run(AgentRun):
    request: Any = None
    settings: Any = None
    """The next model input, and its settings. The SDK reads both anew for each attempt."""
    model: str | None = None
    has_tools = True

    def __init__(self, agent: str, **options: Any) -> None:
        super().__init__(agent, **options)
        self.errors: dict[ToolCall, object] = {}
        """What the open calls' tools have raised."""
        self.has_reply = False

    def keep_input(self, input: Any) -> None:
        if isinstance(input, RunState):
            self.keep(lambda: self._history(input._original_input, input._generated_items))
        else:
            self.keep(lambda: self._history(input))

    def keep_turn(self, input: Any, items: Sequence[Any], reply: Any = None) -> None:
        """`reply` is one whose calls are still to run."""
        self.has_reply, self.results = True, {}
        self.keep(lambda: self._history(input, items, reply))

    def _history(self, input: Any, items: Sequence[Any] = (), reply: Any = None) -> list[Any]:
        from agents.run_internal.items import drop_orphan_function_calls

        history = ItemHelpers.input_to_new_input_list(input)
        history += [item.to_input_item() for item in items if not isinstance(item, ToolApprovalItem)]
        history += reply.to_input_items() if reply else []
        return drop_orphan_function_calls([*history, *self.missing_results(history)])  # those of other kinds of tool

    def missing_results(self, items: Iterable[Any]) -> list[Any]:
        """For the function calls that have none."""
        is_open: dict[str, bool] = {}
        for item in items:
            if (kind := item.get("type")) in ("function_call", "function_call_output"):
                is_open[item["call_id"]] = kind == "function_call"
        return [
            {"type": "function_call_output", "call_id": id, "output": str(self.results.get(id, CANCELLED_TEXT))}
            for id in filter(is_open.get, is_open)
        ]
