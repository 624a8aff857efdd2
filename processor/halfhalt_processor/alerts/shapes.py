"""The body of a webhook message."""

from typing import Any
from urllib.parse import quote

import msgspec

from halfhalt_processor.alerts.digest import Digest, Group
from halfhalt_processor.terminal import plain
from halfhalt_protocol.commands import STOPS

VERSION = 1
_SLACK_TEXT = 2900  # Slack refuses a section of over 3,000 characters


def generic(digest: Digest, id: str, dashboard: str | None = None) -> dict[str, Any]:
    groups = [msgspec.structs.asdict(group) | {"links": _links(group, dashboard)} for group in digest.groups]
    return {"v": VERSION, "id": id, "summary": _summary(digest), "groups": groups, "left_out": digest.left_out}


def slack(digest: Digest, id: str, dashboard: str | None = None) -> dict[str, Any]:
    """Whatever an agent wrote goes in `plain_text`, where Slack makes no links, mentions or formatting."""
    blocks: list[dict[str, Any]] = [{"type": "header", "text": _plain_text(_summary(digest))}]
    for group in digest.groups:
        blocks.append({"type": "section", "text": _plain_text(_describe(group))})
        links = [f"<{url}|Open example {n}>" for n, url in enumerate(_links(group, dashboard), 1)]
        if elements := [{"type": "mrkdwn", "text": link} for link in links if len(link) <= _SLACK_TEXT]:
            blocks.append({"type": "context", "elements": elements})
    if digest.left_out:
        blocks.append({"type": "section", "text": _plain_text(f"And {digest.left_out:,} more: halfhalt findings")})
    return {"text": _summary(digest), "blocks": blocks}


SHAPES = {"json": generic, "slack": slack}


def _links(group: Group, dashboard: str | None) -> list[str]:
    """The dashboard's page for each example. A breaker's finding has no run."""
    if not dashboard:
        return []
    ids = [quote(one.execution_id, safe="", errors="replace") for one in group.examples]
    pages = [f"run/{id}?namespace={group.namespace}" if id else "breakers" for id in ids]
    return [f"{dashboard.rstrip('/')}/#/{page}" for page in pages]


def _summary(digest: Digest) -> str:
    groups = digest.groups
    findings = sum(group.count for group in groups) + digest.left_out
    totals = {"finding": findings, "answer": sum(group.answered for group in groups)}
    totals |= {stop.replace("_", "-"): sum(group.commands.get(stop, 0) for group in groups) for stop in STOPS}
    counts = [f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in totals.items() if n]
    return f"halfhalt: {', '.join(counts) or 'commands'}"


def _describe(group: Group) -> str:
    done = [
        f"{verb} {', '.join(f'{count:,} {action}' for action, count in counts.items())}"
        for verb, counts in (("sent", group.commands), ("withheld", group.withheld))
        if counts
    ]
    title = f"{group.agent or 'The fleet'} in {group.namespace}: {group.detector}, {group.kind} ({group.count:,})"
    lines = ["; ".join([title, *done])]
    lines += [f"• {one.execution_id or one.dependency}: {one.message}"[:600] for one in group.examples]
    if group.answered:
        lines.append(f"Intended, says the model ({group.answered:,}){': ' * bool(group.answer)}{group.answer}")
    return "\n".join(map(plain, lines))


def _plain_text(text: str) -> dict[str, Any]:
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return {"type": "plain_text", "text": escaped[:_SLACK_TEXT], "emoji": False}
