"""What someone on call looks for can be found: every call, every order, and the runs behind an id from a ticket."""

import contextlib
import re
import time

import pytest
from playwright.sync_api import expect

import halfhalt
from tests.browser.terminal import Cli
from tests.support.broker import wait_until

NAMES = "tbody .name"


def read_pages(run, pages, failing=()):
    def read(page):
        if page in failing:
            raise PermissionError(f"page {page} is locked")
        time.sleep(0.002)  # a zoom is exact to a hundredth of a second
        return f"Text number {page}"

    for page in range(pages):
        with run.step(model="scripted"):
            pass
        with contextlib.suppress(PermissionError):
            run.call("read", read, {"page": page})


@pytest.fixture
def unjudged(start_daemon):
    """Scripted work is monotonous, and what the loop detector makes of it is beside the point here."""
    return start_daemon(policy="loop.enabled = false\n")


def test_a_sub_agent_of_a_large_tree_shows_all_its_calls_and_its_failure(unjudged, agents, visit):
    with halfhalt.execution("planner", id="plan"):
        for number in range(10):
            with halfhalt.execution(f"worker-{number}", id=f"part-{number}") as run:
                read_pages(run, 25, failing=[12] * (number == 4))
    assert halfhalt.flush(30)

    page = visit(unjudged.http, "run/plan")
    expect(page.locator(".lane", has=page.locator(".span.failed"))).to_contain_text(["worker-4"])
    page.locator(".activity li", has_text="1 failed").get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("worker-4")
    expect(page.locator(".activity .call")).to_have_count(25)
    expect(page.locator(".activity .preview.red")).to_have_text("PermissionError: page 12 is locked")

    cli = Cli(unjudged.url)
    assert len(re.findall(r"call +read", cli("show", "part-4").stdout)) == 25
    assert "PermissionError" in cli("show", "plan").stdout


def test_every_call_of_a_long_run_is_reached_by_paging_search_or_zoom(unjudged, agents, visit):
    with halfhalt.execution("reader", id="long") as run:
        read_pages(run, 500, failing=[150])
    assert halfhalt.flush(30)
    page = visit(unjudged.http, "run/long")
    activity = page.locator(".activity")
    expect(activity).to_contain_text("page 150 is locked")
    assert "page 150 is locked" in Cli(unjudged.url)("show", "long", COLUMNS="140").stdout

    page.get_by_role("link", name="Every row").click()
    seen = []
    for first in range(1, 1000, 100):
        expect(page.locator(".pager")).to_contain_text(f"{first} to ")
        expect(activity).to_contain_text(f'{{"page":{first // 2}}}')
        seen += re.findall(r'"page":(\d+)', activity.inner_text())
        page.keyboard.press("]")
    assert seen == [str(number) for number in range(500)]

    page.get_by_role("link", name="Failures").click()
    expect(activity.locator("li")).to_contain_text(["page 150 is locked"])
    page.goto(f"{unjudged.http}/#/run/long?q=number+222")
    expect(activity.locator("li")).to_contain_text(['{"page":222}'])

    page.goto(f"{unjudged.http}/#/run/long")
    expect(activity).not_to_contain_text('{"page":100}')
    page.locator(".span.left_out").first.click()
    expect(activity).to_contain_text('{"page":100}')


def test_earlier_attempts_an_errors_type_and_results_that_differ_are_shown(unjudged, agents, visit):
    with halfhalt.execution("billing", id="bill") as run:
        with run.tool_call("fetch", {"url": "/rates"}) as call:
            run.retry(TimeoutError("no answer in 5 s"))
            run.retry(ConnectionError("reset by peer"))
            call.record("1.08")
        with contextlib.suppress(KeyError):
            run.call("notify", lambda: {}["email"], {})
        for id in ("ch_7f3a9c21", "ch_b80e44d6"):
            run.call("charge", lambda cents, id=id: {"id": id}, {"cents": 500})
    assert halfhalt.flush(30)

    page, shown = visit(unjudged.http, "run/bill"), Cli(unjudged.url)("show", "bill", COLUMNS="140").stdout
    for text in ("TimeoutError: no answer", "ConnectionError: reset", "KeyError: 'email'", "ch_7f3a", "ch_b80e"):
        expect(page.locator(".activity")).to_contain_text(text)
        assert text in shown


def test_the_audit_trail_finds_all_that_people_did_to_an_agent_and_its_runs(daemon, agents, visit):
    run, other, cli = agents.start("billing"), agents.start("billing"), Cli(daemon.url)
    agents.start("writer")
    cli.sees(run.id, other.id)
    cli.order("throttle", "--agent", "billing", "--rate", "5")
    [held] = wait_until(lambda: cli.json("commands"))
    id = held.get("command", held)["id"]
    cli.order("release", id, "--reason", "the bank is back", HALFHALT_ISSUER="night shift")
    for action in ("pause", "resume", "silence", "cancel"):
        cli.order(action, run.id)

    page = visit(daemon.http, "audit")
    kinds = page.locator(".entry .kind")
    six = ["cancel", "silence", "resume", "pause", "release", "throttle"]
    for words, found in (("writer", []), (run.id, six), (other.id, six[4:]), ("billing", six), (id, six[4:])):
        page.get_by_role("searchbox").fill(words)
        expect(page).to_have_url(re.compile(f"q={words}$"))
        expect(kinds).to_have_text(found)
    expect(page.locator(".entry > summary").first).to_contain_text("the throttle of agent billing")
    page.locator(".entry > summary").last.click()
    expect(page.locator(".entry").last).to_contain_text(re.compile("Released.*night shift: the bank is back"))


def test_the_namespace_is_one_choice_for_every_page(daemon, agents, visit):
    eu = halfhalt.Client().connect(daemon.url, namespace="eu", heartbeat=0.5)
    try:
        home = agents.start("coder", agents.looping(5))
        away = agents.start("shop", client=eu)
        Cli(daemon.url).sees(home.id, away.id)
        Cli(daemon.url).order("throttle", "--agent", "coder", "--rate", "50")
        [held] = wait_until(lambda: Cli(daemon.url).json("commands"))
        Cli(daemon.url).order("release", held.get("command", held)["id"])
        Cli(daemon.url).order("throttle", "--agent", "coder", "--rate", "40")
        Cli(daemon.url, "eu").order("pause", away.id)

        page = visit(daemon.http, "audit")
        expect(page.locator(".entry", has_text="loop").locator(".who")).to_contain_text(f"default /{home.id}")
        page.get_by_label("Namespace").select_option("eu")
        expect(page.locator(".entry .kind")).to_have_text(["pause"])
        pages = page.get_by_role("navigation", name="Pages")
        for name, rows in (("Commands", ["pause"]), ("Breakers", []), ("Runs", ["shop"])):
            pages.get_by_role("link", name=name).click()
            expect(page).to_have_url(f"{daemon.http}/#/{name.lower()}?namespace=eu")
            expect(page.locator("tbody tr")).to_have_count(len(rows))
            expect(page.locator("tbody tr")).to_contain_text(rows)
        expect(page.locator(".tile b")).to_have_text(["0", "1", "0", "1"])
        pages.get_by_role("link", name="Status").click()
        page.reload()
        expect(page.locator(".emitters [data-title=Namespace]")).to_have_text(["eu"])

        assert re.search(rf"{home.id}.*coder", Cli(daemon.url)("findings", COLUMNS="200").stdout)
        assert not Cli(daemon.url, "eu")("findings").stdout
    finally:
        away.cancel("the test is over")
        eu.disconnect()


def test_an_id_a_prompt_or_a_tool_from_a_ticket_leads_to_its_runs(daemon, agents, visit):
    page = visit(daemon.http)
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
    expect(page.get_by_role("searchbox")).to_be_visible()

    # These are UUIDv7s of one millisecond. The session has the id of its first run.
    ids = [f"019b6a3c-7f10-7000-8000-00000000{number:04x}" for number in range(5)]
    prompts = ["Where is my parcel?", "Refund order 8841", "Is it on its way?", "Change my address", "Thank you"]
    for id, prompt in zip(ids, prompts, strict=True):
        with halfhalt.execution("support", id=id, session_id=ids[0], prompt=prompt) as run:
            run.call("track" if "parcel" in prompt else "look_up", lambda: prompt, {})  # noqa: B023
    cli = Cli(daemon.url)
    cli.sees(*ids, status="completed")

    for words, found in (("REFUND 8841", 1), ("track", 0)):
        page.get_by_role("searchbox").fill(words)
        expect(page.locator("tbody .prompt")).to_have_text([prompts[found]])
        assert cli("ps", "--since", "1h", "--match", words, "-q").stdout.split() == [ids[found]]

    page.goto(f"{daemon.http}/#/run/{ids[0]}")
    expect(page.locator(".trees .prompt")).to_have_text(prompts[::-1])
    expect(page.locator(".trees .squeezed > :last-child")).to_have_text([id[-6:] for id in reversed(ids)])
    shown = cli("show", ids[0], COLUMNS="140").stdout
    assert all(text in shown for text in ids + prompts)

    page.locator(".trees .name").last.click()
    expect(page.locator(".activity")).to_contain_text(prompts[0])
    page.locator(".summary div", has_text="Session").get_by_role("link").click()
    expect(page.locator(".trees .name")).to_have_count(5)
