"""What the test does with each shell command of the manual. Every pattern is matched at the start of the command."""

import re

RUN = (
    r"halfhalt ",
    r"python (examples/|my_agent\.py)",
    r"nats (request|subscribe) ",
    r"(uvicorn|gunicorn|huey_consumer) ",
    r"make nats-server",
    r"(export|printf|sleep|curl|cat) ",
)
"""These are run. Nothing else is, so that a new command cannot change the machine before someone has looked at it."""

NOT_RUN = {
    r"(python3 -m venv .*|pip install \.( |$))": "`make test-install` installs the checkout in a new environment",
    r"make (?!nats-server)": "these are the checks themselves; test_pages.py checks that each target exists",
    r"\.venv[\w-]*/bin/pytest ": "`make test` and `make test-adapters` run these same tests",
    r"halfhalt run .*-- (codex|claude|opencode)": "tests/gateway_clients runs the real CLIs behind the gateway",
    r"halfhalt run -- \./agent": "it needs the reader's own program and model server",
    r"(claude|codex|gemini)\b": "tests/coding_clis runs the real CLIs with these settings",
    r"halfhalt serve .*--replicas 3": "it needs a cluster; tests/chaos and tests/deploy start one",
    r"for \w+ in .*nats backup": "tests/deploy/test_backup.py runs these loops from the page",
    r"go mod ": "it edits the reader's own Go module",
}
"""Single commands that are skipped, each with the reason or the test that covers it."""

BLOCKS_NOT_RUN = {
    "docker compose": "it needs a container engine; tests/deploy checks the files, and runs their commands without one",
    "kubectl": "it needs a Kubernetes cluster; tests/deploy validates the manifests",
    "systemctl": "it installs a system service; tests/deploy checks the unit",
    "pip install ./examples/custom_detector": "tests/replay/test_custom_detector.py replays runs with this detector",
}
"""A block that contains one of these texts is skipped whole, because its other commands depend on that one."""

SERVERS = {
    r"halfhalt (dev|serve)\b": "http://127.0.0.1:8470/-/ready",
    r"halfhalt gateway ": "http://127.0.0.1:8480/-/ready",
    r"(uvicorn|gunicorn) ": "http://127.0.0.1:8000/docs",
    r"huey_consumer ": "Huey consumer started",
    r"nats subscribe ": "Subscribing on",
}
"""Commands that do not end by themselves. Each is ready when this URL answers, or when it has printed this text."""

STATUSES = {
    r"(python examples/run/model\.py )?halfhalt run ": 124,  # the scripted model loops, so halfhalt stops it
}
"""Exit statuses other than 0."""

NEEDS_AN_OUTAGE = r"halfhalt release payments-api"
NEEDS_NO_BROKER = r"halfhalt (run|dev|check|replay|calibrate|hooks)\b|python examples/run/|make |export |printf "


def find(patterns, command):
    """The first pattern that the command matches, after any variables that it sets."""
    bare = re.sub(r"""^(\w+=("[^"]*"|\S*) +)+""", "", command)
    return next((pattern for pattern in patterns if re.match(pattern, bare, re.DOTALL)), None)


def skips_block(block):
    return next((text for text in BLOCKS_NOT_RUN if text in block), None)
