"""Applies what a processor delivers, once, and says what came of it."""

import contextvars
import threading
import time

from msgspec.structs import replace

from halfhalt import _hooks, _values
from halfhalt._block import Stop, current_block
from halfhalt._execution import Execution
from halfhalt._holds import Hold
from halfhalt._process import process
from halfhalt._run import Callbacks
from halfhalt._work import ToolCall
from halfhalt_protocol.commands import ACTIONS, Command, Delivery
from halfhalt_protocol.events import Event, Receipt
from halfhalt_protocol.findings import Finding

_STALE_AFTER = 10.0
_MAX_NUDGES = 16
_LONGEST_HOLD = 3600.0  # for a command that names no duration
_HOLDS = ("block", "throttle", "pause")


class Effects:
    """The user's code that deliveries have made due. It must not run under the lock."""

    def __init__(self) -> None:
        self.callbacks: Callbacks = []
        self._hooks: list[tuple[_hooks.Due, Execution | None]] = []

    def notify(self, record: Event | Finding, run: Execution | None = None) -> None:
        if hooks := _hooks.due(record, run._hooks if run else None):
            self._hooks.append((hooks, run))

    def run_here(self) -> None:
        _hooks.call_each(self.callbacks)
        for hooks, run in self._hooks:
            _context_of(run).run(_hooks.run, hooks)

    def run_elsewhere(self) -> None:
        if self.callbacks:  # on a thread of their own: killing a subprocess must not queue behind a slow hook
            threading.Thread(target=_hooks.call_each, args=[self.callbacks], name="halfhalt-stop", daemon=True).start()
        for hooks, run in self._hooks:
            _hooks.elsewhere.run(hooks, _context_of(run), run._loop if run else None)


def _context_of(run: Execution | None) -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(current_block.set, run)
    return context


def receive(delivery: Delivery, effects: Effects) -> Receipt | None:
    command, finding = delivery.command, delivery.finding
    if command:
        key = command.id, command.target.execution_id
    elif finding:
        key = finding.id, finding.execution_id
    else:
        return None
    with process.lock:
        run = process.by_id.get(key[1]) if key[1] else None
        if command and command.action in ("release", "resume") and command.releases:
            _release(command.releases)  # also for a duplicate: one resume may lift several pauses
        status, answered_for = process.answers.get(key, (None, None))
        # An execution that is started again under its old id is sent what is in force again.
        if status is None or (run and run._started != answered_for):
            if command:
                status = _apply(command, run, effects)
            else:
                assert finding
                effects.notify(finding, run)
                status = "applied" if run else _absent(finding.execution_id)
            process.answers.note(key, (status, run._started if run else None))
    receipt = Receipt(time=time.time(), mono=time.monotonic(), id=key[0], status=status, execution_id=key[1])
    effects.notify(receipt, run)
    return receipt


def _absent(execution_id: str) -> str:
    return "stale" if execution_id in process.ended else "unknown"


def _apply(command: Command, run: Execution | None, effects: Effects) -> str:
    action, target = command.action, command.target
    if action not in ACTIONS:
        return "unsupported"
    if target.execution_id is None:
        return _apply_to_process(command)
    if run is None or run._ended:
        return "stale" if run else _absent(target.execution_id)
    if action == "interrupt":
        return _interrupt(command, run, effects)
    if _has_moved_on(run, command):
        return "stale"
    if run._shielded and action in ("cancel", *_HOLDS):
        return "unsupported"
    if action == "nudge":
        if (text := command.text or command.reason) and text not in run._nudges:
            run._nudges = [*run._nudges, text][-_MAX_NUDGES:]
    elif action == "cancel":
        effects.callbacks += run._stop(
            Stop(command.id, command.reason or f"cancelled by {command.issuer or 'command'}")
        )
    elif action == "resume":
        run._resume()
    elif action in _HOLDS:
        if command.id in process.released:
            return "stale"
        run._hold(_hold_of(command))
        process.wake_gates()
    return "applied"


def _apply_to_process(command: Command) -> str:
    if command.action in _HOLDS:
        if command.id in process.released:
            return "stale"
        process.holds.add(_hold_of(command))
    elif command.action == "resume":
        for hold in process.holds.pauses():
            if hold.command.target == command.target:
                hold.lift()
    elif command.action != "release":
        return "unsupported"
    process.wake_gates()
    return "applied"


def _has_moved_on(run: Execution, command: Command) -> bool:
    as_of = command.as_of
    if as_of is None or command.id in run._holds or (run._cancel and run._cancel.by == command.id):
        return False
    return time.monotonic() - as_of > _STALE_AFTER and run._begun_at is not None and run._begun_at > as_of


def _hold_of(command: Command) -> Hold:
    seconds = _LONGEST_HOLD if command.duration is None else _values.number(command.duration) or 0.0
    checked = replace(command, rate=_values.number(command.rate), jitter=_values.number(command.jitter) or 0.0)
    return Hold(checked, seconds)


def _release(command_id: str) -> None:
    process.released.note(command_id, None)  # the release may have overtaken its command
    for holds in (process.holds, *(run._holds for run in process.executions)):
        if hold := holds.pop(command_id, None):
            hold.lift()
    process.wake_gates()


def _interrupt(command: Command, run: Execution, effects: Effects) -> str:
    named = {call.tool_call_id for call in command.calls}
    calls = [work for work in list(run._open_work) if isinstance(work, ToolCall) and work.id in named]
    status = "unsupported" if calls else "stale"
    for call in calls:
        automatic_write = call._kind == "write" and command.finding_id is not None
        if (call._task or call._callbacks or call._disturbed) and not automatic_write:
            status = "applied"
            if not call._interrupt and (call._shielded or not run._cancel):
                call._interrupt = Stop(command.id, command.text or command.reason or "This call was interrupted.")
                effects.callbacks += call._take_callbacks()
                call._stop_task(call._interrupt)
    return status
