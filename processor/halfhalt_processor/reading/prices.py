"""Gives each step in the log the dollars that the engine charged for it."""

import contextlib
from bisect import bisect_right
from collections import defaultdict

from msgspec.structs import replace
from nats.aio.client import Client

from halfhalt_detectors.spend.prices import dollars, names_of, needs_price
from halfhalt_detectors.spend.quotes import QUOTED_FOR, quote_subject
from halfhalt_detectors.spend.table import list_price
from halfhalt_processor.reading.scan import read_all
from halfhalt_processor.stream_names import EVENTS
from halfhalt_protocol import codec
from halfhalt_protocol.errors import ProtocolError
from halfhalt_protocol.events import Event, StepCompleted
from halfhalt_protocol.log import Forwarded, Price, Quote


class Prices:
    """The quotes of one partition."""

    def __init__(self, quotes: list[Quote]) -> None:
        self._quotes: defaultdict[tuple[str, ...], list[Quote]] = defaultdict(list)
        for quote in quotes:
            self._quotes[quote.names].append(quote)

    def fill(self, events: list[Event], time: float) -> list[Event]:
        """The events of a message that the log stored at `time`, with the cost of each step that has a price."""
        return [self._priced(one, time) if type(one) is StepCompleted and needs_price(one) else one for one in events]

    def _priced(self, step: StepCompleted, time: float) -> StepCompleted:
        price = self._price(names_of(step), time)
        return replace(step, cost=dollars(step, price)) if price else step

    def _price(self, names: tuple[str, ...], time: float) -> Price:
        quotes = self._quotes.get(names, [])
        if index := bisect_right(quotes, time + 0.001, key=lambda quote: quote.time):  # times are rounded
            return quotes[index - 1].price
        # No processor has read the step yet, or its quote has expired.
        return quotes[0].price if quotes else next(filter(None, (list_price(name, time) for name in names)), ())


async def read_prices(client: Client, partition: str, since: float | None = None) -> Prices:
    """`since` is the time of the first step that is to be priced."""
    quotes = []
    for message in await read_all(client, EVENTS, quote_subject(partition), since and max(since - QUOTED_FOR, 0.0)):
        with contextlib.suppress(ProtocolError):
            entry = codec.decode_entry(message.subject, message.data)
            if isinstance(entry, Forwarded) and isinstance(entry.entry, Quote):
                quotes.append(entry.entry)
    return Prices(quotes)
