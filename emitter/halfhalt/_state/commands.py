"""Applies what a processor delivers, once, and says what came of it."""

import contextvars
import time

from msgspec.structs import replace

from halfhalt import _hooks, _values
from halfhalt._answers import Stop
from halfhalt._host.threads import lock
from halfhalt._state.holds import Hold
from halfhalt._state.nudges import receipt_of
from halfhalt._state.registry import Registry
from halfhalt._state.run import Callbacks, Run
from halfhalt._state.step import StepState
from halfhalt._state.work import CallState
from halfhalt._state.wrap_up import stop_of
from halfhalt_protocol.commands import ACTIONS, Command, Delivery
from halfhalt_protocol.events import Event, Receipt
from halfhalt_protocol.findings import Finding

_CUT = "Your last reply was cut off, because it kept repeating itself."
_STALE_AFTER = 10.0
_LONGEST_HOLD = 3600.0  # for a command that names no duration
_HOLDS = ("block", "throttle", "pause")
_LASTING = (*_HOLDS, "wrap_up")


class Effects:
    """The user's code that deliveries have made due. It must not run under the lock."""

    def __init__(self) -> None:
        self.callbacks: Callbacks = ()
        self._hooks: list[tuple[_hooks.Due, contextvars.Context, Run | None]] = []

    def notify(self, record: Event | Finding, run: Run | None = None) -> None:
        if hooks := _hooks.due(record, run.hooks if run else None):
            context = contextvars.copy_context()
            context.run(_hooks.place.set, run and run.place)
            self._hooks.append((hooks, context, run))

    def run_here(self) -> None:
        _hooks.call_each(self.callbacks)
        for hooks, context, _ in self._hooks:
            context.run(_hooks.run, hooks)

    def run_elsewhere(self) -> None:
        if self.callbacks:
            _hooks.call_elsewhere(self.callbacks)
        for hooks, context, run in self._hooks:
            _hooks.elsewhere.run(hooks, context, run.loop if run else None)


def receive(registry: Registry[Run], delivery: Delivery, effects: Effects) -> Receipt | None:
    command, finding = delivery.command, delivery.finding
    if command:
        key = command.id, command.target.execution_id
    elif finding:
        key = finding.id, finding.execution_id
    else:
        return None
    with lock:
        run = registry.by_id.get(key[1]) if key[1] else None
        if command and command.action in ("release", "resume") and command.releases:
            _release(registry, command.releases)  # also for a duplicate: one resume may lift several pauses
        status, answered_for = registry.receipts.get(key, (None, None))
        # An execution that is started again under its old id is sent what is in force again.
        if status is None or (run and run.started != answered_for):
            if command and command.action not in ACTIONS:
                status = "unsupported"
            elif command and key[1] is None:
                status = _apply_to_all(registry, command)
            elif run is None:
                status = "stale" if key[1] in registry.ended else "unknown"
            else:
                status = _apply(command, run, effects, delivery) if command else "applied"
            if finding and not command:
                effects.notify(finding, run)
            registry.receipts.note(key, (status, run.started if run else None))
    receipt = receipt_of(*key, status)
    effects.notify(receipt, run)
    return receipt


def _apply(command: Command, run: Run, effects: Effects, delivery: Delivery) -> str:
    action, reply = command.action, delivery.reply if delivery.interim else None
    if action == "interrupt" and not run.ended:
        return _interrupt(command, run, effects) if command.step is None else _cut_reply(command, run, effects, reply)
    if run.ended or _has_moved_on(run, command) or (action in _LASTING and command.id in run.registry.released):
        return "stale"
    if run.shielded and action in ("cancel", *_LASTING):
        return "unsupported"
    if action == "nudge":
        return run.nudges.add(command.text or command.reason, command.id, reply)
    if action == "block" and not run.refuses_calls:
        run.nudges.add(command.text or command.reason, command.id, None)
        return "unsupported"
    if action == "wrap_up":
        if run.cancel or (wrap_up := run.wrap_up_family(command)).command.id != command.id:
            return "stale"
        return "applied" if wrap_up.told else run.nudges.accept(wrap_up.text, command.id, reply)
    if action == "cancel":
        effects.callbacks += run.cancel_family(stop_of(command))
    elif action == "resume" and not command.inherited:
        run.resume()
    elif action in _HOLDS:
        run.hold(_hold_of(command))
    return "applied"


def _apply_to_all(registry: Registry[Run], command: Command) -> str:
    if command.action in _HOLDS:
        if command.id in registry.released:
            return "stale"
        registry.holds.add(_hold_of(command))
    elif command.action == "resume":
        for hold in registry.holds.pauses():
            if hold.command.target == command.target:
                hold.lift()
    elif command.action != "release":
        return "unsupported"
    registry.wake_gates()
    return "applied"


def _has_moved_on(run: Run, command: Command) -> bool:
    as_of = command.as_of
    if as_of is None or command.id in run.holds or (run.cancel and run.cancel.by == command.id):
        return False
    return time.monotonic() - as_of > _STALE_AFTER and run.begun_at is not None and run.begun_at > as_of


def _hold_of(command: Command) -> Hold:
    seconds = _LONGEST_HOLD if command.duration is None else _values.number(command.duration) or 0.0
    checked = replace(command, rate=_values.number(command.rate), jitter=_values.number(command.jitter) or 0.0)
    return Hold(checked, seconds)


def _release(registry: Registry[Run], command_id: str) -> None:
    registry.released.note(command_id, None)  # the release may have overtaken its command
    for holds in (registry.holds, *(run.holds for run in registry.runs)):
        if hold := holds.pop(command_id, None):
            hold.lift()
    for run in registry.runs:
        if run.wrap_up and run.wrap_up.command.id == command_id:
            run.wrap_up = None
    registry.wake_gates()


def _cut_reply(command: Command, run: Run, effects: Effects, reply: str | None) -> str:
    for step in list(run.open_work):
        if isinstance(step, StepState) and step.step == command.step:
            if not (step.streams or step.callbacks or step.disturbed):
                return "unsupported"
            step.interrupt = step.interrupt or Stop(command.id, command.text or command.reason or _CUT)
            run.registry.wake_gates()
            if callbacks := step.take_callbacks():
                effects.callbacks += callbacks
                step.cut(step.interrupt)
            return "applied" if step.was_cut else run.nudges.accept(step.interrupt.reason, command.id, reply)
    return "stale"


def _interrupt(command: Command, run: Run, effects: Effects) -> str:
    named = {call.tool_call_id for call in command.calls}
    calls = [work for work in list(run.open_work) if isinstance(work, CallState) and work.id in named]
    status = "unsupported" if calls else "stale"
    for call in calls:
        automatic_write = call.kind == "write" and command.finding_id is not None
        if (call.canceller or call.callbacks or call.disturbed) and not automatic_write:
            status = "applied"
            if not call.is_stopped:
                call.interrupt = Stop(command.id, command.text or command.reason or "This call was interrupted.")
                effects.callbacks += call.stop(call.interrupt)
    return status
