"""One namespace's trees, with indexes so that events, ticks and orders need not search through them.

The indexes are not saved in snapshots. They are rebuilt in the same order, so a processor that takes over forgets and
evicts the same executions.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterable

from halfhalt_detectors.runs.state import Execution, Tree

Found = tuple[Tree, Execution]
Queue = OrderedDict[int, Found]


class NamespaceIndex:
    def __init__(self, trees: Iterable[Tree] = ()) -> None:
        self.trees = {tree.root_id: tree for tree in trees}
        self.open_calls = 0
        # Each execution is in one queue, where the one that has been quiet longest comes first.
        self.running: Queue = OrderedDict()
        self.lost: Queue = OrderedDict()
        self.ended: Queue = OrderedDict()
        self.kept: Queue = OrderedDict()
        self._kept_in: Counter[str] = Counter()
        self._children: dict[tuple[str, str], dict[str, Execution]] = {}
        self._roots: dict[str, dict[str, Tree]] = {}
        members = [(tree, execution) for tree in self.trees.values() for execution in tree.executions.values()]
        for found in members:
            self._index(*found)
        for found in sorted(members, key=lambda found: (found[1].place, found[1].seen_at)):
            self._enter(*found)
        self._place = max((execution.place for _, execution in members), default=0)

    def with_id(self, execution_id: str) -> list[Found]:
        """Ids are the agents' own, so several trees may have the same one."""
        trees = dict(self._roots.get(execution_id, ()))
        if (own := self.trees.get(execution_id)) and execution_id in own.executions:
            trees[execution_id] = own
        return [(trees[root_id], trees[root_id].executions[execution_id]) for root_id in sorted(trees)]

    def children(self, tree: Tree, execution: Execution) -> Iterable[Execution]:
        return self._children.get((tree.root_id, execution.id), {}).values()

    def has_children(self, tree: Tree, execution: Execution) -> bool:
        return (tree.root_id, execution.id) in self._children

    def is_all_kept(self, tree: Tree) -> bool:
        return self._kept_in[tree.root_id] == len(tree.executions)

    def add(self, tree: Tree, execution: Execution) -> None:
        self.trees[tree.root_id] = tree
        tree.executions[execution.id] = execution
        self._index(tree, execution)
        self._place = execution.place = self._place + 1
        self._enter(tree, execution)

    def remove(self, tree: Tree, execution: Execution) -> None:
        self._leave(tree, execution)
        del tree.executions[execution.id]
        self.open_calls -= len(execution.calls)
        if execution.parent_id and execution.parent_id != execution.id:
            siblings = self._children[tree.root_id, execution.parent_id]
            del siblings[execution.id]
            if not siblings:
                del self._children[tree.root_id, execution.parent_id]
        if execution.id != tree.root_id:
            del self._roots[execution.id][tree.root_id]
            if not self._roots[execution.id]:
                del self._roots[execution.id]

    def move(self, tree: Tree, execution: Execution, status: str, kept: bool = False) -> None:
        """Move the execution to the back of the queue for that status."""
        self._leave(tree, execution)
        execution.status, execution.kept = status, kept
        self._place = execution.place = self._place + 1
        self._enter(tree, execution)

    def touch(self, execution: Execution) -> None:
        """Note that a running execution has just been seen."""
        self._place = execution.place = self._place + 1
        self.running.move_to_end(id(execution))

    def _index(self, tree: Tree, execution: Execution) -> None:
        self.open_calls += len(execution.calls)
        if execution.parent_id and execution.parent_id != execution.id:
            self._children.setdefault((tree.root_id, execution.parent_id), {})[execution.id] = execution
        if execution.id != tree.root_id:
            self._roots.setdefault(execution.id, {})[tree.root_id] = tree

    def _queue(self, execution: Execution) -> Queue:
        if execution.kept:
            return self.kept
        return self.running if execution.status == "running" else self.ended if execution.ended else self.lost

    def _enter(self, tree: Tree, execution: Execution) -> None:
        self._queue(execution)[id(execution)] = tree, execution
        if execution.kept:
            self._kept_in[tree.root_id] += 1

    def _leave(self, tree: Tree, execution: Execution) -> None:
        del self._queue(execution)[id(execution)]
        if execution.kept and (count := self._kept_in.pop(tree.root_id) - 1):
            self._kept_in[tree.root_id] = count


def first(queue: Queue) -> Found:
    return next(iter(queue.values()))
