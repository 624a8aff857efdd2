"""An execution's life: its place in the tree, its events, and what commands do to it. `Execution` adds the API."""

import asyncio
import copy
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

from halfhalt import _hooks, _log, _values
from halfhalt._block import Block, Stop, shielded
from halfhalt._context import Parent, current
from halfhalt._errors import ExecutionCancelled
from halfhalt._gate import Wait
from halfhalt._holds import Hold, Holds
from halfhalt._process import Root, process
from halfhalt._work import Work
from halfhalt_protocol.content import CONTENT_FIELDS
from halfhalt_protocol.events import ExecutionEnded, ExecutionEvent, ExecutionStarted, Waiting
from halfhalt_protocol.snapshot import Snapshot, snapshot

if TYPE_CHECKING:
    from halfhalt._execution import Execution

Callbacks = list[Callable[[], object]]


class Run(Block):
    def __init__(
        self,
        agent: object,
        *,
        id: object = None,
        parent: Any = None,
        correlation_id: object = None,
        session_id: object = None,
        labels: object = None,
        prompt: object = None,
        max_wait: object = None,
    ) -> None:
        super().__init__()
        self.agent = _values.name(agent)
        self.id = _values.optional_name(id) or os.urandom(8).hex()
        self.root_id = self.id
        self.parent_id: str | None = None
        self.correlation_id = _values.optional_name(correlation_id)
        self.session_id = _values.optional_name(session_id)
        self._given_parent = _read_parent(parent)
        self._finds_parent = parent is None
        self._labels = _values.labels(labels)
        self._label_bytes = sum(len(key) + len(value) for key, value in (self._labels or {}).items())
        self._prompt = prompt
        self._max_wait = _values.number(max_wait)
        self._response: object = None
        self._hooks: _hooks.Hooks | None = None

        self._started: float | None = None
        self._ended = False
        self._root: Root | None = None
        """Set while events are sent: from the start to the end."""
        self._loop: asyncio.AbstractEventLoop | None = None
        self._depth = 0
        self._parent: Run | None = None
        self._enclosed = False
        """The parent's block is around this one, and will turn a cancel into an ordinary error."""
        self._children: dict[Run, None] = {}
        self._open_work: dict[Work, bool] = {}
        self._step = 0
        self._call_numbers = itertools.count(1)
        self._begun_at: float | None = None
        """When the latest step or call began."""
        self._failed: Work | None = None
        self._attempts: dict[str | None, int] | None = None

        self._cancel: Stop | None = None
        self._shielded = False
        self._callbacks: Callbacks = []
        self._holds = Holds()
        self._nudges: list[str] = []
        self._waits: dict[Wait, str] = {}

    @property
    def _execution(self) -> "Execution":
        return cast("Execution", self)

    def _emit(
        self,
        event: ExecutionEvent,
        step: int | None = None,
        args: Snapshot | None = None,
        result: Snapshot | None = None,
    ) -> _hooks.Due | None:
        """Send an event, with `args` and `result` in place of its own if given. The caller runs the hooks."""
        event.time = time.time()
        event.mono = time.monotonic()
        event.parent_execution_id = self.parent_id
        event.correlation_id = self.correlation_id
        event.session_id = self.session_id
        event.agent = self.agent
        event.labels = self._labels
        event.step = self._step if step is None else step
        hooks = None
        if _hooks.everywhere.by_kind or self._hooks:
            hooks = _hooks.due(event, self._hooks)
        transport, root = process.transport, self._root
        if transport and root:
            try:
                sent = event
                if hooks:
                    sent = copy.copy(event)
                    event.labels = self._labels and dict(self._labels)
                size = self._label_bytes
                for field in CONTENT_FIELDS[type(sent)]:
                    value = (args if field == "args" else result) or getattr(sent, field)
                    if value is not None:
                        if type(value) is not Snapshot:
                            value = snapshot(value)
                        size += value.size
                        setattr(sent, field, value)
                transport.send(root, sent, size)
                event.seq = sent.seq
            except Exception as error:
                _log.swallow("sending an event", error)
        return hooks

    def _arrive(self, frame: Any) -> None:
        if self._started is not None:
            raise RuntimeError("an execution runs once; call halfhalt.execution() again for another")
        self._find_parent()
        super()._arrive(frame)

    def _find_parent(self) -> None:
        if self._finds_parent:
            self._finds_parent, self._given_parent = False, current()

    def _open(self) -> _hooks.Due | None:
        self._find_parent()
        self._started = time.monotonic()
        self._loop = asyncio._get_running_loop()
        self._shielded = shielded.get()
        with process.lock:
            self._link()
            self._root = process.add(self._execution)
        prompt, self._prompt = self._prompt, None
        return self._emit(
            ExecutionStarted(
                execution_id=self.id,
                root_execution_id=self.root_id,
                prompt=prompt,
                depth=self._depth,
                trace_id=_values.trace_id(),
            )
        )

    def _link(self) -> None:
        given, self._given_parent = self._given_parent, None
        if given is None:
            return
        known = given if isinstance(given, Parent) else Parent.of(given._execution)
        self.parent_id = known.parent
        self.correlation_id = self.correlation_id or known.correlation
        self.session_id = self.session_id or known.session
        if known.namespace != process.namespace:
            return
        self.root_id, self._depth, self._enclosed = known.root, known.depth + 1, isinstance(given, Run)
        parent = given if isinstance(given, Run) else process.by_id.get(known.parent)
        if parent and not parent._ended:
            self._parent, parent._children[self] = parent, None
            for pause in parent._holds.pauses():
                self._holds.add(pause)
        if not self._shielded:
            self._cancel = self._cancel or (parent and parent._cancel) or None
            if known.cancelled and not self._cancel:
                self._cancel = Stop(known.cancelled, "the parent execution was cancelled")

    def _check_cancel(self) -> None:
        if self._cancel and not shielded.get():
            raise self._cancel.as_error()

    def _gate(self) -> None:
        self._check_cancel()

    async def _agate(self) -> None:
        self._check_cancel()

    def _outcome(self, error: BaseException | None, task_stopped: bool) -> BaseException | None:
        # Also after a quiet exit: a task group drops a cancelled child without a word, leaving half a result.
        if self._cancel is None or self._shielded:
            return error
        if self._enclosed and self._parent and self._parent._cancel and not self._parent._shielded:
            cancelled = self._cancel.as_error()
            return error if isinstance(error, asyncio.CancelledError) and not task_stopped else cancelled
        return ExecutionCancelled(self._cancel.reason, self.id)

    def _close(self, error: BaseException | None, refused: str | None = None) -> _hooks.Due | None:
        with process.lock:
            root = self._root
            if self._ended or root is None:
                return None
            self._ended = True
        cancel = None if self._shielded else self._cancel
        status = "cancelled" if cancel or refused else _status(error)
        failed = error if status == "error" else None
        event = ExecutionEnded(
            execution_id=self.id,
            root_execution_id=self.root_id,
            status=status,
            response=self._response,
            error=failed,
            error_type=None if failed is None else _values.name(type(failed).__name__),
            cancelled_by=cancel.by if cancel else None,
            duration=time.monotonic() - (self._started or 0.0),
        )
        try:
            for work in reversed(list(self._open_work)):
                work._end(error if status == "cancelled" else None, "cancelled")
        finally:
            try:
                hooks = self._emit(event)
            finally:  # also after Ctrl-C, or heartbeats would vouch for the run for ever
                self._unlink(root)
        return hooks

    def _unlink(self, root: Root) -> None:
        with process.lock:
            process.remove(self._execution, root)
            parent, self._parent, self._root, self._failed = self._parent, None, None, None
            if parent:
                parent._children.pop(self, None)
                parent._children.update(self._children)
            for child in self._children:
                child._parent, child._enclosed = parent, False
            self._children, self._callbacks = {}, []
            if self._holds:
                self._resume(own_only=True)

    def _disown(self) -> None:
        """In a forked child: the execution goes on in the parent, and here it is only a parent for new ones."""
        self._ended, self._root, self._holds = True, None, Holds()
        self._open_work, self._children = {}, {}

    def _family(self) -> Iterator["Run"]:
        """This execution and its descendants in this process, parents first. Hold the lock."""
        runs = [self]
        for run in runs:
            runs += run._children
            yield run

    def _stop(self, stop: Stop) -> Callbacks:
        """Cancel the family. Returns the callbacks, for the caller to run outside the lock."""
        callbacks: Callbacks = []
        with process.lock:
            for run in self._family():
                if run._cancel or run._ended or (run._shielded and run is not self):
                    continue
                run._cancel = stop
                if not run._shielded:
                    run._stop_task(stop)
                for work in list(run._open_work):
                    if not work._shielded:
                        callbacks += work._take_callbacks()
                        work._stop_task(stop)
                callbacks += run._callbacks
                run._callbacks = []
            process.wake_gates()
        return callbacks

    def _on_stop(self, callback: Callable[[], object]) -> None:
        """Call `callback` once, from any thread, if the execution is cancelled."""
        with process.lock:
            if not self._cancel:
                self._callbacks.append(callback)
                return
        _hooks.call_each([callback])

    def _hold(self, hold: Hold) -> None:
        with process.lock:
            for run in self._family() if hold.command.action == "pause" else [self]:
                run._holds.add(hold)

    def _resume(self, own_only: bool = False) -> None:
        """Lift the pauses that name this execution; with `own_only`, just that of its own `pause()`."""
        with process.lock:
            for hold in self._holds.pauses():
                if hold.command.target.execution_id == self.id and (hold.until == math.inf or not own_only):
                    hold.lift()
            process.wake_gates()

    def _set_wait(self, wait: Wait, on: str | None, text: object = None) -> _hooks.Due | None:
        """Waits overlap. An event is sent when what the execution waits on has changed."""
        with process.lock:
            before = next(reversed(self._waits.values()), None)
            if on is None:
                self._waits.pop(wait, None)
            else:
                self._waits[wait] = on
            now = next(reversed(self._waits.values()), None)
            if now == before and text is None:
                return None
            return self._emit(Waiting(execution_id=self.id, root_execution_id=self.root_id, on=now, text=text))


def _read_parent(parent: Any) -> Run | Parent | None:
    if parent is None or isinstance(parent, Run):
        return parent
    try:
        if not isinstance(parent, str):
            return Parent.read(parent)
    except (TypeError, ValueError):
        pass
    raise TypeError(f"`parent` must be an execution, or headers from halfhalt.inject(), not {type(parent).__name__}")


def _status(error: BaseException | None) -> str:
    if isinstance(error, SystemExit):
        return "error" if error.code else "completed"
    return "completed" if error is None else "error" if isinstance(error, Exception) else "cancelled"
