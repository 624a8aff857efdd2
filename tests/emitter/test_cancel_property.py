"""Any nest of asyncio's constructs, cancelled at any moment, ends cleanly."""

import asyncio
import contextlib

from hypothesis import example, given, settings
from hypothesis import strategies as st

import halfhalt
import halfhalt.testing
from tests.emitter.helpers import forever, names

_WRAPPERS = ["group", "gather", "timeout", "wait_for", "retry", "child", "step", "call", "clean_up", "handled_error"]
programs = st.recursive(
    st.just(("hang", [])),
    lambda inner: st.tuples(st.sampled_from(_WRAPPERS), st.lists(inner, min_size=1, max_size=2)),
    max_leaves=6,
)


async def fail():
    raise ValueError


async def play(program):
    kind, parts = program
    run = halfhalt.current()
    match kind:
        case "hang":
            await asyncio.sleep(0)
            await run.acall("t", forever)
        case "group":
            async with asyncio.TaskGroup() as group:
                for part in parts[1:]:
                    group.create_task(play(part))
                await play(parts[0])
        case "gather":
            await asyncio.gather(*map(play, parts))
        case "timeout":
            async with asyncio.timeout(100):
                await play(parts[0])
        case "wait_for":
            await asyncio.wait_for(play(parts[0]), 100)
        case "retry":
            while True:
                with contextlib.suppress(Exception):
                    await play(parts[0])
                await run.aretry()
        case "child" | "step" | "call":
            async with {"child": halfhalt.execution, "step": run.step, "call": run.tool_call}[kind]("name"):
                await play(parts[0])
        case "clean_up":
            try:
                await play(parts[0])
            finally:
                await asyncio.sleep(0)
        case "handled_error":
            with contextlib.suppress(ExceptionGroup):
                async with asyncio.TaskGroup() as group:
                    group.create_task(fail())
            await play(parts[0])


@settings(max_examples=300)
@example(program=("group", [("handled_error", [("hang", [])])]), ticks=1)
@example(program=("handled_error", [("gather", [("hang", [])])]), ticks=1)
@given(program=programs, ticks=st.integers(1, 12))
def test_a_cancel_at_any_moment_ends_all_that_began(program, ticks):
    async def main():
        run = halfhalt.execution("a")

        async def agent():
            async with run:
                await play(program)

        task = asyncio.create_task(agent())
        for _ in range(ticks):
            await asyncio.sleep(0)
        run.cancel()
        _, left = await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()}, timeout=10)
        assert not left
        assert not task.cancelled()
        assert isinstance(task.exception(), halfhalt.ExecutionCancelled)

    with halfhalt.testing.capture() as events, asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(main())
    count = names(events).count
    assert count("ExecutionStarted") == count("ExecutionEnded")
    assert count("StepStarted") == count("StepFailed")
    assert count("ToolStarted") == count("ToolFailed")
