"""The driver: how executions, steps, calls and retries are begun and ended, and the waiting that is built on that."""

import math
import sys
import time
from collections.abc import AsyncGenerator, Callable, Generator
from types import FrameType
from typing import Any, Self, TypeVar

from halfhalt import _hooks, _log
from halfhalt._answers import GO_ON, Answer, Refuse, Stop, Wait
from halfhalt._api.place import Place, check_cancel, outcome_of, raise_instead, shielded
from halfhalt._errors import ToolBlocked
from halfhalt._host import loops, tasks
from halfhalt._host.threads import Flag, lock
from halfhalt._state.gate import Gate
from halfhalt._state.holds import VERDICT
from halfhalt._state.run import Activity, Run
from halfhalt._state.work import Work

T = TypeVar("T")

_END: Any = object()


class Gated:
    """Something that must ask before it goes on. Only `wait` and `await_` ever wait."""

    _answer: Answer | None = None
    _gate: Gate | None = None
    _refusal: Refuse | None = None
    """A hook's."""

    @property
    def _run(self) -> Run:
        raise NotImplementedError

    def _open(self) -> _hooks.Due | None:
        raise NotImplementedError

    def _decide(self) -> tuple[Answer, _hooks.Due | None]:
        raise NotImplementedError

    def begin(self, *, ask: bool = True) -> Answer:
        """Report the start, and ask the gate. With `ask=False` only a hook can refuse, until `ask` or `wait`."""
        if hooks := self._open():
            self._hear(hooks)
        return self.ask() if ask else self._refusal or GO_ON

    async def abegin(self, *, ask: bool = True) -> Answer:
        """As `begin`, and async hooks are awaited."""
        if hooks := self._open():
            await self._ahear(hooks)
        return await self._aask() if ask else self._refusal or GO_ON

    def _hear(self, hooks: _hooks.Due) -> None:
        try:
            _hooks.run(hooks)
        except ToolBlocked as refusal:
            self._refusal = Refuse(refusal)

    async def _ahear(self, hooks: _hooks.Due) -> None:
        try:
            await _hooks.arun(hooks)
        except ToolBlocked as refusal:
            self._refusal = Refuse(refusal)

    def ask(self) -> Answer:
        """Ask the gate again, as after a `Wait`."""
        answer, hooks = (self._refusal, None) if self._refusal else self._decide()
        self._answer = answer
        if hooks:
            _hooks.run(hooks)
        return answer

    async def _aask(self) -> Answer:
        answer, hooks = (self._refusal, None) if self._refusal else self._decide()
        self._answer = answer
        if hooks:
            await _hooks.arun(hooks)
        return answer

    def wait(self) -> None:
        """Sleep for as long as the answer is `Wait`. Raises a refusal's error, or `Cancelled` for a stop."""
        answer = self._answer or self.ask()
        if type(answer) is Wait:
            woken, waiters = Flag(), self._run.registry.waiters
            waiters[woken.set] = None
            try:
                while type(answer := self.ask()) is Wait:
                    if answer.on != VERDICT and loops.running_loop():
                        _log.warn("a pause or throttle holds sync code on an event loop; use `async with` or `acall`")
                    woken.wait(answer.seconds)
            finally:
                waiters.pop(woken.set, None)
                _hooks.run(self._leave_gate())
        _raise_for(answer)

    async def await_(self, timeout: float = math.inf) -> Wait | None:
        """As `wait`, under asyncio or trio. If it is still to wait after `timeout` seconds, that answer is returned."""
        answer = self._answer or await self._aask()
        if type(answer) is Wait:
            until, alarm, waiters = time.monotonic() + timeout, loops.Alarm(), self._run.registry.waiters
            waiters[alarm.ring] = None
            try:
                while type(answer := await self._aask()) is Wait:
                    if (left := until - time.monotonic()) <= 0:
                        return answer
                    await alarm.sleep(min(answer.seconds, left))
            finally:
                waiters.pop(alarm.ring, None)
                await _hooks.arun(self._leave_gate())
        _raise_for(answer)
        return None

    def check_cancel(self) -> None:
        """Raise `Cancelled` if the run is cancelled."""
        check_cancel(self._run)

    def _ask_gate(self, work: Work | None, dependency: str) -> tuple[Answer, _hooks.Due | None]:
        if shielded.get():
            return GO_ON, self._leave_gate()
        if work and (wrap_up := work.run.wrap_up) and not work.run.cancel and (refusal := work.meet(wrap_up)):
            return refusal, self._leave_gate()
        self._gate = self._gate or Gate(self._run, work, dependency)
        return self._gate.ask()

    def _leave_gate(self) -> _hooks.Due | None:
        return self._gate.excuse.end() if self._gate else None


def _raise_for(answer: Answer) -> None:
    if type(answer) is Refuse:
        raise answer.error
    if type(answer) is Stop:
        raise tasks.cancel_error(answer)


class Scope(Gated):
    """An execution, step or call. Use it as a `with` block, or pair each `begin` with an `end`, whatever the answer."""

    _state: Activity
    _stay: Place | None = None

    @property
    def _run(self) -> Run:
        return self._state.run

    @property
    def execution(self) -> "Scope":
        """The execution that this is, or is part of."""
        raise NotImplementedError

    @property
    def stopped(self) -> bool:
        """Whether a cancel or an interrupt is for this."""
        return self._state.is_stopped

    @property
    def ended(self) -> bool:
        return self._state.ended

    def end(self, error: BaseException | None = None, *, refused: str | None = None) -> BaseException | None:
        """Report the end; only the first counts. Returns what the agent's caller should get raised, given `error`.

        `refused` says that the work is not to blame: "cancelled" by the framework, "interrupted", or "deferred".
        """
        outcome = outcome_of(self._state, tasks.NO_TASK, error)
        _hooks.run(self._leave_gate())
        _hooks.run(self._close(error, refused))
        return outcome

    async def aend(self, error: BaseException | None = None, *, refused: str | None = None) -> BaseException | None:
        """As `end`, and async hooks are awaited."""
        outcome = outcome_of(self._state, tasks.NO_TASK, error)
        left, closed = self._leave_gate(), self._close(error, refused)
        await _hooks.arun(left)
        await _hooks.arun(closed)
        return outcome

    def _close(self, error: BaseException | None, refused: str | None) -> _hooks.Due | None:
        return self._state.close(error, refused)

    def on_cancel(self, fn: Callable[[], object]) -> None:
        """Call `fn` once, from any thread, if this is cancelled or interrupted. It should unblock the work."""
        with lock:
            self._state.callbacks += (fn,)
            callbacks = self._state.take_callbacks() if self._state.is_stopped else ()
        _hooks.call_each(callbacks)

    def inside(self, *, stoppable: bool = True) -> Place:
        """A `with` block, with no `yield` in it, in which this is current. It sends no event.

        If `stoppable`, a cancel or interrupt breaks into async code, and it raises as this scope's own block would.
        """
        return Place(self, self._state if stoppable else None)

    def stream(
        self, items: Generator[T, None, None], each: Callable[[T], None] | None = None
    ) -> Generator[T, None, None]:
        """Yield `items`, from the begin to the end. This is current for them, and never for the consumer."""
        try:
            self.begin()
            self.wait()
            while True:
                with self.inside():
                    item = next(items, _END)
                if item is _END:
                    break
                _note(each, item)
                yield item
        except BaseException as error:
            try:
                with self.inside(stoppable=False):
                    items.close()
            finally:
                raise_instead(self.end(error), error)
            raise
        raise_instead(self.end(), None)

    async def astream(
        self, items: AsyncGenerator[T, None], each: Callable[[T], None] | None = None
    ) -> AsyncGenerator[T, None]:
        """As `stream`. A cancel breaks into the wait for an item, and never into the consumer's own code."""
        try:
            await self.abegin()
            await self.await_()
            while True:
                with self.inside():
                    item = await anext(items, _END)
                if item is _END:
                    break
                _note(each, item)
                yield item
        except BaseException as error:
            try:
                with self.inside(stoppable=False):
                    await items.aclose()
            finally:
                raise_instead(await self.aend(error), error)
            raise
        raise_instead(await self.aend(), None)

    def __enter__(self) -> Self:
        return self._enter(sys._getframe(1))

    async def __aenter__(self) -> Self:
        return await self._aenter(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if stay := self._stay:
            self._stay, outcome = None, stay.leave(error)
            if self._gate:
                _hooks.run(self._leave_gate())
            if hooks := self._close(outcome, None):
                _hooks.run(hooks)
            if outcome is not error:
                raise_instead(outcome, error)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if stay := self._stay:
            self._stay, outcome = None, stay.leave(error)
            left, hooks = self._leave_gate() if self._gate else None, self._close(outcome, None)
            if left or hooks:
                await _hooks.arun(left)
                await _hooks.arun(hooks)
            if outcome is not error:
                raise_instead(outcome, error)

    def _enter(self, frame: FrameType) -> Self:
        self._stay = Place(self, self._state).arrive(frame, True)
        self._answer = self._refusal = self._gate = None  # a step or call may be entered again
        try:
            if hooks := self._open():
                self._hear(hooks)
            if self._refusal or not self._passes():
                self.wait()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    async def _aenter(self, frame: FrameType) -> Self:
        self._stay = Place(self, self._state).arrive(frame, True)
        self._answer = self._refusal = self._gate = None  # a step or call may be entered again
        try:
            if hooks := self._open():
                await self._ahear(hooks)
            if self._refusal or not self._passes():
                await self.await_()
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    def _passes(self) -> bool:
        """The usual case, made quick: no command is in force, so there is nothing to ask."""
        return False


def current_scope() -> Scope | None:
    """The execution, step or call that the calling code is directly in."""
    place = Place.here()
    return place.scope if place else None


def outside() -> Place:
    """A `with` block, with no `yield` in it, in which nothing is current."""
    return Place(None, None)


def from_state(name: str) -> Any:
    """A public attribute that is kept in the scope's state."""
    return property(
        lambda self: getattr(state_of(self), name), lambda self, value: setattr(state_of(self), name, value)
    )


def state_of(scope: Scope) -> Activity:
    return scope._state


def _note(each: Callable[[T], None] | None, item: T) -> None:
    if each:
        with _log.swallowing("reading a stream"):
            each(item)
