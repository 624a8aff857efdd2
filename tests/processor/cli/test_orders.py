"""Commands by hand, and undoing them."""

import asyncio
import contextvars
import re
import threading

import pytest
from msgspec.structs import replace

import halfhalt
from halfhalt_processor.reading.processors import read_processors
from tests.processor.cli.rig import Cli, search, until_blocked
from tests.processor.wire import Wire
from tests.support.broker import wait_until


def passes_a_gate(run):
    """An event that is set once the run has made one more call."""
    passed = threading.Event()
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[lambda: (search(run), passed.set())], daemon=True).start()
    return passed


def test_cancel_asks_first_and_records_who_and_why(cli):
    with pytest.raises(halfhalt.ExecutionCancelled, match="wrong ticket"):  # noqa: SIM117
        with halfhalt.execution("lead", id="top", correlation_id="request") as top:
            with halfhalt.execution("helper", id="child") as child:
                cli.sees("top", "child")
                assert re.search(
                    r"add --force to cancel run top \(lead\).* 1 open descendant", cli.error("cancel", "top")
                )
                for typed in ("n\n", "\n", ""):
                    assert cli("cancel", "top", typed=typed, exit=1).stderr.endswith("Nothing was sent.\n")
                assert not top.cancelled and cli.json("commands", "--since", "1h") == []

                result = cli("cancel", "request", "--reason", "wrong ticket", typed="Yes\n")
                assert re.fullmatch(r"c\d+  cancel run top \(lead\).*: applied by 2 runs\n", result.stdout)
                assert top.cancelled and child.cancelled
                search(child)
    assert "by ops: wrong ticket" in cli("show", "top").stdout
    assert re.search(r"cancel +top +applied +by ops: wrong ticket", cli("commands", "--since", "1h").stdout)
    cli.sees("top", "child", status="cancelled")
    assert re.search(r"run top ended .* ago \(cancelled\), so nothing was sent", cli.error("cancel", "top", "-f"))


def test_a_nudge_reaches_the_next_step(cli):
    with halfhalt.execution("agent", id="run") as run:
        cli.sees("run")
        [outcome] = cli.json("nudge", "run", "--text", "Use the replica.", "-f")
        assert (outcome["ok"], outcome["status"]) == (True, "accepted")
        with run.step() as step:
            assert step.nudges == ["Use the replica."]


def test_a_wrap_up_makes_the_next_step_the_last(cli):
    with halfhalt.execution("agent", id="run") as run:
        cli.sees("run")
        assert cli("wrap-up", "run", "--text", "We deploy soon.", "-f").stdout.endswith(": accepted\n")
        with run.step() as step:
            assert step.final and "We deploy soon." in step.nudges[0]
    cli.sees("run", status="wrapped_up")


@pytest.mark.parametrize(
    "hold, lift",
    [
        ("pause run", "resume run"),
        ("pause run", "release run"),
        ("pause --agent agent", "resume --all"),
        ("throttle --dependency search", "release {id}"),
    ],
)
def test_a_hold_is_listed_and_lasts_until_it_is_lifted(cli, hold, lift):
    with halfhalt.execution("agent", id="run") as run:
        cli.sees("run")
        [given] = cli.json(*hold.split(), "-f", "-r", "looking", "--for", "10m")
        passed = passes_a_gate(run)
        cli.sees("run", status="paused" if "pause" in hold else "throttled")
        assert "for 10m, by ops: looking" in cli.until("commands", has=given["id"]) and not passed.is_set()
        if "--agent" in hold:
            assert f"`halfhalt release {given['id']}` lifts it" in cli.error("resume", "run", "-f")
        cli(*lift.format(**given).split(), "-f")
        assert passed.wait(30)
        wait_until(lambda: cli.json("commands") == [])


def test_release_undoes_a_wrong_block(cli):
    with halfhalt.execution("stubborn", id="run") as run:
        until_blocked(run)
        cli.until("commands", has="detector:loop")
        assert cli.json("commands", "--manual") == []
        assert re.search("release the block on run run, .*: applied", cli("release", "run", "-f").stdout)
        assert search(run) == "Nothing."


def test_a_silence_lifts_verdicts_and_keeps_findings_until_it_is_released(cli):
    with halfhalt.execution("stubborn", id="run") as run:
        until_blocked(run)
        [silence] = cli.json("silence", "--agent", "stub*", "--detector", "loop", "-f")
        wait_until(lambda: search(run) == "Nothing." and f"silenced by {silence['id']}" in cli("findings").stdout)
        cli.until("status", has="a silence on agent stub*, detector loop")
        cli("release", silence["id"], "-f")
        until_blocked(run)
    assert "loops is not a built-in detector" in cli("silence", "--detector", "loops", typed="n\n", exit=1).stderr


def test_the_release_of_an_ended_runs_pause_waits_for_no_receipt(cli):
    with halfhalt.execution("agent", id="run"):
        cli.sees("run")
        [pause] = cli.json("pause", "run", "-f")
    cli.sees("run", status="completed")
    cli.until("commands", has=pause["id"])
    assert cli("release", pause["id"], "-f").stdout.endswith(": done\n")
    wait_until(lambda: cli.json("commands", "--since", "1h")[-1]["outcome"] == "done")


def test_a_lifted_silence_needs_no_receipt_though_it_is_older_than_the_period(cli, monkeypatch):
    [silence] = cli.json("silence", "--agent", "poller", "-f")
    cli.until("commands", has=silence["id"])
    cli("release", silence["id"], "-f")
    given, lifted = cli.json("commands", "--since", "1h")

    async def an_hour_later(client):
        return replace(await read_processors(client), now=(given["time"] + lifted["time"]) / 2 + 3600)

    monkeypatch.setattr("halfhalt_processor.cli.commands.read_processors", an_hour_later)
    assert [(one["action"], one["outcome"]) for one in cli.json("commands", "--since", "1h")] == [("release", "done")]


async def test_an_order_without_a_receipt_fails(fleet):
    cli, wire = Cli(fleet.url, "default"), await Wire().connect(fleet.url)
    await wire.start("deaf")
    await wire.client.close()
    await asyncio.to_thread(cli.sees, "deaf")
    result = await asyncio.to_thread(cli, "cancel", "deaf", "-f", "--wait", "500ms", exit=1)
    assert result.stdout.endswith(("no receipt\n", "queued\n")) and "not confirmed" in result.stderr


def test_the_namespace_is_found_unless_there_is_a_choice(cli):
    anywhere, name = Cli(cli.url), f"twin-of-{cli.namespace}"
    with halfhalt.execution(name, id=name):
        cli.sees(name)
        [outcome] = anywhere.json("nudge", "--agent", name, "-t", "Hello.", "-f")
        [silence] = anywhere.json("silence", name, "-f")
        assert outcome["control"]["namespace"] == silence["control"]["namespace"] == cli.namespace
        assert halfhalt.flush(30)
        halfhalt.connect(cli.url, namespace=name, linger=0)
    with halfhalt.execution(name, id=name):
        Cli(cli.url, name).sees(name)
        assert "choose one with --namespace" in anywhere.error("cancel", name, "-f")
        assert "choose one with --namespace" in anywhere.error("cancel", "--agent", name, "-f")


@pytest.mark.parametrize(
    "arguments",
    [
        ["cancel"],
        ["cancel", ""],
        ["cancel", "--agent", ""],
        ["cancel", "run", "--all"],
        ["silence", "--agent", ""],
        ["silence", "-n", "a.>"],
        ["throttle", "run", "--rate", "nan"],
        ["throttle", "run", "--rate", "3/fortnight"],
        ["pause", "run", "--for", "0"],
        ["nudge", "run"],
    ],
    ids=" ".join,
)
def test_bad_usage_sends_nothing(cli, arguments):
    cli(*arguments, "--force", exit=2)
    assert cli.json("commands", "--since", "1h") == []
