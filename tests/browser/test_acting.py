import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.browser.dialog import confirm
from tests.browser.terminal import Cli
from tests.processor.wire import Wire
from tests.support.broker import wait_until

TOKEN = "0123456789abcdef"


def test_each_order_reaches_the_agent_and_the_audit_trail(daemon, agents, visit):
    run, bystander = agents.start("writer"), agents.start("writer")
    page = visit(daemon.http, f"run/{run.id}")
    state = page.locator(".heading .badge")
    expect(state).to_have_text("running")

    page.get_by_role("button", name="Nudge").click()
    confirm(page, re.compile("The nudge (was applied|has reached the agent)"), Text="Wrap up.", name="on call")
    wait_until(lambda: agents.nudges == ["Wrap up."])

    page.keyboard.press("p")
    expect(page.get_by_role("dialog")).to_contain_text("It reaches 1 open run")
    confirm(page, "The pause was applied")
    expect(state).to_have_text("paused")
    page.get_by_role("button", name="Resume").click()
    confirm(page, "The resume was applied")
    expect(state).to_have_text("running")

    page.keyboard.press("l")
    confirm(page, "The throttle was applied", calls="6")
    expect(page.locator(".note").first).to_contain_text(
        "6 steps and calls a minute, per process · for 5 min · by on call"
    )
    expect(state).to_have_text("throttled")
    page.locator(".note").first.get_by_role("button", name="Release").click()
    confirm(page, "The release was applied")
    expect(state).to_have_text("running")

    page.keyboard.press("c")
    page.keyboard.press("Escape")  # it closes the question, and does not leave the page
    page.keyboard.press("c")
    confirm(page, "The cancel was applied", Reason="costs too much")
    expect(state).to_have_text("cancelled")
    assert run.cancelled and not bystander.cancelled

    page.get_by_role("link", name="Audit", exact=True).click()
    expect(page.locator(".entry .kind")).to_have_text(["cancel", "release", "throttle", "resume", "pause", "nudge"])
    expect(page.locator(".entry > summary").first).to_contain_text(re.compile("on call: costs too much.*applied"))


def test_an_order_for_an_agent_counts_its_runs_first(daemon, agents, visit):
    writers, reader = [agents.start("writer") for _ in range(3)], agents.start("reader")
    page = visit(daemon.http, "runs?agent=writer")
    expect(page.locator("tbody tr")).to_have_count(3)
    for key in "jc":
        page.keyboard.press(key)
    page.get_by_label("Every run of writer").check()
    expect(page.get_by_role("dialog")).to_contain_text("It reaches 3 open runs")
    confirm(page, "Of 3 runs, 3 applied it.")
    assert all(run.cancelled for run in writers) and not reader.cancelled


def test_an_order_that_fails_is_not_shown_as_done(daemon, agents, visit):
    async def start_deaf():
        wire = await Wire().connect(daemon.url)
        await wire.start("run-1", "deaf")
        await wire.client.close()

    with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop
        pool.submit(asyncio.run, start_deaf()).result()
    agents.start("writer")
    page = visit(daemon.http)
    page.get_by_role("button", name="Cancel deaf").click()
    confirm(page, "has no receipt yet")
    expect(page.locator(".toast.red")).to_be_visible()

    page.get_by_role("button", name="Cancel writer").click()
    agents.over.set()
    expect(page.locator("tbody")).to_contain_text("completed")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("nothing was sent")


def test_silencing_everything_shows_on_every_page_until_it_is_released(daemon, agents, visit):
    page = visit(daemon.http, "commands")
    page.get_by_role("button", name="Silence everything").click()
    confirm(page, "The silence is in force", Reason="false alarms")
    expect(page.locator("tbody tr")).to_contain_text("everything, in every namespace")
    agents.start("coder", agents.looping(5))
    page.keyboard.press("4")
    expect(page.locator(".entry .result")).to_have_text(["silenced", "in force"])
    expect(page.get_by_role("alert")).to_contain_text("Every detector is silenced")
    page.get_by_role("alert").get_by_role("button", name="Release").click()
    confirm(page, "Released")
    expect(page.locator(".entry .result").last).to_contain_text("released by dashboard")
    expect(page.locator(".notice")).to_have_count(0)


def test_a_breaker_is_released_though_it_has_replaced_its_throttle(daemon, agents, visit):
    class Unavailable(Exception):
        status_code = 503

    def pay(run):
        with run.tool_call("charge", {}, dependency="payments") as call:
            for attempt in range(1000):
                if agents.over.wait(min(0.1 * 1.5**attempt, 2)):
                    return call.record("paid")
                run.retry(Unavailable("503 Service Unavailable"))
        return None

    def throttle():
        return page.request.get(f"{daemon.http}/api/v1/status").json()["breakers"][0]["command_id"]

    for _ in range(8):
        agents.start("checkout", pay)
    page = visit(daemon.http, "breakers")
    page.get_by_role("button", name="Release").click()
    first = throttle()
    wait_until(lambda: throttle() != first or time.sleep(0.3))
    expect(page.get_by_role("dialog")).to_contain_text("it stays off for 5 min, however badly payments fails")
    confirm(page, "The breaker is off.")
    expect(page.locator(".breaker")).to_contain_text("Released by an operator")
    expect(page.locator(".breaker")).to_contain_text(re.compile(r"Off for \d:\d\d more"))
    assert "payments is off for" in Cli(daemon.url)("status").stdout
    page.keyboard.press("1")
    expect(page.locator(".tile", has_text="Breakers open")).to_contain_text("payments is off")
    page.keyboard.press("2")
    page.get_by_role("button", name="Re-arm").click()
    confirm(page, "The breaker is armed again.")
    expect(page.locator(".breaker")).not_to_contain_text("Off for")

    page.goto(f"{daemon.http}/#/audit?kind=command&q=payments")
    named = "the breaker of dependency payments"
    said = [re.compile(f"re-arm{named}.*done$"), re.compile(f"release{named}.*donere-armed by dashboard$")]
    expect(page.locator(".entry > summary")).to_have_text(said)
    assert re.search(r"release .* done, re-armed.*re-arm ", Cli(daemon.url)("commands", "--since", "1h").stdout, re.S)


def test_a_token_is_asked_for_once_and_read_only_has_no_buttons(start_daemon, agents, visit):
    daemon = start_daemon("--http-token", TOKEN, "--read-only")
    run = agents.start("writer")
    page = visit(daemon.http, f"run/{run.id}")
    for token, words in (("wrong", "refused that token"), (f" {TOKEN} ", "writer")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("#app")).to_contain_text(words)
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("writer")
    expect(page.locator(".bar")).to_contain_text("read-only")
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    assert TOKEN not in page.url + page.evaluate("JSON.stringify(localStorage) + document.cookie")
