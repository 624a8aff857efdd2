"""An execution's life: its place in the tree, its events, and how a cancel or a pause reaches its open work."""

import asyncio
import copy
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from halfhalt import _hooks, _log, _values
from halfhalt._answers import Stop
from halfhalt._errors import ExecutionCancelled
from halfhalt._host.loops import Loop
from halfhalt._host.tasks import Canceller, cancel_error
from halfhalt._host.threads import lock
from halfhalt._state.holds import Hold, Holds
from halfhalt._state.nudges import Nudges
from halfhalt._state.parent import Parent
from halfhalt._state.registry import Registry, Root
from halfhalt._state.wrap_up import WrapUp
from halfhalt_protocol.commands import Command
from halfhalt_protocol.content import CONTENT_FIELDS
from halfhalt_protocol.content.copy import Copy, copy_of
from halfhalt_protocol.content.reply import Reply
from halfhalt_protocol.events import ExecutionEnded, ExecutionEvent, ExecutionStarted, Waiting

Callbacks = tuple[Callable[[], object], ...]


class Activity:
    """What an execution, a step and a call share: one start, one end, and ways to stop them in between."""

    run: "Run"
    ended = shielded = False
    callbacks: Callbacks = ()
    canceller: Canceller | None = None
    """Set while async code is inside."""

    def open(self) -> _hooks.Due | None:
        """Send the start event. The caller runs the hooks."""
        raise NotImplementedError

    def close(self, error: BaseException | None, refused: str | None = None) -> _hooks.Due | None:
        """Send the end event, unless that is done. `refused` overrides what `error` implies."""
        raise NotImplementedError

    def outcome(self, error: BaseException | None, task_stopped: bool) -> BaseException | None:
        """What the caller gets raised, given what the code inside has raised."""
        raise NotImplementedError

    @property
    def is_stopped(self) -> bool:
        return self.run.cancel is not None and not self.shielded

    def stop(self, stop: Stop) -> Callbacks:
        """Break in. Hold the lock, and run the callbacks outside it."""
        if self.canceller:
            self.canceller.stop(stop)
        return self.take_callbacks()

    def take_callbacks(self) -> Callbacks:
        with lock:
            callbacks, self.callbacks = self.callbacks, ()
        return callbacks


class Run(Activity):
    def __init__(self, registry: "Registry[Run]", agent: str, id: str, labels: dict[str, str] | None) -> None:
        self.registry = registry
        self.agent, self.id, self.labels = agent, id, labels
        self._label_bytes = _values.size_of(labels)
        self.root_id = id
        self.parent_id: str | None = None
        self.correlation_id: str | None = None
        self.session_id: str | None = None
        self.given_parent: Run | Parent | None = None
        self.prompt: object = None
        self.response: object = None
        self.messages: Iterable[Any] | Callable[[], Iterable[Any]] | None = None
        self.child_messages: list[Any] | None = None
        """Those of the latest child whose cancel went on to this execution."""
        self.resumed = False
        self.refuses_calls = True
        self.max_wait: float | None = None
        self.hooks: _hooks.Hooks | None = None
        self.loop: Loop | None = None
        self.place: Any = None
        """Whatever the API needs to make this run the current one. Kept from the start to the end."""

        self.started: float | None = None
        self.root: Root | None = None
        """Set while events are sent: from the start to the end."""
        self.depth = 0
        self._parent: Run | None = None
        self._enclosed = False
        """The parent's block is around this one, and will turn a cancel into an ordinary error."""
        self._children: dict[Run, None] = {}
        self.open_work: dict[Activity, bool] = {}
        self.step = 0
        self.batch: list[object] = []
        """What tells the latest step's calls apart."""
        self.batch_verdict = 0, 0.0
        """The latest step whose copies of a call have waited for a verdict, and until when."""
        self.call_numbers = itertools.count(1)
        self.begun_at: float | None = None
        """When the latest step or call began."""
        self.failed: tuple[str | None, str] | None = None
        """The tool, if any, and the dependency of the step or call that has just failed."""
        self.attempts: dict[str | None, int] | None = None

        self.cancel: Stop | None = None
        self.wrap_up: WrapUp | None = None
        self.holds = Holds()
        self.nudges = Nudges(registry, id)
        self.waits: dict[object, str] = {}

    @property
    def run(self) -> "Run":  # type: ignore[override]
        return self

    @property
    def wrapped_up(self) -> str | None:
        return self.wrap_up.stop.cause if self.wrap_up and self.wrap_up.obeyed and not self.cancel else None

    @property
    def has_nudges(self) -> bool:
        return bool(self.nudges.waiting or (self.wrap_up and self.wrap_up.in_force and not self.wrap_up.told))

    def take_nudges(self) -> list[str]:
        """For a model that gets them outside a step. The text of a wrap-up is among them once."""
        self.nudges.confirm("applied", texts := self.nudges.take())
        if (wrap_up := self.wrap_up) and wrap_up.in_force and not wrap_up.told:
            wrap_up.confirm()
            texts.append(wrap_up.text)
        return texts

    def emit(
        self,
        event: ExecutionEvent,
        step: int | None = None,
        args: Copy | None = None,
        result: Copy | None = None,
    ) -> _hooks.Due | None:
        """Send an event, with `args` and `result` in place of its own if given. The caller runs the hooks."""
        event.time = time.time()
        event.mono = time.monotonic()
        event.agent = self.agent
        if self.parent_id or self.correlation_id or self.session_id or self.labels:
            event.parent_execution_id = self.parent_id
            event.correlation_id = self.correlation_id
            event.session_id = self.session_id
            event.labels = self.labels
        event.step = self.step if step is None else step
        hooks = None
        if _hooks.everywhere.by_kind or self.hooks:
            hooks = _hooks.due(event, self.hooks)
        transport, root = self.registry.transport, self.root
        if transport and root:
            try:
                sent = event
                if hooks:
                    sent = copy.copy(event)
                    event.labels = self.labels and dict(self.labels)
                size = self._label_bytes
                for field in CONTENT_FIELDS[type(sent)]:
                    value = (args if field == "args" else result) or getattr(sent, field)
                    if value is not None:
                        if type(value) is not Copy and type(value) is not Reply:
                            value = copy_of(value)
                        size += value.size
                        setattr(sent, field, value)
                transport.send(root, sent, size)
                if hooks:
                    event.seq = sent.seq
            except Exception as error:
                _log.swallow("sending an event", error)
        return hooks

    def as_parent(self, shielded: bool) -> Parent:
        cancelled = self.cancel.by if self.cancel and not shielded else None
        ids = self.correlation_id, self.session_id
        return Parent(self.registry.namespace, self.id, self.root_id, self.depth, *ids, cancelled)

    def open(self) -> _hooks.Due | None:
        self.started = time.monotonic()
        with lock:
            self._link()
            self.root = self.registry.add(self, self.id, self.root_id)
        prompt, self.prompt = self.prompt, None
        return self.emit(
            ExecutionStarted(
                execution_id=self.id,
                root_execution_id=self.root_id,
                prompt=prompt,
                depth=self.depth,
                resumed=self.resumed,
                trace_id=_values.trace_id(),
            )
        )

    def _link(self) -> None:
        given, self.given_parent = self.given_parent, None
        if given is None:
            return
        known = given if isinstance(given, Parent) else given.as_parent(self.shielded)
        self.parent_id = known.parent
        self.correlation_id = self.correlation_id or known.correlation
        self.session_id = self.session_id or known.session
        if known.namespace not in (None, self.registry.namespace):
            return
        self.root_id, self.depth, self._enclosed = known.root, known.depth + 1, isinstance(given, Run)
        parent = given if isinstance(given, Run) else self.registry.by_id.get(known.parent)
        if parent and not parent.ended:
            self._parent, parent._children[self] = parent, None
            for pause in parent.holds.pauses():
                self.holds.add(pause)
            if (outer := parent.wrap_up) and outer.in_force and not self.shielded:
                self.wrap_up = WrapUp(outer.command, self.nudges, outer)
        if not self.shielded:
            self.cancel = self.cancel or (parent and parent.cancel) or None
            if known.cancelled and not self.cancel:
                self.cancel = Stop(known.cancelled, "the parent execution was cancelled", "parent")

    def outcome(self, error: BaseException | None, task_stopped: bool) -> BaseException | None:
        # Also after a quiet exit: a task group drops a cancelled child without a word, leaving half a result.
        if self.cancel is None or self.shielded:
            return error
        if self._enclosed and self._parent and self._parent.is_stopped:
            cancelled = cancel_error(self.cancel)
            return error if isinstance(error, asyncio.CancelledError) and not task_stopped else cancelled
        cancel = self.cancel
        return ExecutionCancelled(cancel.reason, self.id, cancel.cause, self._messages(), self._where(cancel.cause))

    def _where(self, cause: str) -> str:
        """For the person whose run was stopped."""
        transport = self.registry.transport
        if transport is None or cause in ("agent", "parent"):
            return ""
        by = "an operator" if cause == "operator" else f"halfhalt's {cause} detector"
        return f"Stopped by {by}; see {transport.where(self.id)}."

    def _messages(self) -> list[Any] | None:
        with _log.swallowing("reading the messages of a cancelled run"):
            messages = self.messages() if callable(self.messages) else self.messages
            if messages is not None:
                self.messages = list(messages)
                return self.messages
        # A child on another thread, or in another task, may still be on its way out.
        return self.child_messages or next(filter(None, map(Run._messages, list(self._children))), None)

    def close(self, error: BaseException | None, refused: str | None = None) -> _hooks.Due | None:
        with lock:
            root = self.root
            if self.ended or root is None:
                return None
            self.ended = True
        cancel = None if self.shielded else self.cancel
        if cancel and self._parent and self._parent.is_stopped:
            self._parent.child_messages = self._messages()
        status = "cancelled" if cancel or refused else _status(error)
        failed = error if status == "error" else None
        event = ExecutionEnded(
            execution_id=self.id,
            root_execution_id=self.root_id,
            status=status,
            response=self.response,
            error=failed,
            error_type=None if failed is None else _values.name(type(failed).__name__),
            cancelled_by=cancel.by if cancel else None,
            wrapped_up=_values.optional_name(self.wrapped_up) if status == "completed" else None,
            duration=time.monotonic() - (self.started or 0.0),
        )
        try:
            if event.wrapped_up and (wrap_up := self.wrap_up) and not wrap_up.outer:
                values = self.agent, self.id, wrap_up.command.reason, self._where(wrap_up.stop.cause)
                _log.verdict(logging.WARNING, "%r (%r) was wrapped up, and may be unfinished: %r %s", *values)
            for work in reversed(list(self.open_work)):
                _hooks.run(work.close(error if status == "cancelled" else None, "cancelled"))
            self.nudges.confirm("unread")
        finally:
            try:
                hooks = self.emit(event)
            finally:  # also after Ctrl-C, or heartbeats would vouch for the run for ever
                self._unlink(root)
        return hooks

    def _unlink(self, root: Root) -> None:
        with lock:
            self.registry.remove(self, self.id, root)
            parent, self._parent, self.root, self.place = self._parent, None, None, None
            if parent:
                parent._children.pop(self, None)
                parent._children.update(self._children)
            for child in self._children:
                child._parent, child._enclosed = parent, False
            self._children, self.callbacks, self.batch = {}, (), []
            if self.holds:
                self.resume(own_only=True)

    def disown(self) -> None:
        """In a forked child: the execution goes on in the parent, and here it is only a parent for new ones."""
        self.ended, self.root, self.holds = True, None, Holds()
        self.open_work, self._children, self.nudges = {}, {}, Nudges(self.registry, self.id)

    def ancestors(self) -> Iterator["Run"]:
        """Those that are open in this process, parent first. Hold the lock."""
        run = self._parent
        while run:
            yield run
            run = run._parent

    def _family(self) -> Iterator["Run"]:
        """This execution and its descendants in this process, parents first. Hold the lock."""
        runs = [self]
        for run in runs:
            runs += run._children
            yield run

    def cancel_family(self, stop: Stop) -> Callbacks:
        """Returns the callbacks, for the caller to run outside the lock."""
        callbacks: list[Callable[[], object]] = []
        with lock:
            for run in self._family():
                if run.cancel or run.ended or (run.shielded and run is not self):
                    continue
                run.cancel = stop
                own = run.take_callbacks() if run.shielded else run.stop(stop)
                for work in list(run.open_work):
                    callbacks += () if work.shielded else work.stop(stop)
                callbacks += own
            self._wake_family()
        return tuple(callbacks)

    def wrap_up_family(self, command: Command) -> WrapUp:
        """Returns the one that holds: the first to come into force, which descendants then share. Hold the lock."""
        own = self.wrap_up
        if own is None or (command.step or 0) < (own.from_step or 0):
            own = self.wrap_up = WrapUp(command, self.nudges)
        if (own.from_step or 0) <= self.step:
            own.from_step = None
            for run in self._family():
                outer = run._parent and run._parent.wrap_up
                if outer and outer.in_force and not run.shielded and not (run.wrap_up and run.wrap_up.in_force):
                    run.wrap_up = WrapUp(outer.command, run.nudges, outer)
            self._wake_family()
        return own

    def hold(self, hold: Hold) -> None:
        with lock:
            for run in self._family() if hold.command.action == "pause" else [self]:
                run.holds.in_force(0.0)  # forgets a lifted hold, which may have had the same id
                run.holds.add(hold)
            self._wake_family()

    def resume(self, own_only: bool = False) -> None:
        """Lift the pauses that name this execution; with `own_only`, just that of its own `pause()`."""
        with lock:
            for hold in self.holds.pauses():
                if hold.command.target.execution_id == self.id and (hold.until == math.inf or not own_only):
                    hold.lift()
            self._wake_family()

    def _wake_family(self) -> None:
        for registry in {run.registry for run in self._family()}:
            registry.wake_gates()

    def set_wait(self, wait: object, on: str | None, text: object = None) -> _hooks.Due | None:
        """Waits overlap. An event is sent when what the execution waits on has changed."""
        with lock:
            before = next(reversed(self.waits.values()), None)
            if on is None:
                self.waits.pop(wait, None)
            else:
                self.waits[wait] = on
            now = next(reversed(self.waits.values()), None)
            if now == before and text is None:
                return None
            return self.emit(Waiting(execution_id=self.id, root_execution_id=self.root_id, on=now, text=text))


def _status(error: BaseException | None) -> str:
    if isinstance(error, SystemExit):
        return "error" if error.code else "completed"
    return "completed" if error is None else "error" if isinstance(error, Exception) else "cancelled"
