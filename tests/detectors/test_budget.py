import pytest

from halfhalt_protocol.findings import BudgetExceeded
from tests.support.script import World


def work(run, steps):
    for _ in range(steps):
        run.step("thinking", input_tokens=80, output_tokens=20, cost=0.25)


def test_budgets_are_off_until_set():
    world = World()
    run = world.start()
    for page in range(300):
        run.step(input_tokens=10**6, cost=100)
        run.call("read", {"page": page}, f"chapter {page} says {'la' * page}")
    assert world.findings == []


@pytest.mark.parametrize("budget", ["steps = 4", "tokens = 399", "cost = 0.9"])
def test_a_tree_shares_its_budget_and_the_root_is_stopped_when_more_work_begins(budget):
    world = World(f'[budget]\nwrap_up = false\nnudge_at = "100%"\n{budget}')
    root = world.start("root")
    child = world.start("child", parent=root, emitter="p2")
    work(root, 2)
    work(child, 2)
    assert world.findings == []
    child.begin_step()
    (finding,) = world.findings
    assert (type(finding), finding.kind, finding.execution_id) == (BudgetExceeded, budget.split()[0], "root")
    assert [(c.action, c.target.execution_id) for c in world.commands()] == [("cancel", "root"), ("cancel", "child")]


def test_a_child_is_wrapped_up_in_time_to_leave_the_last_step_to_its_root():
    world = World("budget.steps = 10")
    root = world.start("root")
    work(root, 2)
    work(world.start("child", parent=root), 7)
    assert [(c.action, c.target.execution_id) for c in world.commands()] == [
        ("nudge", "child"),
        ("wrap_up", "root"),
        ("wrap_up", "child"),
    ]


def test_a_child_cannot_escape_the_budget_of_its_roots_agent():
    world = World('[[rule]]\nagent = "lead"\nbudget.steps = 2')
    root = world.start("root", agent="lead")
    work(world.start("child", agent="helper", parent=root), 3)
    assert world.actions() == ["wrap_up", "wrap_up"]


def test_a_childs_smaller_budget_is_not_charged_for_the_tree():
    world = World('[[rule]]\nagent = "helper"\nbudget.steps = 2')
    root = world.start("root", agent="lead")
    work(root, 5)
    work(world.start("child", agent="helper", parent=root), 1)
    assert world.findings == []


def test_a_child_that_outlives_its_root_still_has_the_budget():
    world = World("[budget]\nsteps = 2")
    root = world.start("root")
    child = world.start("child", parent=root)
    root.end()
    work(child, 3)
    assert [command.target.execution_id for command in world.commands()] == ["child"]


def test_time_runs_out_on_a_live_run_but_not_on_a_silent_one():
    world = World('[budget]\ntime = "20s"')
    world.start("live")
    world.start("silent", emitter="p2").alive = False
    world.wait(40)
    assert (world.actions("p1"), world.actions("p2")) == (["wrap_up"], [])


def test_depth():
    world = World("[budget]\ndepth = 1")
    child = world.start("child", parent=world.start("root"))
    assert world.findings == []
    world.start("grandchild", parent=child)
    assert [finding.kind for finding in world.findings] == ["depth"]


def test_fan_out_counts_children_that_run_together():
    world = World("[budget]\nfan_out = 2")
    root = world.start("root")
    for number in range(5):
        world.start(f"done-{number}", parent=root).end()
    world.start("a", parent=root)
    world.start("b", parent=root)
    assert world.findings == []
    world.start("c", parent=root)
    assert [finding.kind for finding in world.findings] == ["fan_out"]
