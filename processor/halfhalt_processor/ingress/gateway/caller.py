"""Who is asking, as far as a request's headers tell."""

import hashlib
import os
import re
from typing import NamedTuple

from multidict import CIMultiDictProxy
from yarl import URL

CONVERSATION, AGENT = "Halfhalt-Conversation", "Halfhalt-Agent"
WATCHED = "Halfhalt-Watched"
"""The request is a step of a run that an adapter reports."""
OWN_HEADERS = CONVERSATION, AGENT, WATCHED
"""They go no further."""

_SESSIONS = (
    *("x-claude-code-session-id", "session-id", "session_id", "x-session-id"),
    *("helicone-session-id", "x-litellm-session-id", "x-litellm-trace-id", "x-bf-session-id"),
)
_CREDENTIAL = re.compile(r"authorization|api.?key|(?:virtual|subscription)-key|(?:auth|access).token|-vk$|^key$", re.I)
_SALT = os.urandom(16)
_MAX_CHARS = 200


class Thread(NamedTuple):
    """No conversation reaches beyond one. Without headers it is all that is asked with one key."""

    key: bytes
    """A salted hash of the credentials and the upstream."""
    session: str = ""
    sub_agent: str = ""


class Caller(NamedTuple):
    agent: str
    thread: Thread
    parent: Thread | None = None
    is_named: bool = False
    """The caller says that the thread is one conversation. A session also has side requests."""


def credentials_in(headers: CIMultiDictProxy[str], url: URL) -> list[str]:
    return [value for name, value in (*headers.items(), *url.query.items()) if _CREDENTIAL.search(name)]


def is_codex(headers: CIMultiDictProxy[str]) -> bool:
    return "codex" in headers.get("originator", "").lower()


def caller_of(headers: CIMultiDictProxy[str], place: str, url: URL, agent: str, conversation: str = "") -> Caller:
    """`place` is the upstream, `url` where the request goes, and `conversation` one that the body names."""

    def header(*names: str) -> str:
        return next(filter(None, map(headers.get, names)), "")[:_MAX_CHARS]

    credentials = ascii([place, *sorted(credentials_in(headers, url))])
    key = hashlib.blake2b(credentials.encode(), key=_SALT, digest_size=16).digest()
    agent = header(AGENT) or agent
    if named := header(CONVERSATION) or conversation[:_MAX_CHARS]:
        return Caller(agent, Thread(key, named), is_named=True)
    session = header(*_SESSIONS)

    def thread(sub_agent: str) -> Thread:
        return Thread(key, session, "" if sub_agent == session else sub_agent)

    own = thread(header("x-claude-code-agent-id", "thread-id"))
    if parent_session := header("x-parent-session-id"):
        return Caller(agent, own, Thread(key, parent_session))
    parent = thread(header("x-claude-code-parent-agent-id", "x-codex-parent-thread-id"))
    return Caller(agent, own, parent if session and own.sub_agent else None)
