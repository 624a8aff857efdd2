import json
import threading

from playwright.sync_api import expect

import halfhalt
from tests.support.broker import wait_until


def test_a_false_alarm_is_marked_lifted_and_reported(start_daemon, agents, visit):
    daemon = start_daemon(policy='loop.ladder = ["nudge", "block"]')
    results = []

    def checks(run):
        while not agents.over.wait(0.05):
            with run.step(model="scripted") as step:
                agents.nudges += step.nudges
                step.record(input_tokens=100, cost=0.5)
            results.append(run.call("search", lambda: "The list is empty."))
            if results[-1] != "The list is empty.":
                released.wait(60)

    released = threading.Event()
    run = agents.start("<b>checker</b>", checks)
    wait_until(lambda: results and results[-1] != "The list is empty.")
    page = visit(daemon.http, f"run/{run.id}")
    page.get_by_role("button", name="Mark as a false alarm").first.click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Reason").fill("It waits for a file.")
    dialog.get_by_role("button", name="Mark it").click()
    expect(dialog).to_contain_text("Lifted: block")
    expect(dialog.locator("pre")).to_contain_text('agent = "<b>checker</b>"\ntool = "search"\nloop.enabled = false')
    with page.expect_download() as download:
        dialog.get_by_role("button", name="Save the run").click()
    case = json.loads(download.value.path().read_text())
    assert (case["id"], case["outcome"]) == (run.id, "success")
    dialog.get_by_role("button", name="Close").click()
    expect(page.locator(".note").last).to_contain_text("Marked by dashboard: It waits for a file.")
    released.set()
    wait_until(lambda: results[-15:] == ["The list is empty."] * 15)

    page.get_by_role("link", name="Report").click()
    row = page.locator(".by-agent tbody tr")
    expect(row.get_by_role("link")).to_have_text("<b>checker</b>")
    expect(row.locator("[data-title='False alarms']")).to_have_text("1")
    expect(page.locator(".notice")).to_contain_text("has not been measured")
    assert max(bar.bounding_box()["height"] for bar in page.locator(".report-plot .part").all()) > 10
    page.get_by_role("link", name="Cost").click()
    expect(page.locator(".report-plot .scale")).to_contain_text("$")


def test_a_small_holdout_is_too_few_to_tell(start_daemon, agents, visit):
    daemon = start_daemon(policy='holdout = "50%"')
    page = visit(daemon.http, "report?since=1h")
    expect(page.locator(".empty")).to_contain_text("No run was seen")
    for number in range(20):
        with halfhalt.execution("clerk", id=f"run-{number}") as run, run.step(model="scripted"):
            pass
    expect(page.locator(".holdout .badge")).to_have_text(["too few to tell", "too few to tell", "not measured"])
    expect(page.locator(".by-agent td[data-title=Cost]")).to_have_text("unknown")
    expect(page.locator(".whisker")).to_have_count(0)


def test_a_blind_spot_is_shown_with_its_fix(daemon, agents, visit):
    run = agents.start("unmetered", lambda run: agents.working(run, metered=False))
    page = visit(daemon.http, "status")
    expect(page.locator(".blind-spots tbody tr")).to_contain_text("Steps report no tokens")
    page.locator(".blind-spots a.mono").click()
    expect(page.locator(".heading")).to_contain_text(run.id)
    expect(page.locator(".notice")).to_contain_text("Pass input_tokens")
