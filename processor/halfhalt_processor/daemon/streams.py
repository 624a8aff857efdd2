"""The streams and buckets: made if they are missing, checked if they are not."""

from dataclasses import replace
from typing import Any

import structlog
from nats.aio.client import Client
from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, RetentionPolicy, StorageType, StreamConfig, StreamInfo
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from halfhalt_processor import summaries
from halfhalt_processor.connection import SetupError, Unreachable
from halfhalt_processor.daemon.settings import DEFAULT_AUDIT, DEFAULT_EVENTS, DEFAULT_SUMMARIES, Retention, Settings
from halfhalt_processor.stream_names import AUDIT, EVENTS, LEASES, SNAPSHOTS
from halfhalt_protocol import subjects

_DEDUPLICATE_FOR = 120.0
_DEDUPLICATE_AUDIT_FOR = 900.0  # with its default pings, NATS hangs up on a frozen processor within 8 minutes
_SOUND_REPLICAS = (2, 10, 23)
_FIXES = {
    10047: "lower --max-bytes and --audit-max-bytes, or give JetStream more disk",
    10065: "another stream has taken some of the halfhalt.> subjects",
    10074: "--replicas above 1 needs a NATS cluster",
}

log = structlog.get_logger()


async def ensure_streams(js: JetStreamContext, settings: Settings) -> StreamInfo:
    """Returns the events stream."""
    replicas = {"num_replicas": settings.replicas} if settings.replicas else {}
    wanted = [
        (_log(EVENTS, [subjects.ALL_EVENTS, subjects.ALL_CONTROL], DEFAULT_EVENTS), _limits(settings.events)),
        (_log(AUDIT, [subjects.ALL_AUDIT], DEFAULT_AUDIT, _DEDUPLICATE_AUDIT_FOR), _limits(settings.audit)),
        (_bucket(LEASES), {}),
        (_bucket(SNAPSHOTS), {}),
        (_summaries(), _limits(Retention(settings.events.max_age))),
    ]
    found = [await _ensure(js, config, asked | replicas, settings.update_streams) for config, asked in wanted]
    return found[0]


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


def _with(config: StreamConfig, asked: dict[str, Any]) -> StreamConfig:
    config = replace(config, **asked)
    window = config.duplicate_window or _DEDUPLICATE_FOR
    return replace(config, duplicate_window=min(window, config.max_age or window))


async def _ensure(js: JetStreamContext, config: StreamConfig, asked: dict[str, Any], update: bool) -> StreamInfo:
    name = str(config.name)
    try:
        try:
            info = await js.stream_info(name)
        except NotFoundError:
            return await js.add_stream(_with(config, asked))
        _check(info.config, config)
        differences = {key: value for key, value in asked.items() if getattr(info.config, key) != value}
        if differences and update:
            info = await js.update_stream(_with(info.config, differences))
            log.info("stream updated", stream=name, **differences)
        elif differences:
            has = {key: getattr(info.config, key) for key in differences}
            log.warning("stream kept as it is", stream=name, has=has, asked=differences, fix="add --update-streams")
        return info
    except APIError as error:
        if error.err_code in _FIXES:
            raise SetupError(
                f"cannot set up the stream {name}: {error.description}; {_FIXES[error.err_code]}"
            ) from None
        if isinstance(error, ServiceUnavailableError):
            raise Unreachable("JetStream is not available; start nats-server with -js, or wait for a quorum") from None
        raise Unreachable(f"cannot set up the stream {name}: {error.description}") from None
    except TimeoutError:
        raise Unreachable("JetStream did not answer; check the cluster's quorum and this user's permissions") from None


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
