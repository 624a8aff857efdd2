"""The fleet engine decides what no single partition can: it passes orders on, caps automatic cancels, and runs
the breakers.
"""

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from halfhalt_detectors.breaker.breakers import Breakers, Known
from halfhalt_detectors.breaker.settings import BreakerSettings
from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.policy import Policy, policy_in
from halfhalt_detectors.policy.registry import BUILT_IN, Detectors
from halfhalt_detectors.respond.orders import command_of, silence_of
from halfhalt_detectors.respond.silences import Silence, make_room
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord, SilenceRecord
from halfhalt_protocol.control import control_id
from halfhalt_protocol.log import CancelAnswer, CancelRequest, Entry, Order, PolicyChanged, Tally, Tick


class _State(Struct):
    cancels: dict[str, list[float]] = {}
    """For each namespace, when the last minute's cancels were granted."""
    policy: PolicyChanged = msgspec.field(default_factory=PolicyChanged)
    silences: dict[str, Silence] = {}
    breakers: Known = {}


class FleetEngine(BaseEngine):
    def __init__(self, partitions: tuple[str, ...] = subjects.PARTITIONS, detectors: Detectors = BUILT_IN) -> None:
        super().__init__(subjects.FLEET)
        self._partitions = partitions
        self._detectors = detectors
        self._build(_State())

    def _build(self, state: _State) -> None:
        self._state = state
        self._policy: Policy | None = None
        self.breakers = Breakers(self.journal, self._partitions, self._settings, state.breakers, state.silences)

    @property
    def needs_ticks(self) -> bool:
        return bool(self._state.breakers)

    def _apply(self, entry: Entry, origin: str | None) -> None:
        if isinstance(entry, Order):
            now = self.journal.now
            stamp = f"{round(now * 1000):x}" if entry.stamp is None else entry.stamp
            # An operator may have read a command's id where it was delivered.
            control = entry.control
            if control.command_id:
                control = replace(control, command_id=control.command_id.partition("@")[0])
            self._pass_on(replace(entry, id=control_id(self.journal.sequence), time=now, stamp=stamp, control=control))
        elif isinstance(entry, CancelRequest) and origin:
            self.journal.forward(origin, CancelAnswer(command_id=entry.command_id, granted=self._grant(entry)))
        elif isinstance(entry, Tally) and origin:
            self.breakers.hear(origin, entry)
        elif isinstance(entry, Tick):
            self.breakers.tick()
        elif isinstance(entry, PolicyChanged) and entry != self._state.policy:
            self._state.policy, self._policy = entry, None
            self.breakers.review()

    def _settings(self, namespace: str, dependency: str) -> BreakerSettings:
        # Read when first needed: replay makes an engine for each run, and few runs ever fail so.
        self._policy = self._policy or policy_in(self._state.policy, self._detectors, self.journal)
        return self._policy.breaker(namespace, dependency)

    def _pass_on(self, order: Order) -> None:
        namespace = order.control.namespace
        if order.action == "silence":
            self.journal.record(SilenceRecord(namespace=namespace, id=order.id, control=silence_of(order).control))
        else:
            if order.action != "release":
                namespace = namespace or subjects.DEFAULT_NAMESPACE
            self.journal.record(CommandRecord(namespace=namespace, command=command_of(order)))
        # An execution's id does not tell its root, so every partition gets every order.
        for partition in self._partitions:
            self.journal.forward(partition, order)
        if order.action == "silence":
            make_room(self._state.silences, self.journal)
            self.breakers.silence(silence_of(order))
        elif order.action == "release":
            self.breakers.release(namespace, order.control.command_id or "")

    def _grant(self, request: CancelRequest) -> bool:
        now = self.journal.now
        cancels = self._state.cancels = {
            namespace: recent
            for namespace, times in self._state.cancels.items()
            if (recent := [time for time in times if now - time < 60])
        }
        granted = len(cancels.get(request.namespace, ())) < request.per_minute
        if granted:
            cancels.setdefault(request.namespace, []).append(now)
        return granted

    def _save(self) -> Struct:
        return self._state

    def _load(self, state: Raw) -> None:
        self._build(msgspec.msgpack.decode(state, type=_State))
