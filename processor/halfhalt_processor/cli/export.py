"""`halfhalt export`."""

import contextlib
import gzip
import json
import os
import sys
from collections.abc import AsyncGenerator, Iterator
from typing import IO

import click
import msgspec
from nats.aio.client import Client

from halfhalt_processor.cli import operator as shared
from halfhalt_processor.cli.operator import NAME, Operator, operator_command
from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.cli.screen import span
from halfhalt_processor.cli.wording import pasted
from halfhalt_processor.orders import Refused
from halfhalt_processor.reading.export import export_period, export_tree
from halfhalt_processor.reading.processors import read_processors
from halfhalt_processor.replay.exported import ExportedTree
from halfhalt_processor.replay.source import MAX_VALUE_CHARS
from halfhalt_processor.terminal import counted
from halfhalt_protocol.events import ExecutionEvent


@operator_command(
    "halfhalt export 9f2c41d07be3a865 | halfhalt replay - --policy new.toml",
    "halfhalt export --since 7d --agent coder -o week.jsonl.gz",
    json_help="Changes nothing: an export is JSON.",
)
@click.argument("ids", type=NAME, nargs=-1, metavar="[ID]...")
@click.option("--since", type=DURATION, help="Instead of ids: the trees that started in this time.")
@click.option("--until", type=DURATION, help="But not in this, the latest part of it.")
@shared.agent_option
@shared.label_option
@click.option("--no-text", is_flag=True, help="Leave out previews of prompts, arguments and results.")
@click.option("-o", "--output", metavar="FILE", default="-", help="By default standard output. *.gz is compressed.")
def export(
    operator: Operator,
    ids: tuple[str, ...],
    since: float | None,
    until: float | None,
    agent: str | None,
    labels: tuple[tuple[str, str], ...],
    no_text: bool,
    output: str,
) -> None:
    """Write runs to a file, for `replay` and `calibrate`.

    ID is an execution, correlation or session id. Each line is a whole tree; --agent and --label look at its root.
    """
    if bool(ids) == bool(since) or (ids and (until or agent or labels)):
        raise click.UsageError("give either ids, or a period such as --since 24h with its filters")
    if since and until and until >= since:
        raise click.UsageError("--until must be less than --since, as both count back from now")
    screen = operator.screen

    def wanted(namespace: str, start: ExecutionEvent) -> bool:
        in_namespace = operator.namespace in (None, namespace)
        return in_namespace and shared.matches(agent, start.agent) and shared.has_labels(labels, start.labels)

    async def sources(client: Client) -> list[AsyncGenerator[ExportedTree, None]]:
        processors = await read_processors(client)
        operator.warn_if_unwatched(processors)
        if since:
            return [export_period(client, processors.now - since, processors.now - (until or 0), wanted)]
        trees = {tree: None for id in ids for tree in await operator.trees(client, id, processors)}
        return [export_tree(client, *tree) for tree in trees]

    async def write(client: Client) -> int:
        count = 0
        found = await sources(client)
        with _writing(output) as file:
            for source in found:
                async with contextlib.aclosing(source):
                    async for tree in source:
                        if len(line := _line(tree, no_text)) > MAX_VALUE_CHARS:
                            screen.warn(f"run {tree.id} is left out: replay reads {MAX_VALUE_CHARS >> 20} MiB at most")
                            continue
                        file.write(line)
                        count += 1
            if not count and since:
                which = "run that matches" if agent or labels or until else "run"
                raise Refused(f"no {which} started{operator.where} in the last {span(since)}; nothing was written")
            if not count:
                raise Refused("the run's events are no longer kept; see --retention and --max-bytes of `serve`")
        return count

    count = operator.run(write)
    if output != "-":
        screen.note(f"Wrote {counted(count, 'tree')}. Next: halfhalt replay {pasted(output)}")


def _line(tree: ExportedTree, no_text: bool) -> bytes:
    for stored in tree.batches if no_text else ():
        for event in stored.events:
            for content in (event.input, event.output) if isinstance(event, ExecutionEvent) else ():
                if content:
                    content.preview = ""
    # ASCII is safe on a terminal.
    return json.dumps(msgspec.to_builtins(tree), separators=(",", ":")).encode() + b"\n"


@contextlib.contextmanager
def _writing(path: str) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """A file appears only when it is complete, and only its owner may read it, since it holds what agents saw."""
    in_place = os.path.exists(path) and not os.path.isfile(path)  # such as a named pipe
    draft = path if in_place else f"{os.path.realpath(path)}.{os.getpid()}.part"
    try:
        if path == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if path.lower().endswith(".gz"):
                with gzip.GzipFile("", "wb", 6, file) as packed:
                    yield packed
            else:
                yield file
        if not in_place:
            os.replace(draft, os.path.realpath(path))
    except (BrokenPipeError, TimeoutError):
        raise
    except OSError as error:
        raise Refused(f"cannot write {'the output' if path == '-' else path}: {error.strerror}") from None
    finally:
        if not in_place:
            with contextlib.suppress(OSError):
                os.remove(draft)
