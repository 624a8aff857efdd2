"""Delegation that recurses or goes round: a line of executions, each passing its task to the next."""

from itertools import islice

from halfhalt_detectors.loop.judge import CERTAIN, POSSIBLE
from halfhalt_detectors.loop.score import KEPT_AFTER_NEWS
from halfhalt_detectors.loop.window import LoopWindow
from halfhalt_detectors.state import Execution, Tree

_MAX_LINE = 40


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
            score += CERTAIN if (member.agent, prompt) in tasks else POSSIBLE
        elif work not in done:
            score *= KEPT_AFTER_NEWS
            began, agents = len(line) - 1, {}
        agents.setdefault(member.agent, place)
        if prompt is not None:
            tasks.add((member.agent, prompt))
        if work is not None:
            done.add(work)
    return score, line[began:]


def _work_of(member: Execution, detector: str) -> int | None:
    """None if it is not known, as for one that has ended after calls other than the hand-off."""
    window: LoopWindow | None = member.windows.get(detector)
    if window is None:
        return 0 if member.call_count <= 1 else None
    return window.work
