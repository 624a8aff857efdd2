"""The steps of a hooked run. Hooks come around the model's calls, so each start and end is inferred."""

from halfhalt import Execution, Step
from halfhalt_processor.ingress.hooks.hook_json import Reply
from halfhalt_processor.ingress.hooks.replies import Replies

_MAX_UNREAD = 16


class Steps:
    def __init__(self, run: Execution, joined_late: bool) -> None:
        self._run = run
        self.replies = Replies(joined_late)
        self.has_answer = False
        """The open step has a reply with no call in it, after which the CLI may yet go on."""
        self._step: Step | None = None
        self._unread: dict[Step, int] = {}
        """The steps whose nudges the model may not have had, each with the number that it has had."""
        self._warned = False
        """The model knew that the run must end when it was last asked."""

    @property
    def is_open(self) -> bool:
        return self._step is not None

    def current(self) -> Step:
        """The open step, or a new one. Its gate is the caller's to ask."""
        if self._step is None:
            self._step = self._run.step(self.replies.model)
            self._step.begin(ask=False)
            self._unread = dict(list(self._unread.items())[-_MAX_UNREAD:]) | {self._step: 0}
        return self._step

    def take_nudges(self) -> list[str]:
        texts = [text for step, read in self._unread.items() for text in step.nudges[read:]]
        self._unread = {step: len(step.nudges)} if (step := self._step) else {}
        if step and self.replies.text is None:  # it has still to reply
            self._warned = bool(self._run.wrapped_up)
        return list(dict.fromkeys([*self._run.take_nudges(), *texts]))

    def take_answer(self, replies: list[Reply], said: object) -> None:
        self.replies.see(replies)
        if self.replies.text is None and isinstance(said, str):
            self.replies.say(said)
        self.has_answer = self.is_open

    def end_reply(self) -> None:
        """A call has begun. A final step that the model took without knowing it stays open for one more reply."""
        if self._step and (self._warned or not self._step.final):
            self.end()

    def ask_again(self) -> None:
        """The model is about to be asked. A step that has had no reply stays open: it is a first try, or another."""
        if self.replies.text is not None:
            self.end_reply()
        self.replies.expect_another()
        self._warned = bool(self._run.wrapped_up)  # by then a call has been denied with the wrap-up's text

    def end(self, error: Exception | None = None) -> None:
        step, self._step, self.has_answer = self._step, None, False
        if step:
            self.replies.record(step)
            step.end(error)

    def forget(self) -> None:
        """The run has ended, and is kept only so that late hooks are known."""
        self._step, self._unread, self.replies = None, {}, Replies(joined_late=True)
