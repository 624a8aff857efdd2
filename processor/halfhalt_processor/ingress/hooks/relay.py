"""A command hook: it posts the hook on its standard input to the daemon, and prints the answer.

It runs beside the CLI, so it can add the model's replies from a transcript that the daemon cannot see. It starts anew
for every hook, so it imports only the standard library. A CLI takes status 1 for a warning, and others for a refusal.
"""

import http.client
import json
import os
import sys
from typing import Any
from urllib.parse import urlsplit

from halfhalt_processor.ingress.hooks.transcripts import replies_for

TOKEN = "HALFHALT_HTTP_TOKEN"
_PROGRAMS = {"claude-code": "claude", "codex": "codex"}
"""Those that `halfhalt run` can put behind its gateway."""


def relay(url: str, timeout: float, auth: bool, body: bytes) -> dict[str, Any]:
    """Raises OSError, ValueError or HTTPException."""
    target = urlsplit(url)
    cli, hook = target.path.rpartition("/")[2], json.loads(body)
    if cli in _PROGRAMS and os.environ.get("HALFHALT_RUN") == _PROGRAMS[cli]:
        return {}
    hook["replies"] = replies_for(cli, hook)
    if request := hook.get("llm_request"):  # Gemini CLI sends the whole conversation with each chunk
        request["messages"] = request.get("messages", [])[:1]
    headers = {"Content-Type": "application/json"}
    if auth:
        headers["Authorization"] = f"Bearer {os.environ.get(TOKEN, '').strip()}"
    # Unlike urllib, this follows no redirect and uses no proxy, so the hook and the token go nowhere else.
    kind = http.client.HTTPSConnection if target.scheme == "https" else http.client.HTTPConnection
    connection = kind(target.netloc, timeout=timeout)
    try:
        connection.request("POST", f"{target.path}?{target.query}", json.dumps(hook), headers)
        response = connection.getresponse()
        if response.status != 200:
            raise ValueError(f"the daemon answered {response.status}: {response.read(300).decode(errors='replace')}")
        answer: dict[str, Any] = json.load(response)
    finally:
        connection.close()
    if hook["hook_event_name"] == "SessionEnd" and answer:
        sys.exit(answer["systemMessage"])  # of this hook, only a failure is shown
    return answer


def main(url: str, timeout: str, *flags: str) -> None:
    try:
        print(json.dumps(relay(url, float(timeout), "--auth" in flags, sys.stdin.buffer.read())))
    except (OSError, ValueError, http.client.HTTPException) as error:
        sys.exit(f"halfhalt is not guarding this: the hook to {url.partition('?')[0]} failed: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
