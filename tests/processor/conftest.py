import pytest

from halfhalt._transports.access import Access
from halfhalt_processor.daemon import Settings
from tests.processor.brokers import configured  # noqa: F401  # a fixture
from tests.processor.wire import Wire


@pytest.fixture
async def wire(nats_url):
    wire = await Wire().connect(nats_url)
    yield wire
    await wire.client.close()


@pytest.fixture
def settings(nats_url):
    """Makes settings for a daemon in this process."""
    return lambda **given: Settings(**{"access": Access(url=nats_url), "tick": 0.05, "timeout": 20, **given})
