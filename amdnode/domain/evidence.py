"""What the models saw in one image: the input to grading."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

import cv2
import numpy as np

from amdnode.domain.arrays import Floats, Mask, Pixels, Point
from amdnode.domain.images import Kind, Laterality
from amdnode.domain.lesions import FLUIDS, Finding, Spot
from amdnode.domain.results import FluidState, FoveaMethod

MAP_STEP_MM = 0.02


@dataclass(frozen=True)
class Sign:
    """What a classifier calls present or absent. A bundle may lack any of them."""

    label: str  # its name in a sentence
    kinds: tuple[Kind, ...]
    under: str | None = None  # the general sign that it is a case of, and names


_PHOTOGRAPH, _OCT, _BOTH = (Kind.PHOTOGRAPH,), (Kind.OCT,), (Kind.PHOTOGRAPH, Kind.OCT)
SIGN_TABLE = {
    "amd": Sign("AMD", _BOTH),
    "neovascular": Sign("neovascular AMD", _BOTH),
    "atrophy": Sign("geographic atrophy", _BOTH),
    "retinopathy": Sign("retinopathy", _PHOTOGRAPH),
    "referable": Sign("moderate retinopathy", _PHOTOGRAPH),
    "severe": Sign("severe retinopathy", _PHOTOGRAPH),
    "proliferative": Sign("proliferative retinopathy", _PHOTOGRAPH),
    "maculopathy": Sign("maculopathy", _PHOTOGRAPH),
    "oedema": Sign("macular oedema", _OCT),
    "other": Sign("another abnormality", _BOTH),
    "glaucoma": Sign("glaucoma", _PHOTOGRAPH, "other"),
    "myopia": Sign("myopic change", _PHOTOGRAPH, "other"),
    "cataract": Sign("cataract", _PHOTOGRAPH, "other"),
    "macular_scar": Sign("a macular scar", _PHOTOGRAPH, "other"),
    "vein_occlusion": Sign("a vein occlusion", _PHOTOGRAPH, "other"),
    "disc_oedema": Sign("disc oedema", _PHOTOGRAPH, "other"),
    "retinal_detachment": Sign("retinal detachment", _PHOTOGRAPH, "other"),
    "epiretinal_membrane": Sign("an epiretinal membrane", _OCT, "other"),
    "hole_or_traction": Sign("a macular hole or traction", _OCT, "other"),
    "reticular_pseudodrusen": Sign("reticular pseudodrusen", _OCT),
    "hyperreflective_foci": Sign("hyperreflective foci", _OCT),
}
SIGNS = {kind: tuple(name for name, sign in SIGN_TABLE.items() if kind in sign.kinds) for kind in Kind}
SIGN_NAMES = {name: sign.label for name, sign in SIGN_TABLE.items()}


class Call(IntEnum):
    ABSENT = 0
    UNSURE = 1
    PRESENT = 2


_FLUID_STATES: dict[Call, FluidState] = {Call.ABSENT: "none", Call.UNSURE: "uncertain", Call.PRESENT: "present"}


class Quality(IntEnum):
    UNUSABLE = 0
    BELOW_STANDARD = 1
    USABLE = 2


@dataclass(frozen=True, order=True)
class Score:
    probability: float
    call: Call

    @property
    def stated(self) -> Call:
        """As a result reads it: present only if it is more likely than not, wherever the bundle's threshold lies."""
        return self.call if self.probability >= 0.5 else min(self.call, Call.UNSURE)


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
    fovea_method: FoveaMethod = "pit"
    fovea_offset_mm: Point | None = None  # from the scan's centre, along and across the B-scans
    centre_point_bm_um: float | None = None  # from the ILM to Bruch's membrane
    central_subfield_bm_um: float | None = None
    atrophy_fovea_mm: float | None = None  # to its nearest edge
    fluid_nl: dict[str, dict[str, float]] = field(default_factory=dict)  # by lesion, then central_1mm and central_6mm


@dataclass(frozen=True)
class Maps:
    """A volume seen from the front: across B-scans down, along them to the right, MAP_STEP_MM a pixel."""

    thickness_um: Floats
    elevations_um: Floats  # the height of drusen and detachments
    fovea_mm: Point
    atrophy: Floats | None = None  # from 0 to 1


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
    dirt_spots: int = 0  # left out of a photograph as dirt in the camera
    fluid: Call | None = None  # unsure where the classifier and the outlines disagree; see `fluid_state`

    def call(self, sign: str) -> Call:
        """A sign that the bundle lacks is absent here, and listed as not assessed."""
        return score.stated if (score := self.scores.get(sign)) else Call.ABSENT

    @property
    def fluid_state(self) -> FluidState | None:
        """None where the image cannot say. Uncertain where the classifier and the outlines disagree."""
        if self.kind is Kind.PHOTOGRAPH or self.quality_problem or self.macula_problem:
            return None
        if self.fluid is not None:
            return _FLUID_STATES[self.fluid]
        call = max(self.call("oedema"), self.call("neovascular"))
        if any(finding.lesion in FLUIDS for finding in self.findings):
            return "present" if call is Call.PRESENT else "uncertain"
        return "none" if call is Call.ABSENT else "uncertain"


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
