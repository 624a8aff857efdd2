"""From a step's model and tokens to dollars."""

from fnmatch import fnmatchcase

from halfhalt_protocol.events import StepCompleted
from halfhalt_protocol.log import Price


def needs_price(step: StepCompleted) -> bool:
    """A cost that the agent reports wins."""
    return not step.cost and bool(step.input_tokens or step.output_tokens or step.cached_tokens)


def names_of(step: StepCompleted) -> tuple[str, ...]:
    """The dependency is the name that was asked for, where that is an alias such as a deployment's."""
    return tuple(filter(None, (step.model, step.dependency))) or ("",)


def own_price(prices: dict[str, Price], name: str) -> Price:
    """From the policy's `[prices]`: that of the name itself, or else of the longest pattern that matches."""
    name = name.lower()
    matching = [pattern for pattern in prices if fnmatchcase(name, pattern)]
    return prices.get(name) or (prices[max(matching, key=len)] if matching else ())


def dollars(step: StepCompleted, price: Price) -> float:
    from_cache = step.cached_tokens + step.cache_write_tokens
    # A total that is less than its parts was reported without them, as Anthropic's API does.
    fresh = step.input_tokens - (from_cache if step.input_tokens >= from_cache else 0)
    visible = step.output_tokens - (step.reasoning_tokens if step.output_tokens >= step.reasoning_tokens else 0)
    rates = price[0]
    for tier in price[1:]:
        rates = tier if fresh + from_cache > tier.above else rates
    return (
        fresh * rates.input
        + step.cached_tokens * (rates.input if rates.cached is None else rates.cached)
        + step.cache_write_tokens * (rates.input if rates.cache_write is None else rates.cache_write)
        + visible * rates.output
        + step.reasoning_tokens * (rates.output if rates.reasoning is None else rates.reasoning)
    ) / 1e6
