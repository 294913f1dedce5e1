"""One patient's images from one device, and what they add up to for each eye."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from amdnode.domain.images import Laterality

type Verdict = Literal["good", "retake", "checking", "not checked", "missing"]


@dataclass(frozen=True)
class Advice:
    verdict: Verdict
    laterality: Laterality | None = None
    reason: str = ""
    macula_problem: str | None = None  # a sharp field of the disc is good, but is not enough for an eye


@dataclass(frozen=True)
class Shot:
    """A photograph, or a series of B-scans."""

    kind: Literal["photograph", "OCT"]
    files: tuple[Path, ...]
    arrived: float
    advice: Advice


@dataclass(frozen=True)
class EyeShots:
    laterality: Laterality | None
    shots: list[Shot]

    @property
    def advice(self) -> Advice:
        """A good photograph does not make up for a poor scan, nor a good scan for a poor photograph."""
        checked = [shot for shot in self.shots if shot.advice.verdict != "not checked"]
        kinds = dict.fromkeys(shot.kind for shot in reversed(checked))
        given = [_latest([shot.advice for shot in checked if shot.kind == kind]) for kind in kinds]
        missing = Advice("missing", reason="no image of this eye that can be graded has arrived")
        return min(given, key=lambda one: ("retake", "checking", "good").index(one.verdict), default=missing)


def _latest(given: list[Advice]) -> Advice:
    """That of the latest image, unless no good one shows the macula."""
    latest = given[-1]
    if latest.verdict == "good" and all(one.macula_problem for one in given if one.verdict == "good"):
        return Advice("retake", reason=latest.macula_problem or "")
    return latest


@dataclass(frozen=True)
class Sitting:
    device: str
    study_uid: str
    shots: dict[str, Shot] = field(default_factory=dict)  # oldest first

    @property
    def latest(self) -> float:
        return max(shot.arrived for shot in self.shots.values())

    @property
    def eyes(self) -> list[EyeShots]:
        sides: tuple[Laterality | None, ...] = ("R", "L", None)
        eyes = [EyeShots(side, [one for one in self.shots.values() if one.advice.laterality == side]) for side in sides]
        return [eye for eye in eyes if eye.laterality or eye.advice.verdict != "missing"]
