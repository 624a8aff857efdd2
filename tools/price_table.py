"""Makes the price table from the genai-prices that is installed. See docs/budgets.md.

python tools/price_table.py
"""

import re
from datetime import UTC, date, datetime, time
from pathlib import Path

import genai_prices
import msgspec
from genai_prices import types
from genai_prices.data import providers

from halfhalt_detectors.spend import table
from halfhalt_protocol.log import Rates

KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "reasoning": "output_reasoning_mtok",
}


def regex_of(clause):
    match clause:
        case types.ClauseStartsWith():
            return "^" + re.escape(clause.starts_with.lower())
        case types.ClauseEndsWith():
            return re.escape(clause.ends_with.lower()) + "$"
        case types.ClauseRegex():
            return clause.regex
        case types.ClauseAnd():
            return "^" + "".join(f"(?=.*?(?:{regex_of(part)}))" for part in clause.and_)
    raise ValueError(f"cannot translate {clause}")


def names_of(*clauses):
    tests = {"equals": [], "starts": [], "contains": [], "regex": []}
    queue = [clause for clause in clauses if clause]
    for clause in queue:
        match clause:
            case types.ClauseOr():
                queue += clause.or_
            case types.ClauseEquals():
                tests["equals"].append(clause.equals.lower())
            case types.ClauseStartsWith():
                tests["starts"].append(clause.starts_with.lower())
            case types.ClauseContains():
                tests["contains"].append(clause.contains.lower())
            case _:
                tests["regex"].append(regex_of(clause))
    return table.Names(**{kind: tuple(dict.fromkeys(values)) for kind, values in tests.items() if values})


def rate(value, above):
    if isinstance(value, types.TieredPrices):
        value = next((tier.price for tier in reversed(value.tiers) if tier.start <= above), value.base)
    return None if value is None else float(value)


def price_on(model, day):
    """Where the price changes with the hour, the highest."""
    hours = (model.get_prices(datetime.combine(day, time(hour, 45), UTC)) for hour in range(24))
    dearest = max(hours, key=lambda prices: rate(prices.output_mtok, 0) or 0)
    values = {name: value for name, key in KEYS.items() if (value := getattr(dearest, key)) is not None}
    if not values and any(vars(dearest).values()):
        return ()
    starts = {0} | {tier.start for value in values.values() for tier in getattr(value, "tiers", ())}
    return tuple(
        Rates(above=above, **{"input": 0.0, "output": 0.0} | {name: rate(one, above) for name, one in values.items()})
        for above in sorted(starts)
    )


def model_of(model, today):
    constraints = [one.constraint for one in model.prices] if isinstance(model.prices, list) else []
    days = sorted({one.start_date for one in constraints if getattr(one, "start_date", today) > today})
    changes = tuple((int(datetime.combine(day, time(), UTC).timestamp()), price_on(model, day)) for day in days)
    return table.Model(names_of(model.match), price_on(model, today), changes or ())


def main():
    today = date.today()
    made = table.Table(
        v=table.TABLE_VERSION,
        source=f"genai-prices {genai_prices.__version__}, on {today}",
        providers={
            provider.id: table.Provider(
                names=names_of(provider.provider_match),
                makes=names_of(provider.model_match),
                models=[model_of(model, today) for model in provider.models],
                resells=tuple(provider.fallback_model_providers or ()),
            )
            for provider in providers
            if not provider.id.startswith("huggingface_")  # known only by their addresses
        },
    )
    text = msgspec.json.encode(made).replace(b'{"names"', b'\n{"names"')  # a line for each model, for diffs
    Path(table.__file__).with_suffix(".json").write_bytes(text + b"\n")


if __name__ == "__main__":
    main()
