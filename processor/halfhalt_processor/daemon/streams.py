"""The streams and buckets: made if they are missing, checked if they are not."""

import contextlib
import math
import re
from dataclasses import replace
from typing import Any

import structlog
from nats.aio.client import Client
from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, RetentionPolicy, StorageType, StoreCompression, StreamConfig, StreamInfo
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from halfhalt_processor import summaries
from halfhalt_processor.connection import Limited, SetupError, Unreachable
from halfhalt_processor.daemon.room import Room, read_room
from halfhalt_processor.daemon.settings import DEFAULT_AUDIT, DEFAULT_EVENTS, DEFAULT_SUMMARIES, Retention, Settings
from halfhalt_processor.stream_names import AUDIT, EVENTS, LEASES, SNAPSHOTS
from halfhalt_protocol import subjects

_DEDUPLICATE_FOR = 120.0
_DEDUPLICATE_AUDIT_FOR = 900.0  # with its default pings, NATS hangs up on a frozen processor within 8 minutes
_SOUND_REPLICAS = (2, 10, 23)
_MIB = 1024 * 1024
# Buckets have a cap only where NATS wants one, or where they could take the room of the other streams.
_BUCKET_CAPS = {f"KV_{LEASES}": _MIB, f"KV_{SNAPSHOTS}": 256 * _MIB}
_AMPLE = 1024 * _MIB
_LEAST_SHARE = 1 / 256  # of the default caps
_LEAST_CAP = _MIB // 4
_NO_DISK, _NO_MEMORY, _NEEDS_CAP, _CAP_TOO_HIGH, _NO_TIER, _TOO_MANY = 10047, 10028, 10113, 10122, 10120, 10027
_NO_PEERS = 10005
_FIXES = {
    _NO_DISK: "lower --max-bytes and --audit-max-bytes, or give JetStream more disk (max_file, max_file_store)",
    _NO_MEMORY: "lower --max-bytes and --audit-max-bytes, or give JetStream disk (max_file, max_file_store)",
    _CAP_TOO_HIGH: "lower --max-bytes and --audit-max-bytes, or raise the account's disk_max_stream_bytes",
    _TOO_MANY: "halfhalt needs 5 streams, so raise the account's max_streams or delete others",
    _NO_TIER: "give --replicas a number that the account has a tier for",
    10039: "turn it on for this account, with `jetstream: enabled`",
    10065: "another stream has taken some of the halfhalt.> subjects",
    10074: "--replicas above 1 needs a NATS cluster",
    10076: "start nats-server with -js",
}
_WINDOW_LIMIT = re.compile(r"duplicates window .* server limit of (\S+)")
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}

log = structlog.get_logger()


async def ensure_streams(js: JetStreamContext, settings: Settings) -> StreamInfo:
    """Returns the events stream."""
    try:
        room = await read_room(js, settings.replicas)
    except (APIError, TimeoutError) as error:
        raise _explain(error, "cannot use JetStream") from None
    replicas = {"num_replicas": settings.replicas} if settings.replicas else {}
    wanted = [
        (_bucket(LEASES), {}),  # the smallest first: if not even that fits on disk, there is none
        (_log(EVENTS, [subjects.ALL_EVENTS, subjects.ALL_CONTROL], DEFAULT_EVENTS), _limits(settings.events)),
        (_log(AUDIT, [subjects.ALL_AUDIT], DEFAULT_AUDIT, _DEDUPLICATE_AUDIT_FOR), _limits(settings.audit)),
        (_bucket(SNAPSHOTS), {}),
        (_summaries(), _limits(Retention(settings.events.max_age))),
    ]
    maker = _Maker(js, room)
    try:
        for config, asked in wanted:
            try:
                await _ensure(js, maker, config, asked | replicas, settings.update_streams)
            except (APIError, TimeoutError) as error:
                raise _explain(error, f"cannot set up the stream {config.name}", room) from None
    except SetupError:
        await maker.undo()
        raise
    maker.warn_if_cramped()
    return await js.stream_info(EVENTS)


class _Maker:
    """Makes streams as near to the defaults as NATS allows. What the operator has asked for is never changed."""

    def __init__(self, js: JetStreamContext, room: Room) -> None:
        self.storage = StorageType.FILE
        self._js = js
        self._room = room
        self._capped = 0 < room.disk < _AMPLE or bool(room.stream_disk)
        self._share = 1.0
        self._window = _DEDUPLICATE_AUDIT_FOR
        self._made: list[tuple[StreamConfig, dict[str, Any]]] = []

    async def add(self, config: StreamConfig, asked: dict[str, Any]) -> None:
        while True:
            try:
                await self._js.add_stream(self._fitted(config, asked))
                self._made.append((config, asked))
                return
            except APIError as error:
                if not self._give_way(error, config):
                    raise
            for made in self._made:
                await self._js.update_stream(self._fitted(*made))

    async def undo(self) -> None:
        """Delete the empty streams that we made.

        Otherwise they would stay too small after the operator raises the limit.
        """
        for config, _ in self._made:
            with contextlib.suppress(APIError, TimeoutError, SetupError):
                if not (await self._js.stream_info(str(config.name))).state.messages:
                    await self._js.delete_stream(str(config.name))

    def warn_if_cramped(self) -> None:
        caps = {config.name: self._fitted(config, asked).max_bytes for config, asked in self._made}
        if any((caps[one.name] or 0) < (one.max_bytes or 0) for one, asked in self._made if "max_bytes" not in asked):
            log.warning("streams made smaller than usual, to fit NATS's limits", max_bytes=caps, see="docs/brokers.md")
        if self._made and self.storage == StorageType.MEMORY:
            log.warning("streams made in memory, since NATS gives us no disk; they are lost when it restarts")

    def _give_way(self, error: APIError, config: StreamConfig) -> bool:
        """Lower what we ask for after NATS has refused it. Returns False if nothing can be lowered."""
        before = self.storage, self._capped, self._share, self._window
        if limit := _WINDOW_LIMIT.search(error.description or ""):
            self._window = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+)(ms|[hms])", limit[1]))
        elif _lacks_room(error) and config.name == f"KV_{LEASES}" and self.storage == StorageType.FILE:
            self.storage, self._capped = StorageType.MEMORY, True
        elif _lacks_room(error):
            self._capped, self._share = True, max(self._share / 2, _LEAST_SHARE)
        elif error.err_code == _NEEDS_CAP:
            self._capped = True
        return before != (self.storage, self._capped, self._share, self._window)

    def _fitted(self, config: StreamConfig, asked: dict[str, Any]) -> StreamConfig:
        room, cap = self._room, config.max_bytes or (_BUCKET_CAPS[str(config.name)] if self._capped else None)
        if cap:
            most = room.stream_disk if self.storage == StorageType.FILE else room.stream_memory
            cap = min(max(int(cap * self._share), _LEAST_CAP), most or cap)
        config = replace(config, storage=self.storage, max_bytes=cap, num_replicas=min(room.tiers, default=1))
        return _with(config, asked, self._window)


def warn_if_unsound(client: Client, events: StreamInfo) -> None:
    version = client.connected_server_version
    if (events.config.num_replicas or 1) > 1 and (version.major, version.minor, version.patch) < _SOUND_REPLICAS:
        log.warning(
            "this nats-server's replicas may differ after a crash, so that events are missed or read twice",
            version=f"{version.major}.{version.minor}.{version.patch}",
            fix=f"upgrade the cluster to {'.'.join(map(str, _SOUND_REPLICAS))} or later",
        )


async def purge(js: JetStreamContext, bucket: str, keys: str, before: int | None = None) -> None:
    """Remove keys, with revisions below `before` if given. Unlike a delete, this leaves no marker behind."""
    if before != 1:  # which the server would read as no limit
        await js.purge_stream(f"KV_{bucket}", subject=f"$KV.{bucket}.{keys}", seq=before)


def _log(name: str, held: list[str], retention: Retention, deduplicate_for: float = _DEDUPLICATE_FOR) -> StreamConfig:
    # A full stream must drop its oldest messages. If it refused new ones, no tick, receipt or cancel could get in.
    return StreamConfig(
        name=name,
        subjects=held,
        retention=RetentionPolicy.LIMITS,
        storage=StorageType.FILE,
        discard=DiscardPolicy.OLD,
        duplicate_window=deduplicate_for,
        compression=StoreCompression.S2,  # a server before 2.10 ignores it
        **_limits(retention),
    )


def _bucket(name: str) -> StreamConfig:
    # No direct gets: a replica that lags may answer them.
    return StreamConfig(
        name=f"KV_{name}",
        subjects=[f"$KV.{name}.>"],
        retention=RetentionPolicy.LIMITS,
        storage=StorageType.FILE,
        discard=DiscardPolicy.NEW,
        max_msgs_per_subject=1,
        allow_rollup_hdrs=True,
        deny_delete=True,
        allow_direct=False,
    )


def _summaries() -> StreamConfig:
    return replace(_bucket(summaries.BUCKET), discard=DiscardPolicy.OLD, **_limits(DEFAULT_SUMMARIES))


def _limits(retention: Retention) -> dict[str, Any]:
    return {name: value for name, value in vars(retention).items() if value is not None}


def _with(config: StreamConfig, asked: dict[str, Any], longest_window: float = math.inf) -> StreamConfig:
    config = replace(config, **asked)
    window = config.duplicate_window or _DEDUPLICATE_FOR
    return replace(config, duplicate_window=min(window, config.max_age or window, longest_window))


async def _ensure(
    js: JetStreamContext, maker: _Maker, config: StreamConfig, asked: dict[str, Any], update: bool
) -> None:
    name = str(config.name)
    try:
        found = (await js.stream_info(name)).config
    except NotFoundError:
        await maker.add(config, asked)
        return
    _check(found, config)
    if name == f"KV_{LEASES}" and found.storage == StorageType.MEMORY:
        maker.storage = StorageType.MEMORY
    differences = {key: value for key, value in asked.items() if getattr(found, key) != value}
    if differences and update:
        await js.update_stream(_with(found, differences))
        log.info("stream updated", stream=name, **differences)
    elif differences:
        has = {key: getattr(found, key) for key in differences}
        log.warning("stream kept as it is", stream=name, has=has, asked=differences, fix="add --update-streams")


def _lacks_room(error: APIError) -> bool:
    in_a_cluster = error.err_code == _NO_PEERS and "insufficient storage" in (error.description or "")
    return in_a_cluster or error.err_code in (_NO_DISK, _NO_MEMORY, _CAP_TOO_HIGH)


def _explain(error: Exception, doing: str, room: Room | None = None) -> Exception:
    if not isinstance(error, APIError):
        return Unreachable("JetStream did not answer; check whether NATS is frozen, overloaded or without a quorum")
    said = f"{doing}: {error.description}"
    if error.err_code in _FIXES:
        limits = {_TOO_MANY: room.streams, _NO_TIER: ", ".join(f"R{n}" for n in room.tiers)} if room else {}
        limit = limits.get(error.err_code)
        return SetupError(f"{said}{f' (the account allows {limit})' if limit else ''}; {_FIXES[error.err_code]}")
    if isinstance(error, ServiceUnavailableError):
        return Unreachable("JetStream is not available; start nats-server with -js, or wait for a quorum")
    if _lacks_room(error):
        return SetupError(f"{said}; {_FIXES[_NO_DISK]}")
    if error.err_code == _NO_PEERS:
        return Unreachable(f"{said}; wait for the cluster's nodes, or lower --replicas")
    return Limited(f"{said}; change that setting of NATS, or make the stream yourself (see docs/brokers.md)")


def _check(found: StreamConfig, wanted: StreamConfig) -> None:
    problems = [f"the subject {subject}" for subject in wanted.subjects or () if subject not in (found.subjects or ())]
    if found.retention != RetentionPolicy.LIMITS:
        problems.append("limits retention")
    if wanted.discard == DiscardPolicy.OLD and found.discard != DiscardPolicy.OLD:
        problems.append("the discard policy `old`")
    if (kept := max(wanted.max_msgs_per_subject or 0, 0)) != max(found.max_msgs_per_subject or 0, 0):
        problems.append("a history of 1" if kept else "no limit on messages per subject")
    if found.no_ack:
        problems.append("acknowledgements")
    if problems:
        raise SetupError(
            f"the stream {found.name} needs {' and '.join(problems)}; "
            f"change it with `nats stream edit {found.name}`, or delete it and halfhalt will make it"
        )
