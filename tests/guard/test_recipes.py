"""Every recipe in its real framework, judged by what the scripted model receives."""

import asyncio
import dataclasses
import functools
import itertools
import json
import re
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pydantic
import pytest
import scripted
from scripted import RECIPES, Script

import halfhalt
from halfhalt.testing import send

ROOT = Path(__file__).parents[2]
NUDGE = "Try something else"
GUARDED = [recipe for recipe in RECIPES if recipe != "smolagents_code"]
ASYNC_TOOLS = [recipe for recipe in RECIPES if not recipe.startswith("smolagents")]
UNLIMITED = [recipe for recipe in RECIPES if recipe != "crew_ai"]  # which ends an exact repeat by itself
SEARCH = ("search", {"query": "refunds"})


class Policy(pydantic.BaseModel):
    title: str = "untitled"


@dataclasses.dataclass
class Page:
    title: str


def tool_that(does, returns=str, is_async=False):
    def plain():
        def search(query: str) -> returns:
            """Search the handbook.

            Args:
                query: What to look for.
            """
            return does(query)

        return search

    @functools.wraps(plain())
    async def search(query):
        await asyncio.sleep(0)
        return does(query)

    return search if is_async else plain()


def asking(*queries):
    return Script([("search", {"query": query})] for query in queries)


def count(events, kind):
    return sum(isinstance(event, kind) for event in events)


@pytest.mark.parametrize(
    ("recipe", "is_async"), [(r, False) for r in UNLIMITED] + [(r, True) for r in ASYNC_TOOLS if r in UNLIMITED]
)
def test_a_loop_is_nudged_blocked_and_cancelled(recipe, is_async):
    halfhalt.local()
    ran, script = [], Script(itertools.repeat([SEARCH], 25))
    with pytest.raises(halfhalt.ExecutionCancelled):
        scripted.run(recipe, script, [tool_that(lambda query: ran.append(query) or "Nothing.", is_async=is_async)])
    read = script.requests[-1].results
    assert ["called 5 times" in result for result in read[:11]] == [False] * 4 + [True] + [False] * 6
    assert all("called 11 times" in result for result in read[11:])
    assert "final answer" not in read[11] and "final answer" in read[-1]
    assert (len(ran), len(script.requests)) == (11, 16)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_model_that_heeds_the_wrap_up_gives_its_answer(recipe, events):
    def until_told():
        queries = itertools.cycle(["refunds", "returns"][: 1 + (recipe not in UNLIMITED)])
        while "final answer" not in "".join(script.requests[-1].results):
            yield [("search", {"query": next(queries)})]

    halfhalt.local()
    script = Script(until_told())
    assert scripted.run(recipe, script, [tool_that(lambda query: "Nothing.")]).strip() == "Done."
    (end,) = [event for event in events if isinstance(event, halfhalt.ExecutionEnded)]
    assert (end.status, end.wrapped_up) == ("completed", "loop")


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_healthy_run_is_as_it_is_without_the_guard(recipe, monkeypatch, events):
    def run():
        script = asking("refunds", "returns", "shipping", "warranty", "refunds", "gifts")
        return scripted.run(recipe, script, [tool_that(lambda query: {"page": query}, dict)]), script.requests

    halfhalt.local()
    guarded = run()
    assert count(events, halfhalt.ToolCompleted) == 6
    monkeypatch.setattr(halfhalt, "guard", lambda fn: fn)
    monkeypatch.setattr(halfhalt, "tool", lambda fn: fn)
    assert run() == guarded
    assert guarded[0].strip() == "Done." and "What to look for" in guarded[1][0].tools


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"title": "Refunds"}, "Refunds"),
        (["Refunds"], "Refunds"),
        (("Refunds", 2), "Refunds"),
        (4711, "4711"),
        (None, ""),
        (Policy(title="Refunds"), "Refunds"),
        ([Policy(title="Refunds")], "Refunds"),
        (Page("Refunds"), "Refunds"),
        ({"status": "success", "content": [{"text": "Refunds"}]}, "Refunds"),
    ],
    ids=["dict", "list", "pair", "int", "none", "model", "models", "dataclass", "envelope"],
)
@pytest.mark.filterwarnings("ignore:Failed to validate or serialize")  # CrewAI, of a result that has left its schema
def test_a_nudge_arrives_once_with_any_result(recipe, result, shown):
    def search(query):
        if query == "first":
            send(halfhalt.current(), "nudge", text=NUDGE)
        return result

    script = asking("first", "second")
    scripted.run(recipe, script, [tool_that(search, str if result is None else type(result))])
    first, second = script.requests[-1].results
    assert first.count(NUDGE) == 1 and shown in first
    assert NUDGE not in second


@pytest.mark.parametrize("recipe", [recipe for recipe in RECIPES if recipe != "google_adk"])  # it ends on any error
def test_a_nudge_arrives_though_the_tool_always_raises(recipe):
    def search(query):
        if query == "first":
            send(halfhalt.current(), "nudge", text=NUDGE)
        raise FileNotFoundError(2, "No such index")

    script = asking("first", "second", "third")
    scripted.run(recipe, script, [tool_that(search)])
    assert sum(NUDGE in result for result in script.requests[-1].results) == 1


def test_an_error_that_ends_the_run_still_does():
    def search(query):
        send(halfhalt.current(), "nudge", text=NUDGE)
        raise FileNotFoundError(2, "No such index")

    with pytest.raises(FileNotFoundError):
        scripted.run("google_adk", asking("first"), [tool_that(search)])


@pytest.mark.parametrize("recipe", RECIPES)
def test_parallel_calls_get_one_nudge_and_a_cancel_among_them_ends_the_run(recipe):
    def search(query):
        if query in ("nudge", "cancel"):
            send(halfhalt.current(), query, text=NUDGE)
        return "Nothing."

    batches = ("a", "nudge", "b"), ("c", "cancel", "d"), ("e",)
    script = Script([("search", {"query": query}) for query in batch] for batch in batches)
    with pytest.raises(halfhalt.ExecutionCancelled):
        scripted.run(recipe, script, [tool_that(search)])
    assert len(script.requests) == 2
    assert "".join(script.requests[-1].results).count(NUDGE) == 1


@pytest.mark.parametrize("recipe", GUARDED)
def test_runs_at_once_share_a_tool_and_each_gets_its_own_nudge(recipe):
    together = Barrier(2, timeout=60)

    def search(query):
        send(halfhalt.current(), "nudge", text=f"for the {query} run")
        together.wait()
        return "Nothing."

    shared, scripts = halfhalt.guard(tool_that(search)), [asking("first"), asking("second")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda script: scripted.run(recipe, script, [shared]), scripts))
    read = [re.findall(r"for the (\w+) run", script.requests[-1].results[0]) for script in scripts]
    assert read == [["first"], ["second"]]


def quoted(query: "str", policy: "Policy", limit: "int" = 3) -> "str":
    """Search the handbook.

    Args:
        query: What to look for.
        policy: Where to look.
        limit: How many pages.
    """
    return policy


class Handbook:
    def search(self, query: "str") -> "str":
        """Search the handbook.

        Args:
            query: What to look for.
        """
        return query


@pytest.mark.parametrize("recipe", GUARDED)
@pytest.mark.parametrize("fn", [quoted, Handbook().search], ids=["function", "method"])
def test_string_annotations_give_the_same_schema(recipe, fn, monkeypatch):
    def schema():
        script = Script([])
        scripted.run(recipe, script, [fn])
        return json.loads(script.requests[0].tools)

    with monkeypatch.context() as patch:
        patch.setattr(halfhalt, "guard", lambda fn: fn)
        if fn is quoted and recipe in ("crew_ai", "llamaindex"):  # these cannot find a class from its name at all
            with pytest.raises(pydantic.PydanticUserError):
                schema()
            return
        unguarded = schema()
    assert schema() == unguarded


@pytest.mark.parametrize("recipe", GUARDED)
def test_a_partial_is_a_tool_without_its_bound_arguments(recipe):
    def search(shelf: str, query: "str") -> "str":
        """Search the handbook.

        Args:
            query: What to look for.
        """
        return f"{query} on the {shelf}"

    script = asking("refunds")
    scripted.run(recipe, script, [functools.partial(search, "top")])
    assert "refunds on the top" in script.requests[-1].results[0]
    assert "shelf" not in script.requests[0].tools


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_demo_runs(recipe, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["demo.py", recipe])
    monkeypatch.setattr(scripted, "offline", lambda home: {})  # it is in force already
    runpy.run_path(str(ROOT / "examples/guard/demo.py"), run_name="__main__")
    assert ("The run was cancelled" if recipe in UNLIMITED else "The agent answered") in capsys.readouterr().out


def test_the_page_shows_each_recipe_as_it_is():
    page = (ROOT / "docs/guard.md").read_text()
    for recipe in RECIPES:
        assert f"```python\n{(ROOT / f'examples/guard/{recipe}.py').read_text()}```" in page
        assert f"`{recipe}`" in page
