"""What must hold for every client."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web

import halfhalt
from tests.support.broker import wait_until
from tests.support.gateway import ranting
from tests.support.model import Reply
from tests.support.shipped import cli

FOUND = "It is in cart.py."
GAVE_UP = "I could not find it."


def working(model):
    """The requests that are no side requests."""
    return [request for request in model.requests if b"You are a title generator" not in request.body]


def nudges_in(request):
    return request.body.count(b"INTENDED:")


async def test_a_healthy_run_is_the_same_bytes(client, through, rig):
    """With parallel calls, signed thoughts, and a request that is retried after an error."""
    tokens = {"input_tokens": 900, "output_tokens": 50, "cached_tokens": 600}
    batches = [[client.shell(f"echo file-{step}{half}") for half in "ab"] for step in range(3)]
    script = [*(Reply("Next.", calls, "Hm.", **tokens) for calls in batches), Reply(FOUND, **tokens)]
    script.insert(1, web.json_response({"error": {"type": "api_error"}}, status=500, headers={"Retry-After": "0"}))
    ended = await through(script, tap=(tap := []))

    assert (ended.status, FOUND in ended.out) == (0, True), ended
    answered = [request for request in rig.model.requests if request.sent]
    assert sorted((one.body, one.got) for one in tap) == sorted((one.body, one.sent) for one in answered)
    last = working(rig.model)[-1]
    if last.api == "messages":
        assert last.body.count(b"signature-") == 3
    calls = rig.seen(halfhalt.ToolCompleted)
    assert len(calls) == 6
    assert all(
        f"file-{step}{half}" in str(calls[2 * step + "ab".index(half)].result) for step in range(3) for half in "ab"
    )
    (run,) = {call.execution_id for call in calls}
    steps = [step for step in rig.seen(halfhalt.StepCompleted) if step.execution_id == run]
    assert [{name: getattr(step, name) for name in tokens} for step in steps] == [tokens] * 4
    assert [step.execution_id for step in rig.seen(halfhalt.StepFailed)] == [run]
    assert (rig.heard.findings, rig.heard.blind_spots) == ([], [])


async def test_a_loop_is_nudged_and_wrapped_up_with_tokens_and_cost(client, under_run, daemon):
    def stuck(request):
        return Reply(calls=[client.shell("echo nothing")], thinking="Hm.") if request.may_call else Reply(GAVE_UP)

    ended, model = await under_run(stuck, "-s", daemon.url, "--agent", "stuck", delay=0.1)

    assert (ended.status, GAVE_UP in ended.out) == (124, True), ended
    assert "halfhalt: stopped the agent:" in ended.err
    *before, last = requests = working(model)
    assert not nudges_in(before[3]) and nudges_in(before[-1])
    assert all(request.may_call for request in before) and not last.may_call
    assert len(requests) < 20
    listed = await asyncio.to_thread(wait_until, lambda: cli(daemon.url, "ps", "--status", "wrapped_up", "--json"))
    run = json.loads(listed)
    assert (run["agent"], run["wrapped_up"]) == ("stuck", "loop")
    assert run["tokens"] == 110 * len(requests)
    assert 0 < run["cost"] < 0.1


async def test_a_model_that_will_not_wrap_up_is_stopped(client, under_run):
    ended, model = await under_run(lambda _: Reply(calls=[client.shell("echo nothing")]))

    assert ended.status == 124, ended
    assert "Stopped by halfhalt" in ended.out + ended.err
    assert "keeps asking" not in ended.err
    assert [request.may_call for request in working(model)] == [True] * 13 + [False]


async def test_the_model_may_answer_a_nudge(client, through, rig):
    reruns = itertools.count()

    def meant(request):
        if next(reruns) == 16:
            return Reply(FOUND)
        is_nudged = "INTENDED:" in json.dumps(request.items[-1])
        return Reply("INTENDED: sixteen reruns, to catch a flake." * is_nudged, [client.shell("echo passed")])

    ended = await through(meant)
    assert (ended.status, FOUND in ended.out) == (0, True), ended
    assert rig.heard.acts == ["nudged the model"]


async def test_a_reply_that_repeats_itself_is_cut(client, through, rig):
    ended = await through([ranting(), Reply(FOUND)])

    assert ended.status == 0, ended
    if client.name in ("claude-code", "codex"):  # they ask again by themselves
        assert FOUND in ended.out
        assert "repeat" in json.dumps(working(rig.model)[1].items[-1])
    first = working(rig.model)[0]
    await asyncio.wait_for(first.closed.wait(), 10)
    assert rig.heard.acts[0] == "cut a reply that was repeating itself"
    assert len(ended.out) < 10_000


@pytest.mark.parametrize("events", [0, 4], ids=["at-once", "in-mid-reply"])
async def test_a_silent_stream_is_ended(client, through, rig, events):
    """An SDK retries only a stream that has not begun. After that it raises, and the agent's own retry can work."""
    ended = await through([Reply(["One. "] * 9, silent_after=events), Reply(FOUND)], stream_timeout=2)

    await asyncio.wait_for(working(rig.model)[0].closed.wait(), 10)
    if events and not client.name:
        assert ended.status == 1, ended
    else:
        assert (ended.status, FOUND in ended.out) == (0, True), ended
