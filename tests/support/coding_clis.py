"""The real coding CLIs, with no account: a cleared environment, a throw-away home, and a model on loopback."""

import asyncio
import json
import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.model import Call

TOOLS = Path(__file__).parents[2] / ".tools"


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        """Of a CLI that was asked for JSON."""
        return [json.loads(line) for line in self.out.splitlines()]


class CodingCli:
    name = program = ""
    json_flags = ()

    def __init__(self, home):
        self.home, self.work = Path(home), Path(home) / "work"
        self.work.mkdir(parents=True)
        self.path = TOOLS / self.name / "node_modules/.bin" / self.program
        if not self.path.exists():
            pytest.fail(f"needs {self.name}: run `make test-coding-clis`", pytrace=False)
        path = os.pathsep.join([str(Path(shutil.which("node")).parent), os.defpath])
        self.env = {"PATH": path, "HOME": str(home)}

    async def run(self, url, settings, *flags, prompt="Why does the test fail?", under=()):
        """`url` is the model's, `settings` what `halfhalt hooks` printed, and `under` a command to run it under."""
        process = await asyncio.create_subprocess_exec(
            *(*under, self.path, *self.prepare(url, settings, prompt), *flags),
            env=self.env,
            cwd=self.work,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(), 110)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        return Ended(process.returncode, out.decode(), err.decode())

    def _write(self, name, text):
        (self.home / name).parent.mkdir(exist_ok=True)
        (self.home / name).write_text(text)


class ClaudeCode(CodingCli):
    name, program = "claude-code", "claude"
    json_flags = ("--output-format", "json")

    def prepare(self, url, settings, prompt):
        self.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up", "CLAUDE_CODE_TMPDIR": str(self.home)}
        self.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        self._write(".claude/settings.json", json.dumps(settings))
        return "-p", prompt, "--model", "claude-sonnet-4-5", "--allowedTools", "Bash Read Agent"

    def shell(self, command):
        return Call("Bash", {"command": command})

    def delegate(self, task):
        return Call("Agent", {"description": "Look into it", "prompt": task, "run_in_background": False})

    def tokens(self, ended):
        """Its own totals of input, cached and output tokens."""
        (used,) = ended.lines[-1]["modelUsage"].values()
        cached = used["cacheReadInputTokens"]
        return used["inputTokens"] + cached + used["cacheCreationInputTokens"], cached, used["outputTokens"]


class Codex(CodingCli):
    name = program = "codex"
    json_flags = ("--json",)

    def prepare(self, url, settings, prompt):
        self._write(
            ".codex/config.toml",
            'model_provider = "mock"\ncheck_for_update_on_startup = false\n'
            f'[model_providers.mock]\nname = "mock"\nbase_url = "{url}/v1"\nwire_api = "responses"\n'
            "[analytics]\nenabled = false\n[features]\nplugins = false\napps = false\n",
        )
        self._write(".codex/hooks.json", json.dumps(settings))
        return "exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust", "-s", "danger-full-access", prompt

    def shell(self, command):
        return Call("exec", f"text(await tools.exec_command({json.dumps({'cmd': command, 'login': False})}))")

    def tokens(self, ended):
        used = ended.lines[-1]["usage"]
        return used["input_tokens"], used["cached_input_tokens"], used["output_tokens"]


class Gemini(CodingCli):
    name = program = "gemini"
    json_flags = ("--output-format", "stream-json")

    def prepare(self, url, settings, prompt):
        self.env |= {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "made-up", "GEMINI_CLI_NO_RELAUNCH": "true"}
        own = {
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "tools": {"useRipgrep": False},
            "model": {"disableLoopDetection": True},  # its own would end an exact loop before we do
        }
        self._write(".gemini/settings.json", json.dumps(own | settings))
        return "--model", "gemini-2.5-pro", "--yolo", "--prompt", prompt

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def delegate(self, task):
        return Call("invoke_agent", {"agent_name": "generalist", "prompt": task})

    def tokens(self, ended):
        used = ended.lines[-1]["stats"]
        return used["input_tokens"], used["cached"], used["total_tokens"] - used["input_tokens"]
