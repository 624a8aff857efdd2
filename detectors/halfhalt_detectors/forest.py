"""The trees of one partition, kept up to date from events."""

from collections.abc import Iterator

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.state import Cursor, Execution, OpenCall, Tree
from halfhalt_protocol.commands import Target
from halfhalt_protocol.events import (
    ExecutionEnded,
    ExecutionEvent,
    ExecutionStarted,
    Retry,
    StepCompleted,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
    Waiting,
)
from halfhalt_protocol.fingerprint import Fingerprint
from halfhalt_protocol.log import Batch

MAX_OPEN_CALLS = 256
_KEEP_ENDED = 30.0  # for events that come late, and children that come after their parent's end
_KEEP_LOST = 3600.0


class Forest:
    def __init__(self, journal: Journal, trees: list[Tree]) -> None:
        self._journal = journal
        self.trees = {(tree.namespace, tree.root_id): tree for tree in trees}

    def find(self, namespace: str, root_id: str | None, execution_id: str | None) -> tuple[Tree, Execution] | None:
        tree = self.trees.get((namespace, root_id or ""))
        execution = tree.executions.get(execution_id or "") if tree else None
        return (tree, execution) if tree and execution else None

    def matching(self, namespace: str, target: Target) -> Iterator[tuple[Tree, Execution]]:
        """The executions that `target` names, ended ones too."""
        for tree in self.trees.values():
            if tree.namespace == namespace:
                for execution in tree.executions.values():
                    if matches(target, execution):
                        yield tree, execution

    def tree_of(self, namespace: str, root_id: str) -> Tree:
        tree = self.trees.get((namespace, root_id))
        if tree is None:
            tree = Tree(namespace=namespace, root_id=root_id, started_at=self._journal.now)
            self.trees[namespace, root_id] = tree
        return tree

    def missed(self, tree: Tree, emitter: str, event: ExecutionEvent) -> int:
        """How many events were lost just before this one; negative if it has been read already."""
        if not event.seq:
            return 0
        cursor = tree.cursors.get(emitter)
        if cursor is None:
            tree.cursors[emitter] = Cursor(event.seq, event.mono)
            return event.seq - 1
        missed = event.seq - cursor.seq - 1
        if missed < 0:
            # An emitter forgets a root when its last execution there ends, and counts from 1 if another begins.
            if event.mono is None or cursor.mono is None or event.mono <= cursor.mono:
                return -1
            missed = event.seq - 1
        cursor.seq, cursor.mono = event.seq, event.mono
        return missed

    def begin(self, tree: Tree, batch: Batch, event: ExecutionEvent) -> Execution:
        """Add an execution. Any event will do, since its start may have been lost."""
        if earlier := tree.executions.get(event.execution_id):
            self.set_status(tree, earlier, "error")
        execution = tree.executions[event.execution_id] = Execution(
            id=event.execution_id,
            emitter=batch.emitter,
            json=batch.json,
            agent=event.agent,
            parent_id=event.parent_execution_id,
            correlation_id=event.correlation_id,
            session_id=event.session_id,
            labels=event.labels,
            status="lost",
            started_at=self._journal.now,
        )
        if execution.id == tree.root_id or not tree.agent:
            tree.agent = execution.agent
        if isinstance(event, ExecutionStarted):
            execution.depth, execution.prompt, execution.trace_id = event.depth, event.input, event.trace_id
        self.set_status(tree, execution, "running")
        return execution

    def set_status(self, tree: Tree, execution: Execution, status: str) -> None:
        change = (status == "running") - (execution.status == "running")
        execution.status = status
        if change and (parent_id := execution.parent_id):
            if count := tree.running_children.pop(parent_id, 0) + change:
                tree.running_children[parent_id] = count
            if change < 0 and (parent := tree.executions.get(parent_id)):
                parent.child_ended_at = self._journal.now

    def update(self, tree: Tree, execution: Execution, event: ExecutionEvent, kind: str | None) -> OpenCall | None:
        """Count the event in. Returns the call that it belongs to."""
        execution.seen_at, execution.mono = self._journal.now, event.mono
        if isinstance(event, ToolStarted):
            return self._open_call(tree, execution, event, kind)
        if isinstance(event, ToolCompleted | ToolFailed):
            return execution.calls.pop(event.tool_call_id, None)
        if isinstance(event, StepStarted):
            execution.step = event.step
            _next_turn(tree, execution)
        elif isinstance(event, StepCompleted):
            execution.answered_turn = execution.turns
            tokens = event.input_tokens + event.output_tokens
            execution.tokens += tokens
            execution.cost += event.cost
            tree.tokens += tokens
            tree.cost += event.cost
        elif isinstance(event, Retry):
            return execution.calls.get(event.tool_call_id or "")
        elif isinstance(event, Waiting):
            execution.waiting = event.on
        elif isinstance(event, ExecutionEnded):
            self.set_status(tree, execution, event.status if event.status in ("completed", "cancelled") else "error")
        return None

    def _open_call(self, tree: Tree, execution: Execution, event: ToolStarted, kind: str | None) -> OpenCall:
        if event.step > execution.step or not (event.step or execution.calls):
            execution.step = event.step
            _next_turn(tree, execution)
        execution.answered_turn = execution.turns
        execution.call_count += 1
        if len(execution.calls) >= MAX_OPEN_CALLS:
            del execution.calls[next(iter(execution.calls))]
            self._journal.counts["calls_evicted"] += 1
        call = execution.calls[event.tool_call_id] = OpenCall(
            tool_name=event.tool_name,
            tool_call_id=event.tool_call_id,
            args=event.input or Fingerprint(partial=True),
            dependency=event.dependency or event.tool_name,
            turn=execution.turns,
            kind=kind or event.kind,
            started=event.mono,
            deadline=event.deadline,
        )
        return call

    def sweep(self, lost_before: float) -> list[tuple[Tree, Execution]]:
        """Forget what is long over. Returns the executions that are newly lost."""
        now = self._journal.now
        lost = []
        for key, tree in list(self.trees.items()):
            over = []
            for execution in tree.executions.values():
                if execution.status == "running":
                    if execution.seen_at < lost_before:
                        self.set_status(tree, execution, "lost")
                        lost.append((tree, execution))
                elif now - execution.seen_at > (_KEEP_ENDED if execution.ended else _KEEP_LOST):
                    over.append(execution)
            if over:
                self._forget(tree, over)
            if not tree.executions:
                del self.trees[key]
        return lost

    def _forget(self, tree: Tree, over: list[Execution]) -> None:
        # An ancestor stays for as long as its descendants, so that a cancel can find them.
        needed = {execution.parent_id for execution in tree.executions.values() if not execution.ended}
        running = [execution for execution in tree.executions.values() if execution.status == "running"]
        needed.update(ancestor.id for execution in running for ancestor in tree.ancestors(execution))
        for execution in over:
            if execution.id not in needed or not running:
                del tree.executions[execution.id]
        emitters = {execution.emitter for execution in tree.executions.values()}
        tree.cursors = {emitter: cursor for emitter, cursor in tree.cursors.items() if emitter in emitters}


def matches(target: Target, execution: Execution) -> bool:
    return target.execution_id in (None, execution.id) and target.agent in (None, execution.agent)


def _next_turn(tree: Tree, execution: Execution) -> None:
    execution.turns += 1
    tree.steps += 1
