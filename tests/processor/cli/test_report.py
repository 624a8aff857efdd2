"""`report`, `wrong` and the blind spots, with a real daemon and a real emitter."""

import itertools
import json
import tomllib

import halfhalt
from tests.processor.cli.rig import POLICY, repeats, search, until_blocked
from tests.support.broker import wait_until


def step(run, says="", **usage):
    """Returns the nudges that the model read."""
    with run.step(model="scripted") as one:
        nudges = one.nudges
        one.record(says or None, **(usage or {"input_tokens": 100, "output_tokens": 10, "cost": 0.25}))
    return nudges


def read(run, page):
    return run.call("read", lambda page: f"Page {page} is about {'abcdefg'[page % 7] * (page + 1)}.", {"page": page})


def until_nudged(run):
    """Returns the steps taken. It waits for the verdict, so their number does not depend on the machine's pace."""
    found = []
    halfhalt.on(halfhalt.Finding, found.append)
    for _ in range(5):
        step(run)
        search(run)
    wait_until(lambda: found)
    return next(steps for steps in range(6, 1000) if step(run))


def counts(cli, agent, **at_least):
    def look():
        total = cli.json("report", "--since", "1h", "--agent", agent)[0]["total"]
        return all(total[name] >= value for name, value in at_least.items()) and total

    return wait_until(look, what=f"the counts {at_least}")


def test_the_report_counts_what_happened(cli, fleet):
    assert "No run" in cli("report").stdout
    before = {name: fleet.metric(f"{name}_total") for name in ("recoveries", "cost_dollars")}
    with halfhalt.execution("listener") as run:
        steps = until_nudged(run)
        for page in range(3):
            read(run, page)
            step(run)
    steps += 3
    total = counts(cli, "listener", steps=steps, recoveries=1, nudges=1)
    assert total | {"fruitless_steps": 0, "fruitless_cost": 0} == dict.fromkeys(total, 0) | {
        "runs": 1,
        "steps": steps,
        "tokens": 110 * steps,
        "cost": 0.25 * steps,
        "nudges": 1,
        "recoveries": 1,
    }
    assert 4 <= total["fruitless_steps"] <= steps - 4
    assert total["fruitless_cost"] == 0.25 * total["fruitless_steps"]
    assert fleet.metric("recoveries_total") > before["recoveries"]
    assert fleet.metric("cost_dollars_total") >= before["cost_dollars"] + total["cost"]

    repeats("unmetered", "no-cost", 2)
    counts(cli, "unmetered", steps=2)
    text = " ".join(cli("report").stdout.split())
    assert f"listener {cli.namespace} 1 {steps} ${0.25 * steps:.2f}" in text
    assert f"unmetered {cli.namespace} 1 2 unknown" in text
    assert "has not been measured" in text
    assert "sav" not in text


def test_a_false_alarm_is_lifted_recorded_and_kept_as_a_case(cli, tmp_path):
    cases, policy = tmp_path / "cases", tmp_path / "policy.toml"
    with halfhalt.execution("stubborn", id="meant") as run:
        until_blocked(run)
        wait_until(lambda: cli("findings", "meant", "-q", exit=None).stdout)
        assert "outcome" not in cli.json("export", "meant")[0]
        [said] = cli.json("wrong", "meant", "--reason", "it waits for a file", "--save", f"{cases}/")
        assert [one["action"] for one in said["lifted"]] == ["block"]
        wait_until(lambda: search(run) == "Nothing.")
        assert {search(run) for _ in range(20)} == {"Nothing."}
    [rule] = tomllib.loads(said["rule"])["rule"]
    assert rule == {"namespace": cli.namespace, "agent": "stubborn", "tool": "search", "loop": {"enabled": False}}

    policy.write_text(POLICY)
    cli("replay", "--expect", "quiet", "--policy", policy, cases, exit=1)
    again = cli("wrong", "meant")
    assert "already" in again.stderr
    policy.write_text(POLICY + again.stdout)
    cli("replay", "--expect", "quiet", "--policy", policy, cases)
    [case] = cases.iterdir()
    assert json.loads(case.read_text())["outcome"] == "success"

    cli.sees("meant", status="completed")
    assert cli.json("export", "--since", "1h", "--agent", "stubborn")[0]["outcome"] == "success"
    few = cli("calibrate", cases, exit=None)  # the case was saved while its run was open
    assert "successful runs, and there is 1." in few.stderr

    assert counts(cli, "stubborn", false_alarms=1)["false_alarms"] == 1
    assert "marked as a false alarm by ops: it waits for a file" in cli("show", "meant").stdout
    assert "marked as a false alarm" in cli("findings").stdout


def test_a_run_with_nothing_against_it_cannot_be_marked(cli, tmp_path):
    repeats("agent", "fine", 2)
    cli.sees("fine", status="completed")
    assert "no alarm to mark" in cli.error("wrong", "fine")
    assert "no run or finding has the id" in cli.error("wrong", "never")
    (kept := tmp_path / "kept.jsonl").write_text("mine")
    assert "nothing was done" in cli.error("wrong", "fine", "--save", kept)
    assert kept.read_text() == "mine"


def test_each_blind_spot_is_announced_until_it_is_mended(cli):
    def spots():
        return {one["agent"]: one["name"] for one in cli.json("status")[0]["blind_spots"]}

    def work(agent, **usage):
        with halfhalt.execution(agent, id=f"{agent}-{len(usage)}") as run:
            for page in range(5):
                if agent != "no_steps":
                    step(run, **usage)
                if agent == "missing_results":
                    with run.tool_call("read", {"page": page}):
                        pass
                else:
                    read(run, page)

    for agent in ("sound", "no_steps", "missing_results"):
        work(agent)
    work("no_tokens", input_tokens=0)
    work("no_price", input_tokens=5, output_tokens=5)
    with halfhalt.execution("unread_nudges", id="deaf") as run:
        pages = itertools.count(-5)

        def goes_on():
            with run.step(model="scripted") as one:
                one.record(input_tokens=1, cost=0.1)
            read(run, max(next(pages), 0))
            return "unread_nudges" in spots()

        wait_until(goes_on)
    names = ("no_steps", "missing_results", "no_tokens", "no_price", "unread_nudges")
    wait_until(lambda: spots() == {name: name for name in names})
    status = " ".join(cli("status").stdout.split())
    for spot in cli.json("status")[0]["blind_spots"]:
        assert f"{spot['message']} Fix {spot['fix']}" in status
        cli.until("show", spot["execution_id"], has=f"blind spot: {spot['message']} {spot['fix']}")
    assert "blind spot" not in cli("show", "sound-0").stdout

    work("no_tokens")
    wait_until(lambda: "no_tokens" not in spots())
