"""`halfhalt export`."""

import asyncio
import contextlib
import gzip
import os
import sys
from collections.abc import AsyncGenerator, Iterator
from typing import IO

import click
from nats.aio.client import Client

from halfhalt_processor.cli import operator as shared
from halfhalt_processor.cli.operator import NAME, Operator, operator_command
from halfhalt_processor.cli.options import DURATION
from halfhalt_processor.cli.screen import span
from halfhalt_processor.cli.wording import pasted
from halfhalt_processor.orders import Refused
from halfhalt_processor.reading.export import export_period, export_tree, write_tree
from halfhalt_processor.reading.processors import read_processors
from halfhalt_processor.replay.exported import ExportedTree
from halfhalt_processor.replay.spool import NoRoom
from halfhalt_processor.terminal import counted
from halfhalt_protocol.events import ExecutionEvent

_EXPIRED = "events are no longer kept; see --retention and --max-bytes of `serve`"


@operator_command(
    "halfhalt export 9f2c41d07be3a865 | halfhalt replay - --policy new.toml",
    "halfhalt export --since 7d --agent coder -o week.jsonl.gz",
    json_help="Changes nothing: an export is JSON.",
)
@click.argument("ids", type=NAME, nargs=-1, metavar="[ID]...")
@click.option("--since", type=DURATION, help="Instead of ids: export the runs that started this recently.")
@click.option("--until", type=DURATION, help="With --since: leave out runs that started more recently than this.")
@shared.agent_option
@shared.label_option
@click.option("--no-text", is_flag=True, help="Leave out previews of prompts, arguments and results.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="-",
    help="The file to write; standard output by default. *.gz is compressed.",
)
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

    async def sources(client: Client) -> list[tuple[str, AsyncGenerator[ExportedTree, None]]]:
        """Each with its root's id, if it is one tree's."""
        processors = await read_processors(client)
        operator.warn_if_unwatched(processors)
        if since:
            return [("", export_period(client, processors.now - since, processors.now - (until or 0), wanted))]
        trees = {tree: None for id in ids for tree in await operator.trees(client, id, processors)}
        return [(root, export_tree(client, namespace, root)) for namespace, root in trees]

    async def write(client: Client) -> int:
        count = 0
        expired: list[str] = []
        found = await sources(client)
        with writing(output) as file:
            for root, source in found:
                before = count
                async with contextlib.aclosing(source):
                    async for tree in source:
                        # A pipe may keep us waiting, and the broker drops a client that does not answer its pings.
                        await asyncio.to_thread(write_tree, file, tree, no_text)
                        count += 1
                expired += [root] * (count == before)
            if not count and since:
                which = "run that matches" if agent or labels or until else "run"
                raise Refused(f"no {which} started{operator.where} in the last {span(since)}; nothing was written")
            if not count:
                raise Refused(f"the run's {_EXPIRED}")
        for root in expired:
            screen.warn(f"run {root} is left out: its {_EXPIRED}")
        return count

    try:
        count = operator.run(write)
    except NoRoom as error:
        raise Refused(str(error)) from None
    if output != "-":
        screen.note(f"Wrote {counted(count, 'tree')}. Next: halfhalt replay {pasted(output)}")


@contextlib.contextmanager
def writing(path: str) -> Iterator[IO[bytes] | gzip.GzipFile]:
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
