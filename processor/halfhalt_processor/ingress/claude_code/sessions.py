"""Finds, begins and ends the execution that a hook belongs to. Any hook may be missing, or the first that we see."""

import re
from collections import OrderedDict, deque

from halfhalt import Client, Execution, execution
from halfhalt_processor.ingress.claude_code.hook_json import (
    AGENT,
    CALL_ENDS,
    ENDS,
    EVENTS,
    GATES,
    MAX_WAIT,
    Answer,
    Hook,
)
from halfhalt_processor.ingress.claude_code.hooked_run import Follower
from halfhalt_protocol.subjects import hash_id

MAX_EXECUTIONS = 1024
MAX_OPEN_CALLS = 1024
QUIET_AFTER = 60.0
ABANDONED_AFTER = 3600.0

_STARTS = ("UserPromptSubmit", "SubagentStart")
_MAIN = ""


class Sessions:
    def __init__(self, client: Client | None = None) -> None:
        self._client = client
        self._used_ids: deque[str] = deque(maxlen=4 * MAX_EXECUTIONS)
        self._followers: OrderedDict[tuple[str, str], Follower] = OrderedDict()
        """By session and sub-agent, the longest silent first. An ended one stays, so that late hooks are known."""

    async def answer(self, hook: Hook, agent: str = AGENT, max_wait: float = MAX_WAIT) -> Answer:
        event, session = hook.hook_event_name, hash_id(hook.session_id)
        if event == "SessionEnd":
            self.close(session)
        if event == "SessionEnd" or event not in EVENTS:
            return {}
        key = session, hash_id(hook.agent_id) if hook.agent_id else _MAIN
        known = self._followers.get(key)
        if known and not key[1] and _is_of_another_prompt(hook, known):
            if event not in (*GATES, *ENDS):
                return {}
            known.abandon()  # the user interrupted it
            known = None

        if known and not known.ended:
            follower = known
            if event == "UserPromptSubmit":  # typed while it works, or the report of a background task
                follower.run.user_message(hook.prompt)
        elif known and event in GATES and event not in _STARTS and (halt := known.halt(hook)):
            return halt
        elif _begins_execution(hook, was_known=known is not None):
            follower = self._begin(key, hook, agent)
        else:
            return {}

        follower.hear(hook)
        self._keep(key, follower)
        return await self._follow(follower, hook, max_wait)

    async def _follow(self, follower: Follower, hook: Hook, max_wait: float) -> Answer:
        event = hook.hook_event_name
        if event == "PreToolUse":
            return await follower.gate_call(hook, max_wait)
        if event == "PostToolBatch":
            follower.end_batch(hook)
        if event in GATES:
            return await follower.gate_step(hook, max_wait)
        if event in CALL_ENDS:
            follower.end_call(hook)
        elif event in ENDS:
            follower.finish(hook)
            if event == "Stop" and hook.background_tasks == []:  # so a sub-agent that is still open was interrupted
                self._abandon(hash_id(hook.session_id))
        elif event == "PermissionRequest" or hook.notification_type == "permission_prompt":
            follower.ask_person(hook.tool_name)
        elif hook.notification_type == "idle_prompt":
            follower.abandon()
        elif event == "PreCompact":  # the model is about to forget, and will have to read things again
            follower.run.progress("The conversation is being compacted.")
        return {}

    def sweep(self, now: float) -> None:
        for follower in self._followers.values():
            if not follower.ended and not follower.held:
                if now - follower.heard_at > ABANDONED_AFTER:
                    follower.abandon()
                elif now - follower.heard_at > QUIET_AFTER:
                    follower.go_quiet()

    def close(self, session: str | None = None) -> None:
        """End and forget one session, or all."""
        for key in self._abandon(session):
            del self._followers[key]

    def _abandon(self, session: str | None) -> list[tuple[str, str]]:
        keys = sorted((key for key in self._followers if session in (None, key[0])), reverse=True)  # children first
        for key in keys:
            self._followers[key].abandon()
        return keys

    def _begin(self, key: tuple[str, str], hook: Hook, agent: str) -> Follower:
        session, sub_agent = key
        labels = {"project": re.split(r"[\\/]", hook.cwd.rstrip("\\/"))[-1]} if hook.cwd else {}
        parent: Execution | dict[str, str] = {}
        if sub_agent:
            main = session, _MAIN
            parent = (self._followers.get(main) or self._begin(main, hook, agent)).run
            labels["agent_type"] = hook.agent_type or ""
        # The same id after a restart, so that this execution takes the place of the one that the old daemon left.
        # A new one after an end, since a cancel is final for its id.
        id = hash_id(repr((hook.session_id, hook.agent_id if sub_agent else _MAIN, hook.prompt_id)))
        run = execution(
            agent,
            id=id if hook.prompt_id and id not in self._used_ids else None,
            parent=parent,
            session_id=hook.session_id,
            correlation_id=hook.prompt_id,
            labels=labels,
            prompt=hook.prompt,
            client=self._client,
        )
        self._used_ids.append(id)
        follower = self._followers[key] = Follower(run, hook)
        return follower

    def _keep(self, key: tuple[str, str], follower: Follower) -> None:
        """Mark it as the latest, and make room."""
        main = self._followers.get((key[0], _MAIN))
        if main and main.run.id == follower.run.parent_id:
            main.heard_at = follower.heard_at
            self._followers.move_to_end((key[0], _MAIN))
        self._followers.move_to_end(key)
        calls = sum(len(one.open_calls) for one in self._followers.values())
        while len(self._followers) > MAX_EXECUTIONS or calls >= MAX_OPEN_CALLS:
            _, oldest = self._followers.popitem(last=False)
            calls -= len(oldest.open_calls)
            oldest.abandon()


def _is_of_another_prompt(hook: Hook, follower: Follower) -> bool:
    if not hook.prompt_id:
        return hook.hook_event_name == "UserPromptSubmit"
    return hash_id(hook.prompt_id) != follower.prompt_id


def _begins_execution(hook: Hook, was_known: bool) -> bool:
    """Work may go on after an end: another hook can refuse a Stop. And after a restart we join in the middle."""
    event = hook.hook_event_name
    if event in (*_STARTS, *GATES):
        return True
    if event == "SubagentStop" and not hook.agent_type:
        return False  # one of Claude Code's own, such as the one that suggests prompts
    return not was_known and event in (*CALL_ENDS, *ENDS, "PermissionRequest")
