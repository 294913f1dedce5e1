"""Keeps a failure in one part of a study's results from costing the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import extract_tb

import structlog

from amdnode.support.logs import describe

log = structlog.get_logger()


class Failures(list[str]):
    """What could not be made, free of patient data. Another attempt may succeed."""

    def add(self, part: str, error: Exception) -> None:
        # Not `log.exception`: where logs are not configured, it prints every frame's variables, headers among them.
        where = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in extract_tb(error.__traceback__)]
        log.error("part failed", part=part, error=describe(error), at=where)
        self.append(f"{part} failed ({type(error).__name__})")

    @contextmanager
    def isolating(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - whatever went wrong, the other parts are still due
            self.add(part, error)
