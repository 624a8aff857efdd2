"""Reads the `[prices]` table of the policy."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from halfhalt_detectors.policy.values import BadValue, checked, closest, fields, show
from halfhalt_protocol.log import Price, Rates

_Rate = Annotated[float, Meta(ge=0)]
_EXAMPLE = "{ input = 1.0, output = 4.0 }, in dollars per million tokens"
_OTHER_WORDS = {"prompt": "input", "completion": "output", "cache_read": "cached", "cached_input": "cached"}


class _Written(Struct):
    input: _Rate
    output: _Rate
    cached: _Rate | None = None
    cache_write: _Rate | None = None
    reasoning: _Rate | None = None


def read_prices(table: Any) -> dict[str, Price]:
    """By pattern, in lower case. Raises BadValue."""
    if not isinstance(table, dict):
        raise BadValue(f'`prices` must be a table, with lines such as "my-model" = {_EXAMPLE}')
    prices: dict[str, Price] = {}
    for model, rates in table.items():
        if model.lower() in prices:
            raise BadValue(f"`prices` has {show(model)} also in another letter case; spell it one way")
        prices[model.lower()] = (_rates(f"prices.{show(model)}", model, rates),)
    return prices


def _rates(where: str, model: str, written: Any) -> Rates:
    if not isinstance(written, dict):
        raise BadValue(f"`{where}` must be a model's rates, as in {_EXAMPLE}")
    known, values = fields(_Written), {}
    for key, value in written.items():
        if isinstance(value, dict):
            raise BadValue(f"in `prices`, a name with a dot in it needs quotes, as in {show(f'{model}.{key}')}")
        if key.lower() not in known:
            meant = next((own for word, own in _OTHER_WORDS.items() if word in key.lower()), closest(key, known))
            fix = f"did you mean `{meant}`?" if meant else f"the keys here are {', '.join(known)}"
            raise BadValue(f"unknown key {show(key)} in `{where}`; {fix}")
        name, annotation, kind = known[key.lower()]
        try:
            values[name] = float(checked(value, annotation, kind))
        except BadValue as error:
            raise BadValue(f"`{where}.{name}` {error}") from None
    if not {"input", "output"} <= values.keys():
        raise BadValue(f"`{where}` needs both `input` and `output`, as in {_EXAMPLE}")
    return Rates(above=0, **values)
