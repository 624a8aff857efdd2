"""What is no evidence of a loop (another's refusal, content that was not seen), and what is none of progress."""

import pytest

from halfhalt_protocol import events as e
from halfhalt_protocol.content.copy import Copy
from halfhalt_protocol.content.fingerprint import fingerprint_input
from tests.support.script import World

REFUSED = {"error": "Ask first.", "refused": "blocked"}


def unseen(value):
    return Copy(value, 100, partial=True)


@pytest.mark.parametrize(("files", "tries"), [(6, 1), (6, 2), (40, 1)])
def test_writes_that_a_hook_refuses_and_then_allows_are_left_alone(files, tries):
    world = World()
    run = world.start()
    for outcome in [REFUSED] * tries + [{"result": "Written."}]:
        for n in range(files):
            run.turn("write_file", {"path": f"{n}.txt"}, **outcome)
    assert world.findings == []


def test_hammering_a_refused_call_is_stopped_and_never_blocked():
    world = World()
    run = world.start()
    for _ in range(12):
        run.turn("write_file", {"path": "a"}, **REFUSED)
    assert world.actions() == ["nudge", "nudge", "wrap_up"]
    assert world.findings[0].message == '`write_file` with {"path":"a"} was refused 5 times.'


def test_waiting_for_a_refusal_to_be_lifted_is_not():
    world = World()
    run = world.start()
    for _ in range(30):
        run.turn("write_file", {"path": "a"}, **REFUSED)
        world.wait(20)
    assert world.actions() == []


def test_calls_that_we_blocked_are_not_said_to_have_had_a_result():
    world = World(capture="none")
    run = world.start()
    for _ in range(13):
        run.turn("list", **(REFUSED if "block" in world.actions() else {"result": "main.rs"}))
    assert world.findings[-1].message == (
        "`list` was called 11 times with the same result. It was then tried 2 times while it was blocked."
    )


@pytest.mark.parametrize(
    ("text", "cancelled"),
    [
        (lambda n: "still working", True),
        (lambda n: "working" + "." * (n % 3), True),
        (lambda n: f"{n} of 30 done", False),
        (lambda n: unseen("still working"), False),
        (lambda n: None, False),
    ],
)
def test_only_new_progress_starts_afresh(text, cancelled):
    world = World()
    run = world.start()
    for n in range(30):
        run.turn("list", result="main.rs")
        run.emit(e.Progress, text=text(n))
    assert world.stopped == cancelled


def failed_step(run, see):
    run.begin_step()
    run.emit(e.StepFailed, error=see("Bad request"), status_code=400)


ACTS = {
    "arguments": lambda run, see: run.turn("upload", see({"file": "?"}), "Stored."),
    "result": lambda run, see: run.turn("read", {}, see("?")),
    "error": lambda run, see: run.turn("check", {}, error=see("Bad rows: ?")),
    "error as text": lambda run, see: run.turn("check", {}, see("Error: bad rows: ?")),
    "refused arguments": lambda run, see: run.turn("upload", see({"file": "?"}), **REFUSED),
    "reply": lambda run, see: run.step(see("")),
    "failed step": failed_step,
}


@pytest.mark.parametrize("act", ACTS.values(), ids=ACTS)
@pytest.mark.parametrize("see", [unseen, lambda value: value], ids=["unseen", "seen"])
def test_what_was_not_seen_whole_is_new(act, see):
    world = World()
    run = world.start()
    for _ in range(30):
        act(run, see)
    assert world.stopped == (see is not unseen)
    assert see is not unseen or "block" not in world.actions()


@pytest.mark.parametrize("see", [unseen, lambda value: value], ids=["unseen", "seen"])
def test_unseen_work_down_a_line_of_agents_is_new_work(see):
    world, run = World(), None
    for n in range(20):
        run = world.start(f"run-{n}", parent=run, prompt="Go on.")
        run.turn("read", {}, see("A page of the book, with a good many words on it."))
    assert world.stopped == (see is not unseen)


@pytest.mark.parametrize("see", [unseen, lambda value: value], ids=["unseen", "seen"])
def test_no_detector_blocks_unseen_arguments(see):
    world = World('stall.ladder = ["block"]')
    world.start().begin_call("upload", see({"file": "?"}), deadline=1)
    world.wait(4)
    assert world.actions() == ["nudge" if see is unseen else "block"]


def test_a_block_does_not_catch_unseen_arguments_that_look_the_same():
    assert fingerprint_input(unseen({"file": "?"})).masked != fingerprint_input(Copy({"file": "?"}, 100)).masked
