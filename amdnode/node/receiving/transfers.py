"""Objects that are still arriving, so that their studies wait for them."""

from dataclasses import dataclass
from pathlib import Path

from amdnode.ingest.header import Unidentifiable, identify


@dataclass(frozen=True)
class Transfer:
    started: float
    study_uid: str | None  # None until enough of its header is in


class Transfers:
    """Safe from several threads."""

    def __init__(self) -> None:
        self._started: dict[Path, float] = {}

    def begin(self, path: Path, now: float) -> None:
        self._started[path] = now

    def end(self, path: Path) -> None:
        self._started.pop(path, None)

    def current(self) -> list[Transfer]:
        return [Transfer(started, _study_so_far(path)) for path, started in self._started.copy().items()]


def _study_so_far(unfinished: Path) -> str | None:
    try:
        return identify(unfinished).study_uid
    except Unidentifiable:
        return None
