"""The prices that a partition uses. Each goes into its log, so that all who read the log derive the same dollars."""

from msgspec.structs import replace

from halfhalt_detectors.journal import Journal
from halfhalt_detectors.limits import MAX_MODELS
from halfhalt_detectors.policy import Policy
from halfhalt_detectors.runs.state import Execution
from halfhalt_detectors.spend.prices import dollars, names_of, needs_price
from halfhalt_protocol import subjects
from halfhalt_protocol.events import StepCompleted
from halfhalt_protocol.log import Quote

QUOTED_FOR = 3600.0  # so a new table takes effect, and a log whose start expires still has its prices


def quote_subject(partition: str) -> str:
    """Within the partition's log, and apart from its ticks, so that a reader finds them cheaply."""
    return subjects.internal(partition).removesuffix("entry") + "quote"


class Quotes:
    def __init__(self, journal: Journal, quotes: list[Quote]) -> None:
        self._journal = journal
        self.by_names = {quote.names: quote for quote in quotes}

    def priced(self, execution: Execution, step: StepCompleted, policy: Policy) -> StepCompleted:
        """The step with its cost. One that has tokens and no price is counted in the execution."""
        if not needs_price(step):
            return step
        names, now = names_of(step), self._journal.now
        quote = self.by_names.get(names)
        if quote is None or now - quote.time >= QUOTED_FOR:
            quote = Quote(names=names, price=policy.price(names, now), time=now)
            self.by_names.pop(names, None)
            self.by_names[names] = quote
            if len(self.by_names) > MAX_MODELS:
                del self.by_names[next(iter(self.by_names))]
            self._journal.forward(self._journal.partition, quote)
        if quote.price:
            if execution.unpriced_model == step.model:  # the policy has given it one since
                execution.unpriced_model = None
            return replace(step, cost=dollars(step, quote.price))
        execution.unpriced_steps += 1
        execution.unpriced_model = step.model or ""
        return step

    def read(self, quote: Quote) -> None:
        """Take a price from the log.

        It equals ours, unless we have taken over from a release with another price table.
        """
        if (own := self.by_names.get(quote.names)) and own.time == quote.time:
            self.by_names[quote.names] = quote
