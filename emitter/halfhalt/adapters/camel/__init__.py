"""halfhalt for CAMEL's `ChatAgent`. What CAMEL calls a step is an execution here, and each model call is a step."""

import functools
from typing import Unpack

from camel.agents import ChatAgent

from halfhalt._context import inject
from halfhalt.adapters._attachment import Attachment, Options
from halfhalt.adapters._core import guard
from halfhalt.adapters.camel._agent import Watcher
from halfhalt.adapters.camel._clone import copy_configuration

__all__ = ["attach", "clone"]

_WATCHER = "_halfhalt"
_ANONYMOUS = ("System", "assistant")  # the role names that CAMEL makes up


def attach(agent: ChatAgent, **options: Unpack[Options]) -> Attachment:
    """Watch every `step` and `astep` of this agent and its clones. Attaching again changes the options given."""
    if not isinstance(agent, ChatAgent):
        raise TypeError(f"attach needs a camel.agents.ChatAgent, not {type(agent).__name__}")
    if watcher := _watcher_of(agent):
        watcher.attachment._update(options)
        return watcher.attachment
    attachment = Attachment("camel" if agent.role_name in _ANONYMOUS else agent.role_name, **options)
    with guard("attaching to this version of CAMEL"):
        _watch(agent, attachment)
    return attachment


def clone(agent: ChatAgent, with_memory: bool = False, *, keep_context: bool = False) -> ChatAgent:
    """An attached copy of an attached agent, with all its configuration and a stop event of its own.

    With `keep_context`, the copy has the same session and correlation ids, and those of its runs that start outside
    any execution are children of the one that is current now.
    """
    watcher = _watcher_of(agent)
    if watcher is None:
        raise ValueError("this agent is not attached; call attach(agent) first")
    copy = type(agent).clone(agent, with_memory)
    with guard("cloning a CAMEL agent"):
        copy_configuration(agent, copy, with_memory)
    with guard("attaching to a CAMEL clone"):
        copied = _watch(copy, watcher.attachment.clone(keep_session=keep_context))
        if keep_context:
            copied.parent = inject() or watcher.parent
    return copy


def _watcher_of(agent: ChatAgent) -> Watcher | None:
    watcher: Watcher | None = getattr(agent, _WATCHER, None)
    return watcher


def _watch(agent: ChatAgent, attachment: Attachment) -> Watcher:
    watcher = Watcher(agent, attachment)
    vars(agent).update({_WATCHER: watcher, "clone": functools.partial(clone, agent)})
    return watcher
