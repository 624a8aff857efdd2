"""After a cancel, gives each call in a thread's checkpoint its result. Providers refuse a history with a gap."""

from typing import Any

from langchain_core.runnables import ensure_config
from langgraph.channels import LastValue

from halfhalt import shield
from halfhalt.adapters.langchain._run import GraphRun, open_calls
from halfhalt.driver import swallowing

_SAVER = "__pregel_checkpointer"  # lent by a parent graph, or by a server


class Thread:
    """Where one run of a graph is saved."""

    def __init__(self, graph: Any, config: Any) -> None:
        self.graph, self._keys = graph, dict[str, Any]()
        with swallowing("reading a run's config"):
            keys = (graph.config or {}).get("configurable", {}) | (config or {}).get("configurable", {})
            keys = keys if "thread_id" in keys else ensure_config()["configurable"] | keys
            passing = ("__pregel", "checkpoint_id", "checkpoint_map")
            self._keys = {key: keys[key] for key in keys if key == _SAVER or not str(key).startswith(passing)}
        self.id, self.namespace = self._keys.get("thread_id"), self._keys.get("checkpoint_ns") or ""

    def close_calls(self, run: GraphRun) -> None:
        if self._is_due(run):
            with shield(), swallowing("tidying a checkpoint"):
                live = self.graph.get_state({"configurable": self._keys})
                config = {"configurable": self._keys | live.config["configurable"]}
                if update := self._update(run, live, self.graph.get_state(config)):
                    self.graph.update_state(config, *update)

    async def aclose_calls(self, run: GraphRun) -> None:
        if self._is_due(run):
            with shield(), swallowing("tidying a checkpoint"):
                live = await self.graph.aget_state({"configurable": self._keys})
                config = {"configurable": self._keys | live.config["configurable"]}
                if update := self._update(run, live, await self.graph.aget_state(config)):
                    await self.graph.aupdate_state(config, *update)

    def _is_due(self, run: GraphRun) -> bool:
        own = self.graph.checkpointer
        return run.cancelled and self.id is not None and own is not False and bool(self._keys.get(_SAVER) or own)

    def _update(self, run: GraphRun, live: Any, saved: Any) -> tuple[dict[str, Any], str] | None:
        """The values, and the node to write them as. Only `live` has what finished tasks wrote in the last step."""
        values = {}
        for key, messages in live.values.items() if live.tasks and isinstance(live.values, dict) else ():
            kept = saved.values.get(key, [])
            if open_calls(kept) or open_calls(messages):
                is_replaced = isinstance(self.graph.channels[key], LastValue)
                values[key] = [*messages[0 if is_replaced else len(kept) :], *run.missing_results(messages)]
        return (values, (live.next or [live.tasks[0].name])[0]) if values else None
