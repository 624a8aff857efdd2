"""Each real CLI, between a scripted model and a real daemon. All are on loopback."""

import json

import pytest
from aiohttp.test_utils import TestServer
from click.testing import CliRunner

from halfhalt_processor.cli import main
from tests.processor.conftest import wire  # noqa: F401
from tests.support.coding_clis import ClaudeCode, Codex, Gemini
from tests.support.gemini_model import GeminiModel


@pytest.fixture(params=[ClaudeCode, Codex, Gemini], ids=lambda cli: cli.name)
def cli(request, tmp_path):
    return request.param(tmp_path / "home")


@pytest.fixture
def play(cli):
    """Runs the CLI on a script. Gives how it ended, and the model. `gateway` starts one for the model's URL."""

    async def run(url, script, *flags, options=(), more_hooks=None, gateway=None, **given):
        printed = CliRunner().invoke(main, ["hooks", "--for", cli.name, "--url", url, *options])
        settings = json.loads(printed.output)
        for event, command in (more_hooks or {}).items():
            settings["hooks"][event].append({"hooks": [{"type": "command", "command": command}]})
        model = GeminiModel(script, delay=0.1)
        async with TestServer(model.app) as server:
            provider = str(server.make_url("")).rstrip("/")
            return await cli.run(gateway(provider) if gateway else provider, settings, *flags, **given), model

    return run
