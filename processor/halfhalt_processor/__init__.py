"""The daemon, the command line and replay."""

from halfhalt_protocol._moved import redirect

redirect(
    __name__,
    {
        "claude_code": "ingress.claude_code",
        "claude_code.follower": "ingress.claude_code.hooked_run",
        "claude_code.hook": "ingress.claude_code.hook_json",
    },
    {},
)
