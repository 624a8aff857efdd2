"""Codex's and Gemini CLI's hooks, the relay and the transcripts, with no CLI. tests/coding_clis has the real ones."""

import asyncio
import json
import os

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

import halfhalt
from halfhalt import testing
from halfhalt_processor.cli import main
from halfhalt_processor.ingress.hooks import relay, transcripts
from halfhalt_processor.ingress.hooks.clis import CLIS, CODEX, GEMINI
from halfhalt_processor.ingress.hooks.sessions import Sessions

USAGE = {"promptTokenCount": 900, "cachedContentTokenCount": 500, "candidatesTokenCount": 30, "thoughtsTokenCount": 10}


def sender(cli):
    sessions = Sessions(cli=cli)

    def send(event, **fields):
        return sessions.answer(cli.read(json.dumps({"hook_event_name": event, "session_id": "s"} | fields).encode()))

    return send


async def codex_step(send, number, text):
    call = {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": f"c{number}"}
    reply = {"id": f"r{number}", "text": text, "usage": {"input_tokens": 900, "output_tokens": 40}}
    denial = await send("PreToolUse", **call, replies=[reply])
    return denial or await send("PostToolUse", **call, tool_response="cart.py")


async def gemini_step(send, number, text):
    request, call = {"messages": ["Why?"]}, {"tool_name": "run_shell_command", "tool_input": {"command": "ls"}}
    if stop := await send("BeforeModel", llm_request=request):
        return stop
    await send("AfterModel", llm_request=request, llm_response={"text": text, "usageMetadata": USAGE})
    output = {"llmContent": f"Output: cart.py\nProcess Group PGID: {4711 + 37 * number}"}
    return await send("BeforeTool", **call) or await send("AfterTool", **call, tool_response=output)


@pytest.mark.parametrize("answers", [True, False])
@pytest.mark.parametrize(
    ("cli", "start", "step"),
    [(CODEX, "UserPromptSubmit", codex_step), (GEMINI, "BeforeAgent", gemini_step)],
    ids=["codex", "gemini"],
)
async def test_a_loop_is_stopped_unless_the_model_answers(cli, start, step, answers):
    halfhalt.local()
    send, told = sender(cli), [""]
    with testing.capture() as events:
        await send(start, prompt="Why?")
        for number in range(20):
            text = "INTENDED: the listing is flaky" if answers and "INTENDED:" in told[-1] else ""
            told.append(json.dumps(await step(send, number, text)))

    assert any("additionalContext" in one for one in told)
    assert [any(word in one for one in told) for word in ("deny", "Cancelled by halfhalt")] == [not answers] * 2
    first = next(event for event in events if isinstance(event, halfhalt.StepCompleted))
    assert (first.input_tokens, first.output_tokens) == (900, 40)


@pytest.mark.parametrize("is_a_hook", [True, False])
async def test_gemini_gives_a_stop_hooks_words_as_a_prompt(is_a_hook):
    halfhalt.local()
    send, told = sender(GEMINI), ""
    for number in range(18):
        await send("BeforeAgent", prompt=(prompt := f"Keep going, try {number}."))
        told += json.dumps(await gemini_step(send, number, ""))
        await send("BeforeModel", llm_request={"messages": ["Why?"]})
        await send("AfterModel", llm_request={"messages": ["Why?"]}, llm_response={"text": "That is all."})
        told += json.dumps(await send("AfterAgent", prompt="Why?" if is_a_hook else prompt, prompt_response="All."))
        if "stopReason" in told:
            break
    assert ("stopReason" in told) is is_a_hook


@pytest.mark.parametrize("name", CLIS)
def test_the_printed_hooks_are_the_tables(name):
    printed = json.loads(CliRunner().invoke(main, ["hooks", "--for", name.upper(), "--relay"]).stdout)["hooks"]
    assert printed.keys() == CLIS[name].events.keys()
    timeouts = {groups[0]["hooks"][0]["timeout"] for groups in printed.values()}
    assert timeouts == ({5000, 65000} if name == "gemini" else {5, 65})


@pytest.mark.parametrize(("under", "posted"), [("", 1), ("codex", 0), ("python", 1)])
async def test_the_relay_posts_unless_run_has_the_cli(monkeypatch, under, posted):
    monkeypatch.setenv("HALFHALT_RUN", under)
    monkeypatch.setenv(relay.TOKEN, "made-up\n")
    tokens = []

    async def take(request):
        tokens.append(request.headers["Authorization"])
        return web.json_response({"continue": False})

    app = web.Application()
    app.router.add_post(CODEX.path, take)
    async with TestServer(app) as server:
        url = str(server.make_url(CODEX.path))
        answer = await asyncio.to_thread(relay.relay, url, 30, True, b'{"hook_event_name": "Stop"}')
    assert (tokens, len(answer)) == (["Bearer made-up"] * posted, posted)


def test_a_transcript_is_read_only_for_one_who_knows_its_call(tmp_path):
    def line(block, output_tokens):
        message = {"id": "m1", "model": "claude", "content": [block], "usage": {"output_tokens": output_tokens}}
        return json.dumps({"type": "assistant", "sessionId": "s", "message": message})

    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Again."}, {"id": "c1"}]
    (path := tmp_path / "s.jsonl").write_text("\r\n".join([*map(line, blocks, (1, 2, 40)), '{"cut": "sho']))
    os.mkfifo(pipe := tmp_path / "pipe.jsonl")
    hook = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": "c1", "transcript_path": str(path)}

    (reply,) = transcripts.replies_for("claude-code", hook, wait=0)
    assert (reply["text"], reply["usage"]) == ("Again.", {"output_tokens": 40})
    for wrong in ({"session_id": "t"}, {"tool_use_id": "c2"}, *({"transcript_path": p} for p in (str(pipe), None, 1))):
        assert transcripts.replies_for("claude-code", hook | wrong, wait=0) == []
