"""What each rule of the loop detector earns: `python -m bench.rules RUNS...`.

Each rule is removed in turn, so that its steps fall to the next rule that fits. The table says what then gets worse:
in each file of real runs (one source, in the run format with outcomes), and among the project's scenarios and stories.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest.mock import patch

from halfhalt_detectors.builtin.loop import detector, rules
from halfhalt_detectors.builtin.loop.features import Features
from halfhalt_detectors.policy import Policy
from halfhalt_processor.replay.events import sealed_events
from halfhalt_processor.replay.files import Files
from halfhalt_processor.replay.player import play
from halfhalt_protocol.commands import STOPS
from halfhalt_protocol.events import ExecutionEvent
from tests.support import scenarios
from tests.support.stories import EXPECTED, tell

LONG = 25  # calls
_INVENTED = "wrong"
_POLICY = Policy("")

Harm = Counter[str]


@dataclass
class Case:
    source: str
    judge: Callable[[], Harm]
    """Plays it, and counts what is bad in the verdict."""
    harm: Harm = field(default_factory=Counter)
    rules: set[str] = field(default_factory=set)


def _harm_of_run(events: list[ExecutionEvent], good: bool, calls: int) -> Harm:
    commands = play(events, _POLICY).commands
    stop = next((at for at, command in commands if command.action in STOPS), None)
    if good:
        return Counter({"good runs stopped": stop is not None, "good runs disturbed": bool(commands)})
    if calls < LONG:
        return Counter({"short runaways missed": not commands})
    return Counter({"calls lost": calls - 1 if stop is None else stop})


def _harm_of_story(story: object, length: int, right: Callable[[object], bool]) -> Harm:
    return Counter({_INVENTED: not right(tell(story, length)[1])})


def _harm_of_scenario(scenario: scenarios.Scenario) -> Harm:
    return Counter({_INVENTED: not scenario.is_right()})


def cases(paths: list[str]) -> Iterator[Case]:
    with Files(paths) as files:
        for file, run in files.runs():
            good = run.outcome == "success" and not run.went_wrong
            if good or (run.outcome == "failure" and run.ended_by.endswith("_limit")):
                calls, events = sum(len(step.calls) for step in run.steps), list(sealed_events(run))
                yield Case(Path(file).name.partition(".")[0], partial(_harm_of_run, events, good, calls))
    for scenario in scenarios.load():
        yield Case(f"scenario {scenario.id}", partial(_harm_of_scenario, scenario))
    for group, length, right in EXPECTED:
        for name, story in group.items():
            yield Case(f"story {name}", partial(_harm_of_story, story, length, right))


def note_rules(case: Case) -> None:
    def noting(features: Features) -> rules.Rule:
        case.rules.add((rule := rules.rule_for(features)).name)
        return rule

    with patch.object(detector, "rule_for", noting):
        case.harm = case.judge()


def without(rule: rules.Rule, all_cases: list[Case]) -> dict[str, Harm]:
    """By source, how much more harm there is. Less is negative."""
    more: dict[str, Harm] = {}
    with patch.object(rules, "RULES", tuple(other for other in rules.RULES if other is not rule)):
        for case in all_cases:
            if rule.name in case.rules:
                change = more.setdefault(case.source, Counter())
                change.update(case.judge())
                change.subtract(case.harm)
    return more


def main() -> None:
    all_cases = list(cases(sys.argv[1:]))
    for case in all_cases:
        note_rules(case)
    print("| Rule | Sources that get worse | Invented runs that go wrong | Change on real runs |\n|---|--:|--:|---|")
    for rule in rules.RULES[:-1]:
        more = without(rule, all_cases)
        invented = [source for source, harm in more.items() if harm[_INVENTED] > 0]
        real = {source: harm for source, harm in more.items() if _INVENTED not in harm}
        total: Harm = Counter()
        for harm in real.values():
            total.update(harm)
        change = ", ".join(f"{count:+} {measure}" for measure, count in total.items() if count)
        print(f"| `{rule.name}` | {sum(bool(+harm) for harm in real.values())} | {len(invented)} | {change} |")
        print(f"  {rule.name}: {', '.join(invented)}", file=sys.stderr)


if __name__ == "__main__":
    main()
