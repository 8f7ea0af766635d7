"""The daemon's own log, on stderr."""

import logging
import os
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor

from orchestrator_core.settings import Settings

_STDERR = 2


def configure(settings: Settings) -> None:
    def name_service(_logger: object, _level: str, entry: EventDict) -> EventDict:
        return {"service": settings.instance or "supervisor", **entry}

    render: Processor = structlog.processors.JSONRenderer()
    if settings.log_format == "text":
        plain = structlog.dev.plain_traceback  # The rich one would print local variables.
        render = structlog.dev.ConsoleRenderer(colors=os.isatty(_STDERR), exception_formatter=plain)
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            name_service,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=_Stderr,
    )
    logging.disable()  # Libraries stay quiet: cel-python would log the values of variables.


class _Stderr:
    """A full disk or a closed terminal must not stop the work that is being logged."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            os.write(_STDERR, f"{line}\n".encode(errors="replace"))

    debug = warning = error = critical = exception = info
