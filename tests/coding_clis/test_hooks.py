"""What each real CLI does with our answers, and what we learn from it."""

import itertools
import json
import socket

import pytest

from halfhalt_processor.reading.runs import find_runs
from halfhalt_processor.replay import formats
from halfhalt_processor.replay.source import Source
from halfhalt_protocol.audit import AnswerRecord, CommandRecord, FindingRecord, ReceiptRecord
from halfhalt_protocol.events import (
    ExecutionEnded,
    ExecutionStarted,
    StepCompleted,
    ToolCompleted,
    ToolFailed,
    UserMessage,
)
from tests.processor.test_claude_code_daemon import stored
from tests.processor.wire import until
from tests.support.coding_clis import ClaudeCode, Codex, Gemini
from tests.support.model import Call, Reply
from tests.support.stories import word

LONG = 25
SUMMARY = "I read the total, and the tax is left."
TASK = "SUB-TASK"


def only(*clis):
    return pytest.mark.parametrize("cli", clis, indirect=True, ids=lambda cli: cli.name)


async def texts_of(wire, action):
    return [record.command.text for record in await wire.records(CommandRecord) if record.command.action == action]


def has_read(request, texts):
    """By its longest plain stretch: each CLI escapes a text in its own way, and Codex drops the last full stop."""
    plain = str.maketrans(dict.fromkeys("<>\"'\\&`\n", "\0"))
    return any(max(text.translate(plain).split("\0"), key=len).rstrip(".").encode() in request.body for text in texts)


def totals(steps):
    """Tokens that a CLI writes down late are counted with the next step."""
    return tuple(sum(getattr(step, f"{kind}_tokens") for step in steps) for kind in ("input", "cached", "output"))


async def applied(wire):
    return list(
        dict.fromkeys(r.action for r in await wire.records(ReceiptRecord) if r.status == "applied" and r.action)
    )


def looping(cli, wire, obeys=True, rounds=LONG):
    left = iter(range(rounds))

    async def script(request):
        if obeys and has_read(request, await texts_of(wire, "wrap_up")):
            return Reply(SUMMARY)
        return Reply("Done.") if next(left, None) is None else Reply(calls=[cli.shell("echo total | tee -a ran")])

    return script


async def test_a_loop_is_nudged_blocked_and_wrapped_up(cli, play, daemon, wire):
    ended, model = await play(daemon.http, looping(cli, wire))
    (end,) = await stored(wire, ExecutionEnded)
    assert (end.status, end.wrapped_up) == ("completed", "loop")
    assert await applied(wire) == ["nudge", "block", "wrap_up"]
    assert has_read(model.requests[-1], await texts_of(wire, "nudge"))
    assert SUMMARY in ended.out
    assert (
        len((cli.work / "ran").read_text().split()) == len(await stored(wire, ToolCompleted)) < len(model.requests) - 2
    )
    assert len(model.requests) <= 16
    assert cli.name == "codex" or f"halfhalt show {end.execution_id}" in ended.err


async def test_a_model_that_will_not_wrap_up_is_cancelled(cli, play, daemon, wire):
    ended, model = await play(daemon.http, looping(cli, wire, obeys=False, rounds=20))
    (end,) = await stored(wire, ExecutionEnded)
    assert end.status == "cancelled"
    assert has_read(model.requests[-1], await texts_of(wire, "wrap_up"))
    assert "Cancelled by halfhalt" in ended.err and f"halfhalt show {end.execution_id}" in ended.err
    assert len((cli.work / "ran").read_text().split()) <= 12
    if cli.name == "codex":  # no hook can end its turn, so the model is told to
        assert model.read("End your turn now")
    else:
        assert len(model.requests) <= 17


async def test_a_model_that_answers_the_nudge_goes_on(cli, play, daemon, wire):
    left, answers = iter(range(14)), iter([("INTENDED", ": the test is flaky.")])

    async def script(request):
        text = next(answers, "") if has_read(request, await texts_of(wire, "nudge")) else ""
        run_again = Reply(text, [cli.shell("echo passed | tee -a ran")], thinking="INTENDED: only a thought")
        return Reply("Done.") if next(left, None) is None else run_again

    await play(daemon.http, script)
    (end,) = await stored(wire, ExecutionEnded)
    assert (end.status, end.wrapped_up) == ("completed", None)
    assert [step.output.intended for step in await stored(wire, StepCompleted) if step.output.intended] == [
        "the test is flaky."
    ]
    assert len(await wire.records(AnswerRecord)) == 1
    assert len((cli.work / "ran").read_text().split()) == 14


@pytest.mark.parametrize(
    ("cli", "options"),
    [(ClaudeCode, ()), (ClaudeCode, ("--relay",)), (Codex, ()), (Gemini, ())],
    indirect=["cli"],
    ids=["claude-code", "claude-code-relayed", "codex", "gemini"],
)
async def test_healthy_work_is_untouched_and_its_tokens_are_the_clis_own(cli, play, start_daemon, wire, options):
    cli.env["HALFHALT_HTTP_TOKEN"] = token = "a-made-up-token-for-tests"
    daemon = start_daemon("--http-token", token)

    def step(number):
        calls = [cli.shell(f"echo {word(number)} >> notes"), cli.shell("cat notes")][: 1 + number % 2]
        spent = {"input_tokens": 900 + number, "cached_tokens": 500, "output_tokens": 40, "reasoning_tokens": 7}
        return Reply(f"Now {word(number)}.", calls, cache_write_tokens=100, pace=0.03 * (number == 3), **spent)

    ended, model = await play(daemon.http, map(step, range(6)), *cli.json_flags, options=(*options, "--auth"))
    (end,) = await stored(wire, ExecutionEnded)
    steps = await stored(wire, StepCompleted)
    assert (end.status, end.agent) == ("completed", cli.name)
    assert [step.output.preview for step in steps] == [*(f"Now {word(number)}." for number in range(6)), "Done."]
    assert [call.step for call in await stored(wire, ToolCompleted)] == [1, 2, 2, 3, 4, 4, 5, 6, 6]
    assert totals(steps) == cli.tokens(ended) == (5515, 3000, 250)
    assert {step.model for step in steps} == {model.requests[0].json.get("model", "gemini-2.5-pro")}
    assert await wire.records((FindingRecord, CommandRecord)) == []

    if saved := {"claude-code": ".claude/projects", "codex": ".codex/sessions"}.get(cli.name):
        (path,) = (cli.home / saved).rglob("*.jsonl")
        (recorded,) = formats.read(Source(str(path), pytest.fail))
        assert totals(recorded.steps) == totals(steps)
    if cli.name == "claude-code":

        async def priced():
            return [run.cost for run in await find_runs(wire.client, end.execution_id) if run.status == "completed"]

        assert await until(priced) == [pytest.approx(ended.lines[-1]["total_cost_usd"], abs=1e-6)]


async def test_a_cost_budget_wraps_it_up(cli, play, start_daemon, wire):
    daemon = start_daemon(policy='[budget]\ncost = 0.5\n[prices."*"]\ninput = 10\noutput = 10')
    words = map(word, range(LONG))

    async def script(request):
        if has_read(request, await texts_of(wire, "wrap_up")):
            return Reply(SUMMARY)
        return Reply(calls=[cli.shell(f"echo {next(words)}")], input_tokens=10_000)

    ended, model = await play(daemon.http, script)
    (end,) = await stored(wire, ExecutionEnded)
    assert (end.status, end.wrapped_up) == ("completed", "budget")
    assert SUMMARY in ended.out and 5 <= len(model.requests) <= 8


@only(ClaudeCode, Gemini)
async def test_a_sub_agent_is_a_child_with_tokens_of_its_own(cli, play, daemon, wire):
    report = Call("complete_task", {"result": {"response": "It is in cart.py."}})
    main = iter([Reply(calls=[cli.delegate(f"{TASK} Find the bug.")])])
    child = iter([Reply(calls=[cli.shell("echo cart")]), Reply("Found.", [report] * (cli.name == "gemini"))])

    def script(request):
        first = (request.json.get("contents") or request.items)[0]
        return next(child if TASK in json.dumps(first) else main, Reply("Done."))

    ended, _ = await play(daemon.http, script, *cli.json_flags)
    inner, outer = await stored(wire, ExecutionEnded, 2)
    assert (inner.status, outer.status, inner.parent_execution_id) == ("completed", "completed", outer.execution_id)
    *inside, delegation = await stored(wire, ToolCompleted)
    assert ({call.execution_id for call in inside}, delegation.execution_id) == (
        {inner.execution_id},
        outer.execution_id,
    )
    steps = await stored(wire, StepCompleted)
    assert [step.input_tokens for step in steps if step.execution_id == inner.execution_id] == [100, 100]
    assert sum(step.input_tokens for step in steps) == cli.tokens(ended)[0] == 400


async def test_a_stop_hook_is_no_person_and_does_not_undo_a_wrap_up(cli, play, daemon, wire):
    loop, turns = looping(cli, wire), itertools.count()

    async def script(request):
        reply = await loop(request)
        return Reply("That is all.") if reply.calls and next(turns) % 4 == 1 else reply

    keep_going = (
        """echo >> stops; [ $(wc -l < stops) -gt 15 ] || echo '{"decision": "block", "reason": "Keep going."}'"""
    )
    ended, model = await play(
        daemon.http, script, more_hooks={"AfterAgent" if cli.name == "gemini" else "Stop": keep_going}
    )
    assert model.read("Keep going.")
    assert cli.name == "claude-code" or SUMMARY in ended.out  # `claude -p` prints nothing after a refused Stop
    assert [end.wrapped_up for end in await stored(wire, ExecutionEnded, 2)] == [None, "loop"]
    assert SUMMARY in (await stored(wire, StepCompleted))[-1].output.preview
    assert await stored(wire, (ExecutionStarted, UserMessage)) == await stored(wire, ExecutionStarted)


@only(Codex)
async def test_a_patch_that_fails_again_and_again_is_a_loop_and_polls_are_no_steps(cli, play, daemon, wire):
    patch = json.dumps("*** Begin Patch\n*** Update File: cart.py\n@@\n-total\n+sum\n*** End Patch")
    fails, unseen = Reply(calls=[Call("exec", f"await tools.apply_patch({patch})")]), Reply(calls=[Call("exec", "1")])
    await play(daemon.http, [unseen, unseen, *[fails] * 6])
    await stored(wire, ExecutionEnded)
    assert "Failed to read file" in (await stored(wire, ToolFailed))[0].output.preview
    assert [step.input_tokens for step in await stored(wire, StepCompleted)] == [300, *[100] * 6]
    assert await until(lambda: texts_of(wire, "nudge"))


async def test_with_the_daemon_down_the_work_goes_on(cli, play):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ended, _ = await play(f"127.0.0.1:{closed.getsockname()[1]}", [Reply(calls=[cli.shell("touch ran")])])
    assert (ended.status, (cli.work / "ran").exists()) == (0, True)
    assert "Done." in ended.out
