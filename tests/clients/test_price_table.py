"""The table that we ship gives what genai-prices itself gives."""

from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from halfhalt_detectors.spend.prices import dollars
from halfhalt_detectors.spend.table import list_price, table
from halfhalt_protocol.events import StepCompleted


def test_the_table_is_made_from_the_pinned_version():
    assert table().source.startswith(f"genai-prices {genai_prices.__version__},"), "run tools/price_table.py"


@pytest.mark.parametrize("provider", [one for one in providers if one.id in table().providers], ids=lambda one: one.id)
def test_every_model_costs_the_same(provider):
    made = datetime.fromisoformat(table().source.rpartition(" ")[2]).replace(hour=2, tzinfo=UTC)  # a peak hour
    for model in provider.models:
        rates = model.get_prices(made)
        if not provider.find_model(model.id) or not rates.input_mtok or rates.requests_kcount:
            continue
        price = list_price(f"{provider.id}/{model.id}", made.timestamp())
        for size in (10_000, 1_000_000):
            usage = {"input_tokens": size, "output_tokens": 900, "cache_write_tokens": 2000}
            theirs = genai_prices.calc_price(
                genai_prices.Usage(**usage, cache_read_tokens=3000, output_reasoning_tokens=400),
                model.id,
                provider_id=provider.id,
                genai_request_timestamp=made,
            )
            step = StepCompleted(
                execution_id="", root_execution_id="", **usage, cached_tokens=3000, reasoning_tokens=400
            )
            assert dollars(step, price) == pytest.approx(float(theirs.total_price)), model.id
