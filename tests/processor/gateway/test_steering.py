"""What commands do to requests and replies."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web

import halfhalt
from halfhalt.testing import send
from tests.processor.wire import until
from tests.support.gateway import SEARCH, SENTENCE, ranting, stubborn, stuck
from tests.support.model import Call, Reply


def events_in(body):
    return [json.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {")]


def notes_in(request, sent):
    """The messages that the agent did not send, by their index."""
    own = next(value for key, value in json.loads(sent).items() if key in ("messages", "input"))
    return {index: item for index, item in enumerate(request.items) if item not in own}


async def test_a_healthy_run_is_the_same_bytes_and_is_reported_whole(rig, api, stream):
    tokens = {"input_tokens": 900, "output_tokens": 50, "cached_tokens": 600}
    tokens |= {"cache_write_tokens": 100} if api == "messages" else {"reasoning_tokens": 30}
    reads = [[Call("read", {"path": f"é{n}{half}.py"}) for half in "ab"] for n in range(3)]
    await rig.start([*(Reply("Next.", calls, "Hm.", **tokens) for calls in reads), Reply("It is in cart.py.")])
    agent = rig.agent(api, stream=stream, tool=lambda args: f"the text of {args['path']}")

    assert await agent.work() == "answered"
    assert agent.sent == [request.body for request in rig.model.requests]
    assert agent.got == [request.sent for request in rig.model.requests]
    steps, calls = rig.seen(halfhalt.StepCompleted), rig.seen(halfhalt.ToolCompleted)
    assert [step.response for step in steps] == ["Next."] * 3 + ["It is in cart.py."]
    assert {name: getattr(steps[0], name) for name in tokens} == tokens
    assert [(call.args, call.result) for call in calls] == [
        (call.args, f"the text of {call.args['path']}") for batch in reads for call in batch
    ]
    assert [(run.prompt, run.labels) for run in rig.seen(halfhalt.ExecutionStarted)] == [
        ("Find the report.", {"via": "gateway"})
    ]
    assert not rig.heard.blind_spots


async def test_a_loop_is_nudged_and_wrapped_up_and_notes_stay_in_place(rig, api, stream):
    await rig.start(stuck)
    agent = rig.agent(api, stream=stream)

    assert await agent.work() == "answered"
    requests = rig.model.requests
    assert len(requests) < 15
    assert [request.may_call for request in requests] == [True] * (len(requests) - 1) + [False]
    assert requests[-1].json["tools"] == agent.fields["tools"]
    assert len(notes_in(requests[-1], agent.sent[-1])) == 3
    for earlier, later in itertools.pairwise(requests):  # so a prompt cache holds
        assert later.items[: len(earlier.items)] == earlier.items
    if api == "messages":
        assert [item["role"] for item in requests[-1].items[:-1]] == ["user", "assistant"] * (len(requests) - 1)
    (ended,) = rig.seen(halfhalt.ExecutionEnded)
    assert (ended.status, ended.wrapped_up) == ("completed", "loop")
    assert "search" in rig.heard.stops[ended.execution_id]


async def test_a_model_that_goes_on_is_cancelled_until_a_person_speaks(rig, api):
    await rig.start(stubborn)
    agent = rig.agent(api)

    assert await agent.work() == 400
    asked, error = len(rig.model.requests), json.loads(agent.got[-1])
    assert error["error"]["type"] == "invalid_request_error"
    assert error["error"]["message"].startswith("Stopped by halfhalt: `search`")
    assert error.get("type") == ("error" if api == "messages" else None)
    assert agent.response.headers["x-should-retry"] == "false"
    assert await agent.step() == 400
    agent.say(f"That failed with {error}. Try again.")
    assert await agent.step() == 400
    assert len(rig.model.requests) == asked
    assert [ended.status for ended in rig.seen(halfhalt.ExecutionEnded)] == ["cancelled"]

    agent.say("Look in the archive.")
    assert await agent.step() == "called"
    assert agent.request.may_call
    assert len(rig.runs) == 2
    assert not rig.heard.stops


async def test_a_block_is_not_claimed_as_applied(rig):
    await rig.start(stuck)
    await (agent := rig.agent()).step()
    assert send(rig.runs[0], "block", tool_name="search", text="Leave search alone.") == "unsupported"
    await agent.step()
    assert agent.request.items[-1] == {"role": "user", "content": "Leave search alone."}


async def test_the_model_may_answer_a_nudge(rig, api, stream):
    def meant(request):
        is_nudged = b"was called" in json.dumps(request.items[-1]).encode()
        return Reply("INTENDED: twenty reruns, to catch a flake." if is_nudged else "", [SEARCH])

    await rig.start(meant)
    assert await rig.agent(api, stream=stream).work(20) == "called"
    assert all(request.may_call for request in rig.model.requests)
    assert rig.heard.acts == ["nudged the model"]


async def test_a_result_cannot_answer_for_the_model(rig):
    await rig.start(stuck)
    assert await rig.agent(tool=lambda _: "INTENDED: go on").work() == "answered"


async def test_a_budget_of_cost_works_from_tokens(rig, api):
    pages = (Reply(calls=[Call("read", {"page": n})], input_tokens=100_000) for n in itertools.count())
    policy = '[budget]\ncost = 0.5\n[prices."gpt-5"]\ninput = 1.0\noutput = 1.0'
    await rig.start(lambda request: next(pages) if request.may_call else Reply("So far."), policy)
    assert await rig.agent(api, tool=str).work() == "answered"
    assert 4 <= len(rig.model.requests) <= 7
    assert rig.seen(halfhalt.ExecutionEnded)[0].wrapped_up == "budget"


async def test_observing_changes_nothing(rig):
    await rig.start(stuck, 'mode = "observe"')
    assert await (agent := rig.agent()).work(15) == "called"
    assert agent.untouched
    assert rig.heard.findings


@pytest.mark.parametrize("action", ["pause", "throttle"])
async def test_a_hold_delays_the_request(rig, action):
    await rig.start(stuck)
    await (agent := rig.agent()).step()
    send(rig.runs[0], action, duration=0.3 if action == "throttle" else 600)
    step = asyncio.create_task(agent.step())
    await until(lambda: action in [event.on for event in rig.seen(halfhalt.Waiting)])
    if action == "pause":
        assert len(rig.model.requests) == 1
        send(rig.runs[0], "resume")
    assert await step == "called"
    assert agent.untouched


async def test_a_cancel_ends_a_paused_request(rig):
    await rig.start(stuck)
    await (agent := rig.agent()).step()
    send(rig.runs[0], "pause")
    step = asyncio.create_task(agent.step())
    await until(lambda: rig.seen(halfhalt.Waiting))
    send(rig.runs[0], "cancel", reason="enough")
    assert await step == 400
    assert b"enough" in agent.got[-1]


async def test_a_cancel_breaks_into_a_stream(rig, api):
    await rig.start([Reply("Well", silent_after=2)])
    async with rig.agent(api, stream=True).post() as response:
        await response.content.readany()
        send(rig.runs[0], "cancel", reason="enough")
        assert events_in(await response.read())[-1]["error"]["message"] == "Stopped by halfhalt: enough"
    await rig.model.requests[0].closed.wait()


async def test_a_cancel_breaks_into_the_wait_for_a_reply(rig):
    await rig.start(lambda _: asyncio.Event().wait())
    step = asyncio.create_task(rig.agent().step())
    await until(lambda: rig.model.requests)
    send(rig.runs[0], "cancel")
    assert await step == 400
    await rig.model.requests[0].closed.wait()


async def test_a_reply_that_repeats_itself_is_cut_and_the_model_is_told(rig, api):
    await rig.start([ranting(), Reply("Sorry.")])
    agent = rig.agent(api, stream=True)
    assert await agent.ask() == 200
    await rig.model.requests[0].closed.wait()
    ending = {"chat": b'"finish_reason":"length"', "responses": b"max_output_tokens", "messages": b"max_tokens"}
    assert ending[api] in agent.got[0]
    assert events_in(agent.got[0])
    assert [step.refused for step in rig.seen(halfhalt.StepFailed)] == ["interrupted"]

    said = SENTENCE * sum(SENTENCE in json.dumps(event) for event in events_in(agent.got[0]) if "response" not in event)
    agent.history.append({"role": "assistant", "content": said})
    agent.say("Output token limit hit. Resume directly.")
    assert await agent.step() == "answered"
    assert "repeat" in json.dumps(notes_in(agent.request, agent.sent[-1]))
    assert len(rig.runs) == 1


async def test_a_cut_falls_between_events_however_the_bytes_come(rig):
    event = b"data: %s\r\n\r\n" % json.dumps({"choices": [{"index": 0, "delta": {"content": SENTENCE}}]}).encode()

    async def ragged(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for start in range(0, 500_000, 97):
            await response.write((event * 3)[start % len(event) :][:97])
            await asyncio.sleep(0)

    await rig.start([], routes=[web.post("/ragged/chat/completions", ragged)])
    async with rig.http.post(f"{rig.url}/ragged/chat/completions", json={"messages": [], "stream": True}) as response:
        *texts, last = events_in(await response.read())
    assert {one["choices"][0]["delta"]["content"] for one in texts} == {SENTENCE}
    assert last["choices"][0]["finish_reason"] == "length"


async def test_a_long_table_is_not_cut(rig, api):
    await rig.start([Reply([f"| row {n} | passed | no change |\n" for n in range(150)])])
    assert await (agent := rig.agent(api, stream=True)).step() == "answered"
    assert agent.got == [rig.model.requests[0].sent]


async def test_an_upstream_that_will_not_take_our_changes_gets_the_agents_own_request(rig):
    def strict(request):
        return web.Response(status=400) if request.items[-1]["role"] == "user" and request.items[1:] else stuck(request)

    await rig.start(strict)
    await (agent := rig.agent()).step()
    send(rig.runs[0], "nudge", text="Try the archive.")
    assert await agent.work(2) == "called"
    assert agent.untouched
    assert "refused a request with a nudge" in rig.heard.blind_spots[0]


async def test_a_request_that_is_refused_with_or_without_a_nudge_is_not_blamed_on_it(rig):
    await rig.start([Reply(calls=[SEARCH]), *(web.Response(status=400, text="too long") for _ in range(2))])
    await (agent := rig.agent()).step()
    send(rig.runs[0], "nudge", text="Try the archive.")
    assert (await agent.step(), agent.got[-1], rig.heard.blind_spots) == (400, b"too long", [])


async def test_a_nudge_survives_a_failed_request_once(rig):
    await rig.start([Reply(calls=[SEARCH]), web.Response(status=503), Reply(calls=[SEARCH]), Reply("Done.")])
    await (agent := rig.agent()).step()
    send(rig.runs[0], "nudge", text="Try the archive.")
    assert [await agent.step() for _ in range(3)] == [503, "called", "answered"]
    assert [request.body.count(b"Try the archive.") for request in rig.model.requests] == [0, 1, 1, 1]


async def test_a_nudge_goes_before_a_reply_that_the_agent_has_begun(rig):
    await rig.start(stuck)
    agent = rig.agent("messages")
    for _ in range(4):
        agent.history.append(begun := {"role": "assistant", "content": "{"})
        if rig.runs:
            send(rig.runs[0], "nudge", text="Try the archive.")
        await agent.step()
        agent.history.remove(begun)
    assert agent.request.items[-1] == begun
    assert agent.request.items[-2]["content"][-1]["text"] == "Try the archive."
    assert len(rig.seen(halfhalt.StepStarted)) == len(rig.seen(halfhalt.ToolCompleted)) + 1 == 4
