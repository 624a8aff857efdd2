"""Commands that a model writes as text, for a harness that runs them and answers in the user's role."""

import re
from typing import Any

from halfhalt_processor.replay.formats.fields import arguments, first, table, word
from halfhalt_processor.replay.formats.shapes import Asked

_ACTION = re.compile(r"^[ *#]{0,6}Action(?: \d+)?\*{0,2}:\*{0,2}", re.IGNORECASE | re.MULTILINE)
_INPUT = re.compile(r"^[ *#]{0,6}Action Input\*{0,2}:\*{0,2}", re.IGNORECASE | re.MULTILINE)
_CLOSING_TAG = re.compile(r"</([\w:-]{1,60})>\Z")
_NAME = re.compile(r"[\w.-]{1,60}")
_FENCE = "```"
_END_OF_THOUGHT = re.compile(r"</think(?:ing)?>")
_DEFAULT_TOOL = "command"


def command_in(reply: str) -> Asked | None:
    """What follows `Action:`, or else the element that the reply ends with, or else its fenced blocks."""
    reply = _END_OF_THOUGHT.split(reply)[-1].strip()
    _, *actions = _ACTION.split(reply)
    if actions and (action := actions[-1].strip()):
        tool, *given = _INPUT.split(action, 1)
        if given:
            return _command(tool.strip(" \n`"), given[0])
        name = _NAME.match(action)
        return _fenced(action) or _command(name[0] if name else "", action)
    if (closing := _CLOSING_TAG.search(reply[-64:])) and (
        opening := re.search(rf"<{closing[1]}(?:[= ]([^<>]{{0,200}}))?>", reply)
    ):
        named = opening[1] and _NAME.fullmatch(opening[1])  # as in <function=search>
        body = reply[opening.end() : -len(closing[0])]
        return _command(opening[1], body) if named else _command(closing[1], (opening[1] or "") + body)
    return _fenced(reply)


def _fenced(text: str) -> Asked | None:
    blocks = [block.partition("\n") for block in text.split(_FENCE)[1:-1:2]]
    if not blocks:
        return None
    # With all of them in the arguments, a change in any one is something new.
    language = blocks[-1][0].strip() if blocks[-1][1] else ""
    return _command(language, "\n".join(body if newline else head for head, newline, body in blocks))


def _command(tool: str, text: str) -> Asked:
    args: Any = arguments(text.strip())
    call = table(args)
    name, given = word(call, "name", "tool", "action"), first(call, "arguments", "args", "parameters", "action_input")
    if name and given is not None:
        return Asked("", name, given)
    return Asked("", tool or _DEFAULT_TOOL, call or {"command": text.strip()})
