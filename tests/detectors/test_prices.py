import subprocess
import sys

import pytest

from halfhalt_detectors.limits import MAX_MODELS
from halfhalt_detectors.policy import Policy, PolicyError
from halfhalt_detectors.spend.table import list_price, table
from halfhalt_protocol import events as e
from halfhalt_protocol.log import PolicyChanged, Quote, Rates
from tests.support.outage import Fleet
from tests.support.script import World

OWN = '[prices]\n"mine" = { input = 2, output = 10, cached = 0.5, cache_write = 3, reasoning = 20 }\n'


def spend(run, model, **usage):
    run.begin_step()
    run.emit(e.StepCompleted, model=model, **usage)


def execution_of(world):
    return world.engines.engine.runs.find("default", "run", "run")[1]


def cost(model, policy="", **usage):
    world = World(policy)
    spend(world.start(), model, **usage)
    return execution_of(world).cost


@pytest.mark.parametrize(
    ("usage", "dollars"),
    [
        ({"input_tokens": 1000, "output_tokens": 100}, 3000),
        ({"input_tokens": 1000, "cached_tokens": 600, "cache_write_tokens": 300}, 200 + 300 + 900),
        ({"input_tokens": 100, "cached_tokens": 600, "cache_write_tokens": 300}, 200 + 300 + 900),
        ({"output_tokens": 100, "reasoning_tokens": 40}, 600 + 800),
        ({"input_tokens": 1000, "cost": 7e-6}, 7),
    ],
)
def test_each_kind_of_token_has_its_rate_and_a_reported_cost_wins(usage, dollars):
    assert cost("mine", OWN, **usage) == pytest.approx(dollars / 1e6)


@pytest.mark.parametrize(
    "name", ["GPT-4o", "gpt-4o-2024-08-06", "gpt-4o-20240806", "openai/gpt-4o", "openai:gpt-4o", "azure/gpt-4o"]
)
def test_a_model_is_known_however_it_is_spelt(name):
    assert cost(name, input_tokens=10**6, cached_tokens=400_000, output_tokens=10**5) == pytest.approx(1.5 + 0.5 + 1)


@pytest.mark.parametrize(
    "name",
    [
        "models/gemini-2.5-flash",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "bedrock/amazon.nova-lite-v1:0",
        "vertex_ai/claude-sonnet-4-5@20250929",
        "openrouter/anthropic/claude-3.5-sonnet",
        "groq/llama-3.3-70b-versatile",
        "fireworks_ai/accounts/fireworks/models/deepseek-r1-0528",
    ],
)
def test_other_sellers_are_known(name):
    assert list_price(name, 0)[0].input > 0


def test_a_long_prompt_pays_the_higher_tier_for_all_of_it():
    assert cost("claude-sonnet-4-5", input_tokens=200_000) == pytest.approx(0.6)
    assert cost("claude-sonnet-4-5", input_tokens=300_000, output_tokens=1000) == pytest.approx(1.8 + 0.0225)


def test_an_announced_price_holds_from_its_day():
    for model in table().providers["google"].models:
        if model.changes and model.names.equals:
            (since, price), name = model.changes[0], model.names.equals[0]
            assert (list_price(name, since - 1), list_price(name, since)) == (model.price, price)
    assert list_price("gpt-4o", 0) == list_price("gpt-4o", 4e9)


def test_the_policy_comes_before_the_table_and_its_narrowest_name_wins():
    rates = {"gpt-4o": 1, "*": 2, "GPT-*": 3}
    policy = "[prices]\n" + "".join(f'"{name}" = {{ input = {n}, output = 0 }}\n' for name, n in rates.items())
    assert [cost(name, policy, input_tokens=10**6) for name in ("gpt-4o", "other", None, "gpt-5")] == [1, 2, 2, 3]
    assert cost("gpt-4o", OWN, dependency="mine", input_tokens=10**6) == 2


def test_steps_that_cannot_be_priced_are_counted_and_free_ones_are_not():
    world = World("[prices]\nfree = { input = 0, output = 0 }")
    run = world.start()
    for model in ("ollama/deepseek-r1", "free", "gpt-4o"):
        spend(run, model, input_tokens=10**6)
    spend(run, "gpt-4o")
    one = execution_of(world)
    assert (one.cost, one.unpriced_steps, one.unpriced_model, one.uncounted_steps) == (2.5, 1, "ollama/deepseek-r1", 1)


def test_a_price_enters_the_log_once_an_hour_and_when_the_policy_changes_it():
    fleet = Fleet()
    run = fleet.start()
    for _ in range(5):
        spend(run, "gpt-4o", input_tokens=10)
    fleet.now += 3600
    spend(run, "gpt-4o", input_tokens=10)
    fleet.apply(PolicyChanged(text=OWN.replace("mine", "gpt-4o")))
    spend(run, "gpt-4o", input_tokens=10)
    assert [one.price[0].input for one in fleet.engines.forwarded if type(one) is Quote] == [2.5, 2.5, 2]


def test_a_successor_with_another_table_charges_what_the_log_says():
    world = World(forgetful=True)
    run = world.start()
    spend(run, "gpt-4o", input_tokens=1)
    world.apply(Quote(names=("gpt-4o",), price=(Rates(input=100, output=0),), time=world.now))
    spend(run, "gpt-4o", input_tokens=10**6)
    assert execution_of(world).cost == pytest.approx(100)


def test_the_prices_that_are_held_are_bounded():
    world = World()
    run = world.start()
    for n in range(MAX_MODELS + 20):
        spend(run, f"m{n}", input_tokens=1)
    assert len(world.engines.engine._quotes.by_names) == MAX_MODELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prices = 3", "must be a table"),
        ("[prices]\nm = 3", "dollars per million tokens"),
        ("[prices]\nm = { input = 1 }", "needs both"),
        ("[prices]\nm = { input = -1, output = 1 }", "at least 0"),
        ("[prices]\nm = { input = nan, output = 1 }", "finite"),
        ('[prices]\nm = { input = "$1.5", output = 1 }', "did you mean 1.5"),
        ("[prices]\nm = { input_mtok = 1, output = 1 }", "did you mean `input`"),
        ("[prices]\nm = { cache_read_mtok = 1 }", "did you mean `cached`"),
        ("[prices.gpt-4.1]\ninput = 1\noutput = 1", 'needs quotes, as in "gpt-4.1"'),
        ("[[rule]]\nprices.m = { input = 1, output = 1 }", "outside the rules"),
    ],
)
def test_a_bad_price_names_the_fix(text, message):
    with pytest.raises(PolicyError, match=message):
        Policy(text)


def test_the_table_is_read_only_when_a_step_needs_it():
    code = (
        "import halfhalt; from halfhalt_detectors.spend.table import table; halfhalt.local()\n"
        "with halfhalt.execution('agent') as run, run.step() as step: step.record('hello')\n"
        "assert not table.cache_info().currsize"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
