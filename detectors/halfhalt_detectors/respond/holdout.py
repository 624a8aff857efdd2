"""The control group: a share of runs that is only observed, to show what stepping in is worth."""

from hashlib import blake2b

CONTROL, GUARDED = "control", "guarded"


def group_of(root_id: str, share: float) -> str | None:
    """The group of a root, or None if there is no holdout.

    Raising the share never takes a run out of the control group.
    """
    if not share:
        return None
    # This must not be the hash that picks the partition, or the control group would fill whole partitions.
    digest = blake2b(root_id.encode(errors="replace"), digest_size=6, person=b"holdout").digest()
    return CONTROL if int.from_bytes(digest) < share * 2**48 else GUARDED
