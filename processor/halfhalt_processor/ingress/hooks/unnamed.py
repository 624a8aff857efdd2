"""Gemini CLI names neither its calls nor its sub-agents, and tells of no compaction. This works them out."""

import os

from halfhalt_processor.ingress.hooks.clis import Cli
from halfhalt_processor.ingress.hooks.hook_json import CALL_ENDS, Hook
from halfhalt_processor.ingress.hooks.hooked_run import HookedRun


def name_the_unnamed(hook: Hook, main: HookedRun | None, children: list[HookedRun], cli: Cli) -> None:
    """Fills in the hook's ids. `main` and `children` are the open runs of its session."""
    delegations = [call for call in main.open_calls.values() if call.name in cli.delegating] if main else []
    if not delegations:
        for child in children:
            child.resting = True
            child.abandon()
        children = []
    if hook.tool_use_id:
        _name_call(hook, [main, *children] if main else [], cli)
    elif main and hook.conversation and not delegations:
        if main.conversation not in (None, hook.conversation):  # its first message is now a summary
            main.go_quiet("compaction")
        main.conversation = hook.conversation
    elif main and hook.conversation == main.conversation:
        return  # the delegation was denied, and so had no end
    elif hook.conversation:
        # A compaction gives a sub-agent another first message, and so makes it another sub-agent.
        hook.agent_id = f"{delegations[0].id} {hook.conversation}" if delegations else None
        hook.agent_id = next(
            (c.agent_id for c in children if str(c.agent_id).endswith(hook.conversation)), hook.agent_id
        )


def _name_call(hook: Hook, runs: list[HookedRun], cli: Cli) -> None:
    """Its id so far is a hash of the call, which an equal call has too."""
    if hook.hook_event_name in CALL_ENDS:
        for run in runs:
            for call in run.open_calls.values():
                if call.id.startswith(hook.tool_use_id):
                    hook.tool_use_id, hook.agent_id = call.id, run.agent_id
                    return
    elif runs[1:] and hook.tool_name not in cli.delegating:
        # Calls come right after the reply that asks for them.
        hook.agent_id = max(runs[1:], key=lambda run: (run.steps.replies.text is not None, run.heard_at)).agent_id
    hook.tool_use_id += os.urandom(4).hex()
