"""What agents and processors say to each other, and how it is written on the wire. No I/O.

The wire is at the top. `content` copies an agent's values, masks their secrets and makes their fingerprints.
"""

from halfhalt_protocol._moved import redirect

_CONTENT = ("arguments", "faults", "fingerprint", "frame", "intent", "meters", "preview", "sketch", "text")
redirect(
    __name__,
    {name: f"content.{name}" for name in _CONTENT}
    | {"masking": "content.noise", "snapshot": "content.copy", "mending": "lenient"},
    {
        "snapshot": {"Snapshot": "Copy", "snapshot": "copy_of"},
        "mending": {"mend_json": "strict_json", "mend_numbers": "with_usable_values"},
    },
)
