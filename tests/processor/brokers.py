"""Brokers as other people configure them."""

import pytest

from halfhalt._transports.access import Access
from halfhalt_processor.daemon import Settings
from tests.support.broker import NATS_SERVER, Broker


def account(jetstream="", limits="", deny=None):
    """A configuration whose one account takes every client."""
    rights = f', permissions: {{publish: {{deny: ["{deny}"]}}}}' if deny else ""
    users = f"users: [{{user: u, password: p{rights}}}]"
    return f"accounts: {{A: {{jetstream: {{{jetstream}}}, limits: {{{limits}}}, {users}}}}}\nno_auth_user: u"


def settings_for(broker, domain=None, **given):
    return Settings(**{"access": Access(url=broker.url, js_domain=domain), "tick": 0.05, "timeout": 20, **given})


@pytest.fixture
def configured(tmp_path):
    """Starts a broker with the text of a configuration file."""
    if NATS_SERVER is None:
        pytest.skip("needs the nats-server binary: run `make nats-server`")
    started = []

    def start(config=None, **options):
        started.append(Broker(tmp_path / f"nats-{len(started)}", config=config, **options))
        return started[-1].start()

    yield start
    for broker in started:
        broker.kill()
