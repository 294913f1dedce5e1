"""Logs that hold no patient data: JSON lines, or readable text on a terminal."""

import logging
import sys
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from amdnode.support.errors import UserError


class _Lenient(structlog.WriteLogger):
    """A log that cannot be written, on a full disk say, must not stop the work that it tells of."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    info = warning = error = exception = msg


def configure(level: str = "info") -> None:
    renderer: Processor = (
        structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), _errors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Lenient(sys.stderr),
    )
    # The DICOM libraries quote header values in their warnings and log lines.
    warnings.simplefilter("ignore")
    for name in (
        "pydicom",
        "pynetdicom",
        "highdicom",
        "uvicorn",
        "asyncio",
        "python_multipart",
        "urllib3",
    ):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)


def describe(error: BaseException) -> str:
    """An error's kind. Its message may quote a header, so that is kept only where we or the system wrote it."""
    if isinstance(error, UserError):
        return str(error)
    return error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__


def _errors(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    if event.pop("exc_info", None) and (error := sys.exception()):
        frames = traceback.extract_tb(error.__traceback__)
        event["error"] = describe(error)
        event["at"] = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
    return event
