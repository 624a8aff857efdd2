"""Clients that need more than the two variables, or read them in their own way."""

import base64
import json
from datetime import UTC, datetime

import pytest

from tests.support.coding_clis import Codex
from tests.support.model import Reply


class StockCodex(Codex):
    """With its built-in provider, which tries a WebSocket first, and a made-up login."""

    def __init__(self, home, login):
        super().__init__(home)
        self.login = login

    def prepare(self, url, settings, prompt):
        arguments = super().prepare(url, settings, prompt)
        config = (self.home / ".codex/config.toml").read_text()
        self._write(".codex/config.toml", config.replace('model_provider = "mock"', f'chatgpt_base_url = "{url}"'))
        self._write(".codex/auth.json", json.dumps(self.login))
        return arguments


def subscription():
    claims = {"exp": 2**33, "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a"}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.made-up"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "made-up", "account_id": "a"}
    return {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": datetime.now(UTC).isoformat()}


@pytest.fixture(params=[{"OPENAI_API_KEY": "made-up"}, subscription()], ids=["key", "subscription"])
def client(request, tmp_path):
    return StockCodex(tmp_path / "home", request.param)


async def test_codex_is_guarded_with_its_own_provider(client, under_run):
    def stuck(request):
        return Reply(calls=[client.shell("echo nothing")]) if request.may_call else Reply("I gave up.")

    ended, _ = await under_run(stuck)
    assert (ended.status, ended.out) == (124, "I gave up.\n"), ended
    assert "unread" not in ended.err
