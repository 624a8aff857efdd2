"""Messages in the user's role. Every way in must tell a person's from the rest."""

REPLY = "The total is rounded too early."
"""What the model said before each of them."""

NO_PERSON = {
    "compaction": "This session is being continued from a previous conversation that ran out of context. Summary: tax",
    "codex-compaction": "Another language model started to solve this problem and produced a summary of its thinking.",
    "stop-hook": "Stop hook feedback:\nKeep going.",
    "codex-stop-hook": '<hook_prompt hook_run_id="stop:8:hooks.json">Keep going.</hook_prompt>',
    "notice": "<task-notification>\n<status>completed</status>\n</task-notification>",
    "cut-notice": "<task-notification>\n<status>compl",
    "reminder-and-hook": "<system-reminder>Be brief.</system-reminder>\nStop hook feedback:\nKeep going.",
    "environment": "<environment_context>\n  <cwd>/shop</cwd>\n</environment_context>",
    "echo": f"{REPLY}\n",
}
PERSON = {
    "plain": "Try the tax.",
    "after-a-reminder": "<system-reminder>Be brief.</system-reminder>\nTry the tax.",
    "names-a-tag": "What is a <task-notification>?",
    "markup": "<div>Why is this off centre?</div>",
    "quotes-the-reply": f"{REPLY} Are you sure?",
}
