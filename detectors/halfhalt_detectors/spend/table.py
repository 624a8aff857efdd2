"""List prices by a model's name. `tools/price_table.py` makes `table.json` from genai-prices, under `table.LICENSE`.

That library would bring pydantic into every agent's install, and half a second of imports into its first step.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

import msgspec
from msgspec import Struct

from halfhalt_protocol.log import Price

TABLE_VERSION = 1
_WRAPPERS = ("models", "litellm", "litellm_proxy", "gateway")


class Names(Struct, omit_defaults=True, gc=False):
    """The names, in lower case, that pass any of these tests."""

    equals: tuple[str, ...] = ()
    starts: tuple[str, ...] = ()
    contains: tuple[str, ...] = ()
    regex: tuple[str, ...] = ()

    def __contains__(self, name: str) -> bool:
        return (
            name in self.equals
            or name.startswith(self.starts)
            or any(part in name for part in self.contains)
            or any(re.search(pattern, name) for pattern in self.regex)
        )


class Model(Struct, omit_defaults=True, gc=False):
    names: Names
    price: Price
    """Empty if it is not paid by the token."""
    changes: tuple[tuple[int, Price], ...] = ()
    """Prices that have been announced, each with the time from which it holds."""


class Provider(Struct, omit_defaults=True, gc=False):
    names: Names
    makes: Names
    """The models that are taken to be this provider's when they come without its name."""
    models: list[Model]
    resells: tuple[str, ...] = ()


class Table(Struct):
    v: int
    source: str
    providers: dict[str, Provider]


def list_price(name: str, now: float) -> Price:
    """Empty if the table has none."""
    model = _find(name.strip().lower())
    if model is None:
        return ()
    return next((price for since, price in reversed(model.changes) if now >= since), model.price)


@cache
def table() -> Table:
    from pkgutil import get_data  # only a step with tokens needs it

    return msgspec.json.decode(get_data(__name__, "table.json") or b"", type=Table)


@lru_cache(maxsize=1024)
def _find(name: str) -> Model | None:
    providers = table().providers
    for provider, own in _readings(name):
        models = [model for one in (provider, *map(providers.__getitem__, provider.resells)) for model in one.models]
        for spelling in dict.fromkeys([own, re.sub(r"-(20\d\d)(\d\d)(\d\d)(?=$|[-:])", r"-\1-\2-\3", own)]):
            if found := next((model for model in models if spelling in model.names), None):
                return found
    return None


def _readings(name: str) -> Iterator[tuple[Provider, str]]:
    """Each provider that may sell the model, with its name there, the likeliest first.

    Events do not name the provider.
    """
    providers = table().providers
    prefixed = re.fullmatch(r"([\w-]+)[/:](.{1,120})", name)
    seller = _provider_named(prefixed[1]) if prefixed else None
    if prefixed and (seller or prefixed[1] in _WRAPPERS):
        if seller:
            yield seller, prefixed[2]
        yield from _readings(prefixed[2])
    elif re.match(r"[a-z-]+\.[a-z]", name):
        yield providers["aws"], name
    yield from [(one, name) for one in providers.values() if name in one.makes][:1]
    if prefixed:
        yield providers["openrouter"], name


def _provider_named(prefix: str) -> Provider | None:
    providers = table().providers
    exact = providers.get(prefix.removesuffix("_ai"))
    return exact or next((one for one in providers.values() if prefix in one.names), None)
