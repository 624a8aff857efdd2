"""Finds, begins and ends the run that a hook belongs to. Any hook may be missing, or the first that we see."""

from collections import OrderedDict
from pathlib import PureWindowsPath

from halfhalt import Client, Execution, execution
from halfhalt_processor.ingress.hooks import hook_json
from halfhalt_processor.ingress.hooks.clis import CLAUDE_CODE, Cli
from halfhalt_processor.ingress.hooks.hook_json import CALL_ENDS, CHUNK, ENDS, EVENTS, GATES, Answer, Hook
from halfhalt_processor.ingress.hooks.hooked_run import HookedRun
from halfhalt_processor.ingress.hooks.unnamed import name_the_unnamed
from halfhalt_protocol.subjects import hash_id

MAX_EXECUTIONS = 1024
MAX_OPEN_CALLS = 1024
QUIET_AFTER = 60.0
ABANDONED_AFTER = 3600.0

_MAIN = ""


class Sessions:
    def __init__(self, client: Client | None = None, cli: Cli = CLAUDE_CODE) -> None:
        self._client, self._cli = client, cli
        self._runs: OrderedDict[tuple[str, str], HookedRun] = OrderedDict()
        """By session and sub-agent, the longest silent first. An ended one stays, so that late hooks are known."""

    async def answer(self, hook: Hook, agent: str = hook_json.AGENT, max_wait: float = hook_json.MAX_WAIT) -> Answer:
        event, session = hook.hook_event_name, hash_id(hook.session_id)
        main = self._runs.get((session, _MAIN))
        if event == "SessionEnd":
            self.close(session)
            return {"systemMessage": f"{main.where_to_look} {main.stopped}"} if main and main.stopped else {}
        if event not in (*EVENTS, CHUNK):
            return {}
        if self._cli.delegating:
            family = {key[1]: run for key, run in self._runs.items() if key[0] == session and not run.ended}
            name_the_unnamed(hook, family.pop(_MAIN, None), list(family.values()), self._cli)
        hook.follows = main.answer if main else None
        hook.is_feedback = bool(main and main.is_feedback(hook.prompt))
        key = _key(hook)
        hooked = self._runs.get(key)
        if hooked and not key[1] and _is_of_another_prompt(hook, hooked):
            if event not in (*GATES, *ENDS):
                return {}
            hooked.abandon()
            hooked = None

        if hooked and not hooked.ended:
            if event == "UserPromptSubmit" and _is_start(hook):  # typed while it works
                hooked.run.user_message(hook.prompt)
        elif hooked and event in (*GATES, *self._cli.stops_at) and not _is_start(hook) and (halt := hooked.halt(hook)):
            return halt
        elif _begins_execution(hook, was_known=hooked is not None):
            hooked = self._begin(key, hook, agent, again=hooked is not None)
        else:
            return {}

        if event != "Notification":  # which is for the user, and no sign of work
            hooked.hear(hook)
        self._keep(key, hooked)
        return await self._follow(hooked, hook, max_wait)

    async def _follow(self, hooked: HookedRun, hook: Hook, max_wait: float) -> Answer:
        event = hook.hook_event_name
        if event == "PreToolUse":
            return await hooked.gate_call(hook, max_wait)
        if event == "PostToolBatch":
            hooked.end_batch(hook)
        elif hook.is_notice:
            hooked.take_notice(hook)
        if event in GATES:
            return await hooked.gate_step(hook, max_wait)
        if event == CHUNK:
            return hooked.take_chunk(hook)
        if event in CALL_ENDS:
            hooked.end_call(hook)
            return hooked.tell(hook)
        if event in ENDS:
            answer = hooked.finish(hook)
            if event == "Stop" and hook.background_tasks == []:  # so no sub-agent is at work
                self._abandon([key for key in self._runs if key[0] == hash_id(hook.session_id) and key[1]])
            return answer
        if event == "PermissionRequest" or hook.notification_type == "permission_prompt":
            hooked.ask_person(hook.tool_name)
        elif hook.notification_type == "idle_prompt" and not (hooked.resting and hooked.delegations):
            hooked.abandon()
        elif event == "PreCompact":
            hooked.go_quiet("compaction")
            return hooked.halt(hook) if event in self._cli.stops_at else {}
        return {}

    def awaits_reply(self, hook: Hook) -> bool:
        """Whether this hook ends a step, which is when the transcript is worth reading."""
        hooked = self._runs.get(_key(hook))
        return hooked is None or hooked.ended or hooked.steps.is_open

    def sweep(self, now: float) -> None:
        """No hook comes when the user interrupts or the terminal dies, so silence is never proof of a stall."""
        for hooked in self._runs.values():
            if not hooked.ended and not hooked.held:
                if now - hooked.heard_at > ABANDONED_AFTER or (hooked.resting and hooked.run.cancelled):
                    hooked.abandon()
                elif now - hooked.heard_at > QUIET_AFTER:
                    hooked.go_quiet()

    def close(self, session: str | None = None) -> None:
        """End and forget one session, or all."""
        self._abandon(keys := [key for key in self._runs if session in (None, key[0])])
        for key in keys:
            del self._runs[key]

    def hand_over(self, hook: Hook) -> None:
        """Another way in reports this session, so what there is of it here has not failed."""
        session = hash_id(hook.session_id)
        for key, hooked in self._runs.items():
            hooked.resting |= key[0] == session
        self.close(session)

    def _abandon(self, keys: list[tuple[str, str]]) -> None:
        for key in sorted(keys, reverse=True):  # children first
            self._runs[key].abandon()

    def _begin(self, key: tuple[str, str], hook: Hook, agent: str, again: bool = False) -> HookedRun:
        session, sub_agent = key
        labels = {"project": PureWindowsPath(hook.cwd).name} if hook.cwd else {}  # it knows both kinds of slash
        parent: Execution | dict[str, str] = {}
        if sub_agent:
            parent = (self._runs.get((session, _MAIN)) or self._begin((session, _MAIN), hook, agent)).run
            labels["agent_type"] = hook.agent_type or ""
        # The same id after a restart, so that this execution takes the place of the one that the old daemon left.
        id = hash_id(repr((hook.session_id, hook.agent_id if sub_agent else _MAIN, hook.prompt_id)))
        run = execution(
            agent,
            id=id if hook.prompt_id and not again else None,
            parent=parent,
            session_id=hook.session_id,
            correlation_id=hook.prompt_id,
            labels=labels,
            prompt=hook.prompt,
            client=self._client,
            resumed=not _is_start(hook),
        )
        resumed = hook.is_notice or (again and not _is_start(hook))
        hooked = self._runs[key] = HookedRun(run, hook, resumed, self._cli)
        return hooked

    def _keep(self, key: tuple[str, str], hooked: HookedRun) -> None:
        """Mark it as the latest, and make room."""
        main = self._runs.get((key[0], _MAIN))
        if main and main.run.id == hooked.run.parent_id:
            main.heard_at = hooked.heard_at
            self._runs.move_to_end((key[0], _MAIN))
        self._runs.move_to_end(key)
        while len(self._runs) > MAX_EXECUTIONS or self._count_calls() >= MAX_OPEN_CALLS:
            self._runs.popitem(last=False)[1].abandon()

    def _count_calls(self) -> int:
        return sum(len(one.open_calls) + len(one.delegations) for one in self._runs.values())


def _key(hook: Hook) -> tuple[str, str]:
    return hash_id(hook.session_id), hash_id(hook.agent_id) if hook.agent_id else _MAIN


def _is_start(hook: Hook) -> bool:
    return hook.hook_event_name in ("UserPromptSubmit", "SubagentStart") and not hook.is_notice


def _is_of_another_prompt(hook: Hook, hooked: HookedRun) -> bool:
    if not hook.prompt_id or hook.is_notice:
        return hook.hook_event_name == "UserPromptSubmit" and not hook.is_notice
    return hash_id(hook.prompt_id) != hooked.prompt_id


def _begins_execution(hook: Hook, was_known: bool) -> bool:
    """Work may go on after an end: another hook can refuse a Stop. And after a restart we join in the middle."""
    event = hook.hook_event_name
    if event in (*GATES, "SubagentStart"):
        return True
    if event == "SubagentStop" and not hook.agent_type:
        return False  # one of Claude Code's own, such as the one that suggests prompts
    return not was_known and event in (*CALL_ENDS, *ENDS, "PermissionRequest")
