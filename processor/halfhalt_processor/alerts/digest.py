"""Findings since the last message, grouped so that one problem in a thousand runs reads as one line."""

from msgspec import Struct

from halfhalt_protocol.findings import AnyFinding

MAX_GROUPS = 20
MAX_EXAMPLES = 3

_Key = tuple[str, str, str, str]


class Group(Struct, kw_only=True):
    namespace: str
    agent: str
    detector: str
    kind: str
    count: int = 0
    commands: dict[str, int] = {}
    """How many were issued, by action."""
    withheld: dict[str, int] = {}
    """How many the mode, the holdout or the cap on cancels held back, by action."""
    answered: int = 0
    """How many the model said were intended."""
    answer: str = ""
    """The latest reason that it gave."""
    examples: list[AnyFinding] = []
    """The latest finding of each of the first few executions."""


class Digest:
    def __init__(self) -> None:
        self._groups: dict[_Key, Group] = {}
        self.left_out = 0
        """Findings that came when there was no room for another group."""

    @property
    def groups(self) -> list[Group]:
        return sorted(self._groups.values(), key=lambda group: -group.count)

    def add(self, namespace: str, finding: AnyFinding) -> None:
        if (group := self._group_for(namespace, finding)) is None:
            self.left_out += 1
            return
        group.count += 1
        _show(group, finding)

    def add_command(self, namespace: str, finding: AnyFinding, action: str, withheld: bool) -> None:
        if group := self._group_for(namespace, finding):
            counts = group.withheld if withheld else group.commands
            counts[action] = counts.get(action, 0) + 1
            _show(group, finding)

    def add_answer(self, namespace: str, finding: AnyFinding, reason: str) -> None:
        if group := self._group_for(namespace, finding):
            group.answered, group.answer = group.answered + 1, reason
            _show(group, finding)

    def _group_for(self, namespace: str, finding: AnyFinding) -> Group | None:
        key = namespace, finding.agent, finding.detector, finding.kind
        if key not in self._groups:
            if len(self._groups) >= MAX_GROUPS and not self._make_room(namespace):
                return None
            self._groups[key] = Group(namespace=namespace, agent=key[1], detector=key[2], kind=key[3])
        return self._groups[key]

    def _make_room(self, namespace: str) -> bool:
        """One namespace's many agents must not hide another's only one."""
        names = [key[0] for key in self._groups]
        crowded = max(set(names), key=names.count)
        if names.count(crowded) <= names.count(namespace) + 1:
            return False
        smallest = min((key for key in self._groups if key[0] == crowded), key=lambda key: self._groups[key].count)
        self.left_out += self._groups.pop(smallest).count
        return True


def _show(group: Group, finding: AnyFinding) -> None:
    shown = [one.execution_id for one in group.examples]
    if finding.execution_id in shown:
        group.examples[shown.index(finding.execution_id)] = finding
    elif len(shown) < MAX_EXAMPLES:
        group.examples.append(finding)
