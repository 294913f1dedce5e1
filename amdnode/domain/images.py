"""Eye images, free of the form that they arrived in."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # the ledger's commands need these names, and should start without NumPy
    from amdnode.domain.arrays import Pixels, Point

type Laterality = Literal["R", "L"]
EYE_NAMES: dict[Laterality | None, str] = {"R": "right eye", "L": "left eye", None: "eye of unknown side"}
OUTER_EYE = "photograph of the outer eye; only colour fundus photographs are graded"


class Kind(Enum):
    PHOTOGRAPH = "photograph"
    OCT = "OCT"


@dataclass(frozen=True)
class Photograph:
    pixels: Pixels  # rows, columns, RGB
    laterality: Laterality | None = None
    spacing_mm: tuple[float, float] | None = None  # between rows, between columns


@dataclass(frozen=True)
class Raster:
    """Parallel B-scans, which sample a volume."""

    across_mm: tuple[float, ...]  # each one's distance from the first
    # The directions along a B-scan and on to the next, on the fundus as a photograph shows it; None if not stated.
    axes: tuple[Point, Point] | None = None


@dataclass(frozen=True)
class OctScan:
    """A line scan, or B-scans in the order in which they lie on the retina."""

    frames: list[Pixels]
    laterality: Laterality | None = None
    spacing_mm: tuple[float, float] | None = None  # between rows, between columns
    raster: Raster | None = None
    undecodable: int = 0  # further B-scans that were sent but could not be read


class Bearing(Enum):
    """What a declined object means for the eye's referral."""

    UNRELATED = "unrelated"  # no image of an eye: it never matters
    # A localizer, raw data, a report or the outer eye. It matters only if its eye has no graded image or, when it
    # names no side, if the study has none.
    COMPANION = "companion"
    LOST = "lost"  # it might show disease and was not read: its eye needs review, whatever the other images show


class Refusal(Exception):
    """An image cannot be graded. The reason goes into logs and reports, so it never quotes the header."""

    def __init__(self, reason: str, bearing: Bearing = Bearing.COMPANION) -> None:
        super().__init__(reason)
        self.reason = reason
        self.bearing = bearing


@dataclass(frozen=True)
class Declined:
    sop_instance_uid: str
    reason: str
    bearing: Bearing
    kind: Kind
    laterality: Laterality | None
    device: str = ""
