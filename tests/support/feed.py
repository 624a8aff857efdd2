"""Many executions at little cost: batches of bare events, straight into the engines."""

import sys

from halfhalt_protocol import events as e
from halfhalt_protocol.log import Batch, Tick


def event(kind, id, root=None, parent=None, **fields):
    return kind(execution_id=id, root_execution_id=root or id, parent_execution_id=parent, **fields)


def started(id, root=None, parent=None, **fields):
    return event(e.ExecutionStarted, id, root, parent, **fields)


def ended(id, root=None, **fields):
    return event(e.ExecutionEnded, id, root, **{"status": "completed"} | fields)


def send(world, events, namespace="default", emitter="p1"):
    world.apply(Batch(namespace=namespace, emitter=emitter, events=list(events)))


def tick(world, seconds):
    for _ in range(0, seconds, 5):
        world.now += 5
        world.apply(Tick())


def held(world, namespace="default"):
    """The ids of the executions that the engine holds."""
    trees = world.engines.engine.runs.trees.values()
    return [id for tree in trees if tree.namespace == namespace for id in tree.executions]


def work(action):
    """Lines of Python that `action` runs: a measure that a loaded machine does not change."""
    lines = 0

    def count(frame, kind, argument):
        nonlocal lines
        lines += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        action()
    finally:
        sys.settrace(before)
    return lines
