"""Plays Claude Code's side of the hooks. The fixtures follow its hooks reference."""

import itertools
import json
from pathlib import Path

FIXTURES = {
    path.stem: json.loads(path.read_text())
    for path in (Path(__file__).parents[1] / "processor/data/claude_code").glob("*.json")
}
SESSION, PROMPT = FIXTURES["Stop"]["session_id"], FIXTURES["Stop"]["prompt_id"]
_ids = (f"toolu_{number}" for number in itertools.count(100))
NOTICE = """<task-notification>
<task-id>a{id}</task-id>
<tool-use-id>{id}</tool-use-id>
<output-file>/tmp/a{id}.output</output-file>
<status>completed</status>
<summary>Agent "Search" finished</summary>
<result>{{}}</result>
<usage><subagent_tokens>110</subagent_tokens><duration_ms>{id}</duration_ms></usage>
</task-notification>"""


def outcome_of(before, after):
    return "stopped" if after.get("continue") is False else "denied" if before else "nudged" if after else "ran"


class Claude:
    def __init__(self, send, **fields):
        """`send` is async, and takes a hook's JSON and returns the answer's. `fields` go into every hook."""
        self._send = send
        self.fields = fields

    def having(self, **fields):
        return Claude(self._send, **self.fields | fields)

    def sub_agent(self, id="a41c09be77d2"):
        return self.having(agent_id=id, agent_type="Explore")

    async def hook(self, event, **fields):
        answer = await self._send(json.dumps(FIXTURES[event] | self.fields | fields).encode())
        assert answer.get("hookSpecificOutput", {}).get("permissionDecision", "deny") == "deny"
        assert "decision" not in answer
        assert answer.get("hookSpecificOutput", {"hookEventName": event})["hookEventName"] == event
        return answer

    async def step(self, command="git status --short", output=" M shop/cart.py"):
        """One Bash call and its batch. Returns what came of it: ran, nudged, denied or stopped."""
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": next(_ids)}
        before = await self.hook("PreToolUse", **call)
        if before.get("continue") is False:
            return "stopped"
        if not before:
            await self.hook("PostToolUse", **call, tool_response={"stdout": output, "stderr": ""})
        after = await self.hook("PostToolBatch", tool_calls=[call | {"tool_response": output}])
        return outcome_of(before, after)

    async def delegate(self, task="Find where the total is rounded."):
        """Start a sub-agent in the background. Returns what came of it, and its notice with `{}` for the report."""
        id = next(_ids)
        call = {"tool_name": "Agent", "tool_input": {"description": "Search", "prompt": task}, "tool_use_id": id}
        launched = {
            "isAsync": True,
            "status": "async_launched",
            "agentId": f"a{id}",
            "outputFile": f"/tmp/a{id}.output",
        }
        if not (before := await self.hook("PreToolUse", **call)):
            await self.hook("PostToolUse", **call, tool_response=launched)
        after = await self.hook("PostToolBatch", tool_calls=[call])
        return outcome_of(before, after), NOTICE.format(id=id)

    async def notice(self, text):
        """It comes as a prompt with a new id, which all later hooks have."""
        self.fields["prompt_id"] = f"woken-by-{next(_ids)}"
        return outcome_of({}, await self.hook("UserPromptSubmit", prompt=text))

    async def invalid_step(self):
        """A call that fails validation has no hook of its own."""
        call = {
            "tool_name": "Edit",
            "tool_input": {"file_path": "cart.py", "old_string": "total", "new_string": "sum"},
            "tool_use_id": next(_ids),
            "tool_response": "<tool_use_error>String to replace not found in file.</tool_use_error>",
        }
        return await self.hook("PostToolBatch", tool_calls=[call])
