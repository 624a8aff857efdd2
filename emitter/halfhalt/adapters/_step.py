"""One model call of an attached agent."""

import re
from collections.abc import Iterable

from halfhalt.adapters._clients import ClientStep, watch_clients
from halfhalt.adapters._replies import Tokens, served_model
from halfhalt.adapters._run import AgentRun

WRAPPED_UP = "halfhalt_wrapped_up"
"""The key under which a framework's result names what wrapped its run up."""

_MAX_CUTS = 8
"""In a row. The detector ends such a run sooner; this is for a policy under which it does not."""
_THOUGHT = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)


class AgentStep(ClientStep):
    """A step that an adapter makes. `cuts` counts the replies to the same request that were cut before it."""

    def __init__(self, run: AgentRun, model: object, *, nudges: bool = True, cuts: int = 0) -> None:
        super().__init__(run, model, None, nudges)
        watch_clients()
        self.cuts = cuts

    @property
    def may_ask_again(self) -> bool:
        """After its reply was cut."""
        return self.cuts + 1 < _MAX_CUTS

    def read(self, texts: Iterable[str | None], tokens: Tokens | None = None, model: object = None) -> None:
        """Note the reply's blocks of text, and what the framework says of its tokens and its model."""
        text = "\n".join(filter(None, texts))  # so that a block which begins `INTENDED:` begins a line
        if thought := _THOUGHT.match(text):
            text = text[thought.end() :]
        seen, made = self.exchange.tokens, tokens and tokens.get("output_tokens")
        # Frameworks drop some counts. But they may also add up several requests, or use another client for this one.
        if seen and (not made or made == seen["output_tokens"]):
            tokens, model = seen, self.exchange.model
        self.record(text, model=served_model(self.model, model), **tokens or {})
