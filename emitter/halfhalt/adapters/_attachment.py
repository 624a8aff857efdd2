"""What an adapter keeps for each agent that it is attached to."""

import sys
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from halfhalt import Client, Execution, ToolCall, _hooks, _values, current
from halfhalt._api import instrument as _instrument
from halfhalt._host.threads import lock
from halfhalt.adapters._patching import Seams, install
from halfhalt.adapters._run import AgentRun, read_args
from halfhalt.driver import Kind
from halfhalt_protocol.events import TOOL_KINDS

R = TypeVar("R", bound=AgentRun)

_ATTRIBUTE = "_halfhalt"
_PASSED_ON = ("correlation_id", "session_id", "labels", "max_wait", "client")
_unpatched = dict(_instrument.FRAMEWORKS)


class Options(TypedDict, total=False):
    """The keywords of every `attach`."""

    name: str | None
    correlation_id: str | None
    session_id: str | None
    labels: Mapping[str, object] | None
    max_wait: float | None
    kinds: Mapping[str, Kind] | None
    client: Client | None
    strict: bool


class Attachment:
    """halfhalt's hold on one agent. `on` adds a hook for its runs, and `cancel` ends those that are open."""

    def __init__(self, default_name: str, **options: Unpack[Options]) -> None:
        self.agent = default_name
        self.correlation_id: str | None = None
        self.session_id: str | None = None
        self.labels: dict[str, object] = {}
        self.max_wait: float | None = None
        self.kinds: dict[str, Kind] = {}
        self.client: Client | None = None
        self._hooks = _hooks.Hooks()
        self._runs: weakref.WeakSet[Execution] = weakref.WeakSet()
        self.update(options)

    def update(self, options: Options) -> None:
        """The options that are given replace the earlier ones, as when `attach` is called again."""
        _check(options)
        self.agent = options.get("name") or self.agent
        self.correlation_id = options.get("correlation_id", self.correlation_id)
        self.session_id = options.get("session_id", self.session_id)
        self.labels = dict(options.get("labels", self.labels) or {})
        self.max_wait = options.get("max_wait", self.max_wait)
        self.kinds = dict(options.get("kinds", self.kinds) or {})
        self.client = options.get("client", self.client)

    def on(self, kind: type[_hooks.T], callback: Callable[[_hooks.T], object]) -> Callable[[], None]:
        """As `halfhalt.on`, for the executions that this agent begins from now on."""
        return self._hooks.add(kind, callback)

    @overload
    def execution(self, /, **options: Any) -> AgentRun: ...
    @overload
    def execution(self, kind: type[R], /, **options: Any) -> R: ...

    def execution(self, kind: type[AgentRun] = AgentRun, /, *, resumes: Hashable = None, **options: Any) -> AgentRun:
        """As `halfhalt.execution`. Its parent is the execution that is current now, even if it begins later.

        `resumes` is the `resume_key` of a run that was handed back for an approval. If a program gave that, the
        result may be that run itself, and so it must be begun at once.
        """
        defaults = {} if isinstance(current(), AgentRun) else _instrument.everywhere  # a child has its parent's
        for key in _PASSED_ON:
            chosen = options.get(key), getattr(self, key), defaults.get(key)
            options[key] = next((value for value in chosen if value not in (None, {})), None)
        run = kind(self.agent, **options)
        run.attachment = self
        for hook in self._hooks.entries():
            run.on(*hook)
        run = run if resumes is None else run.take_over(resumes)
        with lock:
            self._runs.add(run)
        return run

    def tool_call(self, run: Execution, name: str, args: object, id: str | None, fn: object = None) -> ToolCall:
        """A call of the kind that `kinds` gives it. `fn` is the user's function, which may have `@halfhalt.tool`."""
        _patch_imported_frameworks()
        kinds = {**(_instrument.everywhere.get("kinds") or {}), **self.kinds}
        kind = kinds.get(name) if isinstance(name, str) else None
        return run.tool_call(name, read_args(args), tool_call_id=id or None, kind=kind, fn=fn)

    def cancel(self, reason: str = "cancelled by the agent") -> None:
        """Cancel this agent's open executions. Later ones, and those of its clones, go on."""
        with lock:
            runs = list(self._runs)
        for run in runs:
            run.cancel(reason)

    def clone(self, *, keep_session: bool = False) -> Self:
        """For a clone of the agent: the same settings, a copy of the hooks, and no executions."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        clone.labels, clone.kinds = dict(self.labels), dict(self.kinds)
        clone._hooks, clone._runs = _hooks.Hooks(self._hooks.entries()), weakref.WeakSet()
        if not keep_session:
            clone.session_id = clone.correlation_id = None
        return clone

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(None), ()  # an agent that is sent to another process arrives unattached


def own_attachment(agent: object) -> Attachment | None:
    return getattr(agent, _ATTRIBUTE, None)


def keep_attachment(agent: object, attachment: Attachment) -> Attachment:
    """Make it the agent's own. It is an attribute, so that a copy of the agent has it too."""
    vars(agent)[_ATTRIBUTE] = attachment
    return attachment


def attach_to(agent: object, name: str, options: Options, seams: Seams) -> Attachment:
    """Put the seams in place, and return the agent's own attachment, old or new, with these options."""
    attachment = own_attachment(agent) or Attachment(name)
    attachment.update(options)
    return keep_attachment(agent, attachment) if install(seams, options.get("strict")) else attachment


def attachment_of(agent: object, name: str) -> Attachment | None:
    """What an agent's run goes under, if anything: its own attachment, an enclosing agent's, or `instrument`'s."""
    if own := own_attachment(agent):
        return own
    if isinstance(run := current(), AgentRun):
        inherited: Attachment = run.attachment.clone()
        inherited.agent = name
        return inherited
    return Attachment(name, **_instrument.everywhere) if _instrument.everywhere else None


def _patch_imported_frameworks() -> None:
    """A tool may run an agent of another framework, which is then a child."""
    for adapter, package in list(_unpatched.items()):
        if package in sys.modules:
            install(adapter)
            _unpatched.pop(adapter, None)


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
    if not isinstance(client := options.get("client"), Client | None):
        raise TypeError(f"`client` must be a halfhalt.Client, not {type(client).__name__}")
    if (max_wait := options.get("max_wait")) is not None and _values.number(max_wait) is None:
        raise ValueError(f"`max_wait` must be a number of seconds, not {max_wait!r}")
