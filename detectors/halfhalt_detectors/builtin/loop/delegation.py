"""Delegation that recurses or goes round: down a line of executions, or among the children of one."""

from itertools import islice

from halfhalt_detectors.builtin.loop.features import mix, name_key
from halfhalt_detectors.builtin.loop.score import KEPT_AFTER_NEWS
from halfhalt_detectors.builtin.loop.window import LoopWindow, Relay
from halfhalt_detectors.runs.state import Execution, Tree
from halfhalt_protocol.events import ExecutionEnded

_MAX_LINE = 40
_MAX_OUTCOMES = 16
_MAX_AGENTS = 5
_PAUSE = 4.0
_SAME_TASK = 1.0
_OTHER_WORDS = 0.27  # suspicion, which at the usual threshold ends a line only after more than 30 hand-offs


def judge_line(tree: Tree, newest: Execution, detector: str) -> tuple[float, list[Execution]]:
    """The score of the line that ends in `newest`, and its members from where the repetition began.

    An agent's second turn in the line is a strike, unless it did some work that had not been done further up.
    """
    line = [newest, *islice(tree.ancestors(newest), _MAX_LINE)][::-1]
    score, began = 0.0, len(line) - 1
    agents: dict[str, int] = {}
    tasks: set[tuple[str, int]] = set()
    done: set[int] = {0}
    for place, member in enumerate(line):
        work = _work_of(member, detector)
        prompt = member.prompt.masked if member.prompt and not member.prompt.partial else None
        if member.agent in agents and work in done:
            began = min(began, agents[member.agent])
            score += _SAME_TASK if (member.agent, prompt) in tasks else _OTHER_WORDS
        elif work not in done:
            score *= KEPT_AFTER_NEWS
            began, agents = len(line) - 1, {}
        agents.setdefault(member.agent, place)
        if prompt is not None:
            tasks.add((member.agent, prompt))
        if work is not None:
            done.add(work)
    return score, line[began:]


def judge_relay(end: ExecutionEnded, child: Execution, own: LoopWindow, parent: LoopWindow) -> Relay:
    """Add a child to its parent's relay. It is a strike if it takes over from another agent, only to repeat itself.

    One agent that is asked the same thing many times is a vote, and a relay with pauses in it is a schedule.
    """
    relay = parent.relay = parent.relay or Relay()
    outcome = None
    if child.prompt and end.output and not (child.prompt.partial or end.output.partial):
        outcome = mix(mix(name_key(child.agent) + own.work, child.prompt.masked), end.output.masked)
    idle = own.began - relay.ended if own.began and relay.ended else 0.0
    if outcome not in relay.outcomes or relay.work != parent.work or idle >= _PAUSE:
        relay.hand_offs, relay.agents = 0, [child.agent]
    elif relay.agents[-1] != child.agent:
        relay.hand_offs += 1
        relay.agents = [*relay.agents[1 - _MAX_AGENTS :], child.agent]
    if outcome is not None:
        relay.outcomes = [*relay.outcomes[1 - _MAX_OUTCOMES :], outcome]
    relay.work, relay.ended = parent.work, end.mono
    return relay


def _work_of(member: Execution, detector: str) -> int | None:
    """None if it is not known, as for one that has ended after calls other than the hand-off."""
    window: LoopWindow | None = member.windows.get(detector)
    if window is None:
        return 0 if member.call_count <= 1 else None
    return window.work
