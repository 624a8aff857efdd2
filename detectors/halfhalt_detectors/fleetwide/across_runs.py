"""Finds loops across runs: a task that is restarted and fails in the same way, or run after run making the same write.

A partition reports each run of a series when it ends. When the fleet engine finds a loop it tells every partition,
because the next run may begin in any of them and be over quickly.
"""

from msgspec import Struct
from msgspec.structs import replace

from halfhalt_detectors.detector import Answered, Context, Escalate, Recovered, Verdict
from halfhalt_detectors.fleetwide.deeds import digest, failure_of, finding_of, write_of
from halfhalt_detectors.fleetwide.series import ANSWER_BUYS, MAX_OUTCOMES, MAX_WRITES, Series
from halfhalt_detectors.fleetwide.settings import AcrossRunsSettings
from halfhalt_detectors.fleetwide.shelf import Held, Shelf
from halfhalt_detectors.fleetwide.sides import Fleet, FleetDetector, FleetSide, Partition, PartitionSide
from halfhalt_detectors.limits import MAX_SERIES
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.respond.holdout import CONTROL
from halfhalt_detectors.runs.state import Execution, OpenCall, Tree
from halfhalt_protocol import subjects
from halfhalt_protocol.events import (
    Event,
    ExecutionEnded,
    ExecutionStarted,
    Fingerprint,
    StepCompleted,
    ToolCompleted,
    ToolFailed,
    UserMessage,
)
from halfhalt_protocol.log import Batch, Deed, Repeating, RunEnded

_NAME = AcrossRunsSettings.name
_KEPT_FOR = 6 * 3600.0  # for the next run to end in
_ANNOUNCE_EVERY = 1.0  # a crash loop may have many runs in a second, and a count that is behind is still true


class _Window(Struct, omit_defaults=True):
    """What a run of a series has done."""

    task: int = 0
    task_form: int = 0
    outcomes: list[int] = []
    unseen: bool = False
    writes: list[Deed] = []
    known: list[int] | None = None
    """While the second rung is in force, the outcomes that are nothing new."""
    told: str | None = None
    """The id of the execution that was told of the loop."""
    nudged: bool = False
    answered: bool = False


class _InPartition(PartitionSide[Held[Repeating]]):
    key = _NAME
    shape = Held[Repeating]
    hears = (Repeating,)
    window = _Window

    def __init__(self, partition: Partition, state: Held[Repeating]) -> None:
        super().__init__(partition, state)
        self._loops = Shelf(self.journal, state, MAX_SERIES, "series_evicted")

    def wants(self) -> tuple[type[Event], ...]:
        return ExecutionStarted, StepCompleted, ToolCompleted, ToolFailed, UserMessage, ExecutionEnded

    def observe(self, batch: Batch, event: Event, context: Context) -> None:
        tree, execution = context.tree, context.execution
        if type(event) is ExecutionStarted and execution.id == tree.root_id and self._is_watched(tree, execution):
            _note_task(self.window_of(tree, _Window), event.input)
        window: _Window | None = tree.windows.get(self.key)
        if window is None:
            return
        if type(event) is ExecutionStarted:
            self._tell(window, context)
        elif type(event) is UserMessage:
            _note_task(window, event.input or event.output)
        elif type(event) is ExecutionEnded:
            self._end(window, event, context)
        elif type(event) is StepCompleted:
            self._take_answer(window, event, context)
        elif (type(event) is ToolCompleted or type(event) is ToolFailed) and context.call:
            self._note_call(window, event, context.call, context)

    def hear(self, entry: Repeating) -> None:
        if entry.deed:
            self._loops.put(entry.namespace, entry.series, entry)
        else:
            self._loops.drop(entry.namespace, entry.series)

    def tick(self) -> None:
        self._loops.expire(lambda news: self.journal.now > news.until)

    def _is_watched(self, tree: Tree, root: Execution) -> bool:
        in_series = bool(root.session_id or root.correlation_id) and not root.observed
        return in_series and _settings(self.partition.policy, tree.namespace, tree.agent).enabled

    def _tell(self, window: _Window, context: Context) -> None:
        tree, execution = context.tree, context.execution
        root = tree.executions.get(tree.root_id)
        for series in _series_of(root) if root and self.state and not window.told else ():
            news = self._loops.get(tree.namespace, series)
            deed = news.deed if news and context.now <= news.until else None
            if (
                not (news and deed)
                or deed.agent != execution.agent
                or (deed.call and news.task_form != window.task_form)
            ):
                continue
            settings = _settings(self.partition.policy, tree.namespace, tree.agent)
            finding, rung = finding_of(news, deed, self._may_answer(tree)), settings.ladder[0]
            finding.threshold = settings.runs
            if news.severity > 1 and news.task == window.task and _may_hold(news, deed, settings, context.now):
                finding.severity, rung, window.known = 2, settings.ladder[-1], news.outcomes
            window.told = execution.id
            self.partition.follow(_NAME, [Escalate(finding, (rung,), at_once=True)], context)
            return

    def _may_answer(self, tree: Tree) -> bool:
        loop = self.partition.policy.resolve(tree.namespace, tree.agent).settings.get("loop")
        return bool(getattr(loop, "answers", True))

    def _take_answer(self, window: _Window, event: StepCompleted, context: Context) -> None:
        reason = event.output.intended if event.output else None
        if reason is not None and window.told == context.execution.id and self._may_answer(context.tree):
            window.answered = True
            self._lift(window, Answered(reason, ANSWER_BUYS), context)

    def _note_call(self, window: _Window, event: ToolCompleted | ToolFailed, call: OpenCall, context: Context) -> None:
        refused, result = getattr(event, "refused", None), event.output or Fingerprint()
        worked = type(event) is ToolCompleted and not result.fault
        write = write_of(call, context.execution.agent, bool(window.task)) if worked or refused == "blocked" else None
        if write:  # Leave the write's result out, because the id of yet another mail must not count as something new.
            outcome = write.hash
            if len(window.writes) < MAX_WRITES and all(one.hash != write.hash for one in window.writes):
                window.writes.append(replace(write, refused=not worked))
        elif refused or window.unseen:
            return
        else:
            outcome = digest(call.tool_name, call.args.masked, result.masked)
            window.unseen = call.args.partial or result.partial
        if outcome not in window.outcomes and not window.unseen:
            window.outcomes.append(outcome)
            window.unseen = len(window.outcomes) > MAX_OUTCOMES
        if window.known is not None and (window.unseen or outcome not in window.known):
            self._lift(window, Recovered(), context)

    def _lift(self, window: _Window, verdict: Verdict, context: Context) -> None:
        window.known = None
        if told := context.tree.executions.get(window.told or ""):
            self.partition.follow(_NAME, [verdict], Context(context.tree, told, context.now))

    def _end(self, window: _Window, event: ExecutionEnded, context: Context) -> None:
        tree, execution = context.tree, context.execution
        window.unseen |= execution.missed
        if execution.id == window.told:
            watching = _settings(self.partition.policy, tree.namespace, tree.agent).mode == "observe"
            window.nudged = execution.last_action in ("nudge", "block") or watching or tree.group == CONTROL
        if execution.id != tree.root_id:
            return
        del tree.windows[self.key]
        stopped_by = _stopped_by(execution, event)
        failure = failure_of(execution, event, stopped_by)
        outage = (
            failure
            and not failure.stoppable
            and any(self.partition.is_outage(tree.namespace, one) for one in execution.uses)
        )
        if stopped_by == _NAME or outage:  # neither says anything of the task
            return
        run = RunEnded(
            namespace=tree.namespace, agent=tree.agent, series=_series_of(execution), started_at=tree.started_at
        )
        run.deeds = window.writes + ([failure] if failure else [])
        if run.deeds or window.told:
            run.task, run.task_form, run.unseen = window.task, window.task_form, window.unseen
            run.outcomes, run.nudged, run.answered = (
                [] if window.unseen else window.outcomes,
                window.nudged,
                window.answered,
            )
        self.journal.forward(subjects.FLEET, run)


def _series_of(root: Execution) -> list[str]:
    ids = ("session", root.session_id), ("correlation", root.correlation_id)
    return [f"{kind}:{subjects.hash_id(repr((root.agent, id)))}" for kind, id in ids if id]


def _note_task(window: _Window, words: Fingerprint | None) -> None:
    if words and words.size:
        window.task = digest(window.task, words.masked)
        window.task_form = digest(window.task_form, words.form or words.masked)


def _stopped_by(root: Execution, event: ExecutionEnded) -> str | None:
    """The detector that ended the run, if one did."""
    finding = root.last_finding
    if finding and event.cancelled_by and event.cancelled_by.startswith(finding.id):
        return finding.detector
    return None if event.wrapped_up == "operator" else event.wrapped_up


def _may_hold(news: Repeating, deed: Deed, settings: AcrossRunsSettings, now: float) -> bool:
    if settings.ladder[-1] == "block":
        return deed.call is not None
    # Only a run that is allowed to go on can show that the cause has been fixed.
    return now - news.at < settings.block_for


class _InFleet(FleetSide[Held[Series]]):
    key = _NAME
    shape = Held[Series]
    hears = (RunEnded,)

    def __init__(self, fleet: Fleet, state: Held[Series]) -> None:
        super().__init__(fleet, state)
        self._series = Shelf(self.journal, state, MAX_SERIES, "series_evicted", self._is_under_way)

    def hear(self, partition: str, entry: RunEnded) -> None:
        for name in entry.series:
            series = self._series.get(entry.namespace, name)
            if series or entry.deeds:
                self._add(partition, name, series or Series(), entry)

    def _add(self, partition: str, name: str, series: Series, run: RunEnded) -> None:
        now, settings = self.journal.now, _settings(self.fleet.policy, run.namespace, run.agent)
        series.add(run, now, settings)
        self._series.expire(lambda one: now - one.at > settings.within + _KEPT_FOR, run.namespace)
        if series.habits:
            self._series.put(run.namespace, name, series)
        else:
            self._series.drop(run.namespace, name)
        habit, severity = series.trouble(settings)
        news = Repeating(namespace=run.namespace, series=name)
        if habit:
            news.deed, news.runs, news.severity = habit.deed, habit.runs, severity
            news.at, news.until = habit.at, habit.at + settings.within
            news.task, news.task_form, news.outcomes = series.task, series.task_form, series.outcomes * (severity > 1)
        if severity != series.announced or (habit and now - series.announced_at >= _ANNOUNCE_EVERY):
            series.announced, series.announced_at = severity, now
            self.fleet.broadcast(news)
        elif habit:
            self.journal.forward(partition, news)

    def _is_under_way(self, series: Series) -> bool:
        return any(habit.runs > 2 for habit in series.habits)


def _settings(policy: Policy, namespace: str, agent: str) -> AcrossRunsSettings:
    return policy.section(AcrossRunsSettings, _NAME, namespace, agent)


ACROSS_RUNS = FleetDetector(_InPartition, _InFleet)
