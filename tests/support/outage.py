"""A whole fleet on the virtual clock: sixteen partitions, and agents that obey the breaker."""

import math
from itertools import count

from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_detectors.journal import Output
from halfhalt_protocol import codec, subjects
from halfhalt_protocol import events as e
from halfhalt_protocol.log import Batch, Order, PolicyChanged, Tick
from tests.support.script import World

DOWN = {"error": "Service Unavailable", "status_code": 503}


class Cluster:
    """Takes the place of `Embedded`. What engines write to each other goes through the codec."""

    def __init__(self, policy):
        self.fleet = FleetEngine()
        self.machines = {subjects.FLEET: self.fleet, **{name: Engine(name) for name in subjects.PARTITIONS}}
        self.sequence = 0
        self.forwarded = []
        self.backlogs = {}
        """For each partition that has no owner, the log that it has yet to read."""
        self.apply(PolicyChanged(text=policy), 0.0)

    def apply(self, entry, now):
        if isinstance(entry, Batch) and getattr(entry.events[0], "joining", False):
            names = [subjects.partition_of(entry.emitter)]
        elif isinstance(entry, Batch):
            first = entry.events[0]
            root_id = getattr(first.executions[0] if isinstance(first, e.Heartbeat) else first, "root_execution_id", "")
            names = [subjects.events("default", root_id).split(".")[2]] if root_id else subjects.PARTITIONS
        else:
            names = [subjects.FLEET] if isinstance(entry, Order) else list(self.machines)
        return self._run([(name, entry, now, None) for name in names], now)

    def catch_up(self, now):
        backlogs, self.backlogs = self.backlogs, {}
        return self._run([item for backlog in backlogs.values() for item in backlog], now)

    def take_over(self):
        for name, engine in self.machines.items():
            self.machines[name] = successor = FleetEngine() if name == subjects.FLEET else Engine(name)
            successor.restore(engine.snapshot())
            successor.deliveries()
        self.fleet = self.machines[subjects.FLEET]

    def deliveries(self, resend=False):
        return [one for engine in self.machines.values() for one in engine.deliveries(resend)]

    def _run(self, queue, now):
        output = Output()
        for name, entry, stored_at, sequence in queue:
            if sequence is None:
                sequence = self.sequence = self.sequence + 1
            if name in self.backlogs:
                if not isinstance(entry, Tick):
                    self.backlogs[name].append((name, entry, stored_at, sequence))
                continue
            self.machines[name].apply(entry, sequence, stored_at)
            made = self.machines[name].take()
            output.records += made.records
            output.errors += made.errors
            for to, forwarded in made.forwards:
                self.forwarded.append(forwarded.entry)
                queue.append((to, codec.decode_entry(subjects.internal(to), codec.encode_entry(forwarded)), now, None))
        return output


class Fleet(World):
    """Agents that call `api` again and again. `service(agent)` gives the fields of a failure, or nothing."""

    def __init__(self, policy="", *, forgetful=False):
        super().__init__()
        self.engines = Cluster(policy)
        self.successors = forgetful
        """Whether successors take over from snapshots at every tick."""
        self.service = lambda agent: None
        self.agents = []
        self.requests = []
        """Each with its time, agent and success."""
        self.holds = {}
        self._released = set()
        self._beats = count()

    def add(self, number, *, processes=4, every=1.0, **options):
        first = len(self.agents)
        for n in range(first, first + number):
            run = self.start(f"run-{n}", emitter=f"p{n % processes}", **options)
            self.agents.append(Agent(self, run, every, self.now + every * (n - first) / number, n * 0.618 % 1))
        return self.agents[first:]

    def run(self, seconds):
        for _ in range(round(seconds * 10)):
            beat = next(self._beats)
            self.now += 0.1
            for agent in sorted(self.agents, key=lambda agent: agent.due):
                agent.act()
            if beat % 10 == 0:
                self.apply(Tick())
                if self.successors:
                    self.engines.take_over()
            if beat % 100 == 0:
                for run in self.runs:
                    if run.alive:
                        run.beat()

    def fail(self, **failure):
        self.service = lambda agent: DOWN | failure

    def recover(self):
        self.service = lambda agent: None

    def since(self, time):
        return [request for request in self.requests if request[0] > time]

    @property
    def states(self):
        return [breaker.state for breaker in self.engines.fleet.breakers if breaker.state != "closed"]

    def _deliver(self, deliveries):
        for sent in deliveries:
            process = sent.address.namespace, sent.address.emitter
            command, holds = sent.delivery.command, self.holds.setdefault(process, {})
            if command and command.releases:
                holds.pop(command.releases, None)
                self._released.add((process, command.releases))
            elif command and command.issuer == "detector:breaker" and (process, command.id) not in self._released:
                holds.setdefault(command.id, Hold(command, self.now + command.duration))
        super()._deliver(deliveries)


class Hold:
    def __init__(self, command, until):
        self.command, self.until, self.next_turn = command, until, -math.inf


class Agent:
    """It obeys the breaker's throttles as docs/protocol.md says, and nothing else."""

    def __init__(self, fleet, run, every, due, jitter):
        self.fleet, self.run, self.every, self.due, self.jitter = fleet, run, every, due, jitter
        self.done = 0
        self.patient = True
        self._call = None

    def act(self):
        fleet, run = self.fleet, self.run
        if fleet.now < self.due or not run.alive:
            return
        if self._call is None:
            self._call, self.due = run.begin_call("api", {"page": self.done}), fleet.now
        if self._is_held():
            if not self.patient:
                self._end({"error": "Throttled: try again in 20 s.", "refused": "throttled"})
            elif not run.waiting:
                run.waiting = True
                run.emit(e.Waiting, on="throttle")
            return
        if run.waiting:
            run.waiting = False
            run.emit(e.Waiting)
        failure = fleet.service(self)
        fleet.requests.append((fleet.now, self, not failure))
        self.done += not failure
        self._end(failure or {"result": f"The items of page {self.done}, which are all new."})

    def _end(self, fields):
        call, self._call, self.due = self._call, None, self.fleet.now + self.every - 0.01
        self.run.end_call(call, **fields)

    def _is_held(self):
        now = self.fleet.now
        holds = self.fleet.holds.get((self.run.namespace, self.run.emitter), {}).values()
        holds = [hold for hold in holds if hold.until > self.due]
        for hold in holds:
            has_turn = hold.command.rate and hold.next_turn <= now
            if not has_turn and now < hold.until + hold.command.jitter * self.jitter:
                return True
        for hold in holds:
            hold.next_turn = now + 1 / (hold.command.rate or math.inf)
        return False
