import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.calibration import Peak, limits, runs_needed, with_limits
from tests.replay.samples import LOOP, WORK, run


@given(st.sampled_from([Fraction(1, 2), Fraction(3, 10), Fraction(1, 5)]), st.data())
def test_whichever_run_is_the_new_one_the_share_holds(share, data):
    one = st.builds(Peak, st.floats(0, 30), st.integers(1, 50))
    peaks = data.draw(st.lists(one, min_size=runs_needed(share) + 1, max_size=30))
    others = [limits(peaks[:n] + peaks[n + 1 :], share) for n in range(len(peaks))]
    stopped = sum(new.score > limit.score or new.steps > limit.steps for new, limit in zip(peaks, others, strict=True))
    assert stopped <= share * len(peaks)


def test_the_limits_are_no_looser_than_they_must_be():
    assert limits([Peak(n, 100 - n) for n in range(1, 100)], Fraction(1, 10)) == Peak(95, 95)


def test_persistent_good_runs_are_no_longer_stopped_and_worse_ones_still_are(halfhalt, write):
    good = write(*(run(WORK + LOOP[:n], str(n)) for n in range(6, 15)), run(LOOP * 3, outcome="failure"))
    assert halfhalt("replay", good, "--expect", "no-cancel").exit_code == 1
    result = halfhalt("calibrate", good, "--share", "20%")
    assert "From 9 runs" in result.stderr and "1 run recorded as failed" in result.stderr
    assert Policy(result.stdout).merge(()).settings["budget"].steps == 4 + 14 + 2  # an answer, and a wrap-up

    policy = write(result.stdout.encode(), name="policy.toml")
    rows = map(json.loads, halfhalt("replay", "--json", good, "--policy", policy).stdout.splitlines())
    assert [row["commands"][-1]["action"] for row in rows] == ["nudge"] * 9 + ["wrap_up"]
    assert halfhalt("calibrate", good, "--share", "0.2", "--policy", policy).stdout == result.stdout


@pytest.mark.parametrize(("outcome", "warned"), [("unknown", True), ("success", False)])
def test_a_loop_that_may_have_passed_for_a_good_run_is_named(halfhalt, write, outcome, warned):
    runs = write(run(WORK), run(WORK), run(LOOP * 3, "runaway", outcome=outcome))
    assert ("counted as good: runaway." in halfhalt("calibrate", runs, "--share", "50%").stderr) == warned


def test_too_few_runs(halfhalt, write):
    path = write(*[run(WORK)] * 29)
    result = halfhalt("calibrate", path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "1% needs 199 successful runs, and there are 29. Record more, or use --share 6.7%" in result.stderr
    assert halfhalt("calibrate", path, "--share", "6.7%").exit_code == 0


@pytest.mark.parametrize("share", ["0", "5", "100%", "-1%", "nan", "1e-999999999"])
def test_a_share_must_be_one(halfhalt, write, share):
    assert halfhalt("calibrate", write(run(WORK)), "--share", share).exit_code == 2


MINE = """\
# Ours.
mode = "nudge"

[Loop]
Thresholds = [3, 5, 8]  # from March

[budget]
steps = 500

[[rule]]
tool = "read"
loop.thresholds = [1, 2, 3]
"""


def test_only_the_limits_change_and_rules_with_their_own_are_named(halfhalt, write):
    policy = write(MINE.encode(), name="policy.toml")
    result = halfhalt("calibrate", write(*[run(WORK)] * 3), "--share", "50%", "--policy", policy, "--json")
    figures = json.loads(result.stdout)
    assert figures["policy"] == MINE.replace("[3, 5, 8]", "[3, 4, 7]").replace("500", "6")
    assert figures["notes"][-1].startswith("rule 1 has limits of its own")


@pytest.mark.parametrize(
    "text",
    [
        "",
        MINE,
        "rule = []",
        'loop.mode = "nudge"\nbudget = { cost = 1 }\nrule = [{ agent = "b", loop = { ladder = ["pause"] } }]',
        '[[RULE]]\nagent = "b"\nloop.ladder = ["nudge"]\n[stall]\nenabled = false\n[[RULE]]\nmode = "nudge"',
        '[[rule]]\nagent = "a*"\nloop.ladder = ["nudge", "cancel"]',
        '[[rule]]\nagent = "a[*]"\n[rule.budget]\nsteps = 1',
    ],
)
def test_limits_go_into_a_policy_of_any_shape(text):
    before = Policy(text)
    after, _ = with_limits(before, Peak(12.0, 77), None, "a*")
    settings = after.resolve("default", "a*").settings
    assert (settings["loop"].thresholds[1], settings["budget"].steps) == (12.1, 78)
    for other in ("ab", "b"):
        assert after.resolve("default", other) == before.resolve("default", other)

    after, _ = with_limits(before, Peak(12.0, 77), None, None)
    assert after.resolve("default", "z").settings["budget"].steps == 78
    assert (
        after.resolve("default", "b").settings["loop"].ladder == before.resolve("default", "b").settings["loop"].ladder
    )
