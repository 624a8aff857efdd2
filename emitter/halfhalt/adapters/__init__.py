"""One module for each framework, each with an `attach`, and the parts that they share. See docs/driver.md.

Importing this package loads no framework.
"""

from halfhalt._errors import CannotAttach
from halfhalt.adapters._attachment import Attachment, Options, attach_to, attachment_of, keep_attachment, own_attachment
from halfhalt.adapters._clients import is_client
from halfhalt.adapters._patching import Seams, install, patch
from halfhalt.adapters._replies import Tokens, delta_of, texts_of, tokens_of
from halfhalt.adapters._run import CANCELLED_TEXT, AgentRun, as_printed, field, nudge_text, read_args
from halfhalt.adapters._step import WRAPPED_UP, AgentStep

__all__ = [
    "CANCELLED_TEXT",
    "WRAPPED_UP",
    "AgentRun",
    "AgentStep",
    "Attachment",
    "CannotAttach",
    "Options",
    "Seams",
    "Tokens",
    "as_printed",
    "attach_to",
    "attachment_of",
    "delta_of",
    "field",
    "install",
    "is_client",
    "keep_attachment",
    "nudge_text",
    "own_attachment",
    "patch",
    "read_args",
    "texts_of",
    "tokens_of",
]
