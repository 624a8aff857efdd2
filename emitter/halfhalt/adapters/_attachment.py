"""What an adapter keeps for each agent that it is attached to."""

import copy
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self, TypedDict, Unpack

from halfhalt import _hooks, _values
from halfhalt._execution import Execution
from halfhalt._process import process
from halfhalt._work import Kind, ToolCall
from halfhalt.adapters._core import read_args
from halfhalt_protocol.events import TOOL_KINDS


class Options(TypedDict, total=False):
    """The keywords of every `attach`."""

    name: str | None
    correlation_id: str | None
    session_id: str | None
    labels: Mapping[str, object] | None
    max_wait: float | None
    kinds: Mapping[str, Kind] | None


class Attachment:
    """halfhalt's hold on one agent. `on` adds a hook for its runs, and `cancel` ends those that are open."""

    def __init__(self, default_name: str, **options: Unpack[Options]) -> None:
        self.agent = default_name
        self.correlation_id: str | None = None
        self.session_id: str | None = None
        self.labels: dict[str, object] = {}
        self.max_wait: float | None = None
        self.kinds: dict[str, Kind] = {}
        self._hooks = _hooks.Hooks()
        self._runs: weakref.WeakSet[Execution] = weakref.WeakSet()
        self._update(options)

    def _update(self, options: Options) -> None:
        """The options that are given replace the earlier ones, as when `attach` is called again."""
        _check(options)
        self.agent = options.get("name") or self.agent
        self.correlation_id = options.get("correlation_id", self.correlation_id)
        self.session_id = options.get("session_id", self.session_id)
        self.labels = dict(options.get("labels", self.labels) or {})
        self.max_wait = options.get("max_wait", self.max_wait)
        self.kinds = dict(options.get("kinds", self.kinds) or {})

    def on(self, kind: type[_hooks.T], callback: Callable[[_hooks.T], object]) -> Callable[[], None]:
        """As `halfhalt.on`, for the executions that this agent begins from now on."""
        return self._hooks.add(kind, callback)

    def execution(self, **options: Any) -> Execution:
        """As `halfhalt.execution`. Its parent is the execution that is current now, even if it begins later."""
        own = {key: getattr(self, key) for key in ("correlation_id", "session_id", "labels", "max_wait")}
        run = Execution(self.agent, **own | options)
        run._hooks = self._hooks.copy()
        run._find_parent()
        with process.lock:
            self._runs.add(run)
        return run

    def tool_call(self, run: Execution, name: str, args: object, id: str | None, fn: object = None) -> ToolCall:
        """A call of the kind that `kinds` gives it. `fn` is the user's function, which may have `@halfhalt.tool`."""
        kind = self.kinds.get(name) if isinstance(name, str) else None
        return run._call_of(name, fn, read_args(args), id or None, kind, None, None)

    def cancel(self, reason: str = "cancelled by the agent") -> None:
        """Cancel this agent's open executions. Later ones, and those of its clones, go on."""
        with process.lock:
            runs = list(self._runs)
        for run in runs:
            run.cancel(reason)

    def clone(self, *, keep_session: bool = False) -> Self:
        """For a clone of the agent: the same settings, a copy of the hooks, and no executions."""
        clone = copy.copy(self)
        clone.labels, clone.kinds = dict(self.labels), dict(self.kinds)
        clone._hooks, clone._runs = self._hooks.copy(), weakref.WeakSet()
        if not keep_session:
            clone.session_id = clone.correlation_id = None
        return clone


def _check(options: Options) -> None:
    known = Options.__annotations__
    if unknown := [key for key in options if key not in known]:
        raise TypeError(f"halfhalt has no option {unknown[0]!r}; the options are {', '.join(known)}")
    for key in ("labels", "kinds"):
        if not isinstance(given := options.get(key), Mapping | None):
            raise TypeError(f"`{key}` must be a mapping, not {type(given).__name__}")
    for tool, kind in (options.get("kinds") or {}).items():
        if not isinstance(tool, str):
            raise TypeError(f"the keys of `kinds` must be the names of tools, not {tool!r}")
        if kind not in TOOL_KINDS:
            raise ValueError(f"the kind of {tool!r} must be one of {', '.join(TOOL_KINDS)}, not {kind!r}")
    if (max_wait := options.get("max_wait")) is not None and _values.number(max_wait) is None:
        raise ValueError(f"`max_wait` must be a number of seconds, not {max_wait!r}")
