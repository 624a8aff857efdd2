"""What an adapter keeps for each agent that it is attached to."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self

from halfhalt import _hooks
from halfhalt._execution import Execution
from halfhalt._process import process


class Attachment:
    """An agent's name, settings and hooks, which all its executions share."""

    def __init__(
        self,
        agent: str,
        *,
        session_id: str | None = None,
        labels: Mapping[str, object] | None = None,
        max_wait: float | None = None,
    ) -> None:
        self.agent = agent
        self.session_id = session_id
        self.labels = dict(labels or {})
        self.max_wait = max_wait
        self._hooks = _hooks.Hooks()
        self._runs: weakref.WeakSet[Execution] = weakref.WeakSet()

    def on(self, kind: type[_hooks.T], callback: Callable[[_hooks.T], object]) -> Callable[[], None]:
        """As `halfhalt.on`, for the executions that this agent begins from now on."""
        return self._hooks.add(kind, callback)

    def execution(self, **options: Any) -> Execution:
        """As `halfhalt.execution`; `options` override the agent's own."""
        own = {"session_id": self.session_id, "labels": self.labels, "max_wait": self.max_wait}
        run = Execution(self.agent, **own | options)
        run._hooks = self._hooks.copy()
        with process.lock:
            self._runs.add(run)
        return run

    def cancel(self, reason: str = "cancelled by the agent") -> None:
        """Cancel this agent's open executions. Later ones, and those of its clones, go on."""
        with process.lock:
            runs = list(self._runs)
        for run in runs:
            run.cancel(reason)

    def clone(self, *, keep_session: bool = False) -> Self:
        """For a clone of the agent: the same settings, a copy of the hooks, and no executions."""
        session_id = self.session_id if keep_session else None
        clone = type(self)(self.agent, session_id=session_id, labels=self.labels, max_wait=self.max_wait)
        clone._hooks = self._hooks.copy()
        return clone
