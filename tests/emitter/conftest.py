import pytest

import halfhalt.testing
from tests.support.emitter import Log


@pytest.fixture
def events(swallowed):
    with halfhalt.testing.capture() as captured:
        yield captured


@pytest.fixture
def receipts(swallowed):
    statuses = []
    halfhalt.on(halfhalt.Receipt, lambda receipt: statuses.append(receipt.status))
    return statuses


@pytest.fixture
def log(broker):
    return Log(broker.url).create()
