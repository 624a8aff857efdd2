"""The engines wired together in memory, for in-process mode, replay and tests."""

from msgspec.structs import replace

from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_detectors.engine.partition import Engine
from halfhalt_detectors.journal import Output
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.respond.outbox import Addressed
from halfhalt_protocol import subjects
from halfhalt_protocol.log import Entry, Order, PolicyChanged, Tick


class Embedded:
    """One partition for all trees, and the fleet engine, with no broker between them."""

    def __init__(self, policy: Policy | None = None) -> None:
        policy = policy or Policy()
        self.engine = Engine(subjects.PARTITIONS[0], policy.detectors)
        self.fleet = FleetEngine(subjects.PARTITIONS[:1], policy.detectors)
        self.sequence = 0
        self.apply(PolicyChanged(text=policy.text, observe=policy.observe), 0.0)

    def apply(self, entry: Entry, now: float) -> Output:
        """Read an entry and all that follows from it. `deliveries` then has what is for the agents."""
        output = Output()
        queue = [(subjects.FLEET if isinstance(entry, Order) else "", entry)]
        if isinstance(entry, Tick | PolicyChanged):
            queue.append((subjects.FLEET, entry))
        for partition, next_entry in queue:  # grows as the engines write to each other
            engine = self.fleet if partition == subjects.FLEET else self.engine
            # No agent outlives this log, so its sequence numbers are never reused and the id needs no stamp.
            if isinstance(next_entry, Order):
                next_entry = replace(next_entry, stamp="")
            self.sequence += 1
            engine.apply(next_entry, self.sequence, now)
            made = engine.take()
            output.records += made.records
            output.errors += made.errors
            output.exceeded += made.exceeded
            queue += made.forwards
        return output

    def deliveries(self, resend: bool = False) -> list[Addressed]:
        return self.engine.deliveries(resend)
