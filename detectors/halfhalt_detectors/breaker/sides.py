"""The breaker as a fleet detector."""

from halfhalt_detectors.breaker.breakers import Breakers, Known
from halfhalt_detectors.breaker.relay import Relay, RelayState
from halfhalt_detectors.detector import Context
from halfhalt_detectors.fleetwide.sides import Excuse, Fleet, FleetDetector, FleetSide, Partition, PartitionSide
from halfhalt_detectors.respond.orders import command_of, silence_of
from halfhalt_detectors.respond.outbox import Address
from halfhalt_protocol.events import (
    Event,
    ExecutionEvent,
    Heartbeat,
    Retry,
    StepCompleted,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
)
from halfhalt_protocol.log import Batch, BreakerChanged, Order, Probe, Tally, TallyRequest


class _InPartition(PartitionSide[RelayState]):
    key = "relay"
    shape = RelayState
    hears = (TallyRequest, BreakerChanged, Probe)

    def __init__(self, partition: Partition, state: RelayState) -> None:
        super().__init__(partition, state)
        dispatcher = partition.responder.dispatcher
        self.relay = Relay(self.journal, partition.runs, dispatcher, lambda *key: partition.policy.breaker(*key), state)

    @property
    def needs_ticks(self) -> bool:
        return self.relay.needs_ticks

    def wants(self) -> tuple[type[Event], ...]:
        return StepStarted, StepCompleted, StepFailed, ToolCompleted, ToolFailed, Retry

    def observe(self, batch: Batch, event: Event, context: Context) -> Excuse | None:
        assert isinstance(event, ExecutionEvent)
        execution = context.execution
        return None if execution.observed else self.relay.observe(batch, execution, event, context.call)

    def meet(self, batch: Batch, heartbeat: Heartbeat) -> None:
        self.state.clocks.note(batch, heartbeat, self.journal.now)
        if heartbeat.joining:
            self.relay.join(Address(batch.namespace, batch.emitter, batch.json))

    def hear(self, entry: TallyRequest | BreakerChanged | Probe) -> None:
        if isinstance(entry, TallyRequest):
            self.relay.tallies.reply(entry)
        elif isinstance(entry, Probe):
            self.relay.probe(entry)
        elif self.relay.change(entry):
            # What looked like each agent's own loop has turned out to be everyone's outage.
            for tree, execution in self.relay.failing(entry.namespace, entry.dependency):
                self.partition.excuse(tree, execution)

    def tick(self) -> None:
        self.relay.sweep()

    def is_outage(self, namespace: str, dependency: str | None) -> bool:
        return self.relay.is_outage(namespace, dependency)


class _InFleet(FleetSide[Known]):
    key = "breakers"
    shape = Known
    hears = (Tally,)

    def __init__(self, fleet: Fleet, state: Known) -> None:
        super().__init__(fleet, state)
        self.breakers = Breakers(
            self.journal, fleet.partitions, lambda *key: fleet.policy.breaker(*key), state, fleet.silences
        )

    @property
    def needs_ticks(self) -> bool:
        return bool(self.state)

    def hear(self, partition: str, entry: Tally) -> None:
        self.breakers.hear(partition, entry)

    def tick(self) -> None:
        self.breakers.tick()

    def review(self) -> None:
        self.breakers.review()

    def obey(self, order: Order) -> None:
        if order.action == "silence":
            self.breakers.silence(silence_of(order))
        elif order.action == "release":
            self.breakers.release(order.control.namespace, order.control.command_id or "", command_of(order))


BREAKER = FleetDetector(_InPartition, _InFleet)
