"""The fleet engine decides what no single partition can: it passes orders on, caps automatic cancels, and runs
its side of each fleet detector.
"""

from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from halfhalt_detectors.breaker.breakers import Breakers
from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.engine.sides import Sides
from halfhalt_detectors.fleetwide.registry import FLEET_DETECTORS
from halfhalt_detectors.fleetwide.sides import FleetSide
from halfhalt_detectors.policy import Policy, policy_in
from halfhalt_detectors.policy.registry import BUILT_IN, Detectors
from halfhalt_detectors.respond.orders import command_of, silence_of
from halfhalt_detectors.respond.silences import Silence, make_room
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord, FalseAlarmRecord, SilenceRecord
from halfhalt_protocol.control import control_id
from halfhalt_protocol.log import CancelAnswer, CancelRequest, Entry, Forwardable, Order, PolicyChanged, Tick


class _State(Struct):
    cancels: dict[str, list[float]] = {}
    """For each namespace, when the last minute's cancels were granted."""
    policy: PolicyChanged = msgspec.field(default_factory=PolicyChanged)
    silences: dict[str, Silence] = {}


class FleetEngine(BaseEngine):
    def __init__(self, partitions: tuple[str, ...] = subjects.PARTITIONS, detectors: Detectors = BUILT_IN) -> None:
        super().__init__(subjects.FLEET)
        self.partitions = partitions
        self._detectors = detectors
        self._build(_State())

    def _build(self, state: _State, snapshot: Raw | None = None) -> None:
        self._state, self.silences = state, state.silences
        self._policy: Policy | None = None
        self._sides = Sides[FleetSide[Any]](self, (one.in_fleet for one in FLEET_DETECTORS), snapshot)

    @property
    def policy(self) -> Policy:
        # Read when first needed: replay makes an engine for each run.
        self._policy = self._policy or policy_in(self._state.policy, self._detectors, self.journal)
        return self._policy

    @property
    def breakers(self) -> Breakers:
        """The breakers, for code that displays them."""
        breakers: Breakers = self._sides["breakers"].breakers
        return breakers

    @property
    def needs_ticks(self) -> bool:
        return self._sides.needs_ticks

    def broadcast(self, entry: Forwardable) -> None:
        for partition in self.partitions:
            self.journal.forward(partition, entry)

    def _apply(self, entry: Entry, origin: str | None) -> None:
        if isinstance(entry, Order) and entry.action == "wrong":
            id, namespace = control_id(self.journal.sequence), entry.control.namespace or subjects.DEFAULT_NAMESPACE
            self.journal.record(FalseAlarmRecord(namespace=namespace, id=id, control=entry.control))
        elif isinstance(entry, Order) and origin and entry.id:
            self.broadcast(entry)  # it follows from an order that is on record, and only one partition could tell
        elif isinstance(entry, Order):
            now = self.journal.now
            stamp = f"{round(now * 1000):x}" if entry.stamp is None else entry.stamp
            # An operator may have read a command's id where it was delivered.
            control = entry.control
            if control.command_id:
                control = replace(control, command_id=control.command_id.partition("@")[0])
            self._pass_on(replace(entry, id=control_id(self.journal.sequence), time=now, stamp=stamp, control=control))
        elif isinstance(entry, CancelRequest) and origin:
            self.journal.forward(origin, CancelAnswer(command_id=entry.command_id, granted=self._grant(entry)))
        elif isinstance(entry, Tick):
            for side in self._sides:
                side.tick()
        elif isinstance(entry, PolicyChanged) and entry != self._state.policy:
            self._state.policy, self._policy = entry, None
            for side in self._sides:
                side.review()
        elif origin and (hearing := self._sides.hearing(entry)):
            hearing.hear(origin, entry)

    def _pass_on(self, order: Order) -> None:
        namespace = order.control.namespace
        if order.action == "silence":
            self.journal.record(SilenceRecord(namespace=namespace, id=order.id, control=silence_of(order).control))
        else:
            if order.action != "release":
                namespace = namespace or subjects.DEFAULT_NAMESPACE
            self.journal.record(CommandRecord(namespace=namespace, command=command_of(order)))
        # An execution's id does not tell its root, so every partition gets every order.
        self.broadcast(order)
        if order.action == "silence":
            make_room(self.silences, self.journal)
        for side in self._sides:
            side.obey(order)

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

    def _save(self) -> dict[str, Any]:
        return self._sides.save_beside(self._state)

    def _load(self, state: Raw) -> None:
        self._build(msgspec.msgpack.decode(state, type=_State), state)
