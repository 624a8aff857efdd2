"""The daemon, the command line and replay."""

from halfhalt_protocol._moved import redirect

redirect(
    __name__,
    {
        "claude_code": "ingress.hooks",
        "ingress.claude_code": "ingress.hooks",
        "claude_code.follower": "ingress.hooks.hooked_run",
        "claude_code.hook": "ingress.hooks.hook_json",
    },
    {},
)
