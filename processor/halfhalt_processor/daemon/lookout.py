"""Keeps what a partition has lately seen of each agent's blind spots."""

import msgspec

from halfhalt_detectors.engine.base import BaseEngine
from halfhalt_detectors.journal import Output
from halfhalt_detectors.runs.state import Execution
from halfhalt_processor.blind_spots import (
    LISTED_FOR,
    SIGHTINGS_VERSION,
    AgentSightings,
    Sighting,
    Sightings,
    examine,
    model_of,
    sightings_key,
)
from halfhalt_processor.daemon.keeper import Keeper
from halfhalt_processor.daemon.link import Link
from halfhalt_protocol.log import Entry

_MAX_AGENTS = 100


class Lookout(Keeper):
    def __init__(self, link: Link, engine: BaseEngine) -> None:
        super().__init__(link, engine)
        self._key = sightings_key(engine.journal.partition)
        self._agents: dict[tuple[str, str], AgentSightings] = {}
        self._touched = Output().touched

    def applied(self, entry: Entry, output: Output) -> None:
        self._touched |= output.touched

    async def _load(self) -> None:
        if stored := await self._get(self._key, Sightings):
            self._agents = {(one.namespace, one.agent): one for one in stored.agents}

    def _settle(self) -> None:
        for tree, run in self._touched.values():
            if found := examine(run):
                key = tree.namespace, run.agent
                own = self._agents.pop(key, None) or AgentSightings(namespace=key[0], agent=key[1])
                if len(self._agents) >= _MAX_AGENTS:
                    del self._agents[min(self._agents, key=self._worth)]
                self._agents[key] = own
                for name, blind in found.items():
                    self._note(own, run, name, blind)
        self._touched.clear()

    def _note(self, own: AgentSightings, run: Execution, name: str, blind: bool) -> None:
        last = own.blind.get(name)
        if blind:
            if last is None or last.time <= run.seen_at:
                own.blind[name] = Sighting(execution_id=run.id, time=run.seen_at, model=model_of(name, run))
                self._changed = True
            return
        if last and (last.execution_id == run.id or last.time < run.started_at):
            del own.blind[name]
            self._changed = True
        if run.started_at > own.sound.get(name, 0.0):
            own.sound[name], self._changed = run.started_at, True

    def _worth(self, key: tuple[str, str]) -> bool:
        return any(self._journal.now - one.time < LISTED_FOR for one in self._agents[key].blind.values())

    async def _store(self) -> None:
        agents = [self._agents[key] for key in sorted(self._agents, key=self._worth)]
        while len(data := msgspec.json.encode(Sightings(v=SIGHTINGS_VERSION, agents=agents))) > self._link.max_bytes:
            agents = agents[len(agents) // 2 + 1 :]
        await self._put(self._key, data)
