"""Every kind of loop is noticed or stopped, and its healthy look-alikes are not."""

import pytest

from tests.support.stories import EXPECTED, LOOPS, tell

CASES = {name: (story, length, right) for group, length, right in EXPECTED for name, story in group.items()}


@pytest.mark.parametrize(("story", "length", "right"), CASES.values(), ids=CASES)
def test_a_story_gets_the_actions_that_its_group_expects(story, length, right):
    _, first = tell(story, length)
    assert right(first), first


@pytest.mark.parametrize("name", [name for name in LOOPS if "script" not in name and "reply" not in name][::4])
def test_verdicts_need_no_text_and_no_steps_and_survive_a_takeover(name):
    def verdicts(**options):
        world, first = tell(LOOPS[name], 45, **options)
        return first, [(finding.kind, finding.score) for finding in world.findings]

    assert verdicts() == verdicts(capture="none", steps=False, forgetful=True)
