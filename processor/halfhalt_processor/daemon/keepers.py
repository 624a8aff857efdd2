"""The observers that keep the ledger, the blind spots and the policy."""

from functools import partial

from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_processor.daemon.bookkeeper import Bookkeeper
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.daemon.lookout import Lookout
from halfhalt_processor.daemon.metrics import Metrics
from halfhalt_processor.daemon.observer import Observer, ObserverFactory
from halfhalt_processor.daemon.policy_keeper import PolicyKeeper
from halfhalt_protocol.subjects import FLEET


def keepers(metrics: Metrics) -> list[ObserverFactory]:
    return [partial(Bookkeeper, metrics), _by_partition]


def _by_partition(link: Link, engine: BaseEngine) -> Observer:
    return PolicyKeeper(link, engine) if engine.journal.partition == FLEET else Lookout(link, engine)
