"""What the adapters share.

An adapter offers `attach(agent, **options: Unpack[Options])` and keeps one `Attachment` for the agent. Where the
framework lets it wrap a run, a model call or a tool, it uses the ordinary blocks, which also break into async work:

    async with attachment.execution(prompt=prompt) as run: ...
    async with run.step(model) as step: ...                       # add `nudge_text(step)` as the last message
    async with attachment.tool_call(run, name, args, id) as call: ...  # on `Refused`, give the model `refusal_text`

Whatever reads the framework's objects goes under `guard`, and the caller of a cancelled run gets `ExecutionCancelled`.
`_wrapping` puts wrappers in place, `_watch` follows the calls that a model asks for, and `_streams` follows streams.
"""

import contextlib
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypedDict, Unpack

from halfhalt import _attachment, _log, _values
from halfhalt._block import Block, current_block
from halfhalt._errors import ExecutionCancelled, Refused
from halfhalt._execution import Execution, _text_of
from halfhalt._work import Kind, Step, ToolCall, Work
from halfhalt_protocol.events import TOOL_KINDS

TOLD_TO_THE_MODEL = (Refused, ExecutionCancelled)
"""What fails a call and no more. An `ExecutionCancelled` here is a sub-agent's, and its parent goes on."""
CANCELLED_TEXT = "This call was cancelled."
"""A result for the history, since providers refuse one in which a call has none."""

refusal_text = _text_of


class Options(TypedDict, total=False):
    """The keywords of every `attach`."""

    name: str | None
    correlation_id: str | None
    session_id: str | None
    labels: Mapping[str, object] | None
    max_wait: float | None
    kinds: Mapping[str, Kind] | None


class Attachment(_attachment.Attachment):
    """halfhalt's hold on one agent. `on` adds a hook for its runs, and `cancel` ends those that are open."""

    def __init__(self, default_name: str, **options: Unpack[Options]) -> None:
        _check(options)
        super().__init__(
            options.get("name") or default_name,
            session_id=options.get("session_id"),
            labels=options.get("labels"),
            max_wait=options.get("max_wait"),
        )
        self.correlation_id = options.get("correlation_id")
        self.kinds = dict(options.get("kinds") or {})

    def _update(self, options: Options) -> None:
        """For a second `attach`: the options that it gives replace the first one's."""
        _check(options)
        self.agent = options.get("name") or self.agent
        self.correlation_id = options.get("correlation_id", self.correlation_id)
        self.session_id = options.get("session_id", self.session_id)
        self.labels = dict(options.get("labels", self.labels) or {})
        self.max_wait = options.get("max_wait", self.max_wait)
        self.kinds = dict(options.get("kinds", self.kinds) or {})

    def execution(self, **options: Any) -> Execution:
        """A run of the agent. Its parent is the execution that is current now, even if it begins later."""
        run = super().execution(**{"correlation_id": self.correlation_id} | options)
        run._find_parent()
        return run

    def tool_call(self, run: Execution, name: str, args: object, id: str | None, fn: object = None) -> ToolCall:
        """A call of the kind that `kinds` gives it. `fn` is the user's function, which may have `@halfhalt.tool`."""
        kind = self.kinds.get(name) if isinstance(name, str) else None
        return run._call_of(name, fn, read_args(args), id or None, kind, None, None)

    def clone(self, *, keep_session: bool = False) -> Self:
        """For a clone of the agent: the same settings, a copy of the hooks, and no executions."""
        clone = super().clone(keep_session=keep_session)
        clone.correlation_id = self.correlation_id if keep_session else None
        clone.kinds = dict(self.kinds)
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


@contextlib.contextmanager
def guard(what: str) -> Iterator[None]:
    """Log an error of ours, and go on after the block. Refusals and cancels pass. Keep the user's code outside."""
    try:
        yield
    except Refused:
        raise
    except Exception as error:
        _log.swallow(what, error)


def read_args(args: object) -> object:
    """Arguments as a value, so that the spacing and key order of a model's JSON do not make a call look new."""
    if not isinstance(args, str):
        return args
    try:
        return json.loads(args or "{}")
    except (ValueError, RecursionError):
        return args


def field(owner: object, name: str) -> Any:
    """For what a framework gives now as an object and now as a dict."""
    return owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)


def nudge_text(step: Step) -> str:
    """The message to put last in the model's request; empty if there is none."""
    return "\n\n".join(step.nudges)


def report_call(call: ToolCall, result: object = None, *, error: bool = False, refused: str | None = None) -> None:
    """Start and end a call that the framework has answered by itself, where no gate can stand."""
    with contextlib.suppress(Refused):
        call._begin()
    try:
        call.record(result, error=error)
    finally:
        call._end(refused=refused)


@contextlib.contextmanager
def as_current(block: Block | None) -> Iterator[None]:
    """Run code in an execution, step or call that was begun elsewhere. Do not `yield` inside."""
    token = current_block.set(block)
    try:
        yield
    finally:
        current_block.reset(token)


class inside:
    """The body of a step or call that was begun without a block: it is current, and a cancel or interrupt breaks in.

    It raises as the ordinary block does, but sends no event. Do not nest it, or use it again once it has raised.
    """

    def __init__(self, work: Work) -> None:
        self._work = work

    def __enter__(self) -> None:
        self._work._run._check_cancel()
        self._work._arrive(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        outcome = self._work._leave(error)
        if outcome is not None and outcome is not error:
            raise outcome from error
