"""Which of a real client's requests are one run."""

import itertools
import json
from collections import Counter

import pytest
from aiohttp import web

import halfhalt
from tests.gateway_clients.clients import CLIS, SDKS
from tests.support.model import Call, Reply


def only(*names):
    return pytest.mark.parametrize("client", names, indirect=True)


def stuck(client):
    return lambda request: Reply(calls=[client.shell("echo nothing")]) if request.may_call else Reply("I gave up.")


def calls_by_run(rig):
    return Counter(call.execution_id for call in rig.seen(halfhalt.ToolCompleted))


@only(*SDKS)
async def test_a_loop_that_is_not_streamed(client, through, rig):
    ended = await through(stuck(client), "--whole")
    assert (ended.status, ended.out) == (0, "I gave up.\n"), ended
    assert list(rig.heard.stops) == rig.runs


@only("openai-responses")
async def test_a_history_that_the_provider_keeps(client, through, rig):
    ended = await through(stuck(client), "--stored")
    assert (ended.status, ended.out) == (0, "I gave up.\n"), ended
    assert all(request.json["previous_response_id"] for request in rig.model.requests[1:])
    assert max(len(request.items) for request in rig.model.requests) == 2, "a result, and at most one note"
    assert list(rig.heard.stops) == rig.runs


@only(*SDKS)
async def test_conversations_that_begin_alike_do_not_add_up(client, through, rig):
    def thrice(request):
        return stuck(client)(request) if request.body.count(b"echo nothing") < 3 else Reply("Nothing.")

    ended = await through(thrice, "--copies", "20")
    assert (ended.status, ended.out) == (0, "Nothing.\n" * 20), ended
    assert list(calls_by_run(rig).values()) == [3] * 20
    assert not rig.heard.findings


@only(*SDKS)
async def test_a_person_may_ask_one_thing_again_and_again(through, rig):
    ended = await through(lambda _: Reply("I am sorry, but I cannot tell you that."), *["--say", "Please?"] * 20)
    assert ended.status == 0, ended
    assert len(rig.runs) == 20
    assert len({run.session_id for run in rig.seen(halfhalt.ExecutionStarted)}) == 1
    assert not rig.heard.findings


@only("claude-code", "opencode")
async def test_a_sub_agent_is_wrapped_up_and_its_parent_goes_on(client, through, rig):
    task, parent = "Find the flaky fixture.", iter([None, Reply("The helper found nothing.")])

    def script(request):
        if task in json.dumps(request.items[0]):
            return stuck(client)(request)
        return next(parent) or Reply(calls=[client.delegate(task)])

    ended = await through(script)
    assert (ended.status, ended.out) == (0, "The helper found nothing.\n"), ended
    (child,) = (run for run in rig.seen(halfhalt.ExecutionStarted) if run.parent_execution_id)
    assert calls_by_run(rig) == {child.execution_id: 13, child.parent_execution_id: 1}
    assert list(rig.heard.stops) == [child.execution_id]


@only("codex")
@pytest.mark.parametrize("fork", ["all", "none"])
async def test_a_sub_agent_of_codex_is_wrapped_up_with_or_without_its_parents_history(client, through, rig, fork):
    spawn = Call("spawn_agent", {"task_name": "helper", "message": "Look.", "fork_turns": fork}, None, "collaboration")
    wait = Call("wait_agent", {"timeout_ms": 100_000}, None, "collaboration")
    parent = iter([Reply(calls=[spawn]), Reply(calls=[wait]), Reply("The helper found nothing.")])

    def script(request):
        is_parent = request.headers["thread-id"] == rig.model.requests[0].headers["thread-id"]
        return next(parent) if is_parent else stuck(client)(request)

    ended = await through(script)
    assert (ended.status, ended.out) == (0, "The helper found nothing.\n"), ended
    (child,) = (run for run in rig.seen(halfhalt.ExecutionStarted) if run.parent_execution_id)
    assert calls_by_run(rig) == {child.execution_id: 13, child.parent_execution_id: 2}
    assert list(rig.heard.stops) == [child.execution_id]


@only(*CLIS)
async def test_a_compaction_is_no_new_run_and_hides_no_loop(client, through, rig):
    numbers, summary = itertools.count(1), "<summary>I have been looking for the cause.</summary>"
    too_long = {"type": "invalid_request_error", "message": "prompt is too long: 200100 tokens > 200000 maximum"}
    waits = client.name == "claude-code"  # for the provider's refusal, where the others go by the count of tokens

    def script(request):
        if (number := next(numbers)) == 4 + waits:
            return Reply(summary)
        if number == 4:
            return web.json_response({"type": "error", "error": too_long}, status=400)
        if number == 3:  # the context is full
            return Reply(calls=[client.shell("echo nothing")], input_tokens=999_000)
        return stuck(client)(request) if number < 40 else Reply("Nobody stopped me.")

    ended = await through(script)
    assert (ended.status, "I gave up." in ended.out) == (0, True), ended
    assert rig.model.requests[-1].body.count(b"I have been looking") == 1
    after = next(one.body for one in rig.model.requests if b"I have been looking" in one.body)
    assert after.count(b"echo nothing") < 3, "the summary has taken the place of earlier calls"
    assert list(calls_by_run(rig)) == list(rig.heard.stops)
    assert "compaction" in [event.on for event in rig.seen(halfhalt.Waiting)]
