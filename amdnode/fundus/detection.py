"""All that one photograph shows by itself, before it is compared with the patient's others."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from amdnode.domain.arrays import Floats, Pixels
from amdnode.domain.evidence import Landmarks, Score
from amdnode.domain.images import Laterality, Photograph
from amdnode.domain.lesions import Lesion
from amdnode.fundus.field import Field, enhance, find_field
from amdnode.fundus.landmarks import find_landmarks
from amdnode.fundus.quality import refuse_other_pictures
from amdnode.fundus.segmentation import Candidate, added_lesions, find_candidates, lesion_logits
from amdnode.nets.bundle import SITE
from amdnode.nets.engine import Model


@dataclass(frozen=True, eq=False)
class Detection:
    """It holds no full-size pixels, so that a study's photographs need not all be in memory."""

    shape: tuple[int, int]
    laterality: Laterality | None
    spacing_mm: tuple[float, float] | None
    field: Field
    checks: dict[str, Score]
    landmarks: Landmarks
    side: int  # of the square that the candidates lie on
    candidates: list[Candidate]
    view: Pixels  # the coarse one, in its own colours
    stage_view: Pixels

    @property
    def disc_px(self) -> float:
        """The disc's diameter on the square."""
        return self.landmarks.disc_diameter_px * self.side / self.field.diameter_px

    def from_fovea(self, points: Floats) -> Floats:
        """Points on the square as offsets from the fovea, in disc diameters."""
        return (points - np.array(self.field.to_square(self.landmarks.fovea, self.side))) / self.disc_px


def detect(photograph: Photograph, models: Mapping[str, Model]) -> Detection:
    return detect_with_logits(photograph, models)[0]


def detect_with_logits(photograph: Photograph, models: Mapping[str, Model]) -> tuple[Detection, dict[Lesion, Floats]]:
    pixels, field = photograph.pixels, find_field(photograph.pixels)
    crop = field.crop(pixels)
    quality, stage = models["fundus-quality"], models["fundus-stage"]
    checks = quality.scores(field.view(crop, quality.input_size[0]))
    refuse_other_pictures(checks)
    coarse = enhance(view := field.view(crop, models["fundus-segment"].input_size[0]))
    landmarks = find_landmarks(coarse, field, models["fundus-landmarks"], left_eye=checks["left"].probability > 0.5)
    segmenters = [models[name] for name in ("fundus-segment", SITE) if name in models]
    logits = lesion_logits(crop, field, coarse, landmarks, segmenters)
    detection = Detection(
        pixels.shape[:2],
        photograph.laterality,
        photograph.spacing_mm,
        field,
        checks,
        landmarks,
        len(next(iter(logits.values()))),
        find_candidates(logits, added_lesions(segmenters)),
        view,
        enhance(field.view(crop, stage.input_size[0]), stage.bundle.metadata.background_kept),
    )
    return detection, logits
