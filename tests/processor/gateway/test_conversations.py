"""Which requests are one run, and which must never add up to one."""

import asyncio
import itertools
import json
import time
from types import SimpleNamespace

import pytest
from aiohttp import web

import halfhalt
from halfhalt.testing import send
from halfhalt_processor.ingress.gateway import conversation, conversations
from tests.support.gateway import SEARCH, stubborn, stuck
from tests.support.model import Call, Reply
from tests.support.speakers import NO_PERSON, PERSON, REPLY

SESSION = {"X-Claude-Code-Session-Id": "4fcd3229"}
COMPACT = "CRITICAL: Respond with TEXT ONLY. Your task is to create a detailed summary of the conversation so far."


def searches(times, id=None):
    """A model that searches so often in each conversation."""

    def script(request):
        done = request.body.count(b"No results.")
        return Reply(calls=[Call(SEARCH.name, SEARCH.args, id)]) if done < times else Reply("Nothing.")

    return script


def pass_time(rig, seconds):
    rig.gateway._conversations.sweep(time.monotonic() + seconds)


@pytest.mark.parametrize("id", [None, "call_0", "call_always_the_same", ""])
@pytest.mark.parametrize("headers", [{}, SESSION])
async def test_conversations_that_begin_alike_stay_apart(rig, id, headers):
    await rig.start(searches(2, id))
    agents = [rig.agent(headers=headers) for _ in range(12)]
    outcomes = [await agent.work() for agent in agents[:6]] + await asyncio.gather(*(one.work() for one in agents[6:]))
    assert outcomes == ["answered"] * 12
    assert all(agent.untouched for agent in agents)
    assert len(rig.runs) == 12


@pytest.mark.parametrize("id", ["call_0", ""])
async def test_a_loop_is_found_whatever_the_ids(rig, api, id):
    await rig.start(lambda request: searches(99, id)(request) if request.may_call else Reply("Nothing."))
    assert await rig.agent(api).work() == "answered"
    assert len(rig.runs) == 1


@pytest.mark.parametrize("header", ["Authorization", "X-Api-Key", "api-key", "X-Auth-Token"])
async def test_a_conversation_is_never_joined_to_another_keys(rig, header):
    await rig.start(stubborn)
    first = rig.agent(headers={"Halfhalt-Conversation": "one"})
    assert await first.work() == 400
    other = rig.agent(headers={"Halfhalt-Conversation": "one", header: "sk-other"})
    other.history = list(first.history)
    assert await other.step() == "called"
    assert other.untouched
    assert "Halfhalt-Conversation" not in other.request.headers
    assert len({run.session_id for run in rig.seen(halfhalt.ExecutionStarted)}) == 2


async def test_a_conversation_that_cannot_be_followed_is_pointed_out(rig):
    await rig.start(stubborn)
    agent = rig.agent()
    for number in range(21):
        assert not rig.heard.blind_spots
        agent.headers["Authorization"] = f"Bearer once-{number}"
        assert await agent.step() == "called"
    assert "no loop can be seen" in rig.heard.blind_spots[0]


async def test_a_chat_is_a_run_for_each_message(rig, api):
    await rig.start(itertools.repeat(Reply("Run this:\n```sh\nmake\n```")))
    agent = rig.agent(api, tools=[])
    for _ in range(12):
        assert await agent.step() == "answered"
        agent.say("Again, please.")
    assert agent.untouched
    pass_time(rig, 5)
    assert [run.status for run in rig.seen(halfhalt.ExecutionEnded)] == ["completed"] * 12
    assert len({run.session_id for run in rig.seen(halfhalt.ExecutionEnded)}) == 1


async def test_commands_given_as_text_are_calls(rig):
    await rig.start(itertools.repeat(Reply("Look.\n```bash\nls reports\n```")))
    agent = rig.agent(tools=[])
    agent.history.insert(0, {"role": "system", "content": "Reply with one command in a ```bash block."})
    for _ in range(20):
        if await agent.step() == 400:
            break
        agent.say("ls: reports: No such file or directory")
    assert agent.response.status == 400
    assert "tool_choice" not in rig.model.requests[-1].json


@pytest.mark.parametrize("case", [*NO_PERSON, *PERSON])
async def test_only_a_person_starts_a_run_afresh(rig, case):
    await rig.start(itertools.repeat(Reply(REPLY)))
    await (agent := rig.agent("messages")).step()
    agent.say((NO_PERSON | PERSON)[case])
    await agent.step()
    assert len(rig.runs) == (2 if case in PERSON else 1)


async def test_a_run_goes_on_after_its_end_if_no_person_has_spoken(rig):
    await rig.start(itertools.repeat(Reply("I am done.")))
    agent = rig.agent()
    for _ in range(20):
        if await agent.step() == 400:
            break
        pass_time(rig, 5)
        agent.say(NO_PERSON["stop-hook"])
    assert agent.response.status == 400
    assert [run.resumed for run in rig.seen(halfhalt.ExecutionStarted)] == [False, True]
    assert len(rig.runs) == 1


async def test_words_beside_every_result_are_a_harnesss(rig, api):
    await rig.start(stuck)
    agent = rig.agent(api)
    for number in range(20):
        if await agent.step() != "called":
            break
        agent.say(f"You have used {number} of 50 steps.")
    assert rig.heard.stops


@pytest.mark.parametrize(
    ("reminder", "outcome"), [("{} tokens left", "answered"), ("The user sent a new message: try {}", "called")]
)
async def test_a_reminder_inside_a_result_is_no_news_unless_a_person_sent_it(rig, reminder, outcome):
    await rig.start(stuck)
    words = itertools.cycle(["ten", "some", "many", "few", "enough", "more", "less", "nine"])

    def tool(_):
        said = reminder.format(f"{next(words)} {len(rig.model.requests) ** 3}")
        return f"No results.\n\n<system-reminder>\n{said}\n</system-reminder>\n\n<system-reminder>Hi</system-reminder>"

    assert await rig.agent("messages", tool=tool).work(15) == outcome


async def test_a_person_who_speaks_in_mid_work_starts_it_afresh(rig, api):
    await rig.start(stuck)
    agent = rig.agent(api)
    for words in ("Once more.", "Try again now.", "I have uploaded it."):
        assert await agent.work(3) == "called"
        agent.say(words)
    assert agent.untouched
    assert len(rig.seen(halfhalt.UserMessage)) == 2


@pytest.mark.parametrize("first_fails", [True, False])
async def test_a_retried_request_brings_its_results_once(rig, api, first_fails):
    tries = itertools.count()
    await rig.start(
        lambda request: web.Response(status=500) if next(tries) % 3 < 2 * first_fails else searches(3)(request)
    )
    agent = rig.agent(api)
    for _ in range(3):
        if first_fails or agent.sent:  # a first request that has its reply looks like another conversation's
            await agent.ask(), await agent.ask()
        assert await agent.step() == "called"
    assert len(rig.seen(halfhalt.ToolCompleted)) == 2
    assert len(rig.runs) == 1


async def test_sampling_one_request_many_times_is_no_loop(rig):
    await rig.start(searches(1))
    await (agent := rig.agent()).step()
    assert {await agent.ask() for _ in range(15)} == {200}
    assert agent.untouched


async def test_first_requests_that_fail_for_good_do_not_add_up(rig):
    await rig.start(lambda _: web.Response(status=400, text="bad"))
    assert {(await (agent := rig.agent()).ask(), agent.got[0]) for _ in range(15)} == {(400, b"bad")}


async def test_previous_response_id(rig, stream):
    await rig.start(stuck)
    agent = rig.agent("responses", stream=stream)
    while await agent.step() == "called":
        agent.fields["previous_response_id"], agent.history = agent.request.reply["id"], agent.history[-1:]
        assert len(rig.model.requests) < 15
    assert [len(request.items) for request in rig.model.requests].count(2) == 3  # each note is sent once
    assert len(rig.runs) == 1


async def test_a_conversation_that_the_provider_keeps(rig):
    await rig.start(stuck)
    agent = rig.agent("responses", conversation={"id": "conv_1"})
    while await agent.step() == "called":
        agent.history = agent.history[-1:]
        assert len(rig.model.requests) < 15
    assert rig.seen(halfhalt.ExecutionStarted)[0].session_id == "conv_1"


@pytest.mark.parametrize("id", [None, "call_0"])
async def test_a_sliding_window(rig, id):
    await rig.start(lambda request: Reply(calls=[Call("search", {}, id)]) if request.may_call else Reply("Nothing."))
    agent = rig.agent()
    while await agent.step() == "called":
        agent.history = agent.history[-6:]
        assert len(rig.model.requests) < 15
    assert len(rig.runs) == 1


async def test_a_note_moves_with_its_message_and_goes_with_it(rig):
    await rig.start(Reply(calls=[Call("read", {"page": n})]) for n in itertools.count())
    await (agent := rig.agent(tool=str)).work(2)
    send(rig.runs[0], "nudge", text="Hurry.")
    places = []
    for _ in range(4):
        await agent.step()
        places += [[n for n, item in enumerate(agent.request.items) if item["content"] == "Hurry."]]
        del agent.history[1:3]
    assert places == [[5], [3], [], []]


async def test_calls_that_come_back_one_by_one(rig):
    await rig.start([Reply(calls=[Call("read", {"page": n}) for n in range(3)])])
    await (agent := rig.agent("responses", tool=str)).step()
    prompt, *items = agent.history
    agent.history = [prompt, *itertools.chain(*zip(items[:3], items[3:], strict=True))]
    await agent.step()
    assert [call.result for call in rig.seen(halfhalt.ToolCompleted)] == [str({"page": n}) for n in range(3)]


async def test_a_compaction_does_not_hide_a_loop(rig, api):
    await rig.start(lambda request: Reply("Summary.") if COMPACT.encode() in request.body else stuck(request))
    agent = rig.agent(api, headers=SESSION)
    for _ in range(10):
        if await agent.work(3) == "answered":
            break
        agent.say(COMPACT)
        await agent.step()
        agent.history = [{"role": "user", "content": NO_PERSON["compaction"]}]
    assert rig.heard.stops
    assert len(rig.runs) == 1
    assert "compaction" in [event.on for event in rig.seen(halfhalt.Waiting)]


async def test_side_requests_neither_loop_nor_hide_a_loop(rig):
    await rig.start(stuck)
    agent, sides = rig.agent(headers=SESSION), []
    while await agent.step() == "called":
        sides.append(rig.agent(prompt="Is this a new topic?", tools=[], headers=SESSION))
        assert await sides[-1].step() == "answered"
        assert len(sides) < 15
    assert all(side.untouched for side in sides)


async def test_a_branch_keeps_the_notes_and_leaves_the_run_alone(rig):
    await rig.start(searches(1))
    await (agent := rig.agent()).step()
    send(rig.runs[0], "nudge", text="Hurry.")
    await agent.step()
    (aside := rig.agent()).history = [*agent.history, {"role": "user", "content": "[SUGGESTION MODE: guess]"}]
    await aside.step()
    agent.say(NO_PERSON["stop-hook"])
    await agent.step()
    assert aside.request.items[3]["content"] == agent.request.items[3]["content"] == "Hurry."
    assert [step.execution_id for step in rig.seen(halfhalt.StepStarted)].count(rig.runs[0]) == 3


@pytest.mark.parametrize(
    ("own", "childs"),
    [
        (SESSION, SESSION | {"X-Claude-Code-Agent-Id": "ab12"}),
        ({"session-id": "s", "thread-id": "s"}, {"session-id": "s", "thread-id": "t"}),
        ({"x-session-id": "s"}, {"x-session-id": "t", "x-parent-session-id": "s"}),
    ],
)
async def test_a_sub_agent_is_a_child_and_is_stopped_alone(rig, own, childs):
    await rig.start(stuck)
    await (parent := rig.agent(headers=own)).step()
    assert await rig.agent(prompt="Look into it.", headers=childs).work() == "answered"
    assert await parent.step() == "called"
    assert parent.untouched
    first, second = rig.seen(halfhalt.ExecutionStarted)
    assert (second.parent_execution_id, second.session_id) == (first.execution_id, first.session_id)


async def test_a_named_conversation_needs_no_history(rig):
    await rig.start(stuck)
    agent = rig.agent(headers={"Halfhalt-Conversation": "job-7", "Halfhalt-Agent": "clerk"})
    for number in range(15):
        if await agent.step() != "called":
            break
        call = {"id": f"own-{number}", "function": {"name": "search", "arguments": "{}"}}
        agent.history[1:] = [
            {"role": "assistant", "tool_calls": [call]},
            agent.history[-1] | {"tool_call_id": call["id"]},
        ]
    assert rig.heard.stops
    assert [(run.agent, run.session_id) for run in rig.seen(halfhalt.ExecutionStarted)] == [("clerk", "job-7")]


async def test_a_restart_holds_no_history_against_a_run(rig, api):
    await rig.start(searches(32))
    await (agent := rig.agent(api, urls=[rig.upstream])).work(30)
    agent.urls = itertools.repeat(rig.url)
    assert await agent.work() == "answered"
    assert agent.untouched


@pytest.mark.parametrize("headers", [{}, SESSION, {"Halfhalt-Conversation": "one"}])
@pytest.mark.parametrize("period", [2, 10])
async def test_a_gateway_that_sees_only_the_repeated_steps_stops_nothing(rig, headers, period):
    calls = (SEARCH if n % period == 0 else Call("edit", {"file": f"{n}.py"}) for n in itertools.count())
    await rig.start(Reply(calls=[call]) for call in calls)
    others = [await rig.add_gateway()] if period == 2 else [rig.upstream] * (period - 1)
    agent = rig.agent(urls=[rig.url, *others], headers=headers, tool=lambda args: f"Done with {args}.")
    assert await agent.work(12 * period) == "called"
    assert agent.untouched


async def test_two_gateways_in_turn_still_stop_a_loop(rig, api):
    await rig.start(stuck)
    assert await rig.agent(api, urls=[rig.url, await rig.add_gateway()]).work(20) == "answered"


async def test_half_a_character_in_a_result_blinds_nothing(rig):
    await rig.start(stuck)
    assert await rig.agent(tool=lambda _: "No results \ud83d").work() == "answered"
    assert json.loads(rig.model.requests[-1].body)["messages"][2]["content"] == "No results \ud83d"


async def test_what_is_remembered_is_bounded(rig, monkeypatch):
    monkeypatch.setattr(conversations, "MAX_CONVERSATIONS", 3)
    await rig.start(Reply(calls=[Call("read", {"page": n})]) for n in itertools.count())
    sizes, known = [], rig.gateway._conversations
    for number in range(6):
        await rig.agent(headers={"x-session-id": str(number)}, tool=str).work(6)
        sizes.append([len(part) for part in (known, known._by_mark, known._latest, known._sessions, known._open)])
    assert sizes[-1] == sizes[2]
    assert len(rig.seen(halfhalt.ExecutionEnded)) == 3


def agent_message(author, recipient, text):
    content = [{"type": "input_text", "text": "Payload:"}, {"type": "encrypted_content", "encrypted_content": text}]
    return {"type": "agent_message", "author": author, "recipient": recipient, "content": content}


@pytest.mark.parametrize(("text", "outcome"), [("Part {} is done.", "called"), ("Still at it.", "answered")])
async def test_a_new_message_from_a_sub_agent_is_news(rig, text, outcome):
    await rig.start(stuck)
    agent = rig.agent("responses")
    for number in range(20):
        if (last := await agent.step()) != "called":
            break
        agent.history.append(agent_message("/root/helper", "/root", text.format(number)))
    assert last == outcome
    assert len(rig.runs) == 1


async def test_a_new_task_from_its_parent_starts_a_stopped_sub_agent_afresh(rig):
    await rig.start(stuck)
    agent = rig.agent("responses")
    assert await agent.work() == "answered"
    agent.history.append(agent_message("/root", "/root/helper", "Try the archive."))
    assert await agent.step() == "called"


@pytest.mark.parametrize("gateways", [1, 3])
@pytest.mark.parametrize(
    ("in_tool", "in_model", "outcome"), [(30, 0, "called"), (0, 30, "answered")], ids=["paced-poll", "slow-model"]
)
async def test_time_between_requests_is_waiting(rig, monkeypatch, gateways, in_tool, in_model, outcome):
    clock = SimpleNamespace(now=time.monotonic(), monotonic=lambda: clock.now)
    monkeypatch.setattr(conversation, "time", clock)

    def taking(seconds, result):
        clock.now += seconds
        return result

    await rig.start(lambda request: taking(in_model, stuck(request)))
    urls = [rig.url, *[await rig.add_gateway() for _ in range(gateways - 1)]]
    assert await rig.agent(urls=urls, tool=lambda _: taking(in_tool, "No results.")).work(25) == outcome


async def test_when_the_agent_dies_only_a_run_in_mid_work_has_failed(rig):
    await rig.start([Reply("Done."), Reply(calls=[SEARCH])])
    assert [await rig.agent().step() for _ in range(2)] == ["answered", "called"]
    rig.gateway.fail_runs(ChildProcessError("the command exited with status 1"))
    ends = {ended.execution_id: ended.status for ended in rig.seen(halfhalt.ExecutionEnded)}
    assert [ends[run] for run in rig.runs] == ["completed", "error"]
