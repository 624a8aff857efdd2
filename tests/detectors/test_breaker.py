"""The breaker's life, closed-loop: agents in four processes and sixteen partitions, and a service that fails."""

from collections import Counter
from itertools import pairwise

import pytest

from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord, FindingRecord, LiftRecord
from halfhalt_protocol.log import PolicyChanged
from tests.support.outage import DOWN, Fleet


def outage(policy="", agents=12, every=0.5, forgetful=False, **failure):
    """A fleet whose service has been down for long enough to open the breaker."""
    fleet = Fleet(policy, forgetful=forgetful)
    fleet.add(agents, every=every)
    fleet.run(0.5)
    fleet.fail(**failure)
    fleet.run(2)
    return fleet


def outages(fleet):
    return [finding for finding in fleet.findings if finding.detector == "breaker"]


def test_an_outage_gets_one_probe_at_a_time_and_callers_return_gradually():
    fleet = outage(agents=30)
    assert fleet.states in (["open"], ["probing"])
    assert sum(not ok for *_, ok in fleet.requests) < 30
    held_at = fleet.now
    fleet.run(25)  # past the end of the first throttle
    probes = fleet.since(held_at)
    assert 7 <= len(probes) <= 12
    assert min(later[0] - earlier[0] for earlier, later in pairwise(probes)) > 1.9
    assert len({agent.run.emitter for _, agent, _ in probes}) == 4

    fleet.recover()
    recovered_at = fleet.now
    fleet.run(10)
    first = {agent: time for time, agent, _ in reversed(fleet.since(recovered_at))}
    assert len(first) == 30 and fleet.states == []
    assert max(Counter(int(time) for time in first.values()).values()) <= 10
    assert [finding.kind for finding in fleet.findings] == ["outage"]
    assert set(fleet.actions()) == {"throttle", "release"}


def test_the_audit_stream_has_the_evidence_and_every_throttle():
    fleet = outage()
    fleet.recover()
    fleet.run(4)
    (finding,) = fleet.findings
    assert finding.message.startswith("`api` failed 20 times for 12 executions in ")
    assert "status 503" in finding.message
    assert (finding.dependency, finding.score, finding.threshold) == ("api", 20, 20)
    recorded = [record.command for record in fleet.of(CommandRecord)]
    assert [bool(command.rate) for command in recorded] == [False, True, False]
    assert {command.finding_id for command in recorded} == {finding.id}
    assert {c.id for c in fleet.commands() if c.action == "throttle"} == {command.id for command in recorded}
    assert {(lift.command_id, lift.cause) for lift in fleet.of(LiftRecord)} == {(recorded[0].id, "recovered")}
    assert {status for _, status in fleet.outcomes} <= {"applied", "withdrawn"}


def test_it_reaches_a_process_that_starts_later_and_no_other_namespace():
    fleet = outage(retry_after=60)
    fleet.start("later", emitter="new")
    fleet.start("other", emitter="theirs", namespace="other")
    assert [(c.action, c.target.dependency) for c in fleet.commands("new")] == [("throttle", "api")]
    assert fleet.commands("theirs") == []


def test_successors_derive_the_same():
    def story(forgetful):
        fleet = outage(agents=6, every=0.2, forgetful=forgetful)
        fleet.run(3)
        fleet.recover()
        fleet.run(4)
        return fleet.records

    records = story(forgetful=False)
    assert records and records == story(forgetful=True)


def test_retry_after_is_honoured():
    fleet = outage(retry_after=25)
    last_failure = fleet.requests[-1][0]
    fleet.recover()
    fleet.run(26)
    assert 24 <= fleet.since(last_failure)[0][0] - last_failure <= 27
    assert "a wait of 2" in fleet.findings[0].message


def test_one_callers_retry_after_does_not_decide_for_all():
    fleet = Fleet()
    greedy, *_ = fleet.add(8, every=0.2)
    fleet.service = lambda agent: DOWN | {"retry_after": 86400 if agent is greedy else None}
    fleet.run(1)
    fleet.service = lambda agent: DOWN | {"retry_after": 86400}
    fleet.run(3)
    (probe,) = fleet.since(fleet.now - 3)
    fleet.recover()
    fleet.run(32)
    assert 30 <= fleet.since(probe[0])[0][0] - probe[0] <= 32


@pytest.mark.parametrize("retry_after", [1e300, float("inf"), float("nan"), -5.0])
def test_no_retry_after_holds_beyond_the_limit(retry_after):
    fleet = outage('[breaker]\nmax_retry_after = "3s"', retry_after=retry_after)
    fleet.recover()
    fleet.run(4)
    assert fleet.states == ["releasing"]


def test_it_opens_again_if_the_service_falls_over_during_the_release():
    fleet = outage(agents=20)
    fleet.recover()
    while fleet.states != ["releasing"]:
        fleet.run(0.1)
    fleet.fail()
    relapse = fleet.now
    fleet.run(6)
    assert len(outages(fleet)) == 2 and len(fleet.since(relapse)) < 40


def test_a_probe_that_meets_its_own_error_does_not_hold_the_others():
    fleet = outage()
    fleet.fail(status_code=404, error="no such page")
    fleet.run(3)
    assert fleet.states == ["releasing"]


def test_a_caller_with_a_limit_of_its_own_does_not_keep_it_open():
    fleet = outage()
    fleet.service = lambda agent: {"error": "slow down", "status_code": 429} if agent.run.emitter == "p0" else None
    fleet.run(14)
    assert fleet.states == [] and len(outages(fleet)) == 1


def test_callers_that_will_not_wait_still_probe():
    fleet = outage()
    for agent in fleet.agents:
        agent.patient = False
    fleet.recover()
    fleet.run(4)
    assert fleet.states == ["releasing"]


def test_a_probe_that_is_never_made_passes_to_another_process():
    fleet = outage()
    for agent in fleet.agents:
        agent.run.alive = agent.run.emitter != "p0"
    fleet.recover()
    fleet.run(14)
    assert fleet.states == ["releasing"]


def test_with_no_callers_left_it_runs_out_and_is_forgotten():
    fleet = outage(retry_after=10)
    for agent in fleet.agents:
        agent.run.end()
    fleet.wait(100)
    assert len(fleet.of(CommandRecord)) == 1 and list(fleet.engines.fleet.breakers) == []
    assert not any(engine.needs_ticks for engine in fleet.engines.machines.values())


def test_agents_go_free_if_the_daemon_dies():
    fleet = outage()
    fleet.engines.backlogs = {name: [] for name in fleet.engines.machines}
    fleet.recover()
    fleet.run(27)
    assert len({agent for _, agent, _ in fleet.since(fleet.now - 1)}) == 12


def test_it_opens_without_the_partitions_that_have_no_owner():
    fleet = Fleet()
    fleet.engines.backlogs = {name: [] for name in subjects.PARTITIONS[:5]}
    fleet.add(20, every=0.5)
    fleet.fail()
    fleet.run(5)
    assert len(outages(fleet)) == 1


@pytest.mark.parametrize(
    ("policy", "withheld"),
    [
        ('mode = "observe"', "observe"),
        ('mode = "nudge"', "nudge"),
        ('[[rule]]\nnamespace = "def*"\nbreaker.mode = "observe"', "observe"),
        ('[[rule]]\ntool = "api"\nmode = "observe"', "observe"),
    ],
)
def test_outside_enforce_it_records_one_outage_and_holds_no_one(policy, withheld):
    fleet = outage(policy + "\n[loop]\nenabled = false\n[retry_storm]\nenabled = false", agents=6, every=0.4)
    fleet.run(4)
    assert (fleet.states, fleet.withheld, fleet.commands()) == (["open"], [("throttle", withheld)], [])
    fleet.recover()
    fleet.run(8)
    assert (fleet.states, len(outages(fleet)), fleet.commands()) == ([], 1, [])


@pytest.mark.parametrize("rule", ['namespace = "other"', 'tool = "db"', 'agent = "agent"'])
def test_a_rule_for_something_else_leaves_it_on(rule):
    assert "throttle" in outage(f"[[rule]]\n{rule}\nbreaker.enabled = false").actions()


def test_turned_off_it_reports_nothing():
    assert outage("[breaker]\nenabled = false").records == []


def all_are_free(fleet):
    fleet.run(1)
    return len({agent for _, agent, _ in fleet.since(fleet.now - 1)}) == len(fleet.agents)


def test_a_change_of_mode_lets_go_and_takes_hold():
    fleet = outage()
    fleet.apply(PolicyChanged(observe=True))
    assert all_are_free(fleet)
    fleet.run(1)
    fleet.apply(PolicyChanged())
    fleet.run(2)
    assert not all_are_free(fleet)


@pytest.mark.parametrize("matcher", [{}, {"detector": "breaker"}, {"dependency": "a*"}, {"namespace": "default"}])
def test_a_silence_lets_go_until_it_is_released(matcher):
    fleet = outage()
    fleet.run(2)  # one process has a probe's throttle in place of the first
    silence = fleet.order("silence", **matcher)
    assert all_are_free(fleet)
    fleet.run(1)
    records = [record for record in fleet.of(FindingRecord) if record.finding.detector == "breaker"]
    assert [record.silenced_by for record in records] == [None, silence]
    fleet.order("release", command_id=silence)
    fleet.run(2)
    assert not all_are_free(fleet)


@pytest.mark.parametrize("matcher", [{"detector": "loop"}, {"dependency": "db"}, {"execution_id": "run-1"}])
def test_another_silence_does_not(matcher):
    fleet = outage()
    fleet.order("silence", **matcher)
    assert not all_are_free(fleet)


def test_an_operators_release_of_any_of_its_throttles_closes_it_for_a_while():
    fleet = outage()
    first = fleet.commands()[0].id
    fleet.run(15)
    assert first not in fleet.holds["default", "p0"]
    fleet.order("release", command_id=first, namespace="other")
    assert fleet.states
    fleet.order("release", command_id=first)
    fleet.run(2)
    assert all_are_free(fleet) and fleet.states == []
    fleet.now += 300
    fleet.run(3)
    assert len(outages(fleet)) == 2


@pytest.mark.parametrize("failure", [DOWN, {"result": "Error: 503 Service Unavailable"}], ids=["raised", "as text"])
def test_agents_that_probe_a_long_outage_are_not_taken_for_loops(failure):
    """Each repeats one failing call with no pause of its own. Alone, that ends in a cancel."""

    def actions(policy, seconds, agents=4):
        fleet = Fleet(policy)
        fleet.add(agents, processes=1, every=0.1)
        fleet.service = lambda agent: failure
        for _ in range(seconds):
            fleet.run(1)
            if fleet.states:
                fleet.now += 3
        return {command.action for command in fleet.commands() if command.issuer == "detector:loop"}, fleet

    assert "cancel" in actions("", 5, agents=1)[0]
    sent, fleet = actions('[breaker]\nwithin = "1h"', 10)
    for _ in range(100):
        fleet.wait(32)
        fleet.run(1)
    assert len(fleet.requests) > 100 and sent <= {"nudge"}
    assert {command.action for command in fleet.commands() if command.issuer == "detector:loop"} == sent


def test_a_real_loop_is_still_stopped_during_an_outage():
    fleet = outage(retry_after=100)
    looper = fleet.start("looper", emitter="p9")
    for _ in range(30):
        looper.turn("search", {"query": "acme"}, "No results.")
    assert "wrap_up" in fleet.actions("p9")


def endings(fleet):
    return {lift.cause for lift in fleet.of(LiftRecord)} - {"replaced"}


def test_a_release_says_how_long_it_is_off_and_can_itself_be_released():
    fleet = outage()
    release = fleet.order("release", command_id=fleet.commands()[0].id, duration=3600)
    fleet.now += 400
    fleet.run(3)
    assert all_are_free(fleet) and len(outages(fleet)) == 1
    fleet.order("release", command_id=release)
    fleet.run(3)
    assert not all_are_free(fleet) and len(outages(fleet)) == 2


def test_a_probe_does_not_restart_the_time_that_it_has_been_open():
    fleet = outage()
    [breaker] = fleet.engines.fleet.breakers
    since = breaker.since
    fleet.run(10)
    assert breaker.holding and breaker.since == since


def test_an_outage_whose_callers_left_has_not_recovered():
    left, mended = outage(), outage()
    for agent in left.agents:
        agent.run.end()
    left.agents.clear()
    left.run(60)
    mended.recover()
    mended.run(20)
    assert endings(left) == {"abandoned"} and "recovered" in endings(mended) and "abandoned" not in endings(mended)
