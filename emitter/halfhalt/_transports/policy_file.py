"""Reads a policy from disk, for `local()` and the daemon alike."""

import json
import os

from halfhalt_detectors.policy import MAX_POLICY_BYTES, TOO_LARGE, Policy, PolicyError, registry


class UnreadablePolicy(PolicyError):
    """The problem is not in the policy's text: the file is missing, or an installed detector is broken."""


def load_policy(path: str | os.PathLike[str] | None, observe: bool = False) -> Policy:
    """The policy in the file, or the default one, with every installed detector. Raises PolicyError."""
    try:
        detectors = registry.installed()
    except registry.DetectorError as error:
        raise UnreadablePolicy(str(error)) from error
    if path is None:
        return Policy(observe=observe, detectors=detectors)
    try:
        return Policy(_read(path), observe=observe, detectors=detectors)
    except PolicyError as error:
        raise type(error)(f"{os.fspath(path)}: {error}") from None


def _read(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_POLICY_BYTES + 1)
    except OSError as error:
        raise UnreadablePolicy(f"cannot read it: {error.strerror}") from None
    if len(data) > MAX_POLICY_BYTES:
        raise PolicyError(TOO_LARGE)
    encoding = json.detect_encoding(data)  # Windows tools write UTF-16, with or without a mark
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise PolicyError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
