"""Faults under steady load. Each lasts until the fleet has shown an outcome, and no test asserts on speed."""

import time

import pytest

from halfhalt_processor import stream_names
from halfhalt_protocol import subjects
from halfhalt_protocol.audit import CommandRecord, FindingRecord
from tests.chaos.rig import TIME_LIMIT, eventually
from tests.chaos.verdict import NO_HARM, audit_of, judge

pytestmark = pytest.mark.timeout(TIME_LIMIT)
MIB = 1024 * 1024


def test_one_broker_with_a_full_stream_and_faults_in_every_process(rig):
    rig.start_brokers(1)
    (broker,) = rig.brokers.values()
    rig.start_processors(3, "--max-bytes", "32MiB")
    rig.fill(32 * MIB)  # from here on, each new message pushes an old one out
    link = rig.link_to(broker)
    steady, skewed, remote = (
        rig.start_agents("steady"),
        rig.start_agents("skewed"),
        rig.start_agents("remote", url=link.url),
    )
    doomed = rig.start_agents("doomed", ["doomed"] * 4)
    rig.wait_working(steady, skewed, remote)
    eventually(lambda: len(doomed.lines("kind")) == 4, "the doomed runs' events")
    doomed.kill()
    link.cut, cut_at = True, time.monotonic()
    rig.say("killed one process of agents, and cut the link of another")
    first_stored = rig.stream().state.first_seq

    def lose_a_processor(fault):
        rig.lose_a_processor(fault, steady)

    def lose_the_broker(fault):
        with fault(broker):
            rig.pause(6, 8)  # past every lease

    faults = [(lose, fault) for lose in (lose_a_processor, lose_the_broker) for fault in (rig.killed, rig.frozen)]
    faults.append((lose_a_processor, rig.held_up))
    for lose, fault in rig.random.sample(faults, len(faults)):
        lose(fault)
        rig.wait_shared(rig.processors)
        rig.pause(1, 3)
    leaving, *staying = rig.random.sample(rig.processors, 3)
    rig.say(f"stopping {leaving.folder.name}")
    assert leaving.stop() == 0
    rig.wait_shared(staying)

    time.sleep(max(0, cut_at + 60 - time.monotonic()))
    link.cut = False
    rig.say("mended the link")
    rig.wait_working(remote)
    rig.finish(steady, skewed, remote)
    verdict = judge(rig)
    assert [summary.status for summary in verdict.summaries.values() if summary.agent == "doomed"] == ["lost"] * 4

    # The faults that have no outcome of their own did take place.
    lost = [one.finding.execution_id for one in verdict.records(FindingRecord) if one.finding.kind == "lost"]
    assert any(id.startswith("remote-") for id in lost)
    assert max(abs(run["skew"]) for run in skewed.lines("skew")) > 3600
    assert rig.stream().state.first_seq > first_stored > 1


def test_a_cluster_whose_stream_leader_is_killed_and_frozen(rig):
    rig.start_brokers(3)
    rig.start_processors(2)
    agents = rig.start_agents("steady"), rig.start_agents("skewed")

    def in_step():
        clusters = [info.cluster for info in rig.ask(lambda client: client.jetstream().streams_info())]
        replicas = [replica for cluster in clusters if cluster.leader for replica in cluster.replicas or ()]
        return len(replicas) == 2 * len(clusters) and all(replica.current for replica in replicas)

    rig.wait_working(*agents)
    for fault in rig.random.sample([rig.killed, rig.frozen], 2):
        rig.pause(0, 2)
        with fault(rig.brokers[eventually(lambda: rig.stream().cluster.leader, "a stream leader")]):
            rig.wait_working(*agents)
        eventually(in_step, "three current copies of every stream")
    rig.wait_shared(rig.processors)
    rig.lose_a_processor(rig.random.choice([rig.killed, rig.frozen, rig.held_up]), *agents)
    rig.wait_working(*agents)
    rig.finish(*agents)
    judge(rig)
    assert rig.stream(stream_names.AUDIT).config.num_replicas == 3


def test_a_stream_that_overflows_unread_loses_events_but_harms_no_run(rig):
    rig.start_brokers(1)
    rig.start_processors(1, "--max-bytes", "16MiB")
    (processor,) = rig.processors
    agents = rig.start_agents("steady")
    rig.wait_working(agents)
    with rig.killed(processor):
        stored = rig.stream().state.last_seq
        eventually(lambda: rig.stream().state.last_seq > stored + 100, "events that nobody reads")
        rig.fill(16 * MIB)
    rig.wait_working(agents)
    rig.finish(agents)
    judge(rig, NO_HARM)
    assert processor.metric("problems_total", problem="log_gap")
    assert processor.metric("engine_total", count="events_missed")


def test_the_cap_on_cancels_holds_across_partitions_processors_and_a_takeover(rig):
    cap = 5
    rig.start_brokers(1)
    rig.start_processors(2, policy=f"max_cancels_per_minute = {cap}\nwrap_up = false")
    began = time.monotonic()
    rig.start_agents("steady", ["looper"] * 8)

    def cancels(withheld):
        records = [(partition, record) for partition, record in audit_of(rig) if isinstance(record, CommandRecord)]
        return [(at, one) for at, one in records if one.command.action == "cancel" and one.withheld == withheld]

    eventually(lambda: len(cancels(None)) >= cap and len({at for at, _ in cancels("cap")}) > 2, "withheld cancels")
    (victim,) = [one for one in rig.processors if subjects.FLEET in one.logs("partitions")[-1]["owned"]]
    victim.kill()
    rig.wait_shared([one for one in rig.processors if one is not victim])
    taken_at = time.time()
    eventually(lambda: any(one.time > taken_at for _, one in cancels("cap")), "a cancel withheld by the successor")
    issued = cancels(None)
    assert cap <= len(issued) <= cap * (1 + (time.monotonic() - began) // 60)
