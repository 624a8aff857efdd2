"""Changes values in a policy's text and leaves the rest as it was written, so that the diff is small."""

from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from halfhalt_detectors.policy import Sections

_MATCHERS = ("namespace", "agent", "tool")


def edit_policy(text: str, sections: Sections, scope: dict[str, str]) -> str:
    """Set `sections` at the top of a valid policy or, given matchers in `scope`, in the rule that has just those."""
    document = tomlkit.parse(text if text.endswith("\n") or not text else f"{text}\n")
    table = _rule_for(document, scope) if scope else document
    for name, values in sections.items():
        for key, value in values.items():
            if (section := _spelling(table, name)) in table:
                table[section][_spelling(table[section], key)] = value
            elif isinstance(table, InlineTable):
                table[name] = tomlkit.inline_table().add(key, value)
            else:
                table[name] = {key: value}
    return tomlkit.dumps(document)


def _rule_for(document: Any, scope: dict[str, str]) -> Any:
    key = _spelling(document, "rule")
    for rule in reversed(document.get(key, [])):
        if {name.lower(): value for name, value in rule.items() if name.lower() in _MATCHERS} == scope:
            return rule
    if not document.get(key):
        document[key] = tomlkit.aot()
    document[key].append(dict(scope))
    return document[key][-1]


def _spelling(table: Any, name: str) -> str:
    return next((key for key in table if key.lower() == name), name)
