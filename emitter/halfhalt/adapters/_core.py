"""What the adapters share.

An adapter offers `attach(agent, **options: Unpack[Options])` and keeps one `Attachment` for the agent. Where the
framework lets it wrap a run, a model call or a tool, it uses the ordinary blocks, which also break into async work:

    async with attachment.execution(prompt=prompt) as run: ...
    async with run.step(model) as step: ...                       # add `nudge_text(step)` as the last message
    async with attachment.tool_call(run, name, args, id) as call: ...  # on `Refused`, give the model `refusal_text`

Whatever reads the framework's objects goes under `guard`, and the caller of a cancelled run gets `ExecutionCancelled`.
`_attachment` has the options, `_wrapping` puts wrappers in place, `_watch` follows the calls that a model asks for,
and `_streams` follows streams.
"""

import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Any

from halfhalt import _log
from halfhalt._block import Block, current_block
from halfhalt._errors import ExecutionCancelled, Refused
from halfhalt._execution import _text_of
from halfhalt._work import Step, ToolCall, Work

TOLD_TO_THE_MODEL = (Refused, ExecutionCancelled)
"""What fails a call and no more. An `ExecutionCancelled` here is a sub-agent's, and its parent goes on."""
CANCELLED_TEXT = "This call was cancelled."
"""A result for the history, since providers refuse one in which a call has none."""

refusal_text = _text_of


@contextlib.contextmanager
def guard(what: str) -> Iterator[None]:
    """Log an error of ours, and go on after the block. Refusals and cancels pass. Keep the user's code outside."""
    try:
        yield
    except Refused:
        raise
    except Exception as error:
        _log.swallow(what, error)


def read_args(args: object) -> object:
    """Arguments as a value, so that the spacing and key order of a model's JSON do not make a call look new."""
    if not isinstance(args, str):
        return args
    try:
        return json.loads(args or "{}")
    except (ValueError, RecursionError):
        return args


def field(owner: object, name: str) -> Any:
    """For what a framework gives now as an object and now as a dict."""
    return owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)


def nudge_text(step: Step) -> str:
    """The message to put last in the model's request; empty if there is none."""
    return "\n\n".join(step.nudges)


def report_call(call: ToolCall, result: object = None, *, error: bool = False, refused: str | None = None) -> None:
    """Start and end a call that the framework has answered by itself, where no gate can stand."""
    with contextlib.suppress(Refused):
        call._begin()
    try:
        call.record(result, error=error)
    finally:
        call._end(refused=refused)


@contextlib.contextmanager
def as_current(block: Block | None) -> Iterator[None]:
    """Run code in an execution, step or call that was begun elsewhere. Do not `yield` inside."""
    token = current_block.set(block)
    try:
        yield
    finally:
        current_block.reset(token)


class inside:
    """The body of a step or call that was begun without a block: it is current, and a cancel or interrupt breaks in.

    It raises as the ordinary block does, but sends no event. Do not nest it, or use it again once it has raised.
    """

    def __init__(self, work: Work) -> None:
        self._work = work

    def __enter__(self) -> None:
        self._work._run._check_cancel()
        self._work._arrive(sys._getframe(1))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        outcome = self._work._leave(error)
        if outcome is not None and outcome is not error:
            raise outcome from error
