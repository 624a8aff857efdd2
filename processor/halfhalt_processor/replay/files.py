"""The runs in the files that a user names, with warnings and progress on standard error."""

import os
import sys
from collections.abc import Iterable, Iterator

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from halfhalt_processor.replay import formats
from halfhalt_processor.replay.run import Run
from halfhalt_processor.replay.source import STDIN, InputError, Source, find_files
from halfhalt_processor.replay.spool import NoRoom
from halfhalt_processor.terminal import console, plain


class Files:
    """Use it in a `with` block, which takes the progress bar down again."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._files = find_files(paths)
        self.unread: list[str] = []
        """The recordings of which all or part could not be read."""
        self.without_runs: list[str] = []
        """The recordings in which there was nothing."""
        self._stdout, self._stderr = console(), console(stderr=True)
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=self._stderr,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not sys.stderr.isatty(),
        )
        sized = all(path != STDIN and os.path.isfile(path) for path, _ in self._files)
        total = sum(os.path.getsize(path) for path, _ in self._files) if sized else None
        self._task = self._progress.add_task("Reading", total=total)

    def __enter__(self) -> "Files":
        self._progress.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def runs(self) -> Iterator[tuple[str, Run]]:
        """Each with its file's name. Raises InputError, also if there are none."""
        count = 0
        for path, named in self._files:
            if not named and os.path.basename(path).startswith("._"):
                self.warn(f"{path}: macOS keeps another file's attributes in it; left out")
                continue
            source = Source(path, self.warn, lambda size: self._progress.advance(self._task, size), salvage=not named)
            before = count
            try:
                for run in formats.read(source):
                    count += 1
                    self._progress.update(self._task, description=f"{count:,} runs")
                    yield source.name, run
            except NoRoom as error:
                raise InputError(f"{source.name}: {error}") from None
            except InputError as error:
                if named and isinstance(error, formats.UnknownFormat):
                    raise InputError(f"{error}. Replay reads {formats.KNOWN}") from None
                if named:
                    raise
                if count == before and formats.is_stray(error, source):
                    self.warn(f"{error}; left out")  # a folder of recordings has settings, logs and results too
                else:
                    self.warn(f"{error}; {'the rest of ' * (count > before)}this recording is left out")
                    self.unread.append(source.name)
            else:
                if source.damaged or count == before:
                    (self.unread if source.damaged else self.without_runs).append(source.name)
        if not count:
            raise InputError("no runs were found")

    def warn(self, message: str) -> None:
        self._stderr.print(Text.assemble(("warning: ", "yellow"), plain(message)), soft_wrap=True)

    def print(self, text: Text | str) -> None:
        """To standard output, which may be the terminal that has the bar."""
        if self._progress.live.is_started and sys.stdout.isatty():
            self._stderr.print(text, soft_wrap=True)
        elif isinstance(text, str):
            print(text, flush=True)
        else:
            self._stdout.print(text, soft_wrap=True)
