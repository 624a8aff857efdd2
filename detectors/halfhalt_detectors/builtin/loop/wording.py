"""What a finding says. The message is a diagnosis, for a person and a model alike; the advice is for the model."""

from halfhalt_detectors.builtin.loop.features import Features
from halfhalt_detectors.builtin.loop.memory import MAX_TIMES
from halfhalt_detectors.builtin.loop.window import Suspect
from halfhalt_protocol.findings import Evidence

_STOP = "If there is no other way, stop and say what is in the way."
INVITATION = "If the repetition is meant, put a line in your reply that begins with `INTENDED:` and gives the reason."
_SAME = f"Use the result that you have, or take a different step. {_STOP}"
_WAIT = "Check that what you are waiting for can still happen. If it can, sleep for longer between checks."
_ACT = "Call a tool that moves the task on, or give your final answer."
_HAND_OFF = "Do the task yourself instead of passing it on, or report that it cannot be done."

# fmt: off
_TEXTS = {  # for each kind of finding, its message and its advice
    "repeat": ("{call} was called {times} with the same result{result}.", _SAME),
    "near_repeat": ("{call} was called {times} in nearly the same way, with nearly the same result{result}.", _SAME),
    "cycle": ("", f"Use the results that you already have, and take a step that you have not tried. {_STOP}"),
    "poll": ("{call} was checked {times} with the same result{result}.", _WAIT),
    "failing_call": (
        "{call} failed {times} with the same error{result}.",
        f"Read the error and fix its cause before you call it again, or use another tool. {_STOP}",
    ),
    "same_error": (
        "The same error has come back {times}, most recently from {call}{result}.",
        f"These variations do not touch the cause. Check the assumption that they share. {_STOP}",
    ),
    "errors": (
        "Calls keep failing, most recently {call}{result}.",
        f"Look up what the tool accepts and what exists, then try again. {_STOP}",
    ),
    "refused": ("{call} was refused {times}.", f"Asking again will not lift the refusal. {_STOP}"),
    "same_answer": (
        "`{tool}` keeps giving answers that it gave before, though the query changes{result}.",
        f"Work with what you have, or look somewhere else. {_STOP}",
    ),
    "rereading": ("`{tool}` keeps showing what it has shown before.", "Act on it, or say what is missing."),
    "drift": ("You keep writing the same reply, and calling `{tool}` in nearly the same way{result}.", _SAME),
    "old_words": ("`{tool}` keeps being called with the same words in a new order{result}.", _SAME),
    "chain": ("Each call of `{tool}` follows an id from the one before, and gets the same result again.", _SAME),
    "copies": ("", "A copy with this text as its result has not run. If you need more, ask for one in each step."),
    "empty_reply": ("The model has replied {times} with no text and no tool call.", _ACT),
    "same_reply": ("The model has given the same reply {times}, and called no tool{result}.", _ACT),
    "only_talks": ("The model keeps saying much the same, and calls no tool{result}.", _ACT),
    "repeating_reply": ("The model's reply fell into repeating itself.", "Go on from there without repeating it."),
    "failing_step": (
        "The model call failed {times} with an error that will not pass by itself{result}.",
        "Sending it again will not help. Change the request, the model or the credentials.",
    ),
    "delegation": ("", _HAND_OFF),
}
# fmt: on
ADVICE = {kind: advice for kind, (_, advice) in _TEXTS.items()}
FAILING_KINDS = ("failing_call", "same_error", "errors", "cycle", "poll")
"""Those that the errors of an outage can pass for."""
_UNANSWERABLE = ("failing_step", "repeating_reply")  # no answer is read from a reply that fails or is cut
_MAX_NAMED = 4


def kind_of(rule: str, found: Features) -> str:
    """The kind of finding whose words are true of this call. Several rules share one."""
    if found.refused:
        return "refused"
    if not found.called and rule not in ("repeating_reply", "only_talks"):
        return "failing_step" if found.failed else "same_reply" if found.size else "empty_reply"
    if found.failed:
        return "failing_call" if found.known else "same_error" if found.same_cause else "errors"
    if found.known and found.called:
        return "poll" if found.waited or found.expects else "repeat"
    return rule if rule in _TEXTS and rule != "poll" else "near_repeat"


def advise(kind: str, may_answer: bool) -> str:
    return f"{ADVICE[kind]} {INVITATION}" if may_answer and kind not in _UNANSWERABLE else ADVICE[kind]


def describe(suspects: list[Suspect]) -> tuple[str, str]:
    """The kind of loop and its message. The latest suspect comes last."""
    latest = suspects[-1]
    going_round = [s for s in suspects if s.kind in ("repeat", "failing_call") and s.call.count > 1]
    if len(going_round) > 1 and latest in going_round:
        named = ", ".join(f"{_call(s.call)} ({_count(s)})" for s in going_round[-_MAX_NAMED:])
        others = ", and others" if len(going_round) > _MAX_NAMED else ""
        return "cycle", f"The same calls keep coming round with the same results: {named}{others}."
    result = f": {_one_line(latest.result)}".rstrip(".") if latest.result else ""
    message = _TEXTS[latest.kind][0].format(
        call=_call(latest.call), tool=latest.call.tool_name, times=_count(latest), result=result
    )
    if latest.refusals:
        message += f" It was then tried {_times(latest.refusals)} while it was blocked."
    return latest.kind, message


def describe_copies(call: Evidence) -> str:
    return f"One step asked for {_call(call)} {_times(call.count)} in a row, and it seems to change something."


def describe_cut(unit: str) -> str:
    return "The model's reply fell into repeating itself" + (f": {_one_line(unit)}".rstrip(".") if unit else "") + "."


def describe_hand_offs(count: int, agents: list[str]) -> str:
    shown = " → ".join(f"`{agent}`" for agent in agents[-_MAX_NAMED - 1 :])
    earlier = "… → " if count > _MAX_NAMED else ""
    return f"The task has been passed on {_times(count)} with no new work done: {earlier}{shown}."


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _count(suspect: Suspect) -> str:
    ran = suspect.call.count - suspect.refusals
    return f"at least {MAX_TIMES} times" if ran > MAX_TIMES else _times(ran)


def _call(call: Evidence) -> str:
    return f"`{call.tool_name}`" + (f" with {_one_line(call.preview)}" if call.preview not in ("", "{}") else "")


def _one_line(text: str) -> str:
    return " ".join(text.split())
