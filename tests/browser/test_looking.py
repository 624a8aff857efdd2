import json
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
from playwright.sync_api import expect

import halfhalt
from tests.support.broker import wait_until

QUICK_STALL = '[[rule]]\ntool = "fetch"\nstall.report_after = "1s"\n'
NAMES = "tbody .name"


def test_the_empty_pages_example_is_the_first_run(daemon, visit):
    page = visit(daemon.http)
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
    example = page.locator("pre").inner_text()
    assert "halfhalt.connect()" in example
    subprocess.run([sys.executable, "-c", example.replace("connect()", f"connect({daemon.url!r})")], check=True)
    expect(page.locator("tbody tr")).to_contain_text(["my-agent"])
    expect(page.locator("tbody .state")).to_have_text("completed")


def test_the_table_puts_trouble_first_and_keeps_its_filters_in_the_address(daemon, agents, visit):
    agents.start("coder", agents.looping(5))
    agents.start("writer", labels={"region": "eu"})
    page = visit(daemon.http)
    expect(page.locator(NAMES)).to_have_text(["coder", "writer"])
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("troubled.*loop.*5 times"))
    expect(page).to_have_title("1 troubled · halfhalt")

    page.keyboard.press("t")
    expect(page.locator(NAMES)).to_have_text(["coder"])
    page.keyboard.press("t")
    page.keyboard.press("/")
    page.keyboard.type("region=eu", delay=250)  # the page is drawn again between the keys
    expect(page.locator(NAMES)).to_have_text(["writer"])
    expect(page).to_have_url(f"{daemon.http}/#/runs?q=region%3Deu")
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("region=eu")
    expect(page.locator(NAMES)).to_have_text(["writer"])

    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("writer")
    page.keyboard.press("Escape")
    expect(page.get_by_role("searchbox")).to_have_value("region=eu")
    for key in ("/", "Escape"):
        page.keyboard.press(key)
    expect(page.locator(NAMES)).to_have_count(2)

    # The focus stays with its run when the rows move.
    for key in "jj":
        page.keyboard.press(key)
    agents.start("newcomer")
    expect(page.locator(NAMES)).to_have_text(["coder", "newcomer", "writer"])
    expect(page.locator("tr:focus .name")).to_have_text("writer")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Only troubled runs")


def test_a_long_table_has_pages_and_a_shared_id_lists_its_trees(daemon, agents, visit):
    for number in range(60):
        with halfhalt.execution(f"agent-{number}", session_id="chat"):
            pass
    page = visit(daemon.http)
    expect(page.locator(".pager")).to_contain_text("1 to 50 of 60")
    page.keyboard.press("]")
    expect(page.locator(NAMES)).to_have_count(10)
    page.get_by_role("searchbox").fill("agent-59")
    expect(page.locator(NAMES)).to_have_text(["agent-59"])

    page.goto(f"{daemon.http}/#/run/chat")
    expect(page.get_by_role("heading", level=1)).to_have_text("60 trees share this id")
    page.locator(".trees a").first.click()
    expect(page.locator(".activity")).to_contain_text("completed")


def test_a_runs_page_shows_its_loop_and_stall_and_what_was_done(start_daemon, agents, visit):
    daemon = start_daemon(policy=QUICK_STALL)
    root = agents.start("planner", lambda run: agents.over.wait(), correlation_id="request-7")
    coder = agents.start("coder", agents.looping(5), parent=root)
    agents.start("crawler", agents.hanging, parent=root)
    agents.start("writer", parent=root)
    page = visit(daemon.http, "run/request-7")
    lanes = page.locator(".lanes .lane")
    expect(lanes.locator(".label b")).to_have_text(["planner", "coder", "crawler", "writer"])
    expect(page.locator(".band")).to_have_text([re.compile("loop"), re.compile(r"stall, \d+ s")])
    expect(lanes.nth(1).locator(".flag")).to_have_text("nudge, accepted")  # this agent never reads it
    expect(lanes.nth(2).locator(".flag")).to_have_text("reported")

    edges = "lane => ['.band', '.span.call'].map(one => lane.querySelector(one).getBoundingClientRect().left)"
    for lane in (lanes.nth(1), lanes.nth(2)):
        band, call = lane.evaluate(edges)
        assert band == pytest.approx(call, abs=150)

    lanes.nth(1).locator(".flag").click()
    facts = page.locator(".note:focus .fact")
    expect(facts).to_contain_text(['search {"query":"needle"}×5', ", threshold 2.5", "nudge", "accepted"])  # noqa: RUF001

    lanes.nth(1).get_by_role("link").click()
    expect(page).to_have_url(re.compile(f"run/{coder.id}"))
    expect(page.locator(".note")).to_have_count(1)
    expect(page.locator(".activity .repeat")).to_contain_text("5 times")
    page.get_by_role("link", name="Unfold repeats").click()
    expect(page.locator(".activity .call")).to_have_count(5)

    axis, track = page.locator(".axis").bounding_box(), page.locator(".track").first.bounding_box()
    page.mouse.move(axis["x"] + 5, track["y"] + 4)
    page.mouse.down()
    page.mouse.move(axis["x"] + 200, track["y"] + 4)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"from=[\d.]+&to=[\d.]+"))
    expect(page.get_by_role("link", name="Show the whole run")).to_be_visible()

    with page.expect_download() as download:
        page.get_by_role("button", name="JSON").click()
    assert json.loads(Path(download.value.path()).read_text())["root_execution_id"] == root.id


def test_observe_mode_shows_what_it_would_have_done(start_daemon, agents, visit):
    daemon = start_daemon("--observe")
    run = agents.start("coder", agents.looping(5))
    page = visit(daemon.http, f"run/{run.id}")
    expect(page.locator(".flag")).to_have_text("nudge, withheld")
    page.keyboard.press("4")
    expect(page.locator(".entry > summary")).to_contain_text("withheld by observe mode")


def test_an_agents_text_stays_text_and_fits_a_phone(daemon, agents, visit):
    markup = "<img src=x onerror=console.log(1)><b>bold</b>"
    name, id = f"{markup}\u202e\x1b[31m" + "W" * 100, f"../a/b?c#d%{markup}"
    work = agents.looping(5, "constructor", markup + "w" * 300)
    agents.start(name, work, id=id, prompt=markup, session_id=markup, labels={"__proto__": markup})
    page = visit(daemon.http, viewport={"width": 360, "height": 740}, has_touch=True)

    def check(text):
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main img").count() == 0 and "\u202e" not in page.content()
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    check(f"{markup}\\u202e\\x1b[31m")
    check("5 times")
    page.locator(NAMES).tap()
    expect(page).to_have_url(re.compile(re.escape(quote(id, safe="()"))))
    check(f"__proto__={markup}")
    check("Threshold")

    # The name is no pattern, either.
    page.get_by_role("button", name="Silence").tap()
    page.get_by_label("Every run of").check()
    page.get_by_label("Reason").fill(markup)
    page.keyboard.press("Enter")
    for route, text in (("commands", "[[]31m"), ("audit", "5 times"), ("breakers", "Breakers"), ("status", "pid")):
        page.goto(f"{daemon.http}/#/{route}")
        check(text)


def test_a_wrong_address_says_so(daemon, visit):
    page = visit(daemon.http)
    for route, words in [
        ("run/nobody%", "No run has this id"),
        ("run", "No run has this id"),
        ("constructor", "There is no such page"),
        ("runs?since=soon", "is not a duration"),
        ("runs?status=troubled", "No run is in trouble"),
        ("runs?q=nothing", "No run matches"),
    ]:
        page.goto(f"{daemon.http}/#/{route}")
        expect(page.locator("main")).to_contain_text(words)


def test_the_theme_follows_the_system_until_it_is_chosen(daemon, visit):
    page = visit(daemon.http, color_scheme="dark")
    expect(page.locator(".bar")).to_have_css("background-color", "rgb(21, 24, 32)")
    page.keyboard.press("d")
    page.reload()
    expect(page.locator(".bar")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_page_says_when_the_broker_or_the_daemon_is_gone(broker, daemon, agents, visit):
    agents.start("writer")
    page = visit(daemon.http)
    expect(page.locator(NAMES)).to_have_text(["writer"])
    for end, restart, words in [
        (broker.kill, broker.start, "cannot read from NATS"),
        (broker.freeze, broker.thaw, "cannot read from NATS"),
        (daemon.freeze, daemon.thaw, "slow to answer"),
    ]:
        end()
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(page.locator(f".stale {NAMES}")).to_have_text(["writer"])
        restart()
        expect(page.locator(".pulse")).to_have_text("Live")
    daemon.kill()
    expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer")
    expect(page.locator(".pulse")).to_contain_text("old")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_demo_keeps_a_fleet_running_and_leaves_nothing_behind(visit, ending):
    command = [sys.executable, "-m", "halfhalt_processor", "demo", "--dashboard"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            page = visit(demo.stdout.readline().split()[1])
            expect(page.locator("tbody")).to_contain_text("planner")
            if ending == signal.SIGINT:
                page.keyboard.press("4")
                for detector in ("loop", "stall", "retry storm", "breaker"):
                    expect(page.locator(".entry .kind", has_text=detector).first).to_be_visible()
            children = psutil.Process(demo.pid).children(recursive=True)
            demo.send_signal(ending)
            assert demo.wait(30) == (0 if ending == signal.SIGINT else -ending)
        finally:
            demo.kill()
    assert children
    wait_until(lambda: not any(map(_alive, children)), what="the demo's processes to end")


def _alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
