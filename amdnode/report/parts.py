"""Keeps a failure in one part of a study's results from costing the others."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

log = structlog.get_logger()


class Failures(list[str]):
    """What could not be made, free of patient data. Another attempt may succeed."""

    def add(self, part: str, error: Exception) -> None:
        log.exception("part failed", part=part)
        self.append(f"{part} failed ({type(error).__name__})")

    @contextmanager
    def isolating(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - whatever went wrong, the other parts are still due
            self.add(part, error)
