"""The daemon's log, on standard error: for people on a terminal, and JSON lines otherwise."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from halfhalt_processor.terminal import plain

FORMATS = ("auto", "console", "json")
LEVELS = ("debug", "info", "warning", "error")
_MAX_CHARS = 1000


def configure_logs(format: str = "auto", level: str = "info") -> None:
    """Set up logging, including that of libraries. Call this only in a process that halfhalt owns."""
    terminal = sys.stderr.isatty()
    console = format == "console" or (format == "auto" and terminal)
    stamp = structlog.processors.TimeStamper("%H:%M:%S" if console else "iso", utc=not console)
    shared: list[Processor] = [structlog.stdlib.add_log_level, stamp]
    render: list[Processor] = [structlog.processors.JSONRenderer()]
    if console:
        render = [_escape, structlog.dev.ConsoleRenderer(colors=terminal, sort_keys=False)]
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared,
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                _tidy,
                *render,
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLogger().level),
    )


def _tidy(_logger: WrappedLogger, _method: str, line: EventDict) -> EventDict:
    return {
        key: value[:_MAX_CHARS] if isinstance(value, str) and key != "exception" else value
        for key, value in line.items()
        if value not in (None, "")
    }


def _escape(_logger: WrappedLogger, _method: str, line: EventDict) -> EventDict:
    """Escape the text, which may come from agents. A traceback's lines are indented, so none can imitate a log line."""
    escaped = {key: plain(value) if isinstance(value, str) else value for key, value in line.items()}
    if "exception" in line:
        escaped["exception"] = "\n".join(f"  {plain(text)}" for text in line["exception"].split("\n"))
    return escaped
