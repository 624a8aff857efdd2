"""A CLI that has hooks, and whose requests also pass a gateway, is guarded by one of the two."""

import asyncio
import sys

import pytest

from halfhalt_protocol.audit import CommandRecord
from halfhalt_protocol.events import ExecutionEnded, ExecutionStarted, ToolCompleted
from tests.coding_clis.test_hooks import SUMMARY, only
from tests.processor.test_claude_code_daemon import stored
from tests.support.coding_clis import ClaudeCode, Codex
from tests.support.gateway_process import GatewayProcess
from tests.support.model import Reply


@pytest.fixture
def gateway(daemon, tmp_path):
    started = []

    def start(upstream):
        started.append(GatewayProcess(upstream, tmp_path / "gateway", "-s", daemon.url))
        return started[-1].start().url

    yield start
    for one in started:
        one.kill()


def looping(cli):
    return lambda request: Reply(calls=[cli.shell("echo total")]) if request.may_call else Reply(SUMMARY)


def way_in(event):
    return (event.labels or {}).get("via", "hooks")


async def commanded(wire):
    return {record.command.target.execution_id for record in await wire.records(CommandRecord)}


@pytest.mark.parametrize(
    ("cli", "options"), [(ClaudeCode, ("--relay",)), (Codex, ())], indirect=["cli"], ids=["claude-code", "codex"]
)
async def test_under_run_the_hooks_stand_down_from_the_start(cli, play, daemon, wire, options):
    under = sys.executable, "-m", "halfhalt_processor", "run", "-s", daemon.url, "--"
    cli.env["OPENAI_BASE_URL"] = "http://127.0.0.1:1"  # unused, and in place of the provider's own
    cli.env["ANTHROPIC_BASE_URL"] = "http://127.0.0.1:1"

    ended, _ = await play(daemon.http, looping(cli), options=options, under=under)
    (start,) = await stored(wire, ExecutionStarted)
    assert (way_in(start), ended.status) == ("gateway", 124)
    assert SUMMARY in ended.out and await commanded(wire) == {start.execution_id}


@only(ClaudeCode, Codex)
async def test_the_hooks_hand_over_a_session_that_a_gateway_reports(cli, play, daemon, wire, gateway):
    async def script(request):
        async with asyncio.timeout(60):  # a real model takes seconds too
            while not daemon.logs("a gateway has this session, so its hooks stand down"):
                await asyncio.sleep(0.1)
        return looping(cli)(request)

    ended, _ = await play(daemon.http, script, gateway=gateway)
    ends = {way_in(end): end for end in await stored(wire, ExecutionEnded, 2)}
    assert (ends["hooks"].status, ends["gateway"].wrapped_up) == ("completed", "loop")
    assert {call.execution_id for call in await stored(wire, ToolCompleted)} == {ends["gateway"].execution_id}
    assert SUMMARY in ended.out and await commanded(wire) == {ends["gateway"].execution_id}


@only(ClaudeCode, Codex)
async def test_with_the_header_the_hooks_keep_the_run(cli, play, daemon, wire, gateway):
    cli.env["ANTHROPIC_CUSTOM_HEADERS"] = "Halfhalt-Watched: hooks"
    flags = ("-c", 'model_providers.mock.http_headers={Halfhalt-Watched="hooks"}') * (cli.name == "codex")

    await play(daemon.http, [Reply(calls=[cli.shell("echo total")])], *flags, gateway=gateway)
    await stored(wire, ExecutionEnded)
    assert [way_in(start) for start in await stored(wire, ExecutionStarted)] == ["hooks"]
    assert len(await stored(wire, ToolCompleted)) == 1
