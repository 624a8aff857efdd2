"""The trees of one partition, kept up to date from events."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import MAX_OPEN_CALLS, Limits, Quota
from halfhalt_detectors.runs.index import Found, NamespaceIndex, first
from halfhalt_detectors.runs.state import Cursor, Execution, OpenCall, Tree
from halfhalt_protocol.commands import Target
from halfhalt_protocol.events import (
    ExecutionEnded,
    ExecutionEvent,
    ExecutionStarted,
    Fingerprint,
    Retry,
    StepCompleted,
    StepStarted,
    ToolCompleted,
    ToolFailed,
    ToolStarted,
    Waiting,
)
from halfhalt_protocol.limits import MAX_NUMBER, MAX_PREVIEW_CHARS
from halfhalt_protocol.log import Batch

_MAX_USES = 32
_KEEP_ENDED = 30.0  # for events that come late, and children that come after their parent's end
_KEEP_LOST = 3600.0
_SPARE_CURSORS = 16


class RunTable:
    def __init__(self, journal: Journal, limits: Limits, trees: list[Tree]) -> None:
        self._journal = journal
        self._limits = limits
        self.trees = {(tree.namespace, tree.root_id): tree for tree in trees}
        self.quota = Quota()
        by_namespace = defaultdict(list)
        for tree in trees:
            by_namespace[tree.namespace].append(tree)
            self.quota.add(tree.namespace, len(tree.executions))
        self._indexes = {namespace: NamespaceIndex(own) for namespace, own in by_namespace.items()}

    def find(self, namespace: str, root_id: str | None, execution_id: str | None) -> Found | None:
        tree = self.trees.get((namespace, root_id or ""))
        execution = tree.executions.get(execution_id or "") if tree else None
        return (tree, execution) if tree and execution else None

    def matching(self, namespace: str, target: Target) -> Iterator[Found]:
        """The executions that `target` names, ended ones too."""
        if (index := self._indexes.get(namespace)) is None:
            return
        if target.execution_id is not None:
            yield from (found for found in index.with_id(target.execution_id) if matches(target, found[1]))
            return
        for tree in index.trees.values():
            for execution in tree.executions.values():
                if matches(target, execution):
                    yield tree, execution

    def descendants(self, tree: Tree, top: Execution, skip: Callable[[Execution], bool]) -> list[Execution]:
        """Parents first. What is below a skipped one is not looked at, except from the root."""
        if top.id == tree.root_id:  # whose tree may have executions with a parent that is unknown
            return [one for one in tree.executions.values() if one is not top and not skip(one)]
        index, found = self._indexes[tree.namespace], [top]
        for parent in found:  # ids are the agents' own, and may form a ring
            found += [child for child in index.children(tree, parent) if child is not top and not skip(child)]
        return found[1:]

    def make_room(self, namespace: str) -> bool:
        """Make room for one more execution.

        A namespace never evicts its own running executions for that. They would keep evicting each other, and none
        would be watched.
        """
        while payer := self.quota.payer(namespace, self._limits.executions):
            index = self._indexes.get(payer)
            queue = index and (index.lost or index.ended or index.kept or (payer != namespace and index.running))
            if not index or not queue:
                self._journal.exceed("executions_refused", namespace)
                return False
            held = self.quota.held[payer]
            if queue is index.lost or queue is index.ended:
                self._retire(*first(queue))
            else:
                self._forget(*first(queue))
            if evicted := held - self.quota.held.get(payer, 0):
                self._journal.exceed("executions_evicted", payer, evicted)
        return True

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
            if len(tree.cursors) > 2 * len(tree.executions) + _SPARE_CURSORS:
                _drop_cursors(tree)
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
        """Add an execution. Any of its events can do that, because its start may have been lost."""
        index = self._indexes.get(tree.namespace) or self._indexes.setdefault(tree.namespace, NamespaceIndex())
        if earlier := tree.executions.get(event.execution_id):
            self._remove(tree, earlier)
            if not earlier.ended:
                earlier.status = "error"  # for a summary that is still to be written
                self._journal.touch(tree, earlier)
        execution = Execution(
            id=event.execution_id,
            emitter=batch.emitter,
            json=batch.json,
            agent=event.agent,
            parent_id=event.parent_execution_id,
            correlation_id=event.correlation_id,
            session_id=event.session_id,
            labels=event.labels,
            started_at=self._journal.now,
            seen_at=self._journal.now,
        )
        if execution.id == tree.root_id or not tree.agent:
            tree.agent = execution.agent
        if isinstance(event, ExecutionStarted):
            execution.depth, execution.prompt, execution.trace_id = event.depth, _brief(event.input), event.trace_id
            execution.unbroken = True
            # A new run does not inherit what an earlier run with its id has spent.
            if execution.id == tree.root_id and not event.resumed:
                tree.started_at, tree.opened_in = self._journal.now, self._journal.sequence
                tree.steps, tree.tokens, tree.cost = 0, 0, 0.0
                tree.recent, tree.usual, tree.windows = (), None, {}
        index.add(tree, execution)
        self.quota.add(tree.namespace, 1)
        self._count_child(tree, execution, 1)
        return execution

    def set_status(self, tree: Tree, execution: Execution, status: str) -> None:
        self._count_child(tree, execution, (status == "running") - (execution.status == "running"))
        self._indexes[tree.namespace].move(tree, execution, status)

    def touch(self, tree: Tree, execution: Execution) -> None:
        """A running execution has given a sign of life."""
        if execution.seen_at != self._journal.now:
            execution.seen_at = self._journal.now
            self._indexes[tree.namespace].touch(execution)

    def close_calls(self, tree: Tree, execution: Execution) -> None:
        self._indexes[tree.namespace].open_calls -= len(execution.calls)
        execution.calls.clear()

    def _count_child(self, tree: Tree, execution: Execution, change: int) -> None:
        if change and (parent_id := execution.parent_id):
            if count := tree.running_children.pop(parent_id, 0) + change:
                tree.running_children[parent_id] = count
            if change < 0 and (parent := tree.executions.get(parent_id)):
                parent.child_ended_at = self._journal.now

    def update(self, tree: Tree, execution: Execution, event: ExecutionEvent, kind: str | None) -> OpenCall | None:
        """Count the event in. Returns the call that it belongs to."""
        self.touch(tree, execution)
        self._journal.touch(tree, execution)
        execution.mono = event.mono
        if type(event) is ToolStarted:
            return self._open_call(tree, execution, event, kind)
        if type(event) is ToolCompleted or type(event) is ToolFailed:
            if call := execution.calls.pop(event.tool_call_id, None):
                self._indexes[tree.namespace].open_calls -= 1
            if type(event) is ToolCompleted and (result := event.output) and result.partial and not result.size:
                execution.missing_results += (kind or event.kind) != "write"
            return call
        if type(event) is StepStarted:
            execution.step = event.step
            _next_turn(tree, execution)
            _note_use(execution, event.model or "model", event.dependency)
        elif type(event) is StepCompleted:
            execution.answered_turn = execution.turns
            tokens = event.input_tokens + event.output_tokens
            execution.tokens = min(execution.tokens + tokens, MAX_NUMBER)  # a snapshot's integers have 64 bits
            execution.cost += event.cost
            tree.tokens = min(tree.tokens + tokens, MAX_NUMBER)
            tree.cost += event.cost
            tree.recent = *tree.recent[-1:], (min(tokens, MAX_NUMBER), event.cost)
            execution.uncounted_steps += not (tokens or event.cost or event.cached_tokens)
            _pass_nudge(execution)
        elif type(event) is Retry:
            return execution.calls.get(event.tool_call_id or "")
        elif type(event) is Waiting:
            execution.waiting = event.on
        elif type(event) is ExecutionEnded:
            execution.wrapped_up = event.wrapped_up
            self.set_status(tree, execution, event.status if event.status in ("completed", "cancelled") else "error")
        return None

    def _open_call(self, tree: Tree, execution: Execution, event: ToolStarted, kind: str | None) -> OpenCall:
        if event.step > execution.step or not (event.step or execution.calls):
            execution.step = event.step
            _next_turn(tree, execution)
            _pass_nudge(execution)
        execution.answered_turn = execution.turns
        execution.call_count += 1
        _note_use(execution, event.tool_name, event.dependency)
        if event.tool_call_id not in execution.calls:
            index = self._indexes[tree.namespace]
            if len(execution.calls) >= (MAX_OPEN_CALLS if index.open_calls < self._limits.open_calls else 1):
                del execution.calls[next(iter(execution.calls))]
                self._journal.exceed("calls_evicted", tree.namespace)
            else:
                index.open_calls += 1
        call = execution.calls[event.tool_call_id] = OpenCall(
            tool_name=event.tool_name,
            tool_call_id=event.tool_call_id,
            args=_brief(event.input) or Fingerprint(partial=True),
            dependency=event.dependency or event.tool_name,
            turn=execution.turns,
            kind=kind or event.kind,
            started=event.mono,
            deadline=event.deadline,
        )
        return call

    def sweep(self, lost_before: float) -> list[Found]:
        """Forget what is long over. Returns the executions that are newly lost."""
        now = self._journal.now
        lost, thinned = [], {}
        for _, index in sorted(self._indexes.items()):
            for queue, keep in ((index.ended, _KEEP_ENDED), (index.lost, _KEEP_LOST)):
                while queue and now - (found := first(queue))[1].seen_at > keep:
                    thinned[id(found[0])] = found[0]
                    self._retire(*found)
            while index.running and (found := first(index.running))[1].seen_at < lost_before:
                self.set_status(*found, "lost")
                self._journal.touch(*found)
                lost.append(found)
        for tree in thinned.values():
            if len(tree.cursors) > 1:
                _drop_cursors(tree)
        return lost

    def _retire(self, tree: Tree, execution: Execution) -> None:
        index = self._indexes[tree.namespace]
        if index.has_children(tree, execution):
            index.move(tree, execution, execution.status, kept=True)
            self._forget_if_over(tree)
        else:
            self._forget(tree, execution)

    def _forget(self, tree: Tree, execution: Execution) -> None:
        """Forget the execution, and any ancestors that were kept only because of it."""
        index = self._indexes[tree.namespace]
        self._remove(tree, execution)
        while (parent := tree.executions.get(execution.parent_id or "")) and parent.kept:
            if index.has_children(tree, parent):
                break
            self._remove(tree, execution := parent)
        self._forget_if_over(tree)

    def _forget_if_over(self, tree: Tree) -> None:
        index = self._indexes[tree.namespace]
        if index.is_all_kept(tree):  # it has none left, or only a ring
            for execution in list(tree.executions.values()):
                self._remove(tree, execution)
            del self.trees[tree.namespace, tree.root_id], index.trees[tree.root_id]
            if not index.trees:
                del self._indexes[tree.namespace]

    def _remove(self, tree: Tree, execution: Execution) -> None:
        self._count_child(tree, execution, -(execution.status == "running"))
        self._indexes[tree.namespace].remove(tree, execution)
        self.quota.add(tree.namespace, -1)


def matches(target: Target, execution: Execution) -> bool:
    return target.execution_id in (None, execution.id) and target.agent in (None, execution.agent)


def _drop_cursors(tree: Tree) -> None:
    emitters = {execution.emitter for execution in tree.executions.values()}
    tree.cursors = {emitter: cursor for emitter, cursor in tree.cursors.items() if emitter in emitters}


def _brief(fingerprint: Fingerprint | None) -> Fingerprint | None:
    """With capture="full" a preview is the whole content, which belongs in the log and not in every snapshot."""
    if fingerprint and len(fingerprint.preview) > MAX_PREVIEW_CHARS:
        return replace(fingerprint, preview=fingerprint.preview[:MAX_PREVIEW_CHARS])
    return fingerprint


def _note_use(execution: Execution, *names: str | None) -> None:
    for name in names:
        if name and name not in execution.uses and len(execution.uses) < _MAX_USES:
            execution.uses.append(name)


def _next_turn(tree: Tree, execution: Execution) -> None:
    execution.turns += 1
    tree.steps += 1


def _pass_nudge(execution: Execution) -> None:
    """Note that the model has had a turn.

    This goes by the agent's clock, since a receipt may overtake earlier events.
    """
    if execution.nudge_waits_since is not None and (execution.mono or 0.0) > execution.nudge_waits_since:
        execution.turns_past_nudge += 1
