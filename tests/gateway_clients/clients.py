"""Real clients, each started as the coding CLIs are: with a cleared environment and a throw-away home."""

import json
import shutil
from pathlib import Path

from tests.support import coding_clis
from tests.support.coding_clis import TOOLS, CodingCli
from tests.support.model import Call

AGENTS = Path(__file__).with_name("agents")


class Script(CodingCli):
    def __init__(self, home, path, *arguments):
        self.home = self.work = Path(home)
        self.home.mkdir()
        self.path, self.arguments, self.env = path, arguments, {"HOME": str(home)}

    def prepare(self, url, settings, prompt):
        return self.arguments

    def shell(self, command):
        return Call("shell", {"command": command})


def sdk(api):
    return lambda home: Script(home, TOOLS.with_name(".venv-clients") / "bin/python", AGENTS / "sdk.py", api)


def ai_sdk(api):
    return lambda home: Script(home, shutil.which("node"), AGENTS / "ai_sdk.mjs", TOOLS / "ai-sdk", api)


class OpenCode(CodingCli):
    name = program = "opencode"

    def prepare(self, url, settings, prompt):
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
        self.env |= {f"OPENCODE_DISABLE_{name}": "1" for name in off}
        own = {
            "model": "anthropic/claude-sonnet-4-6",
            "enabled_providers": ["anthropic"],
            "snapshot": False,
            "permission": "allow",  # also of repeated calls, which it would otherwise refuse before we do
        }
        self.env |= {
            "OPENCODE_CONFIG_CONTENT": json.dumps(own),
            "npm_config_offline": "true",
            "npm_config_registry": url,
        }
        return "run", prompt

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Look"})

    def delegate(self, task):
        return Call("task", {"description": "Look into it", "prompt": task, "subagent_type": "general"})


SDKS = {"openai-chat": sdk("chat"), "openai-responses": sdk("responses"), "anthropic": sdk("messages")}
AI_SDKS = {f"vercel-{api}": ai_sdk(api) for api in ("chat", "responses", "messages")}
CLIS = {"claude-code": coding_clis.ClaudeCode, "codex": coding_clis.Codex, "opencode": OpenCode}
CLIENTS = SDKS | AI_SDKS | CLIS
