"""All the partitions and the fleet engine, with logs between them that a test can hold up and read again."""

from collections import defaultdict

from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_detectors.journal import Output
from halfhalt_protocol import codec, subjects
from halfhalt_protocol.events import Heartbeat
from halfhalt_protocol.log import Batch, Order, PolicyChanged
from tests.support.script import World

PARTITIONS = subjects.PARTITIONS[:4]


def partition_of(root_id):
    return PARTITIONS[int(subjects.partition_of(root_id), 16) % len(PARTITIONS)]


class Partitioned:
    """Takes the place of `Embedded` in a `World`."""

    def __init__(self, policy):
        self.engines = {name: self._new(name) for name in (*PARTITIONS, subjects.FLEET)}
        self.logs = defaultdict(list)
        self.stalled = set()
        """Partitions whose logs nobody reads for now."""
        self.sequence = 0
        self._saved = {}
        self._roots = {}
        self._recorded = set()
        self.apply(PolicyChanged(text=policy), 0.0)

    @property
    def fleet(self):
        return self.engines[subjects.FLEET]

    def apply(self, entry, now):
        for name in self._readers_of(entry):
            self._store(name, entry, now)
        output = Output()
        while behind := [name for name in self.engines if name not in self.stalled and self._unread(name)]:
            for name in behind:
                self._read(name, now, output)
        return output

    def deliveries(self, resend=False):
        return [one for name in PARTITIONS for one in self.engines[name].deliveries(resend)]

    def save(self, name):
        self._saved[name] = self.engines[name].snapshot()

    def crash(self, name):
        """A successor loads the last snapshot. It reads on from there, and forwards everything once more."""
        self.engines[name] = self._new(name)
        if name in self._saved:
            self.engines[name].restore(self._saved[name])

    def _new(self, name):
        return FleetEngine(PARTITIONS) if name == subjects.FLEET else Engine(name)

    def _readers_of(self, entry):
        if isinstance(entry, Order):
            return [subjects.FLEET]
        if not isinstance(entry, Batch):
            return list(self.engines)
        (event,) = entry.events
        if isinstance(event, Heartbeat):
            return [partition_of(beat.root_execution_id) for beat in event.executions] or PARTITIONS
        root = getattr(event, "root_execution_id", None) or self._roots.get(event.execution_id)
        self._roots[event.execution_id] = root
        return [partition_of(root)] if root else PARTITIONS

    def _store(self, name, entry, now):
        self.sequence += 1
        self.logs[name].append((entry, self.sequence, now))

    def _unread(self, name):
        return self.logs[name] and self.logs[name][-1][1] > self.engines[name].journal.sequence

    def _read(self, name, now, output):
        engine, log = self.engines[name], self.logs[name]
        start = len(log)
        while start and log[start - 1][1] > engine.journal.sequence:
            start -= 1
        for stored in log[start:]:
            engine.apply(*stored)
            made = engine.take()
            output.errors += made.errors
            output.exceeded += made.exceeded
            output.records += [record for record in made.records if record.position not in self._recorded]
            self._recorded.update(record.position for record in made.records)
            for to, forwarded in made.forwards:
                self._store(to, codec.decode_entry(subjects.internal(to), codec.encode_entry(forwarded)), now)


def partitioned(policy=""):
    world = World(policy)
    world.engines = Partitioned(policy)
    return world


def finish(world, id, steps, status="completed", usage=None, **start):
    """A whole run of steps that are all different."""
    run = world.start(id, **start)
    for number in range(steps):
        run.step(took=0.01, **usage or {})
        run.call("read", {"page": f"{id} {number}"}, _page(id, number), took=0.01)
    run.end(status)
    world.runs.remove(run)
    return run


def _page(id, number):
    letters = subjects.hash_id(f"{id} {number}").translate(str.maketrans("0123456789", "ghijklmnop"))
    return " ".join(letters[start : start + 4] for start in range(0, 16, 4))


def state_of(fleet, key):
    """What the fleet engine's side of one detector remembers."""
    return fleet._sides[key].state
