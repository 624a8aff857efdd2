"""Work, counted in lines run, must not grow with what the engine holds. Memory must not grow with time."""

import gc
import random
import tracemalloc

import pytest

from halfhalt_detectors.builtin.loop.features import name_key
from halfhalt_protocol import codec
from halfhalt_protocol import events as e
from tests.support.feed import ended, event, held, send, started, tick, work
from tests.support.script import World


def roots(count):
    return [started(f"idle-{n}") for n in range(count)]


def star(count):
    return [started("root"), *(started(f"idle-{n}", "root", "root") for n in range(count))]


def line(count):
    return [started("root"), *(started(f"idle-{n}", "root", f"idle-{n - 1}" if n else "root") for n in range(count))]


def come_and_go(world):
    send(world, [started("child", "root", "idle-45"), ended("child", "root")])
    tick(world, 35)


ACTIONS = {
    "a tick": lambda world: tick(world, 5),
    "a child that comes and goes": come_and_go,
    "an order for an unknown id": lambda world: world.order("cancel", execution_id="unknown"),
    "a cancel of a leaf": lambda world: (
        send(world, [started("leaf", "root", "idle-45")]),
        world.order("cancel", execution_id="leaf"),
    ),
    "an order for another namespace": lambda world: world.order("pause", namespace="other"),
    "an execution that is refused": lambda world: send(world, [started(f"new-{n}") for n in range(5)]),
}


@pytest.mark.parametrize("shape", [roots, star, line])
def test_work_does_not_grow_with_idle_executions(shape):
    def costs(count):
        world = World(f"max_executions = {count + 4}\nloop.enabled = false")  # which would cancel the line
        send(world, shape(count))
        world.order("cancel", execution_id="someone else")
        tick(world, 5)
        return {name: work(lambda action=action: action(world)) for name, action in ACTIONS.items()}

    few, many = costs(100), costs(400)
    assert [name for name in ACTIONS if many[name] > 1.1 * few[name]] == []


def cancel_all(world, count):
    send(world, line(count)[::-1])
    world.order("cancel", namespace="default")


def cancel_from_the_bottom(world, count):
    send(world, line(count))
    send(world, [ended(f"idle-{n}", "root", cancelled_by="agent") for n in reversed(range(count))])


def grow_under_a_pause(world, count):
    world.order("pause", execution_id="idle-0")
    send(world, line(count))


def lose_every_other_event(world, count):
    send(world, star(count))
    send(world, [event(e.Progress, f"idle-{n}", "root", seq=2 * n + 2) for n in range(count)])


def end_from_the_top(world, count):
    send(world, line(count))
    send(world, [ended("root"), *(ended(f"idle-{n}", "root") for n in range(count))])
    tick(world, 35)
    assert held(world) == []


@pytest.mark.parametrize(
    "story", [cancel_all, cancel_from_the_bottom, grow_under_a_pause, lose_every_other_event, end_from_the_top]
)
def test_work_on_a_whole_tree_grows_in_step_with_it(story):
    def cost(count):
        world = World("loop.enabled = false")
        return work(lambda: story(world, count))

    assert cost(200) < 4.2 * cost(50)


@pytest.fixture
def memory():
    """Gives the bytes that are in use."""
    tracemalloc.start()
    yield lambda: (gc.collect(1), tracemalloc.get_traced_memory()[0])[1]
    tracemalloc.stop()


def test_memory_is_flat_while_executions_come_and_go_and_nothing_is_left_at_the_end(memory):
    world, chance, sizes = World(), random.Random(0), []
    empty = len(world.engines.engine.snapshot())
    send(world, [started("service")])
    for hour in range(6):
        for minute in range(60):
            id, emitter = f"run-{hour}-{minute:02}", f"process-{hour}-{minute:02}"
            root = chance.choice([id, "service"])
            fetch = {"tool_name": f"tool-{id}", "tool_call_id": "1", "seq": 3}
            events = [
                started(id, root, "service", seq=1),
                started(f"{id}-child", root, chance.choice([id, f"{id}-child", "unknown"]), seq=2),
                event(e.ToolStarted, id, root, **fetch),
            ]
            if minute % 3:  # the rest never end
                events += [event(e.ToolCompleted, id, root, **fetch | {"seq": 4}), ended(id, root, seq=5)]
            send(world, events, emitter=emitter)
            send(world, [event(e.Progress, "service")])
            tick(world, 60)
        engine = world.engines.engine
        for cache in (engine.policy.resolve, engine._watching, codec._check_emitter, name_key):
            cache.cache_clear()  # each has its own bound, and would take days to fill
        world.records.clear()
        sizes.append(memory())
    assert max(sizes[3:]) < 1.1 * max(sizes[1:3])
    world.now += 3600
    tick(world, 120)
    assert not world.engines.engine.needs_ticks and len(world.engines.engine.snapshot()) < empty + 100
