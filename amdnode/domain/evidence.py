"""What the models saw in one image: the input to grading."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

import cv2
import numpy as np

from amdnode.domain.arrays import Floats, Mask, Pixels, Point
from amdnode.domain.images import Kind, Laterality
from amdnode.domain.lesions import Finding, Spot

MAP_STEP_MM = 0.02
# What the staging models call present or absent, and each sign's name in a report.
SIGNS = {
    Kind.PHOTOGRAPH: (
        "amd",
        "neovascular",
        "retinopathy",
        "referable",
        "severe",
        "proliferative",
        "maculopathy",
        "other",
    ),
    Kind.OCT: ("amd", "neovascular", "oedema"),
}
SIGN_NAMES = {
    "amd": "AMD",
    "neovascular": "neovascular AMD",
    "retinopathy": "retinopathy",
    "referable": "moderate retinopathy",
    "severe": "severe retinopathy",
    "proliferative": "proliferative retinopathy",
    "maculopathy": "maculopathy",
    "oedema": "macular oedema",
    "other": "another abnormality",
}


class Call(IntEnum):
    ABSENT = 0
    UNSURE = 1
    PRESENT = 2


class Quality(IntEnum):
    UNUSABLE = 0
    BELOW_STANDARD = 1
    USABLE = 2


@dataclass(frozen=True, order=True)
class Score:
    probability: float
    call: Call


@dataclass(frozen=True)
class Landmarks:
    """In a photograph's own pixels. What is out of view has an estimated place, which may lie outside the image."""

    fovea: Point
    disc_centre: Point
    disc_diameter_px: float
    disc_outline: tuple[Point, ...]  # empty if the disc was not seen
    fovea_seen: bool

    def disc_mask(self, shape: tuple[int, ...]) -> Mask:
        mask = np.zeros(shape[:2], np.uint8)
        if self.disc_outline:
            cv2.fillConvexPoly(mask, np.round(self.disc_outline).astype(np.int32), 1)
        return mask > 0


@dataclass(frozen=True)
class Sector:
    """Of the ETDRS grid, from the ILM to the RPE."""

    thickness_um: float
    volume_mm3: float


@dataclass(frozen=True)
class Macula:
    """On OCT. Micrometres need a believable spacing in the header, and sectors a volume."""

    fovea: Point  # the source's column, and the B-scan from 0; the scan's centre if no pit was seen
    fovea_seen: bool
    centre_point_um: float | None = None
    sectors: dict[str, Sector] = field(default_factory=dict)
    zones: tuple[str, ...] = ()  # the central circles that were scanned


@dataclass(frozen=True)
class Maps:
    """A volume seen from the front: across B-scans down, along them to the right, MAP_STEP_MM a pixel."""

    thickness_um: Floats
    elevations_um: Floats  # the height of drusen and detachments
    fovea_mm: Point


@dataclass(frozen=True)
class Reading:
    kind: Kind
    laterality: Laterality | None
    quality: Quality
    scores: dict[str, Score]  # by classifier output
    quality_problem: str | None = None  # why the image is unusable
    macula_problem: str | None = None  # why it cannot rule out macular disease
    side_problem: str | None = None  # why it may show the other eye
    contradicted: frozenset[str] = frozenset()  # outputs called absent although their lesions are plainly outlined
    spots: tuple[Spot, ...] = ()  # the lesion table
    findings: tuple[Finding, ...] = ()
    landmarks: Landmarks | None = None
    macula: Macula | None = None
    bscans: tuple[int, int] | None = None  # how many were sent, and how many of them left out
    disc_um: float | None = None  # the disc diameter that a photograph was scaled by
    scaled_by_disc: bool = False  # sizes come from the optic disc, not from the header's spacing
    checks: dict[str, Score] = field(default_factory=dict)  # by output of the quality model
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Analysis:
    reading: Reading
    outlines: Pixels  # frames, rows, columns of the source: 0, or the position from 1 in `reading.findings`
    layers: Floats | None = None  # frames; the ILM, the RPE and Bruch's membrane; the row in each source column
    maps: Maps | None = None

    def masks(self, frame: int) -> Iterator[Mask]:
        """Of each finding in turn, and last on a photograph of the optic disc."""
        outlines = self.outlines[frame]
        yield from (outlines == number for number in range(1, len(self.reading.findings) + 1))
        if landmarks := self.reading.landmarks:
            yield landmarks.disc_mask(outlines.shape) & (outlines == 0)
