"""The life of a step: the nudges that it carries, and its reply."""

from time import monotonic

from halfhalt import _hooks, _values
from halfhalt._answers import Stop
from halfhalt._errors import ReplyInterrupted
from halfhalt._host.threads import lock
from halfhalt._state.run import Run
from halfhalt._state.work import Work, verdict_due
from halfhalt._state.wrap_up import WrapUp
from halfhalt_protocol.content.repetition import Repetition
from halfhalt_protocol.content.reply import read_reply
from halfhalt_protocol.events import ReplyRepeating, StepCompleted, StepFailed, StepStarted


class StepState(Work):
    interrupted = ReplyInterrupted
    response: object = None
    input_tokens = output_tokens = cached_tokens = cache_write_tokens = reasoning_tokens = 0
    cost = 0.0
    takes_nudges = True
    nudges_read = final_read = completed = streams = was_cut = False
    wrap_up: WrapUp | None = None
    """Set if this is the final step."""
    _repetition: Repetition | None = None

    def __init__(self, run: Run, model: object, dependency: object) -> None:
        self.run = run
        self.model = _values.optional_name(model)
        if dependency is not None:
            self.dependency = _values.dependency(dependency)
        self.nudges: list[str] = []

    @property
    def relies_on(self) -> str:
        return self.dependency or self.model or "model"

    def open(self) -> _hooks.Due | None:
        run = self.run
        if self.ended:  # it is entered again
            self.streams = self.was_cut = self.completed = False
            self.interrupt = self.wrap_up = self.since = None
        with lock:
            self.step = run.step = run.step + 1
            run.batch = []
        run.open_work[self], self.ended = True, False
        event = StepStarted(
            execution_id=run.id, root_execution_id=run.root_id, model=self.model, dependency=self.dependency
        )
        hooks = run.emit(event, self.step)
        run.begun_at = event.mono
        return hooks

    def meet(self, wrap_up: WrapUp) -> None:
        if self.since is not None or not self.takes_nudges or self.step < (wrap_up.from_step or 0):
            return
        if wrap_up.is_spent:
            _hooks.call_each(self.run.cancel_family(wrap_up.stop))
        elif not wrap_up.in_force:
            with lock:
                self.run.wrap_up_family(wrap_up.command)

    def pass_gate(self) -> None:
        super().pass_gate()
        run = self.run
        if self.takes_nudges:
            if run.nudges.waiting:
                self.nudges += run.nudges.take()
            if (wrap_up := run.wrap_up) and wrap_up.in_force and not (self.shielded or self.wrap_up):
                self.wrap_up = wrap_up
                self.nudges.append(wrap_up.text)
                wrap_up.obey()

    def try_again(self) -> None:
        super().try_again()
        self._repetition = None

    def confirm_nudges(self) -> None:
        """The model has had them if the agent has looked at them, and the model has replied."""
        if self.completed and self.nudges_read:
            self.run.nudges.confirm("applied", self.nudges)
        if self.completed and self.wrap_up and (self.nudges_read or self.final_read):
            self.wrap_up.confirm()

    def note_chunk(self, text: object) -> _hooks.Due | None:
        """The reply is still arriving. If it has just fallen into repeating itself, that is reported."""
        self.since, self.streams, run = monotonic(), True, self.run
        if not issubclass(type(text), str) or self.ended:
            return None
        repetition = self._repetition = self._repetition or Repetition()
        if repetition.unit is not None or not repetition.feed(str.__str__(text)):
            return None
        event = ReplyRepeating(
            execution_id=run.id,
            root_execution_id=run.root_id,
            model=self.model,
            dependency=self.dependency,
            attempt=self.attempt,
            text=repetition.unit,
        )
        hooks = run.emit(event, self.step)
        self.listens_until = verdict_due(run)
        return hooks

    def cut(self, interrupt: Stop) -> None:
        """The interrupt takes effect. The model is told why in its next step."""
        if not self.was_cut:
            self.was_cut = True
            self.run.nudges.put_back([interrupt.reason])
            self.run.nudges.confirm("applied", [interrupt.reason])

    def close(self, error: BaseException | None, refused: str | None = None) -> _hooks.Due | None:
        run = self.run
        if not run.open_work.pop(self, False):
            return None
        self.ended, self._repetition, wrap_up = True, None, self.wrap_up
        if self.was_cut:
            refused = "interrupted"
        elif self.interrupt:
            run.nudges.confirm("stale", [self.interrupt.reason])
        if error is not None or refused or self.disturbed:
            run.nudges.put_back([text for text in self.nudges if not wrap_up or text != wrap_up.text])
            if wrap_up:
                wrap_up.failures += 1
            return run.emit(StepFailed(model=self.model, **self._failure(error, refused)), self.step)
        run.failed = run.attempts = None
        self.completed = True
        if wrap_up:
            wrap_up.answered = True
        if self.nudges or wrap_up:
            self.confirm_nudges()
        event = StepCompleted(
            execution_id=run.id,
            root_execution_id=run.root_id,
            model=self.model,
            dependency=self.dependency,
            attempt=self.attempt,
            response=self.response,
            duration=None if self.started is None else monotonic() - self.started,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cached_tokens=self.cached_tokens,
            cache_write_tokens=self.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens,
            cost=self.cost,
        )
        is_read = run.registry.transport and self.response is not None
        return run.emit(event, self.step, result=read_reply(self.response) if is_read else None)
