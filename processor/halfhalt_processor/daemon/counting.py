"""Turns what an engine does with each entry into rows for the ledger. It has no I/O."""

from collections.abc import Iterator

from msgspec import Struct

from halfhalt_detectors.journal import Output
from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_detectors.runs.table import RunTable
from halfhalt_processor.blind_spots import blind_spots_of
from halfhalt_processor.ledger import Counts, Row, Sample
from halfhalt_protocol.audit import AnswerRecord, FalseAlarmRecord, ReceiptRecord, Record

_SPARE = 1000
_HIDE_COST = frozenset(("no_steps", "no_tokens", "no_price"))


class _Counted(Struct, gc=False):
    """How much of an execution's activity has already been added to the ledger."""

    run: Execution
    tree: Tree
    over: bool
    """It has been counted in its group. One that was lost may yet come back."""
    totals: tuple[int, int, float, int, int, float, int]


class Counter:
    """Counts each run once. The ledger is saved before the engine's snapshot, so a restored run is already counted."""

    def __init__(self, runs: RunTable | None) -> None:
        self._runs = runs
        every = ((tree, run) for tree in (runs.trees.values() if runs else ()) for run in tree.executions.values())
        self._counted = {
            id(run): _Counted(run, tree, run.status == "lost", _totals(run)) for tree, run in every if not run.ended
        }
        self._sweep_at = len(self._counted) + _SPARE

    def rows(self, output: Output) -> Iterator[Row]:
        for tree, run in output.touched.values():
            if row := self._news(tree, run):
                yield row
        for record in output.records:
            if row := _row_of(record):
                yield row
        if len(self._counted) > self._sweep_at:  # the engine does not tell us when it forgets a lost run
            self._counted = {key: one for key, one in self._counted.items() if self._is_known(one)}
            self._sweep_at = 2 * len(self._counted) + _SPARE

    def _is_known(self, one: _Counted) -> bool:
        found = self._runs and self._runs.find(one.tree.namespace, one.tree.root_id, one.run.id)
        return bool(found and found[1] is one.run)

    def _news(self, tree: Tree, run: Execution) -> Row | None:
        before, now, going = self._counted.get(id(run)), _totals(run), run.status == "running"
        if going and before and before.totals == now:
            return None
        was, over = (before.totals, before.over) if before else ((0, 0, 0.0, 0, 0, 0.0, 0), False)
        counts = Counts(
            runs=int(before is None and run.unbroken),
            steps=now[0] - was[0],
            tokens=now[1] - was[1],
            cost=now[2] - was[2],
            uncosted_steps=now[3] - was[3],
            fruitless_steps=now[4] - was[4],
            fruitless_cost=now[5] - was[5],
            recoveries=now[6] - was[6],
        )
        row = Row(namespace=tree.namespace, agent=run.agent, counts=counts)
        if run.ended:
            self._counted.pop(id(run), None)
            counts.stops, counts.withheld_stops = int(_was_stopped(run)), int(run.stop == "withheld")
        else:
            self._counted[id(run)] = _Counted(run, tree, over or not going, now)
        if not (going or over) and tree.group and _is_comparable(tree, run):
            row.groups[tree.group] = _sample(tree, run)
        return row


def _totals(run: Execution) -> tuple[int, int, float, int, int, float, int]:
    uncosted = run.unpriced_steps + run.uncounted_steps
    return run.turns, run.tokens, run.cost, uncosted, run.fruitless_steps, run.fruitless_cost, run.recoveries


def _was_stopped(run: Execution) -> bool:
    """Whether a stop really ended the run. It may have come too late, or named a last step that was never reached."""
    return run.stop == "sent" and (run.status != "completed" or run.wrapped_up is not None)


def _is_comparable(tree: Tree, run: Execution) -> bool:
    """A root that was seen from its start, and that commands could reach."""
    first = tree.opened_in and run.started_at <= tree.started_at  # and not one that resumes it
    return run.id == tree.root_id and bool(first) and not run.observed


def _sample(tree: Tree, root: Execution) -> Sample:
    own = tree.executions.get(root.id) is root  # or else the tree's totals are a new run's
    runs = list(tree.executions.values()) if own else [root]
    steps, cost = (float(tree.steps), tree.cost) if own else (float(root.turns), root.cost)
    return Sample(
        runs=1,
        completed=int(root.status == "completed" and not root.wrapped_up),
        stopped=int(any(run.stop == "withheld" or _was_stopped(run) for run in runs)),
        uncosted=int(any(_HIDE_COST & blind_spots_of(run).keys() for run in runs)),
        steps=steps,
        steps_2=steps**2,
        steps_3=steps**3,
        cost=cost,
        cost_2=cost**2,
        cost_3=cost**3,
    )


def _row_of(record: Record) -> Row | None:
    match record:
        # An operator's nudge has another kind of id.
        case ReceiptRecord(action="nudge", status="applied" | "unread") if record.command_id.endswith("-nudge"):
            agent, counts = record.agent, Counts(nudges=1, unread_nudges=int(record.status == "unread"))
        case AnswerRecord():
            agent, counts = record.agent, Counts(answers=1)
        case FalseAlarmRecord():
            agent, counts = record.control.agent or "", Counts(false_alarms=1)
        case _:
            return None
    return Row(namespace=record.namespace, agent=agent, counts=counts)
