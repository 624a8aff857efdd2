"""Agents, daemons and command lines of the first release and of today work together, in both directions."""

import time

import pytest


@pytest.fixture(params=["old agents, new daemon", "new agents, old daemon"])
def sides(request, old, new):
    return (old, new) if request.param.startswith("old") else (new, old)


def assert_read_everything(daemon):
    assert daemon.metric("events_total") > 0
    assert daemon.metric("skipped_messages_total") == daemon.metric("skipped_events_total") == 0
    assert [line for line in daemon.logs() if line["level"] == "error"] == []


def test_detectors_act_on_sick_runs_and_leave_a_healthy_one_alone(sides):
    agents, daemons = sides
    daemon = daemons.serve()
    started = [agents.start_agent(kind, kind) for kind in ("looping", "hanging", "working")]
    looping, hanging, working = (agent.outcome() for agent in started)

    assert looping["ended"] == "cancelled" and "`build`" in looping["nudges"][0]
    assert "nothing to be done" in looping["results"][0] and "`build`" in looping["results"][-1]  # it was refused
    assert len(looping["results"]) < 30
    assert (hanging["ended"], hanging["results"]) == ("completed", ["interrupted"])
    assert (working["ended"], working["nudges"], len(working["results"])) == ("completed", [], 30)
    assert_read_everything(daemon)
    for version in sides:
        assert version.wait_for("working", "completed")["tokens"] == 30 * 110
        assert "build" in version.cli("show", "looping")
        assert {row["finding"]["detector"] for row in version.json("findings")} == {"loop", "stall"}


def test_a_budget_ends_a_run(sides):
    agents, daemons = sides
    daemons.serve(policy="[budget]\nsteps = 10")
    outcome = agents.start_agent("endless", "run").outcome()
    assert outcome["ended"] == "cancelled" and len(outcome["results"]) < 25


@pytest.mark.parametrize("cli", [0, 1], ids=["the agents' CLI", "the daemon's CLI"])
def test_an_operator_is_obeyed(sides, cli):
    agents, daemons = sides
    operator, daemon = sides[cli], daemons.serve()
    agent = agents.start_agent("endless", "run")
    operator.wait_for("run", "running")

    operator.cli("nudge", "run", "--text", "Mind the index.", "--force")
    operator.cli("pause", "run", "--force")
    time.sleep(0.7)
    operator.cli("resume", "run", "--force")
    operator.cli("cancel", "run", "--reason", "wrong ticket", "--force")

    outcome = agent.outcome()
    assert len(outcome["nudges"]) == 1 and "Mind the index." in outcome["nudges"][0]
    assert outcome["ended"] == "cancelled" and "wrong ticket" in outcome["reason"]
    assert outcome["longest_gap"] > 0.7
    assert_read_everything(daemon)
