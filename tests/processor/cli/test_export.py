"""An export, replayed under the daemon's policy, gets the daemon's verdicts."""

import gzip
import json

import msgspec
import pytest

import halfhalt
from halfhalt_processor.replay import source, spool, values
from halfhalt_processor.replay.exported import ExportedTree
from tests.processor.cli.rig import POLICY, repeats, search, until_blocked, until_cancelled


def verdict(finding, actions):
    return finding["execution_id"], finding["kind"], finding["step"], finding["score"], finding["message"], actions


def live(cli):
    verdicts = {}
    for case in cli.json("findings"):
        # A replay ends at the wrap-up, and so has no cancel that follows one.
        given = [one["command"] for one in case["commands"] if not one["withheld"]]
        sent = [command["action"] for command in given if not command.get("follows")]
        verdicts.setdefault(case["finding"]["root_execution_id"], []).append(verdict(case["finding"], sent))
    return verdicts


def replayed(cli, *arguments):
    return {
        run["id"]: [
            verdict(found, [one["action"] for one in run["commands"] if one["finding_id"] == found["id"]])
            for found in run["findings"]
        ]
        for run in cli.json("replay", *arguments)
    }


@pytest.mark.parametrize("capture", ["preview", "none"])
def test_replay_of_an_export_agrees_with_the_daemon(cli, tmp_path, capture):
    """The agents do not wait for the daemon, so its commands come at whichever call the machine's pace decides."""
    halfhalt.connect(cli.url, namespace=cli.namespace, linger=0, heartbeat=0.1, capture=capture)
    until_cancelled("looper", "cancelled")
    repeats("watched", "observed", 14)
    repeats("hasty", "healthy", 1)
    with halfhalt.execution("lead", id="tree") as lead:
        with halfhalt.execution("stubborn", id="blocked") as child:
            until_blocked(child)
        with halfhalt.execution("slow", id="hung") as child, child.tool_call("fetch", {}):
            cli.until("findings", "--agent", "slow", has="stall")
        search(lead)
    cli.sees("tree", "observed", "healthy", status="completed")
    cli.until("findings", has="would cancel")

    file, policy = tmp_path / "runs.jsonl.gz", tmp_path / "policy.toml"
    policy.write_text(POLICY)
    assert "Wrote 4 trees" in cli("export", "--since", "1h", "-o", file).stderr
    assert (b"needle" in gzip.decompress(file.read_bytes())) == (capture == "preview")
    expected = live(cli)
    assert [action for *_, sent in expected["cancelled"] for action in sent][-1] == "wrap_up"
    assert replayed(cli, str(file), "--policy", str(policy)) == expected | {"healthy": []}

    enforced = replayed(cli, str(file))["observed"]
    assert [sent for *_, sent in enforced] == [["nudge"], ["block"], ["wrap_up"]]

    one = tmp_path / "one.jsonl"
    one.write_text(cli("export", "hung", "--no-text").stdout)
    assert "needle" not in one.read_text()
    [again] = replayed(cli, str(one), "--policy", str(policy)).values()
    assert [found[:4] for found in again] == [found[:4] for found in expected["tree"]]


def test_calibrate_takes_an_exports_finished_runs(cli, tmp_path):
    halfhalt.connect(cli.url, namespace=cli.namespace, capture="none")
    for number in range(3):
        with halfhalt.execution("watched", labels={"suite": "good"}):
            repeats("watched", None, 5 + number)
            repeats("watched", None, 2)
    with pytest.raises(KeyError), halfhalt.execution("watched", labels={"suite": "good"}):
        raise KeyError
    repeats("watched", None, 20)
    file = tmp_path / "good.jsonl"
    with halfhalt.execution("watched", labels={"suite": "good"}):
        assert halfhalt.flush(30)
        cli("export", "--since", "1h", "--label", "suite=good", "-o", file)
    [figures] = cli.json("calibrate", str(file), "--share", "50%")
    assert (figures["runs"], figures["steps"]) == (3, 10)
    assert figures["thresholds"][1] == pytest.approx(6 * 0.7 + 0.1)  # just above six repeats
    assert [note.split()[:3] for note in figures["notes"][:2]] == [["1", "run", "recorded"], ["1", "run", "still"]]


def test_a_failed_export_leaves_the_old_file(cli, tmp_path):
    repeats("agent", "run", 1)
    assert halfhalt.flush(30)
    file = tmp_path / "runs.jsonl"
    file.write_text("precious")
    for filters in (["--agent", "other"], ["--until", "30m"]):
        assert "nothing was written" in cli.error("export", "--since", "1h", *filters, "-o", file)
    assert "cannot write" in cli.error("export", "run", "-o", tmp_path / "missing/runs.jsonl")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("runs.jsonl", "precious")]
    cli("export", "run", "-o", file)
    assert json.loads(file.read_text())["status"] == "completed" and file.stat().st_mode & 0o077 == 0


def test_a_large_tree_is_written_and_replayed_in_pieces_as_the_same_one_line(cli, tmp_path, monkeypatch):
    halfhalt.connect(cli.url, namespace=cli.namespace, linger=0)
    with halfhalt.execution("watched", id="large") as run:
        for _ in range(spool.RECENT + 8):
            search(run)
            assert halfhalt.flush(30)
    cli.sees("large", status="completed")
    whole, file = msgspec.json.decode(cli("export", "large").stdout, type=ExportedTree), tmp_path / "large.jsonl"

    monkeypatch.setattr(spool, "MAX_HELD_BYTES", 0)
    monkeypatch.setattr(values, "_PIECE", 500)
    monkeypatch.setattr(source, "MAX_VALUE_CHARS", 8000)
    cli("export", "large", "-o", file)
    assert file.stat().st_size > 8000
    assert msgspec.json.decode(file.read_text(), type=ExportedTree).batches[: len(whole.batches)] == whole.batches
    [row] = cli.json("replay", str(file))
    assert (row["calls"], row["commands"][-1]["action"]) == (spool.RECENT + 8, "wrap_up")
