"""NATS subjects. Users' ids enter them only as hashes."""

import re

from xxhash import xxh3_64_hexdigest

from halfhalt_protocol.errors import ProtocolError

DEFAULT_NAMESPACE = "default"
PARTITIONS = tuple("0123456789abcdef")
FLEET = "fleet"
"""The partition for what concerns all others. Its log is the control subjects."""

ALL_EVENTS = "halfhalt.events.>"
ALL_CONTROL = "halfhalt.control.>"
ALL_AUDIT = "halfhalt.audit.>"

# No namespace or action begins with "_", so permissions can keep agents and operators from writing these entries.
INTERNAL = "_log"
_NO_ROOT = "process"
_TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def is_token(name: str) -> bool:
    """Whether `name` may stand in a subject as a namespace or an emitter id."""
    return _TOKEN.fullmatch(name) is not None


def check_namespace(namespace: str) -> str:
    """Return `namespace`, or raise ProtocolError."""
    if not is_token(namespace):
        raise ProtocolError(
            f"bad namespace {namespace[:80]!r}: use 1 to 64 letters, digits, '-' or '_', a letter or digit first"
        )
    return namespace


def hash_id(value: str) -> str:
    """16 hex digits that stand for an id in a subject or key."""
    return xxh3_64_hexdigest(value.encode("utf-8", "surrogatepass"))


def partition_of(root_execution_id: str) -> str:
    return hash_id(root_execution_id)[0]


def events(namespace: str, root_execution_id: str) -> str:
    root = hash_id(root_execution_id)
    return f"halfhalt.events.{root[0]}.{namespace}.{root}"


def process_events(namespace: str, partition: str) -> str:
    """For what belongs to no one root: heartbeats, and receipts for commands that hold for a whole process."""
    return f"halfhalt.events.{partition}.{namespace}.{_NO_ROOT}"


def commands(namespace: str, emitter: str) -> str:
    return f"halfhalt.commands.{namespace}.{emitter}"


def control(action: str) -> str:
    return f"halfhalt.control.{action}"


def log(partition: str) -> str:
    """The filter that reads one partition's log."""
    return ALL_CONTROL if partition == FLEET else f"halfhalt.events.{partition}.>"


def internal(partition: str) -> str:
    """Where processors write their own entries into a partition's log."""
    return f"{log(partition)[:-1]}{INTERNAL}.entry"


def audit(partition: str, namespace: str | None, root_execution_id: str | None) -> str:
    return f"halfhalt.audit.{partition}.{namespace or '_'}.{hash_id(root_execution_id) if root_execution_id else '_'}"
