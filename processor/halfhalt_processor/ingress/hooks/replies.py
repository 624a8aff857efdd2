"""Turns sightings of the model's replies into what each step said and spent."""

from collections import Counter

from halfhalt import Step
from halfhalt.adapters import tokens_of
from halfhalt_processor.ingress.hooks.hook_json import Reply
from halfhalt_processor.ingress.hooks.transcripts import MAX_REPLIES
from halfhalt_protocol.limits import MAX_NAME_CHARS
from halfhalt_protocol.subjects import hash_id

_MAX_TEXT = 32_000  # of each end: an answer to a nudge comes first or last


class Replies:
    """A reply is seen several times, and at first perhaps not whole. What comes too late goes to the next step."""

    def __init__(self, joined_late: bool) -> None:
        """`joined_late` if an earlier execution has counted the replies before the latest one."""
        self.model: str | None = None
        self.text: str | None = None
        """What the model has said since the last step ended. None if no reply has been seen."""
        self._tokens: Counter[str] = Counter()
        self._counted: dict[str, Counter[str]] = {}
        self._skips_earlier = joined_late

    def has_news(self, replies: list[Reply]) -> bool:
        return hash_id(replies[-1].id) not in self._counted

    def last_result(self, replies: list[Reply]) -> str:
        """Of the latest reply that had been seen before."""
        return next((reply.result for reply in reversed(replies) if hash_id(reply.id) in self._counted), "")

    def see(self, replies: list[Reply]) -> None:
        for reply in replies[-MAX_REPLIES:]:
            id, tokens = hash_id(reply.id), Counter(tokens_of(reply.usage))
            if not self._skips_earlier or reply is replies[-1]:
                self._tokens += tokens - self._counted.get(id, Counter())
                self.note_model(reply.model)
                if not reply.id:
                    self.say(reply.text, "")
                elif id not in self._counted:
                    self.say(reply.text)
            self._counted[id] = self._counted.pop(id, Counter()) | tokens
        self._skips_earlier &= not replies
        while len(self._counted) > 2 * MAX_REPLIES:
            del self._counted[next(iter(self._counted))]

    def say(self, text: str, after: str = "\n") -> None:
        text = f"{self.text}{after}{text}" if self.text and text else self.text or text
        self.text = text if len(text) <= 2 * _MAX_TEXT else text[:_MAX_TEXT] + text[-_MAX_TEXT:]

    def note_model(self, model: object) -> None:
        if isinstance(model, str) and model:
            self.model = model[:MAX_NAME_CHARS]

    def expect_another(self) -> None:
        """The model is asked again, so the chunks to come have counts of their own."""
        self._counted.pop(hash_id(""), None)

    def record(self, step: Step) -> None:
        step.record(self.text, model=self.model, **self._tokens)
        self.text, self._tokens = None, Counter()
