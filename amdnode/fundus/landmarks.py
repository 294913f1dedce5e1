"""The optic disc and the fovea: found in the whole field, and the disc then outlined close up."""

import cv2
import numpy as np

from amdnode.domain.arrays import Floats, Pixels, Point, resize, sigmoid
from amdnode.domain.evidence import Landmarks
from amdnode.fundus.field import Field
from amdnode.nets.engine import Model

# As shares of the field's diameter: the usual disc in a 45 degree photograph, and what could be a disc at all.
_USUAL_DISC = 0.14
_PLAUSIBLE_DISC = (0.07, 0.32)
# The fovea lies this many disc diameters to the temporal side of the disc, and this many below it.
FOVEA_FROM_DISC = (2.5, 0.3)
_FOVEA_REACH_DD = np.array([3.1, 2.0])  # the farthest and nearest that is believed
_CLOSE_UP_DD = 2.6
_FAINTEST = 0.15


def find_landmarks(enhanced: Pixels, field: Field, model: Model, *, left_eye: bool) -> Landmarks:
    """What is not seen is placed by the other landmark and the side."""
    side = len(enhanced)
    maps = _probabilities(enhanced, model, side // 2)
    outline = _disc_outline(enhanced, maps["disc"], model)
    diameter = _diameter(outline) if len(outline) else _USUAL_DISC * side
    step = np.multiply(FOVEA_FROM_DISC, (1 if left_eye else -1, 1)) * diameter
    disc = np.array(cv2.minEnclosingCircle(outline)[0]) if len(outline) else None
    seen = _fovea(maps["fovea"], None if disc is None else disc / 2, diameter / 2)
    fovea = 2 * seen + 0.5 if seen is not None else np.full(2, side / 2) if disc is None else disc + step
    if seen is not None and disc is not None:
        # Glare or atrophy beside the disc can double its outline, and would halve every size.
        diameter = float(np.clip(diameter, *np.linalg.norm(fovea - disc) / _FOVEA_REACH_DD))

    def place(point: Floats) -> Point:
        return field.from_square((float(point[0]), float(point[1])), side)

    return Landmarks(
        place(fovea),
        place(fovea - step if disc is None else disc),
        diameter * field.diameter_px / side,
        tuple(map(place, outline)),
        fovea_seen=seen is not None,
    )


def _probabilities(enhanced: Pixels, model: Model, side: int) -> dict[str, Floats]:
    maps = model.maps(resize(enhanced, *model.input_size))
    return {name: sigmoid(resize(logits, side, side)) for name, logits in maps.items()}


def _disc_outline(enhanced: Pixels, probability: Floats, model: Model) -> Floats:
    """Points on the rim, in the view's pixels; none if no disc is in view."""
    rough = _strongest_outline(probability) * 2 + 0.5
    if not len(rough):
        return rough
    side = len(enhanced)
    window = round(_CLOSE_UP_DD * max(_diameter(rough), 0.8 * _USUAL_DISC * side))
    corner = np.round(cv2.minEnclosingCircle(rough)[0]) - window // 2
    shift = np.column_stack([np.eye(2), -corner])
    close_up = cv2.warpAffine(enhanced, shift, (window, window), borderValue=(128,) * 3)
    refined = (
        _strongest_outline(_probabilities(close_up, model, 2 * window)["disc"]) / 2 + corner.astype(np.float32) - 0.25
    )
    plausible = (
        points for points in (refined, rough) if _PLAUSIBLE_DISC[0] < _diameter(points) / side < _PLAUSIBLE_DISC[1]
    )
    return next(plausible, rough[:0])


def _strongest_outline(probability: Floats) -> Floats:
    marked = (probability > np.clip(probability.max() / 2, _FAINTEST, 0.5)).astype(np.uint8)
    count, regions = cv2.connectedComponents(marked)
    if count == 1:
        return np.zeros((0, 2), np.float32)
    strongest = 1 + np.bincount(regions.ravel(), probability.ravel() ** 2)[1:].argmax()
    return cv2.convexHull(cv2.findNonZero((regions == strongest).astype(np.uint8))).reshape(-1, 2).astype(np.float32)


def _diameter(outline: Floats) -> float:
    """The geometric mean of the axes; for a disc that the field's edge cuts, nearly the longer one."""
    if not len(outline):
        return 0
    shorter, longer = sorted(cv2.minAreaRect(outline)[1])
    return float(max(np.sqrt(shorter * longer), 0.9 * longer))


def _fovea(probability: Floats, disc: Floats | None, disc_diameter: float) -> Floats | None:
    rows, columns = np.indices(probability.shape, np.float32)
    if disc is not None:
        reach = cv2.magnitude(columns - float(disc[0]), rows - float(disc[1])) / disc_diameter
        probability = probability * np.exp(-(np.minimum(((reach - FOVEA_FROM_DISC[0]) / 1.5) ** 2, 6) ** 2))
    smooth = cv2.GaussianBlur(probability, (0, 0), 0.15 * disc_diameter)
    if smooth.max() < _FAINTEST:
        return None
    peak = smooth.argmax()
    weights = probability**2 * (
        cv2.magnitude(columns - columns.flat[peak], rows - rows.flat[peak]) < 0.6 * disc_diameter
    )
    return np.array([np.average(columns, weights=weights), np.average(rows, weights=weights)])
