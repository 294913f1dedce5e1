"""All that one photograph shows by itself, before it is compared with the patient's others."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from amdnode.arrays import Floats, Pixels
from amdnode.evidence import Landmarks, Score
from amdnode.fundus.field import COARSE_SIDE, QUALITY_SIDE, STAGE_SIDE, Field, enhance, find_field
from amdnode.fundus.landmarks import find_landmarks
from amdnode.fundus.quality import refuse_other_pictures
from amdnode.fundus.segmentation import Mark, added_lesions, find_marks, lesion_logits
from amdnode.images import Laterality, Photograph
from amdnode.lesions import Lesion
from amdnode.nets.bundle import SITE
from amdnode.nets.engine import Model


@dataclass(frozen=True, eq=False)
class Survey:
    """It holds no full-size pixels, so that a study's photographs need not all be in memory."""

    shape: tuple[int, int]
    laterality: Laterality | None
    spacing_mm: tuple[float, float] | None
    field: Field
    checks: dict[str, Score]
    landmarks: Landmarks
    side: int  # of the square that the marks lie on
    marks: list[Mark]
    view: Pixels  # at COARSE_SIDE, in its own colours
    stage_view: Pixels

    @property
    def disc_px(self) -> float:
        """The disc's diameter on the square."""
        return self.landmarks.disc_diameter_px * self.side / self.field.diameter_px

    def from_fovea(self, points: Floats) -> Floats:
        """Points on the square as offsets from the fovea, in disc diameters."""
        return (points - np.array(self.field.to_square(self.landmarks.fovea, self.side))) / self.disc_px


def survey_photograph(photograph: Photograph, models: Mapping[str, Model]) -> Survey:
    return survey_with_logits(photograph, models)[0]


def survey_with_logits(photograph: Photograph, models: Mapping[str, Model]) -> tuple[Survey, dict[Lesion, Floats]]:
    pixels, field = photograph.pixels, find_field(photograph.pixels)
    crop = field.crop(pixels)
    checks = models["fundus-quality"].scores(field.view(crop, QUALITY_SIDE))
    refuse_other_pictures(checks)
    coarse = enhance(view := field.view(crop, COARSE_SIDE))
    landmarks = find_landmarks(coarse, field, models["fundus-landmarks"], left_eye=checks["left"].chance > 0.5)
    segmenters = [models[name] for name in ("fundus-segment", SITE) if name in models]
    logits = lesion_logits(crop, field, coarse, landmarks, segmenters)
    survey = Survey(
        pixels.shape[:2],
        photograph.laterality,
        photograph.spacing_mm,
        field,
        checks,
        landmarks,
        len(next(iter(logits.values()))),
        find_marks(logits, added_lesions(segmenters)),
        view,
        enhance(field.view(crop, STAGE_SIDE)),
    )
    return survey, logits
