"""Scripted agents on a virtual clock, in front of the real engines."""

from halfhalt_detectors.engine import Engine
from halfhalt_detectors.engine.embedded import Embedded
from halfhalt_detectors.engine.fleet import FleetEngine
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.policy.registry import BUILT_IN
from halfhalt_protocol import events as e
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord, FindingRecord, ReceiptRecord
from halfhalt_protocol.commands import STOPS
from halfhalt_protocol.content import seal
from halfhalt_protocol.control import Control, check_control, control_id
from halfhalt_protocol.log import Batch, Order, Tick


class World:
    """The engines, the log's clock, and all that came out. A fault in the engine fails the test."""

    def __init__(self, policy="", *, detectors=BUILT_IN, capture="preview", forgetful=False):
        self.engines = Embedded(Policy(policy, detectors=detectors))
        self.detectors = detectors
        self.capture = capture
        self.forgetful = forgetful
        """Whether a successor takes over from a snapshot after every entry."""
        self.now = 1_000_000.0
        self.records = []
        self.sent = []
        self.runs = []
        self.seqs = {}
        self.answers = {}
        """For an emitter, its receipts' status if not `applied`; None for no receipt."""
        self.faults = None
        """Set it to a list to collect faults."""

    def start(self, id="run", **options):
        return Run(self, id, **options)

    def join(self, emitter, namespace="default"):
        """A process connects."""
        self.apply(Batch(namespace=namespace, emitter=emitter, events=[e.Heartbeat(mono=self.now, joining=True)]))

    def apply(self, entry):
        output = self.engines.apply(entry, self.now)
        self.records += output.records
        if self.faults is not None:
            self.faults += output.errors
        elif output.errors:
            raise output.errors[0][1]
        deliveries = self.engines.deliveries()
        if self.forgetful:
            self.take_over()
        self._deliver(deliveries)

    def take_over(self):
        engine, fleet = Engine("0", self.detectors), FleetEngine(subjects.PARTITIONS[:1], self.detectors)
        engine.restore(self.engines.engine.snapshot())
        fleet.restore(self.engines.fleet.snapshot())
        engine.deliveries()
        self.engines.engine, self.engines.fleet = engine, fleet

    def resend(self):
        deliveries = self.engines.deliveries(resend=True)
        self._deliver(deliveries)
        return [sent.delivery.command for sent in deliveries if sent.delivery.command]

    def wait(self, seconds):
        """Let time pass with ticks, and heartbeats from the runs that are alive."""
        until = self.now + seconds
        while self.now < until:
            self.now = min(self.now + 4, until)
            for run in self.runs:
                if run.alive:
                    run.beat()
            self.apply(Tick())

    def order(self, action, **fields):
        """Give an operator's order, and return its id."""
        control = Control(**fields)
        check_control(action, control)
        id = control_id(self.engines.sequence + 1)
        self.apply(Order(action=action, control=control))
        return id

    @property
    def findings(self):
        return [record.finding for record in self.of(FindingRecord)]

    @property
    def withheld(self):
        return [(record.command.action, record.withheld) for record in self.of(CommandRecord) if record.withheld]

    @property
    def outcomes(self):
        return [(record.action, record.status) for record in self.of(ReceiptRecord)]

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    def commands(self, emitter=None):
        return [s.delivery.command for s in self.sent if s.delivery.command and emitter in (None, s.address.emitter)]

    def actions(self, emitter=None):
        return [command.action for command in self.commands(emitter)]

    @property
    def stopped(self):
        return any(action in STOPS for action in self.actions())

    def _deliver(self, deliveries):
        self.sent += deliveries
        for sent in deliveries:
            address, item = sent.address, sent.delivery.command or sent.delivery.finding
            if item and (status := self.answers.get(address.emitter, "applied")):
                receipt = e.Receipt(id=item.id, status=status, execution_id=address.execution_id)
                self.apply(Batch(namespace=address.namespace, emitter=address.emitter, events=[receipt]))


class Run:
    """One execution. It obeys nothing."""

    def __init__(self, world, id, *, agent="agent", parent=None, emitter="p1", namespace="default", **start):
        self.world, self.id, self.agent, self.emitter, self.namespace = world, id, agent, emitter, namespace
        self.parent_id = start.pop("parent_id", parent and parent.id)
        self.root_id = start.pop("root_id", parent.root_id if parent else id)
        self.depth = parent.depth + 1 if parent else 0
        self.alive = True
        self.steps = self.calls = 0
        self.open = {}
        self.step_began = None
        self.waiting = False
        self.loop_lag = 0.0
        world.runs.append(self)
        self.emit(e.ExecutionStarted, depth=self.depth, **start)

    def emit(self, kind, /, **fields):
        world = self.world
        self.lose(1)
        event = kind(
            execution_id=self.id,
            root_execution_id=self.root_id,
            parent_execution_id=self.parent_id,
            agent=self.agent,
            seq=world.seqs[self.emitter, self.namespace, self.root_id],
            step=self.steps,
            mono=world.now,
            **fields,
        )
        self.last = Batch(namespace=self.namespace, emitter=self.emitter, events=[seal(event, world.capture)])
        world.apply(self.last)

    def lose(self, count):
        key = (self.emitter, self.namespace, self.root_id)
        self.world.seqs[key] = self.world.seqs.get(key, 0) + count

    def begin_step(self):
        self.steps += 1
        self.step_began = self.world.now
        self.emit(e.StepStarted, model="model")

    def step(self, response=None, took=1.0, **usage):
        self.begin_step()
        self.world.now += took
        self.step_began = None
        self.emit(e.StepCompleted, model="model", response=response, duration=took, **usage)

    def begin_call(self, tool, args=None, deadline=None, **fields):
        self.calls += 1
        id = f"call-{self.calls}"
        fields |= {"tool_name": tool, "tool_call_id": id, "args": args or {}}
        self.open[id] = (self.world.now, fields)
        self.emit(e.ToolStarted, deadline=deadline, **fields)
        return id

    def end_call(self, id, result="ok", error=None, **failure):
        began, fields = self.open.pop(id)
        if error is None and not failure:
            self.emit(e.ToolCompleted, result=result, duration=self.world.now - began, **fields)
        else:
            self.emit(e.ToolFailed, error=error, duration=self.world.now - began, **fields, **failure)

    def call(self, tool, args=None, result="ok", *, took=0.1, kind=None, dependency=None, **failure):
        """A whole call. `error=`, `status_code=`, `refused=` and so on make it a failure."""
        id = self.begin_call(tool, args, kind=kind, dependency=dependency)
        self.world.now += took
        self.end_call(id, result, **failure)

    def turn(self, *args, **options):
        """A step that asks for one call."""
        self.step()
        self.call(*args, **options)

    def beat(self):
        now = self.world.now
        beat = e.OpenExecution(
            execution_id=self.id,
            root_execution_id=self.root_id,
            calls={id: now - began for id, (began, _) in self.open.items()},
            step_silence=None if self.step_began is None else now - self.step_began,
            waiting=self.waiting,
            loop_lag=self.loop_lag,
        )
        heartbeat = e.Heartbeat(mono=now, executions=[beat])
        self.world.apply(Batch(namespace=self.namespace, emitter=self.emitter, events=[heartbeat]))

    def end(self, status="completed", **fields):
        self.alive = False
        self.emit(e.ExecutionEnded, status=status, **fields)
