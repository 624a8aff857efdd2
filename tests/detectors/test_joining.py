"""A process that connects is given what holds for whole processes, before its first run."""

import pytest

from halfhalt_detectors.limits import MAX_JOINED
from halfhalt_protocol import events as e
from halfhalt_protocol.log import Batch
from tests.detectors.test_breaker import outage
from tests.support.outage import Agent
from tests.support.script import World


def got(world, emitter):
    deliveries = [sent.delivery for sent in world.sent if sent.address.emitter == emitter]
    return ["joined" if one.joined else one.command.action for one in deliveries]


@pytest.mark.parametrize("forgetful", [False, True])
def test_the_answer_follows_the_commands_for_whole_processes_and_is_sent_once(forgetful):
    world = World(forgetful=forgetful)
    world.start("run")
    world.order("throttle", dependency="search", duration=100)
    world.order("block", agent="crawler", tool_name="fetch")
    world.order("pause", namespace="default")
    world.order("pause", execution_id="run")
    world.order("cancel", agent="crawler", duration=100)
    world.order("pause", namespace="other")
    world.order("throttle", dependency="over", duration=1)
    world.now += 40
    world.join("new")
    assert got(world, "new") == ["throttle", "block", "pause", "joined"]
    assert world.commands("new")[0].duration == 60
    assert world.engines.deliveries(resend=True) == []


def test_with_nothing_in_force_the_answer_comes_alone_and_needs_no_ticks():
    world = World()
    world.join("new")
    assert got(world, "new") == ["joined"] and not world.engines.engine.needs_ticks


def test_a_process_that_connects_again_gets_what_it_missed_before_the_answer():
    world = World()
    world.start()
    world.answers["p1"] = None
    world.order("pause", namespace="default")
    world.join("p1")
    assert got(world, "p1") == ["pause", "pause", "joined"]


@pytest.mark.parametrize("forgetful", [False, True])
def test_an_idle_process_gets_later_commands_and_their_release(forgetful):
    world = World(forgetful=forgetful)
    world.join("idle")
    world.join("theirs", "other")
    world.wait(100)
    id = world.order("throttle", dependency="search")
    world.answers["idle"] = None
    world.order("release", command_id=id)
    assert (got(world, "idle"), got(world, "theirs")) == (["joined", "throttle", "release"], ["joined"])
    world.wait(100)
    assert [command.action for command in world.resend()] == ["release"]


def test_a_process_that_has_exited_is_forgotten_and_spoils_no_record():
    world = World()
    world.join("gone")
    world.answers["gone"] = None
    id = world.order("throttle", dependency="search")
    world.wait(40)
    world.order("throttle", dependency="another")
    world.order("release", command_id=id)
    world.wait(40)
    assert got(world, "gone") == ["joined", "throttle", "release"]
    assert world.outcomes == [] and not world.engines.engine.needs_ticks


def test_a_backlog_of_joins_is_bounded_and_not_answered():
    engines = World().engines
    for n in range(3 * MAX_JOINED):
        engines.apply(Batch(namespace="default", emitter=f"p{n}", events=[e.Heartbeat(joining=True)]), float(n))
    assert len(engines.engine.dispatcher.joined) == MAX_JOINED and len(engines.deliveries()) == 5


def newcomer(fleet, name):
    fleet.join(name)
    return Agent(fleet, fleet.start(f"run-of-{name}", emitter=name), 1.0, fleet.now, 0.5)


def test_a_joined_process_stays_held_while_the_breaker_renews_its_throttle_and_is_let_go():
    fleet = outage(agents=6, every=0.2)
    fleet.join("idle")
    first = set(fleet.holds["default", "idle"])
    fleet.run(25)
    assert len(first) == len(fleet.holds["default", "idle"]) == 1 and first.isdisjoint(fleet.holds["default", "idle"])
    assert got(fleet, "idle")[:4] == ["throttle", "joined", "throttle", "release"]
    fleet.recover()
    fleet.run(6)
    assert all(hold.until < fleet.now for hold in fleet.holds["default", "idle"].values())


@pytest.mark.parametrize("every", [0.5, 7])
def test_processes_that_make_one_call_and_will_not_wait_still_probe(every):
    fleet = outage(agents=6, every=0.2)
    for agent in fleet.agents:
        agent.run.end()
    names = (f"short-{n}" for n in range(1000))

    def stream(seconds):
        began = fleet.now
        while fleet.now < began + seconds:
            agent = newcomer(fleet, next(names))
            agent.patient = False
            agent.act()
            agent.run.end()
            fleet.answers[agent.run.emitter] = None
            fleet.run(every)
        return fleet.since(began)

    assert 1 <= len(stream(14)) <= 7 and fleet.states
    fleet.recover()
    stream(max(12, 3 * every))
    assert fleet.states in ([], ["releasing"]) and fleet.requests[-1][2]
