"""The page and the command line say the same of a run, and it is true."""

import contextlib
import itertools
import re

from playwright.sync_api import expect

import halfhalt
from tests.browser.terminal import Cli
from tests.processor.cli.rig import search
from tests.support.broker import wait_until


def shows(daemon, id, *texts):
    cli = Cli(daemon.url)

    def check():
        shown = " ".join(cli("show", id, exit=None, COLUMNS="160").stdout.split())
        return all(re.search(text, shown) for text in texts)

    wait_until(check, what=f"`show` to say {texts}")


def test_a_filter_that_hides_the_troubled_run_does_not_make_all_well(daemon, agents, visit):
    agents.start("coder", agents.looping(5))
    agents.start("writer")
    page = visit(daemon.http, "runs?q=writer")
    expect(page.locator("tbody .name")).to_have_text(["writer"])
    expect(page.locator(".tile").first).to_have_text(re.compile("Troubled1not yet recovered"))
    page.get_by_role("navigation", name="Filter by status").get_by_role("link", name="Troubled").click()
    expect(page.locator(".empty h2")).to_have_text("No run matches")


def test_a_run_that_works_on_after_a_cancel_says_so(daemon, agents, visit):
    run, cli = agents.start("crawler", agents.hanging), Cli(daemon.url)
    cli.sees(run.id)
    cli.order("cancel", run.id, exit=None, HALFHALT_WAIT="1s")
    page = visit(daemon.http)
    expect(page.locator("tbody tr")).to_contain_text([re.compile("cancelling.*Cancelled, but still in fetch")])
    cli.sees(run.id, status="cancelling")
    page.locator("tbody .name").click()
    expect(page.locator(".page .notice")).to_contain_text("has not stopped yet. It has been in fetch")
    shows(daemon, run.id, "cancelling")


def test_paused_runs_have_a_filter_and_one_still_at_work_is_not_called_paused(daemon, agents, visit):
    waiting, busy, cli = agents.start("writer"), agents.start("crawler", agents.hanging), Cli(daemon.url)
    agents.start("reader")
    cli.sees(waiting.id, busy.id)
    for run in (waiting, busy):
        cli.order("pause", run.id)
    page = visit(daemon.http)
    page.get_by_role("link", name="Paused 2").click()
    expect(page.locator("tbody .name")).to_have_text(["crawler", "writer"])
    expect(page.locator("tbody .state")).to_have_text(["pausing", "paused"])
    assert re.search(r"writer +paused.*\n.*crawler +pausing", cli("ps", "--status", "paused").stdout)
    for run in (waiting, busy):
        run.cancel("the test is over")


def test_a_silenced_run_says_so(daemon, agents, visit):
    run, other, cli = agents.start("coder"), agents.start("writer"), Cli(daemon.url)
    cli.sees(run.id, other.id)
    cli.order("silence", "--agent", "cod*", "--reason", "a known sweep")
    page = visit(daemon.http, f"run/{other.id}")
    expect(page.locator(".activity")).to_be_visible()
    expect(page.locator(".page .notice")).to_have_count(0)
    page.goto(f"{daemon.http}/#/run/{run.id}")
    expect(page.locator(".page .notice")).to_contain_text(re.compile(r"Silenced for .*cod\*.*ops: a known sweep"))
    shows(daemon, run.id, r"silenced for .* more \(agent cod\*.*a known sweep")


def test_a_models_answer_a_cut_reply_and_dollars(start_daemon, agents, visit):
    daemon = start_daemon(policy="[prices]\nscripted = { input = 10.0, output = 50.0 }\n")

    def step(run, reply):
        with run.step(model="scripted") as step:
            step.record("INTENDED: I must check every name." if step.nudges else reply, input_tokens=100_000)
        return step.nudges

    with halfhalt.execution("planner", id="plan") as root:
        step(root, "I will hand this on.")
        with halfhalt.execution("sweeper", id="sweep") as run:
            for _ in range(5):
                step(run, "")
                search(run)
            page = visit(daemon.http, "run/plan")
            expect(page.locator(".flag")).to_contain_text(["nudge, accepted"])
            assert step(run, "")
        with (
            halfhalt.execution("writer", id="write") as run,
            contextlib.suppress(halfhalt.ReplyInterrupted),
            run.step(model="scripted") as cut,
        ):
            for text in itertools.repeat("Let me check that once more. ", 3000):
                cut.chunk(text)
                agents.over.wait(0.005)

    expect(page.locator(".flag")).to_contain_text(["nudge, answered", "interrupt"])
    expect(page.locator(".notes")).to_contain_text("I must check every name.")
    expect(page.locator(".summary")).to_contain_text(re.compile(r"Cost\$1\.00Whole tree\$7\.00"))
    page.goto(f"{daemon.http}/#/run/write")
    expect(page.locator(".activity .badge")).to_contain_text(["its reply repeated itself", "cut"])
    page.goto(f"{daemon.http}/#/run/sweep")
    expect(page.locator(".activity")).to_contain_text("The model answersI must check every name.")
    shows(daemon, "plan", r"\$7\.00 in all", 'intended: "I must check every name."', r"cut \(its reply repeated")


def test_a_wrap_up(start_daemon, agents, visit):
    daemon = start_daemon(policy='loop.ladder = ["cancel"]\n')
    with halfhalt.execution("coder", id="code") as run:
        for _ in range(300):
            with run.step(model="scripted") as step:
                agents.over.wait(0.1)
            if step.final:
                break
            search(run)
        page = visit(daemon.http, "run/code")
        expect(page.locator(".heading .badge")).to_have_text("wrapping up")
        run.record("I searched, and found nothing.")
    expect(page.locator(".heading .badge")).to_have_text("wrapped up")
    expect(page.locator(".activity li").last).to_contain_text("wrapped upby loopI searched, and found nothing.")
    shows(daemon, "code", "wrapped up by loop → I searched")


def test_a_run_in_the_control_group(start_daemon, agents, visit):
    daemon = start_daemon(policy='holdout = "100%"\n')
    run = agents.start("coder", agents.looping(5))
    page = visit(daemon.http, f"run/{run.id}")
    expect(page.locator(".page .notice.grey")).to_contain_text("This run is in the holdout.")
    expect(page.locator(".note")).to_contain_text("withheld by the holdout")
    shows(daemon, run.id, "in the holdout", r"not sent \(holdout\)")


def test_a_finding_across_runs_leads_to_the_earlier_runs(daemon, agents, visit):
    cli = Cli(daemon.url)

    def found():
        with contextlib.suppress(KeyError), halfhalt.execution("mailer", session_id="nightly", prompt="Send it."):
            agents.over.wait(0.3)
            raise KeyError("email")
        return cli("findings", "--detector", "across_runs", "-q").stdout.split()

    id = wait_until(found)[0]
    shows(daemon, id, "across_runs: .* earlier runs in a row", "the earlier runs: halfhalt show nightly")
    page = visit(daemon.http, f"run/{id}")
    expect(page.locator(".note")).to_contain_text(re.compile("across runs.*ended in the same way: KeyError: 'email'"))
    page.locator(".note").get_by_role("link", name="Session nightly").click()
    expect(page.locator(".trees .state").last).to_have_text("error")
