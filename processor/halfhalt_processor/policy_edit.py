"""Changes values in a policy's text and leaves the rest as it was written, so that the diff is small."""

from typing import Any

import tomlkit
from tomlkit.items import AoT, InlineTable

from halfhalt_detectors.policy import Policy, Sections


def with_rule(policy: Policy, namespace: str, agent: str) -> tuple[str, int]:
    """The policy's text with a rule for just these patterns, and that rule's number. A new rule goes last."""
    if namespace == agent == "*":
        return policy.text, 0
    for number, (rule, _) in reversed(list(enumerate(policy.layers))):
        if (rule.namespace, rule.agent, rule.tool) == (namespace, agent, None):
            return policy.text, number
    document: Any = tomlkit.parse(f"{policy.text.rstrip()}\n".lstrip("\n"))
    key = _spelling(document, "rule")
    if not document.get(key):
        document.pop(key, None)
        document[key] = tomlkit.aot()
    table: Any = tomlkit.table() if isinstance(document[key], AoT) else tomlkit.inline_table()
    table.update({name: value for name, value in (("namespace", namespace), ("agent", agent)) if value != "*"})
    document[key].append(table)
    if isinstance(document[key], AoT) and len(document[key]) > 1:
        table.trivia.indent = "\n"
    return tomlkit.dumps(document), len(policy.layers)


def with_values(text: str, number: int, sections: Sections) -> str:
    """Set values in a valid policy: in the rule of this number, or with 0 at the top."""
    document: Any = tomlkit.parse(f"{text.rstrip()}\n".lstrip("\n"))
    table = document[_spelling(document, "rule")][number - 1] if number else document
    for name, values in sections.items():
        for key, value in values.items():
            if (section := _spelling(table, name)) in table:
                table[section][_spelling(table[section], key)] = value
            elif isinstance(table, InlineTable):
                table[name] = tomlkit.inline_table().add(key, value)
            else:
                table[name] = {key: value}
    return tomlkit.dumps(document)


def _spelling(table: Any, name: str) -> str:
    return next((key for key in table if key.lower() == name), name)
