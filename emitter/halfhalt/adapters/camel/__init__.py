"""halfhalt for CAMEL's `ChatAgent`. What CAMEL calls a step is an execution here, and each model call is a step."""

from typing import Any, Unpack

from camel.agents import ChatAgent

from halfhalt import inject
from halfhalt.adapters import WRAPPED_UP, Attachment, Options, attach_to, keep_attachment, own_attachment, patch
from halfhalt.adapters.camel import _agent, _model
from halfhalt.adapters.camel._clone import copy_configuration
from halfhalt.driver import swallowing

__all__ = ["attach", "clone", "wrapped_up"]


def attach(agent: ChatAgent, **options: Unpack[Options]) -> Attachment:
    """Watch every `step` and `astep` of this agent and its clones. Attaching again changes the options given."""
    if not isinstance(agent, ChatAgent):
        raise TypeError(f"attach needs a camel.agents.ChatAgent, not {type(agent).__name__}")
    attachment = attach_to(agent, _agent.name_of(agent), options, SEAMS)
    if own_attachment(agent):
        for name in ("step", "astep", "clone"):  # a subclass may have its own
            patch(type(agent), name, SEAMS[f"camel.agents.ChatAgent.{name}"])
    return attachment


def clone(agent: ChatAgent, with_memory: bool = False, *, keep_context: bool = False) -> ChatAgent:
    """An attached copy of an attached agent, with all its configuration and a stop event of its own.

    With `keep_context`, the copy has the same session and correlation ids, and those of its runs that start outside
    any execution are children of the one that is current now.
    """
    if own_attachment(agent) is None:
        raise ValueError("this agent is not attached; call attach(agent) first")
    return _clone_of(agent.clone, agent, with_memory, keep_context=keep_context)


def wrapped_up(response: Any) -> str | None:
    """The detector, or "operator", that had this response's run wrap up."""
    cause: str | None = response.info.get(WRAPPED_UP)
    return cause


def _clone_of(original: Any, agent: ChatAgent, /, *args: Any, keep_context: bool = False, **options: Any) -> ChatAgent:
    copy: ChatAgent = original(*args, **options)
    if attachment := own_attachment(agent):
        with swallowing("cloning a CAMEL agent"):
            copy_configuration(agent, copy, args[0] if args else options.get("with_memory", False))
        keep_attachment(copy, attachment.clone(keep_session=keep_context))
        if keep_context:
            setattr(copy, _agent.PARENT, inject() or getattr(agent, _agent.PARENT, None))
    return copy


SEAMS = {"camel.agents.ChatAgent.clone": _clone_of, **_agent.SEAMS, **_model.SEAMS}
