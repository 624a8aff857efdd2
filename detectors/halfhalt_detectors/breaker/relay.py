"""A partition's side of the breakers.

It feeds events to the tallies, and turns the fleet's decisions into throttles.
"""

from collections.abc import Callable, Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from halfhalt_detectors.breaker.lateness import Clocks
from halfhalt_detectors.breaker.settings import NAME, BreakerSettings
from halfhalt_detectors.breaker.tallies import Counted, Tallies
from halfhalt_detectors.fleetwide.sides import Excuse
from halfhalt_detectors.journal import Journal
from halfhalt_detectors.respond.dispatch import Dispatcher
from halfhalt_detectors.respond.outbox import Address
from halfhalt_detectors.runs.state import Execution, OpenCall, Tree
from halfhalt_detectors.runs.table import RunTable
from halfhalt_protocol.commands import Command, Target
from halfhalt_protocol.content.faults import PASSING
from halfhalt_protocol.events import (
    ExecutionEvent,
    Retry,
    StepCompleted,
    StepEvent,
    StepFailed,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
)
from halfhalt_protocol.log import NEXT_TO_JOIN, Batch, BreakerChanged, Probe

_EXCUSED_FOR = 30.0  # after a hold, for the calls that were under way and a dependency that is still coming up
_ALIVE_WITHIN = 15.0
_CALLS_AGAIN_WITHIN = 5.0
_MAX_WAITING = 4
_OUR_REFUSALS = ("Throttled", "ToolBlocked", "ToolInterrupted", "halfhalt.Refusal")


class Watch(Struct, kw_only=True, omit_defaults=True):
    """A dependency whose breaker is not closed, or that is failing for many callers, now or until recently."""

    held_until: float = 0.0
    """Until this time, every outcome is reported to the fleet engine at once."""
    excused_until: float = 0.0
    shared_until: float = 0.0
    command_id: str | None = None
    probes: dict[Address, str] = {}
    """The processes that this partition has sent another throttle in its place, and that one's id."""
    turned_away: tuple[Address, float] | None = None
    """The latest caller that would not wait, and when."""
    spare_probe: Command | None = None
    """A probe that is saved for the next process that joins."""

    def lately_turned_away(self, now: float) -> Address | None:
        return self.turned_away[0] if self.turned_away and now - self.turned_away[1] < _CALLS_AGAIN_WITHIN else None


class RelayState(Struct, omit_defaults=True):
    counted: Counted = {}
    watches: dict[tuple[str, str], Watch] = {}
    """By namespace and dependency."""
    clocks: Clocks = field(default_factory=Clocks)


class Relay:
    def __init__(
        self,
        journal: Journal,
        runs: RunTable,
        dispatcher: Dispatcher,
        settings: Callable[[str, str], BreakerSettings],
        state: RelayState,
    ) -> None:
        self._journal = journal
        self._runs = runs
        self._dispatcher = dispatcher
        self.state = state
        self.tallies = Tallies(journal, settings, state.counted)

    @property
    def needs_ticks(self) -> bool:
        return bool(self.state.counted or self.state.watches)

    def observe(
        self, batch: Batch, execution: Execution, event: ExecutionEvent, call: OpenCall | None
    ) -> Excuse | None:
        """Count the event in."""
        if type(event) is ToolStarted:
            return None
        if type(event) is ToolCompleted or type(event) is ToolFailed:
            dependency = event.dependency or (call.dependency if call else event.tool_name)
        elif isinstance(event, StepEvent):
            dependency = event.dependency or event.model or "model"
            if type(event) is StepStarted:
                execution.step_relies_on, execution.retrying = dependency, None
                return None
            execution.step_relies_on = None
        elif type(event) is Retry:
            enclosing = call.dependency if call else execution.step_relies_on
            dependency = execution.retrying = event.dependency or enclosing or "model"
            # A retry between calls repeats a failure that is already counted. Also, if only retries name a dependency,
            # its successes are never seen.
            if dependency != enclosing or event.error_type in _OUR_REFUSALS:
                return None
        else:
            return None
        if type(event) is not Retry:
            execution.retrying = None

        namespace, now = batch.namespace, self._journal.now
        watch = self.state.watches.get((namespace, dependency)) if self.state.watches else None
        if refused := getattr(event, "refused", None):
            if watch and refused == "throttled":
                watch.turned_away = Address(namespace, batch.emitter, batch.json), now
            return None
        # A model's reply that reads like an error still shows that the model is up.
        fault = event.output.fault if event.output and type(event) is not StepCompleted else None
        if not self.state.clocks.is_late(batch, event, now):
            held, root_id = watch is not None and now < watch.held_until, event.root_execution_id
            if fault in PASSING:
                self.tallies.fail(namespace, dependency, root_id, _error(event), _retry_after(event), held)
            elif type(event) is not Retry:
                success = type(event) in (ToolCompleted, StepCompleted)
                self.tallies.answer(namespace, dependency, root_id, success, held)
        if fault not in PASSING or watch is None:
            return None
        return "held" if now < watch.excused_until else "shared" if now < watch.shared_until else None

    def is_outage(self, namespace: str, dependency: str | None) -> bool:
        watch = self.state.watches.get((namespace, dependency or ""))
        return watch is not None and self._journal.now < max(watch.excused_until, watch.shared_until)

    def change(self, change: BreakerChanged) -> bool:
        """Returns whether the failures have just turned out to be an outage."""
        namespace, command, now = change.namespace, change.command, self._journal.now
        watch = self.state.watches.setdefault((namespace, change.dependency), Watch())
        if change.shared_for:
            watch.shared_until = now + change.shared_for
            return True
        began = command is not None and now >= watch.held_until and change.held_for > 0
        watch.held_until = now + change.held_for
        if not change.held_for:
            self.tallies.forgive(namespace, change.dependency)
        active = self._dispatcher.active.get(watch.command_id or "")
        if command:  # Send the new throttle before the old ones are lifted, so that no gate opens in between.
            watch.excused_until = now + (command.duration or 0.0) + command.jitter + _EXCUSED_FOR
            self._dispatcher.issue(namespace, command, now)
            # A process's runs may be in other partitions by now, whose throttle could come after our release.
            if active and (successor := self._dispatcher.active.get(command.id)):
                self._dispatcher.offer(successor, active.sent)
        else:
            watch.excused_until = min(watch.excused_until, now + _EXCUSED_FOR)
        if active:
            self._dispatcher.lift(active, change.cause)
        for address, command_id in watch.probes.items():
            self._release(address, change.dependency, command_id, change.cause)
        watch.command_id, watch.probes, watch.spare_probe = command.id if command else None, {}, None
        return began

    def probe(self, probe: Probe) -> None:
        key = probe.namespace, probe.command.target.dependency or ""
        watch = self.state.watches.get(key)
        if watch and probe.emitter == NEXT_TO_JOIN:
            watch.spare_probe = probe.command if watch.command_id == probe.replaces else None
        elif watch and (address := self._waiting().get(key, {}).get(probe.emitter)):
            self._let_probe(watch, address, probe.command, probe.replaces)

    def join(self, address: Address) -> None:
        for (namespace, _), watch in self.state.watches.items():
            probe, held = watch.spare_probe, self._journal.now < watch.held_until
            if probe and held and namespace == address.namespace and address not in watch.probes:
                watch.spare_probe = None
                self._let_probe(watch, address, probe, watch.command_id or "")

    def _let_probe(self, watch: Watch, address: Address, probe: Command, replaces: str) -> None:
        watch.probes[address] = probe.id
        self._dispatcher.send(address, probe, watch.held_until)
        self._release(address, probe.target.dependency or "", replaces, "replaced")

    def _release(self, address: Address, dependency: str, command_id: str, cause: str) -> None:
        release = Command(
            id=f"{command_id}-release",
            action="release",
            target=Target(dependency=dependency),
            reason=cause,
            issuer=f"detector:{NAME}",
            releases=command_id,
        )
        self._dispatcher.withdraw(address, command_id)
        self._dispatcher.send(address, release)

    def failing(self, namespace: str, dependency: str) -> Iterator[tuple[Tree, Execution]]:
        """The executions of the trees for which the dependency is failing."""
        outcomes = self.state.counted.get(namespace, {}).get(dependency)
        for root_id in outcomes.streaks if outcomes else ():
            if tree := self._runs.trees.get((namespace, root_id)):
                yield from ((tree, execution) for execution in tree.executions.values())

    def sweep(self) -> None:
        now, state = self._journal.now, self.state
        state.watches = {
            key: w for key, w in state.watches.items() if now < max(w.held_until, w.excused_until, w.shared_until)
        }
        for key, waiting in self._waiting().items():
            turned_away = state.watches[key].lately_turned_away(now) is not None
            self.tallies.set_waiting(*key, list(waiting)[:_MAX_WAITING], turned_away)
        self.tallies.sweep()
        state.clocks.sweep(now)

    def _waiting(self) -> dict[tuple[str, str], dict[str, Address]]:
        """For each dependency that is held, the processes that could probe it, by emitter."""
        now = self._journal.now
        held = {key: watch for key, watch in self.state.watches.items() if watch.command_id and now < watch.held_until}
        waiting: dict[tuple[str, str], dict[str, Address]] = {key: {} for key in held}
        for tree in self._runs.trees.values() if held else ():
            for one in tree.executions.values():
                if one.waiting == "throttle" and one.status == "running" and now - one.seen_at < _ALIVE_WITHIN:
                    for dependency in (one.step_relies_on, one.retrying, *(c.dependency for c in one.calls.values())):
                        if dependency and (tree.namespace, dependency) in held:
                            address = Address(tree.namespace, one.emitter, one.json)
                            waiting[tree.namespace, dependency][one.emitter] = address
        for key, watch in held.items():
            if caller := watch.lately_turned_away(now):
                waiting[key][caller.emitter] = caller
        return waiting


def excused(failure: ExecutionEvent) -> ExecutionEvent:
    """Rewrite a failure so that detectors do not hold it against the run.

    An agent that meets an outage is no more to blame than one that the breaker refuses. And it is the breaker, not the
    agent, that chooses when to try again.
    """
    if isinstance(failure, ToolFailed | StepFailed):
        return replace(failure, refused="throttled")
    if isinstance(failure, ToolCompleted):  # the tool returned its error as text
        shared = set(failure.__struct_fields__) & set(ToolFailed.__struct_fields__)
        return ToolFailed(refused="throttled", **{name: getattr(failure, name) for name in shared})
    return failure


def _error(event: ExecutionEvent) -> str:
    status = getattr(event, "status_code", None)
    return f"status {status}" if status else (getattr(event, "error_type", None) or "an error")[:80]


def _retry_after(event: ExecutionEvent) -> float:
    seconds = getattr(event, "retry_after", None) or 0.0
    return seconds if seconds > 0 else 0.0  # also for NaN
