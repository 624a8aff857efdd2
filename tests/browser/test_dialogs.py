"""What a dialog says of a tree is what happens to it, and the controls reach all that an order can name."""

import re

import pytest
from playwright.sync_api import expect

import halfhalt
from tests.browser.dialog import confirm
from tests.browser.terminal import Cli
from tests.support.broker import wait_until


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(policy="loop.enabled = false\n")


@pytest.fixture
def tree(daemon, agents):
    """A planner and its two sub-agents, all at work in this process."""
    top = agents.start("planner", id="plan")
    runs = [top, *(agents.start(agent, id=id, parent=top) for agent, id in (("coder", "code"), ("tester", "test")))]
    Cli(daemon.url).sees("plan", "code", "test")
    yield runs
    for run in runs:
        run.cancel("the test is over")


def are_paused(daemon, *ids):
    cli = Cli(daemon.url)
    wait_until(lambda: {run["execution_id"] for run in cli.json("ps") if run.get("waiting") == "pause"} == set(ids))


def test_a_resume_lifts_only_the_pause_that_was_given_to_that_run(daemon, tree, visit):
    cli = Cli(daemon.url)
    cli.order("pause", "code")
    page = visit(daemon.http, "run/plan")
    dialog = page.get_by_role("dialog")
    page.get_by_role("button", name="Pause", exact=True).click()
    page.get_by_label("Every run of planner").check()
    expect(dialog).to_contain_text("It reaches 3 open runs, counting 2 descendants.")
    confirm(page, "Of 3 runs, 3 applied it.")
    are_paused(daemon, "plan", "code", "test")

    page.goto(f"{daemon.http}/#/run/test")
    expect(page.get_by_role("heading", level=1)).to_have_text("tester")
    page.get_by_role("button", name="Resume", exact=True).click()
    expect(dialog).to_contain_text("The pause is on all of agent planner")
    page.go_back()
    expect(dialog).to_be_hidden()

    expect(page.get_by_role("heading", level=1)).to_have_text("planner")
    page.get_by_role("button", name="Resume", exact=True).click()
    page.get_by_label("Every run of planner").check()
    expect(dialog).to_contain_text(re.compile(r"1 run will stay paused, by the pause c\d+ on run code"))
    confirm(page, "1 stayed paused")
    are_paused(daemon, "code")

    page.get_by_role("link", name="Commands").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("pause.*code")])
    page.get_by_role("button", name="Release").click()
    expect(dialog).to_contain_text(re.compile("This lifts the pause on run code.*It reaches 1 open run"))
    confirm(page, "The release was applied")
    are_paused(daemon)


def test_a_key_on_a_lane_is_for_that_run_and_a_cancel_counts_descendants(daemon, tree, visit):
    page = visit(daemon.http, "run/plan")
    dialog = page.get_by_role("dialog")
    page.locator(".lane", has_text="tester").focus()
    page.keyboard.press("c")
    expect(dialog).to_contain_text(re.compile("Cancel tester.*It reaches 1 open run"))
    confirm(page, "The cancel was applied")
    assert [run.cancelled for run in tree] == [False, False, True]

    Cli(daemon.url).sees("test", status="cancelled")
    page.goto(f"{daemon.http}/#/runs")
    page.get_by_role("button", name="Cancel planner").click()
    page.get_by_label("Every run of planner").check()
    expect(dialog).to_contain_text("It reaches 2 open runs, counting 1 descendant.")
    confirm(page, "Of 2 runs, 2 applied it.")
    assert all(run.cancelled for run in tree)


def test_a_tree_whose_root_has_ended_can_be_cancelled(daemon, agents, visit):
    with halfhalt.execution("planner", id="plan") as top:
        child = agents.start("coder", parent=top)
    Cli(daemon.url).sees(child.id)
    page = visit(daemon.http, "run/plan")
    expect(page.locator(".heading .badge")).to_have_text("completed")
    page.get_by_role("button", name="Cancel", exact=True).click()
    expect(page.get_by_role("dialog")).to_contain_text("It reaches 1 open run, counting 1 descendant.")
    confirm(page, "The cancel was applied")
    assert child.cancelled


def test_a_throttle_on_a_dependency_a_silence_by_matcher_and_a_nudge_of_spaces(daemon, agents, visit):
    run, cli = agents.start("writer"), Cli(daemon.url)
    cli.sees(run.id)
    page = visit(daemon.http, "commands")
    dialog = page.get_by_role("dialog")
    page.get_by_role("button", name="Throttle a dependency").click()
    expect(dialog).to_contain_text("Each process gets this rate for itself, and model steps count")
    dialog.get_by_label("Dependency").fill("raed")
    expect(dialog).to_contain_text("No open run has used raed")
    confirm(page, "The throttle was applied", Dependency="read", calls="0.12", For="90")
    expect(page.locator("tbody tr")).to_contain_text([re.compile("read.*7.2 steps and calls an hour, per process")])
    cli.until("commands", has="to 7.2/h per process for 1h30m")
    cli.sees(run.id, status="throttled")

    page.get_by_role("button", name="Silence by matcher").click()
    dialog.get_by_label("Agent").fill("  ")
    dialog.locator("button.primary").click()
    expect(dialog).to_contain_text("Fill in at least one matcher")
    confirm(page, "The silence is in force", Agent="writ*", Detector="stall")
    page.locator("tbody tr", has_text="writ*").get_by_role("button", name="Release").click()
    expect(dialog).to_contain_text(re.compile(r"lifts the silence on agent writ\*, detector stall.*1 open run"))
    confirm(page, "Released.")
    page.get_by_role("link", name="Audit").click()
    expect(page.locator(".entry .result").first).to_have_text("done")

    page.goto(f"{daemon.http}/#/run/{run.id}")
    page.get_by_role("button", name="Nudge", exact=True).click()
    dialog.get_by_label("Text").fill("  ")
    dialog.locator("button.primary").click()
    expect(dialog).to_contain_text("Write what the model is to read.")
    assert "only spaces" in cli("nudge", run.id, "-t", "  ", "-f", exit=None).stderr
    run.cancel("the test is over")


def test_a_run_that_is_known_only_from_its_traces_is_offered_no_command(daemon, agents, visit):
    run, cli = agents.start("traced", labels={"via": "otlp"}), Cli(daemon.url)
    cli.sees(run.id)
    page = visit(daemon.http, f"run/{run.id}")
    expect(page.locator(".page .notice")).to_contain_text("known only from its traces")
    expect(page.locator(".run-actions button")).to_have_text(["Silence"])
    assert "known only from its traces" in cli.error("cancel", run.id, "-f")
    assert "no open run matches" in cli.error("cancel", "--agent", "traced", "-f")
