"""Outlines lesions at two scales, and cuts the outlines into separate candidates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from amdnode.domain.arrays import Floats, Mask, Pixels, Point, resize, sigmoid
from amdnode.domain.evidence import Landmarks
from amdnode.domain.lesions import (
    COTTON_WOOL_SPOT,
    DRUSEN,
    EXUDATE,
    HAEMORRHAGE,
    MICROANEURYSM,
    PHOTOGRAPH_LESIONS,
    Lesion,
    site_lesion,
)
from amdnode.fundus.field import Field, enhance, fine_side, interior
from amdnode.nets.engine import Model

NOWHERE = -12  # the logit where no lesion can be
_FINE_FROM = 900 / 768  # times the coarse view: a smaller field holds no detail that it misses
_FAINT_LOGIT = -1.4
_SMALLEST_PX = 4
# Lesions that look alike are told apart spot by spot, so that no spot is part druse and part exudate.
_LOOK_ALIKE = ((HAEMORRHAGE, MICROANEURYSM), (EXUDATE, DRUSEN, COTTON_WOOL_SPOT))
RIVALS = {DRUSEN: EXUDATE, EXUDATE: DRUSEN}


@dataclass(frozen=True, eq=False)
class Candidate:
    """One outlined spot, on a square view."""

    lesion: Lesion
    probability: float  # at its likeliest pixel; under a half, the candidate is faint and is no finding by itself
    box: tuple[slice, slice]
    mask: Mask  # of the box
    ambiguous: bool  # it could be a druse or an exudate

    @property
    def faint(self) -> bool:
        return self.probability <= 0.5

    @cached_property
    def points(self) -> Floats:
        """The x and y of its pixels."""
        return np.argwhere(self.mask)[:, ::-1] + np.array([self.box[1].start, self.box[0].start], float)

    @cached_property
    def centre(self) -> Point:
        x, y = self.points.mean(axis=0)
        return float(x), float(y)


def added_lesions(models: Sequence[Model]) -> dict[Lesion, float]:
    """The site's own kinds, each with the least share of the view that a candidate must cover."""
    added = (item for model in models for item in model.bundle.metadata.site_lesions.items())
    return {site_lesion(number, name, own.label): own.least_share for number, (name, own) in enumerate(added)}


def lesion_logits(
    crop: Pixels, field: Field, coarse: Pixels, landmarks: Landmarks, models: Sequence[Model]
) -> dict[Lesion, Floats]:
    """A map for each lesion, on the fine view if the photograph has the detail. `coarse` is the enhanced view."""
    side = fine_side(len(coarse)) if field.diameter_px >= _FINE_FROM * len(coarse) else len(coarse)

    # Every eye is shown to the network as a right eye, so that a mirrored photograph gets mirrored outlines.
    def faced(image: NDArray[Any]) -> NDArray[Any]:
        return image if landmarks.disc_centre[0] > landmarks.fovea[0] else cv2.flip(image, 1)

    def maps(enhanced: Pixels) -> dict[str, Floats]:
        rows = field.rows_in_view(len(enhanced))
        margins = (rows.start, len(enhanced) - rows.stop, 0, 0)
        return {
            name: cv2.copyMakeBorder(faced(plane), *margins, cv2.BORDER_CONSTANT, value=NOWHERE)
            for model in models
            for name, plane in model.maps(faced(enhanced[rows])).items()
        }

    view, wide = field.view(crop, side), maps(coarse)
    lesions = [lesion for lesion in (*PHOTOGRAPH_LESIONS, *added_lesions(models)) if lesion.name in wide]
    logits = {lesion: resize(wide[lesion.name], side, side) for lesion in lesions}
    if side > len(coarse):
        fine = maps(enhance(view))
        for lesion in lesions:
            share = lesion.fine_share
            logits[lesion] = cv2.addWeighted(fine[lesion.name], share, logits[lesion], 1 - share, 0)
    outside, disc = ~interior(view), np.zeros((side, side), np.uint8)
    if landmarks.disc_outline:
        rim = [field.to_square(point, side) for point in landmarks.disc_outline]
        cv2.fillConvexPoly(disc, np.round(rim).astype(np.int32), 1)
    no_retina = outside | (disc > 0)
    for lesion, plane in logits.items():
        np.copyto(plane, NOWHERE, where=outside if lesion.on_disc else no_retina)
    return logits


def find_candidates(logits: dict[Lesion, Floats], added: Mapping[Lesion, float]) -> list[Candidate]:
    candidates = []
    alone = [(lesion,) for lesion in logits if not any(lesion in group for group in _LOOK_ALIKE)]
    for lesions in (*_LOOK_ALIKE, *alone):
        likeliest = reduce(np.maximum, (logits[lesion] for lesion in lesions))
        smallest_px = max(_SMALLEST_PX, added.get(lesions[0], 0) * likeliest.size)
        for threshold in (0, _FAINT_LOGIT):
            for box, mask in _regions(likeliest > threshold):
                peak = float(likeliest[box][mask].max())
                if mask.sum() >= smallest_px and (peak > 0) == (threshold == 0):
                    lesion = lesions[np.argmax([sigmoid(logits[one][box][mask]).sum() for one in lesions])]
                    ambiguous = lesion in RIVALS and logits[RIVALS[lesion]][box][mask].max() > _FAINT_LOGIT
                    candidates.append(Candidate(lesion, float(sigmoid(peak)), box, mask, bool(ambiguous)))
    return candidates


def _regions(marked: Mask) -> Iterator[tuple[tuple[slice, slice], Mask]]:
    """Each connected region's box, and its mask in there. Lesions are sparse, so tracing beats labelling."""
    rims, nesting = cv2.findContours(marked.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for index in reversed(range(len(rims))):
        if nesting[0, index, 3] < 0:  # not the rim of a hole
            left, top, width, height = cv2.boundingRect(rims[index])
            box = slice(top, top + height), slice(left, left + width)
            filled = marked[box].astype(np.uint8)
            cv2.floodFill(filled, None, (rims[index][0, 0] - (left, top)).tolist(), 2, flags=8)
            yield box, filled == 2


def paint(candidates: list[Candidate], side: int) -> Mask:
    painted = np.zeros((side, side), bool)
    for candidate in candidates:
        painted[candidate.box] |= candidate.mask
    return painted
