"""Sorts a budget's limits by who shares them, so that a rule for a day leaves a run's limits as they are."""

import re
from typing import Any

from halfhalt_detectors.policy.values import BadValue, show
from halfhalt_detectors.settings import Duration
from halfhalt_protocol.log import Amounts

BUDGET = "budget"
SHARED = ("session.", "agent.", "namespace.")
_MULTIPLE = re.compile(r"\s*(\d{1,6}(?:\.\d{1,6})?) ?[xX\u00d7]\s*")
_LIKE_A_MULTIPLE = re.compile(r"x|\u00d7|times", re.IGNORECASE)


def take_multiples(table: dict[str, Any]) -> dict[str, float]:
    """Removes the limits such as "5x" from a table. Raises BadValue."""
    multiples = {}
    for kind in Amounts._fields:
        if isinstance(table.get(kind), str) and (found := _MULTIPLE.fullmatch(table[kind])):
            multiples[kind] = float(found[1])
            if not multiples[kind]:
                raise BadValue(f'`budget.{kind}` cannot be {show(table[kind])}; a multiple is above zero, as in "5x"')
            del table[kind]
        elif isinstance(table.get(kind), str) and _LIKE_A_MULTIPLE.search(table[kind]):
            raise BadValue(
                f'`budget.{kind}` must be an amount, or a multiple of the usual, such as "5x", not {show(table[kind])}'
            )
    return multiples


def sort_limits(table: dict[str, Any], multiples: dict[str, float], per: str, names_agent: bool) -> dict[str, Any]:
    """The table with keys such as "session.cost", which override each other like any others. Raises BadValue.

    `per` is the top table's, and holds unless this one has its own.
    """
    per = table.get("per", per)
    if per == "run":
        plain = {f"times.{kind}": None for kind in Amounts._fields if kind in table}
        return table | plain | dict.fromkeys(multiples) | {f"times.{kind}": n for kind, n in multiples.items()}
    for kind in multiples:
        raise BadValue(f'`budget.{kind}` is a multiple of one run, so it needs per = "run", not {show(per)}')
    scope = "session" if per == "session" else "agent" if names_agent else "namespace"
    return {f"{scope}.{key}" if key in Amounts._fields else key: value for key, value in table.items()}


def gather_limits(merged: dict[str, Any]) -> dict[str, Any]:
    """Turn the keys that `sort_limits` made into the fields of `BudgetSettings`."""
    limits: dict[str, dict[str, float]] = {}
    for key, value in merged.items():
        scope, _, kind = key.partition(".")
        if kind and value is not None:
            limits.setdefault(scope, {})[kind] = float(Duration.parse(value) if kind == "time" else value)
    own = {key: value for key, value in merged.items() if "." not in key and key != "per"}
    return own | {"_multiples": limits.pop("times", {}), "_shared": limits}
