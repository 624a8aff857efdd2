import asyncio

import nats
import pytest

import halfhalt
from halfhalt_processor.connection import SetupError
from halfhalt_processor.reading.runs import find_runs, partition_summaries, recent_runs
from tests.support.broker import wait_until


def read(url, reader, *arguments):
    async def main():
        client = await nats.connect(url)
        try:
            return await reader(client, *arguments)
        finally:
            await client.close()

    return asyncio.run(main())


def test_a_run_is_listed_while_it_lasts_and_found_by_each_of_its_ids(daemon):
    def statuses():
        return {run.execution_id: run.status for run in read(daemon.url, recent_runs)}

    halfhalt.connect(daemon.url, heartbeat=0.2)
    with halfhalt.execution("lead", id="a.*>", correlation_id="request 1", session_id="chat"):
        with halfhalt.execution("helper", id="b") as child:
            child.call("read", lambda: "text")
        wait_until(lambda: statuses() == {"a.*>": "running", "b": "completed"})
        wait_until(lambda: any(one.emitters for one in read(daemon.url, partition_summaries)))
    wait_until(lambda: set(statuses().values()) == {"completed"})
    for id in ("a.*>", "request 1", "chat"):
        assert [run.agent for run in read(daemon.url, find_runs, id)] == ["lead", "helper"]
    assert [(run.agent, run.calls) for run in read(daemon.url, find_runs, "b")] == [("helper", 1)]
    assert read(daemon.url, find_runs, "unknown") == []


def test_a_looping_run_is_troubled_and_its_block_is_in_force(start_daemon):
    # On a slow machine the calls run far ahead of the block, and the first refused one would earn a cancel.
    daemon = start_daemon(policy='loop.ladder = ["nudge", "block"]')

    def in_force():
        return [held.command.action for one in read(daemon.url, partition_summaries) for held in one.commands]

    halfhalt.connect(daemon.url, linger=0)
    with halfhalt.execution("looper") as run:
        wait_until(lambda: run.call("search", lambda: "Nothing.") != "Nothing.")
        (summary,) = wait_until(lambda: [one for one in read(daemon.url, recent_runs) if one.last_action == "block"])
        assert (summary.troubled, summary.last_finding.detector) == (True, "loop")
        wait_until(lambda: in_force() == ["block"])
    wait_until(lambda: in_force() == [])


def test_a_broker_that_halfhalt_has_not_used_says_so(nats_url):
    with pytest.raises(SetupError, match="halfhalt serve"):
        read(nats_url, recent_runs)
