"""Stores the policy in force where the CLI can read it, even after its entry has expired from the log."""

import msgspec

from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.journal import Output
from halfhalt_processor.daemon.keeper import Keeper
from halfhalt_processor.daemon.link import Link
from halfhalt_processor.ledger import LEDGER_VERSION, POLICY_KEY, StoredPolicy
from halfhalt_protocol.log import Entry, PolicyChanged


class PolicyKeeper(Keeper):
    """Every owner begins by writing its policy into the log, so there is nothing to load."""

    def __init__(self, link: Link, engine: BaseEngine) -> None:
        super().__init__(link, engine)
        self._text = ""

    def applied(self, entry: Entry, output: Output) -> None:
        if type(entry) is PolicyChanged:
            self._text, self._changed = entry.text, True

    async def _store(self) -> None:
        data = msgspec.json.encode(StoredPolicy(v=LEDGER_VERSION, text=self._text))
        if len(data) > self._link.max_bytes:
            data = msgspec.json.encode(StoredPolicy(v=LEDGER_VERSION, text=None))
        await self._put(POLICY_KEY, data)
