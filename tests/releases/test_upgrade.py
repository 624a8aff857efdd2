"""What the first release stored opens whole today, and a fleet can be upgraded and rolled back while it runs."""

import json
import re

from tests.support.broker import wait_until

READINGS = [("show", "looping"), ("show", "working"), ("findings",), ("ps", "--since", "1h"), ("commands",)]


def assert_within(before, after, path=""):
    """Fields may be added. None may go, or change."""
    if isinstance(before, dict):
        for key in before.keys() - {"now"}:
            assert key in after, f"{path}.{key} is gone"
            assert_within(before[key], after[key], f"{path}.{key}")
    elif isinstance(before, list):
        assert len(before) == len(after), path
        for place, pair in enumerate(zip(before, after, strict=True)):
            assert_within(*pair, f"{path}[{place}]")
    else:
        assert before == after, path


def record_history(version):
    started = [version.start_agent(kind, kind) for kind in ("looping", "working")]
    assert [agent.outcome()["ended"] for agent in started] == ["cancelled", "completed"]
    version.wait_for("looping", "cancelled")
    version.wait_for("working", "completed")


def problems(daemon):
    return [line for line in daemon.logs() if line["level"] not in ("debug", "info")]


def test_a_store_opens_whole(old, new):
    first = old.serve()
    record_history(old)
    old.cli("silence", "--agent", "crawler", "--for", "1h", "--reason", "known", "--force")
    old.cli("throttle", "--dependency", "mail", "--for", "1h", "--force")
    wait_until(lambda: {"silence", "throttle"} <= {row["action"] for row in old.json("commands")})
    before = [old.json(*reading) for reading in READINGS]
    assert first.stop() == 0

    second = new.serve()
    for reading, rows in zip(READINGS, before, strict=True):
        assert rows
        assert_within(rows, new.json(*reading), " ".join(reading))
    assert problems(second) == []


def test_a_paused_run_lives_through_an_upgrade_and_a_roll_back(old, new):
    daemon = old.serve()
    agent = old.start_agent("endless", "run")
    old.wait_for("run", "running")
    old.cli("pause", "run", "--force")

    for version in (new, old, new):
        successor = version.serve()
        assert daemon.stop() == 0
        daemon = successor
        wait_until(lambda: [line for line in version.json("commands") if line["action"] == "pause"])  # noqa: B023
        record = version.start_agent("looping", f"loop-{len(version.processes)}").outcome()
        assert record["ended"] == "cancelled"

    steps = new.json("ps")[0]["steps"]
    new.cli("resume", "run", "--force")
    wait_until(lambda: new.json("ps")[0]["steps"] > steps)
    new.cli("cancel", "run", "--force")
    outcome = agent.outcome()
    assert (outcome["ended"], outcome["nudges"]) == ("cancelled", [])
    assert outcome["longest_gap"] > 3


def test_an_export_is_read_whole_and_judged(old, new, tmp_path):
    old.serve()
    record_history(old)
    export = tmp_path / "runs.jsonl"
    old.cli("export", "--since", "1h", "-o", export)

    then, now = ({row["id"]: row for row in version.json("replay", export)} for version in (old, new))
    assert {id: row["calls"] for id, row in now.items()} == {id: row["calls"] for id, row in then.items()}
    assert now["working"]["commands"] == []
    assert now["looping"]["commands"][0]["action"] == "nudge"
    assert_within(
        [json.loads(line) for line in export.read_text().splitlines()],
        [json.loads(line) for line in new.cli("export", "--since", "1h").splitlines()],
    )


def test_policies_open_and_keep_their_settings(old, new, released_source, tmp_path):
    policies = re.findall(r"```toml\n(.*?)```", (released_source / "docs/policy.md").read_text(), re.DOTALL)[:2]
    policies.append((released_source / "examples/policy.toml").read_text())
    for number, text in enumerate(policies):
        path = tmp_path / f"{number}.toml"
        path.write_text(text)
        (then,), (now,) = (version.json("check", path, "--agent", "any") for version in (old, new))
        if not re.search("^thresholds", text, re.MULTILINE):
            del then["resolved"]["settings"]["loop"]["thresholds"]  # the defaults follow the detector's score
        assert_within(then, now)


def test_the_release_passes_over_the_new_kinds_of_log_entry(old, new):
    """An unreadable message would set off an alert during an upgrade or a roll-back."""
    first = new.serve(policy='[budget]\nsteps = 1000\nper = "day"')
    record_history(new)
    first.kill()  # so that its successor has to read the log

    second = old.serve()
    assert second.metric("events_total") > 0
    assert second.metric("skipped_messages_total") == 0
