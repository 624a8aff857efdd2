"""What a finding says: the message is for a person and a model alike, and the advice for the model."""

from halfhalt_detectors.builtin.loop.window import Suspect

_STOP = "If there is no other way, stop and say what is in the way."
ADVICE = {
    "repeat": f"Calling it again will not change that. Use the result, or take a different step. {_STOP}",
    "cycle": f"Use the results that you already have, and take a step that you have not tried. {_STOP}",
    "failing_call": f"Read the error and fix its cause before you call it again, or use another tool. {_STOP}",
    "same_error": f"These variations do not touch the cause. Check the assumption that they share. {_STOP}",
    "errors": f"Stop guessing: look up what the tool accepts and what exists, then try again. {_STOP}",
    "same_answer": f"Rewording will not find more. Work with what you have, or look somewhere else. {_STOP}",
    "rereading": "You have seen these lines already. Act on them, or say what is missing.",
    "idle": "Printing a message does nothing. Take a real step, or give your final answer.",
    "chain": "Do the task yourself instead of passing it on, or report that it cannot be done.",
    "poll": "Check that what you are waiting for can still happen. If it can, wait longer between checks.",
    "refused": f"Asking again will not lift the refusal. Take a different step. {_STOP}",
    "empty_reply": "Call a tool, or give your final answer.",
    "same_reply": "Call a tool that moves the task on, or give your final answer.",
    "failing_step": "Sending it again will not help. Change the request, the model or the credentials.",
    "delegation": "Do the task yourself instead of passing it on, or report that it cannot be done.",
}
_MESSAGES = {
    "repeat": "{call} was called {times} times with the same result{result}.",
    "failing_call": "{call} failed {times} times with the same error{result}.",
    "same_error": "`{tool}` met the same error {times} times, though the arguments changed{result}.",
    "errors": "`{tool}` keeps failing, most recently with the error{result}.",
    "same_answer": "`{tool}` keeps giving answers that it gave before, though the query changes{result}.",
    "rereading": "`{tool}` has gone over the same content {times} times and shows no new lines.",
    "idle": "`{tool}` was called {times} times only to print a message.",
    "chain": "`{tool}` passed the same task on {times} times, each time to what the call before had started.",
    "poll": "{call} was checked {times} times and has not changed{result}.",
    "refused": "{call} was refused {times} times.",
    "empty_reply": "The model has replied {times} times with no text and no tool call.",
    "same_reply": "The model has given the same reply {times} times, and called no tool.",
    "failing_step": "The model call failed {times} times with an error that will not pass by itself{result}.",
}
FAILING_KINDS = ("failing_call", "same_error", "errors", "cycle", "poll")
"""Those that the errors of an outage can pass for."""
_MAX_NAMED = 4


def describe(suspects: list[Suspect]) -> tuple[str, str]:
    """The kind of loop and its message. The latest suspect comes last."""
    latest = suspects[-1]
    going_round = [s for s in suspects if s.kind in ("repeat", "failing_call") and s.call.count > 1]
    if len(going_round) > 1 and latest in going_round:
        named = ", ".join(f"{_call(s)} ({_times(s.call.count - s.refusals)})" for s in going_round[-_MAX_NAMED:])
        others = ", and others" if len(going_round) > _MAX_NAMED else ""
        return "cycle", f"The same calls keep coming round with the same results: {named}{others}."
    result = f": {_one_line(latest.result)}".rstrip(".") if latest.result else ""
    message = _MESSAGES[latest.kind].format(
        call=_call(latest), tool=latest.call.tool_name, times=latest.call.count - latest.refusals, result=result
    )
    if latest.refusals:
        message += f" It was then tried {_times(latest.refusals)} while it was blocked."
    return latest.kind, message


def describe_hand_offs(count: int, agents: list[str]) -> str:
    shown = " → ".join(f"`{agent}`" for agent in agents[-_MAX_NAMED - 1 :])
    earlier = "… → " if count > _MAX_NAMED else ""
    return f"The task has been passed on {_times(count)} with no new work done: {earlier}{shown}."


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _call(suspect: Suspect) -> str:
    args = suspect.call.preview
    return f"`{suspect.call.tool_name}`" + (f" with {_one_line(args)}" if args not in ("", "{}") else "")


def _one_line(text: str) -> str:
    return " ".join(text.split())
