import pytest

import halfhalt
from tests.emitter.helpers import command, deliver, of

LOOP = "I will check the file once more. "


def test_a_reply_is_cut_and_the_next_step_is_told_why(events):
    with halfhalt.execution("agent") as run:
        run.on(halfhalt.ReplyRepeating, lambda event: deliver(command("interrupt", run, step=event.step, text="Cut.")))
        with pytest.raises(halfhalt.ReplyInterrupted, match="Cut"), run.step() as step:
            for _ in range(1000):
                step.chunk(LOOP)
        with run.step() as step:
            assert step.nudges == ["Cut."]
    assert [event.refused for event in of(events, halfhalt.StepFailed)] == ["interrupted"]
    assert len(of(events, halfhalt.ReplyRepeating)) == 1
