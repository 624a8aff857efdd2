"""The end of a budget, as an agent meets it: the nudge, the last step, and the notice that it cannot count."""

import json

import pytest
from click.testing import CliRunner

import halfhalt
from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_detectors.spend.amounts import describe
from halfhalt_processor.cli import main
from halfhalt_processor.policy_lint import lint
from tests.support.script import World
from tests.support.stories import word

PRICED = "prices.mine = { input = 1000, output = 1000 }\n"  # a dollar for 1,000 tokens


@pytest.fixture(autouse=True)
def _close():
    yield
    halfhalt.disconnect()


def work(sizes, **ids):
    """An agent that obeys. Returns its run, and each step's nudges."""
    heard = []
    with halfhalt.execution("writer", **ids) as run:
        for number, tokens in enumerate(sizes):
            with run.step(model="mine") as step:
                heard.append(" ".join(step.nudges))
                step.record(word(number), input_tokens=tokens)
            if step.final:
                break
            run.call("read", lambda page: word(page + 1000), {"page": number})
    return run, heard


@pytest.mark.parametrize(
    ("budget", "left"),
    [("steps = 10", "2 steps"), ("tokens = 10_000", "2,000 tokens"), ("cost = 10.0", "$2.00")],
)
def test_the_model_hears_once_what_is_left_and_the_last_step_is_within_the_budget(budget, left):
    halfhalt.local(policy=f"{PRICED}budget.{budget}")
    run, heard = work([1000] * 30)
    assert (len(heard), run.wrapped_up) == (10, "budget")
    assert sum(f"which leaves {left}." in nudge for nudge in heard) == 1
    assert "final answer now" in heard[-1] and not any(heard[:7])


@pytest.mark.parametrize("limit", range(30, 200, 17))
def test_steps_that_grow_with_their_context_end_as_late_as_the_budget_allows(limit):
    halfhalt.local(policy=f"{PRICED}budget.cost = {limit}")
    sizes = range(2000, 100_000, 300)
    _, heard = work(sizes)
    assert sum(sizes[: len(heard)]) <= limit * 1000 < sum(sizes[: len(heard) + 1])


def test_a_run_that_ends_well_within_its_budget_hears_nothing():
    halfhalt.local(policy="budget.steps = 10")
    run, heard = work([1000] * 7)
    assert (run.wrapped_up, any(heard)) == (None, False)


@pytest.mark.parametrize("per", ["session", "day"])
@pytest.mark.parametrize("budget", ["steps = 10", "cost = 10.0"])
def test_short_runs_use_up_a_shared_budget_exactly_and_the_next_costs_nothing(per, budget):
    halfhalt.local(policy=f'{PRICED}[budget]\nper = "{per}"\n{budget}')
    runs = [work([1000] * 3, session_id="chat") for _ in range(4)]
    assert [len(heard) for _, heard in runs] == [3, 3, 3, 1]
    assert runs[-1][0].wrapped_up == "budget"
    with (
        pytest.raises(halfhalt.ExecutionCancelled) as stopped,
        halfhalt.execution("writer", session_id="chat") as run,
        run.step(model="mine"),
    ):
        pytest.fail("the model was called")
    assert stopped.value.cause == "budget"


def test_an_unpriced_model_is_a_warning_in_the_agents_log_once(caplog):
    halfhalt.local(policy="budget.cost = 1.0")
    work([1000] * 3)
    work([1000] * 3)
    (warning,) = [record for record in caplog.records if record.levelname == "WARNING"]
    assert "`mine` has no price" in warning.getMessage() and '[prices] "mine" = {' in warning.getMessage()


@pytest.mark.parametrize(
    ("policy", "usage", "kinds"),
    [
        ("budget.cost = 9.0", {"input_tokens": 5}, ["no_price"]),
        ('budget = { cost = 9.0, per = "day" }', {"input_tokens": 5}, ["no_price"]),
        ("budget.cost = 9.0", {}, ["no_tokens"]),
        ("budget.tokens = 900", {"cost": 0.1}, ["no_tokens"]),
        ('budget.steps = "5x"', {}, ["no_baseline"]),
        ('budget = { steps = 90, per = "session" }', {}, ["no_session"]),
        ("budget.cost = 9.0", {"cost": 0.1}, []),
        ("budget.cost = 9.0\nprices.model = { input = 0, output = 0 }", {"input_tokens": 5}, []),
        ("budget.steps = 90", {"input_tokens": 5}, []),
        ("", {"input_tokens": 5}, []),
    ],
)
def test_a_budget_that_cannot_count_says_so_once_and_commands_nothing(policy, usage, kinds):
    world = World(policy, forgetful=True)
    for number in range(2):
        run = world.start(f"run-{number}")
        run.step("One.", **usage)
        run.step("Two.", **usage)
        run.end()
    assert ([finding.kind for finding in world.findings], world.actions()) == (kinds, [])


def test_calls_without_steps_are_a_blind_spot_too_and_a_day_later_again():
    world = World("budget.cost = 9.0")
    for number in range(4):
        run = world.start(f"run-{number}")
        run.call("read", {"page": number})
        run.end()
        world.now += 40_000
    assert [(finding.kind, finding.execution_id) for finding in world.findings] == [
        ("no_steps", "run-0"),
        ("no_steps", "run-3"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('budget.per = "days"', 'did you mean "day"'),
        ('budget.steps = "0x"', "above zero"),
        ('budget.steps = "five times"', 'a multiple of the usual, such as "5x"'),
        ('budget = { steps = "5x", per = "day" }', 'needs per = "run"'),
        ("budget.nudge_at = 0.8", "in quotes"),
        ("[[budget]]\ncost = 1", "in a [[rule]] of its own"),
        ('across_runs.ladder = ["cancel"]', 'begins with "nudge"'),
    ],
)
def test_a_bad_budget_names_the_fix(text, message):
    with pytest.raises(PolicyError) as refused:
        Policy(text)
    assert message in str(refused.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('budget.per = "day"', "`budget.per` has no effect"),
        ('budget = { per = "day", cost = 5, depth = 2 }', "always for one run"),
        ('budget = { per = "day", cost = 5 }\n[[rule]]\nagent = "a"\nbudget.steps = 9', "from the top of the file"),
        ('budget = { per = "day", cost = 5 }\n[[rule]]\nagent = "a"\nbudget.cost = 9', "above its whole namespace's"),
        ('budget.steps = "0.5x"', "would stop usual runs"),
        ('budget.nudge_at = "50%"', "no budget has a limit"),
        ("prices.mine = { input = 0.000001, output = 0.000004 }", "per million tokens"),
        ('[[rule]]\ntool = "a"\nusual_length.times = 3', "for whole runs"),
    ],
)
def test_a_budget_that_would_mislead_is_a_warning(text, message):
    (warning,) = lint(Policy(text))
    assert message in warning


def test_check_shows_every_budget_that_holds_for_an_agent_as_a_policy(tmp_path):
    text = """
        budget = { steps = "5X", cost = 2.0 }
        rule = [
            { budget = { per = "session", time = "2h" } },
            { budget = { per = "day", cost = 900 } },
            { agent = "a", budget = { per = "Day", tokens = 5000 } },
        ]
    """
    (tmp_path / "p.toml").write_text(text)
    arguments = ["check", str(tmp_path / "p.toml"), "--agent", "a"]
    shown = CliRunner().invoke(main, arguments)
    assert shown.exit_code == 0, shown.output
    assert Policy(shown.stdout).resolve("default", "a").settings == Policy(text).resolve("default", "a").settings
    resolved = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)["resolved"]
    assert {"shared_by": "agent", "per": "day", "tokens": 5000} in resolved["shared_budgets"]


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        (0, "$0.00"),
        (1e-9, "$0.00"),
        (0.000025, "$0.000025"),
        (0.051875, "$0.0519"),
        (0.09999, "$0.10"),
        (1234.5, "$1,234.50"),
    ],
)
def test_dollars_are_given_to_the_cent_and_small_ones_to_three_digits(amount, text):
    assert describe("cost", amount) == text
