"""The real Claude Code, with no account, between a scripted model and a real daemon. All are on loopback."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

from halfhalt_processor.cli import main
from tests.claude_code.model import WINDOW
from tests.processor.conftest import wire  # noqa: F401

CLAUDE = Path(__file__).parents[2] / ".tools/claude-code/node_modules/.bin/claude"


@pytest.fixture
def claude(daemon, tmp_path):
    """Runs `claude -p` on a model, and gives the result of each turn. Each prompt is sent after the one before ends."""
    if not CLAUDE.exists():
        pytest.fail("needs Claude Code: run `make test-claude-code`", pytrace=False)
    (home := tmp_path / "home").mkdir()

    async def run(model, prompts=("Why does the test fail?",), refused_stops=0):
        settings = json.loads(CliRunner().invoke(main, ["hooks", "--url", daemon.http]).output)
        refusals = iter([{"decision": "block", "reason": "Keep going."}] * refused_stops)

        async def stop_hook(_):
            return web.json_response(next(refusals, {}))

        model.app.router.add_post("/stop", stop_hook)
        async with TestServer(model.app) as server:
            settings["hooks"]["Stop"][0]["hooks"].append({"type": "http", "url": str(server.make_url("/stop"))})
            process = await asyncio.create_subprocess_exec(
                *(CLAUDE, "-p", "--settings", json.dumps(settings), "--allowedTools", "Bash Read Agent"),
                *("--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
                env={
                    "PATH": os.defpath,
                    "HOME": str(home),
                    "CLAUDE_CODE_TMPDIR": str(tmp_path),
                    "ANTHROPIC_BASE_URL": str(server.make_url("")),
                    "ANTHROPIC_API_KEY": "made-up",
                    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                    "CLAUDE_CODE_AUTO_COMPACT_WINDOW": str(WINDOW),
                },
                cwd=home,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                limit=1 << 24,
                start_new_session=True,
            )
            try:
                return await asyncio.wait_for(_converse(process, prompts), 100)
            finally:
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()

    return run


async def _converse(process, prompts):
    async def results():
        async for line in process.stdout:
            if (message := json.loads(line))["type"] == "result":
                yield message

    turns, found = results(), []
    for number, prompt in enumerate(prompts):
        if number:
            found.append(await anext(turns))
        process.stdin.write(
            json.dumps({"type": "user", "message": {"role": "user", "content": prompt}}).encode() + b"\n"
        )
    process.stdin.close()
    found += [result async for result in turns]
    await process.wait()
    return found
