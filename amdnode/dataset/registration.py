"""Lays an angiogram on the colour photograph of the same eye, by a shift, a rotation and a scale."""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from amdnode.domain.arrays import Floats, Mask, Pixels, resize
from amdnode.fundus.field import Field, find_field, interior
from amdnode.support.errors import UserError

MOST_DEGREES = 30
SCALES = (0.5, 1.6)  # of the angiogram's field, against the photograph's
MOST_ERROR = 0.006  # as a share of the photograph's field: about 80 µm
_COARSE_SIDE, _FINE_SIDE = 128, 640
_DEGREE_STEP, _SCALES_TRIED = 3, 27
_CANDIDATES = 4
_PATCH_PX, _REACH_PX, _AGREE_PX = 64, 14, 2.5
_LEAST_PATCHES, _LEAST_AGREEING = 20, 0.5
_LEAST_POINTS, _LEAST_SPREAD = 3, 0.05


@dataclass(frozen=True)
class Fit:
    matrix: Floats  # from the angiogram's x and y to the photograph's
    error_px: float  # root mean square, in the photograph's pixels
    matches: int

    @property
    def scale(self) -> float:
        return float(np.hypot(*self.matrix[:, 0]))

    @property
    def degrees(self) -> float:
        return float(np.degrees(np.arctan2(self.matrix[1, 0], self.matrix[0, 0])))

    def carry(self, image: Pixels, shape: tuple[int, ...]) -> Pixels:
        if self.scale < 1:
            image = cv2.GaussianBlur(image, (0, 0), 0.4 / self.scale)
        return cv2.warpAffine(image, self.matrix, shape[1::-1])


def fit_points(photograph: Pixels, on_photograph: Floats, on_angiogram: Floats) -> Fit:
    """Two pairs always fit, so a third is needed to show a mistake."""
    field_px, count = find_field(photograph).diameter_px, len(on_photograph)
    if count < _LEAST_POINTS:
        raise UserError(f"Give at least {_LEAST_POINTS} pairs of points; there are {count}.")
    if np.linalg.norm(on_photograph.std(axis=0)) < _LEAST_SPREAD * field_px or not on_angiogram.std(axis=0).any():
        raise UserError("The points lie too close together to fix the scale. Spread them around the lesion.")
    matrix = cv2.estimateAffinePartial2D(on_angiogram, on_photograph, ransacReprojThreshold=1e9)[0]
    errors = np.linalg.norm(cv2.transform(on_angiogram[None], matrix)[0] - on_photograph, axis=1)
    error_px = float(np.sqrt(np.sum(errors**2) / (count - 2)))
    if not error_px <= MOST_ERROR * field_px:
        limit = f"the limit here is {MOST_ERROR * field_px:.1f}. Pair {errors.argmax() + 1} is the worst"
        raise UserError(f"The fit is poor: the points miss by {error_px:.1f} pixels, and {limit}.")
    return Fit(matrix, error_px, count)


def fit_vessels(photograph: Pixels, angiogram: Pixels) -> Fit:
    """A search over small vessel maps; then patches are matched, and most must agree on one transform."""
    (field, ours), (other, theirs) = _vessels(photograph[..., 1]), _vessels(angiogram)
    fits = []
    for sign, matrix in _search(ours, theirs):
        for _ in range(3):
            matrix, errors, tried = _refined(ours, sign * theirs, matrix)
        fits.append((len(errors) / max(tried, 1), matrix, errors))
    share, matrix, errors = max(fits, key=lambda fit: fit[0] * (len(fit[2]) >= _LEAST_PATCHES))
    if share < _LEAST_AGREEING or len(errors) < _LEAST_PATCHES:
        raise UserError(
            f"The fit is poor: the vessels agree in {len(errors)} places, {share:.0%} of those tried. "
            "Check that both show the same eye; use an earlier frame, or give --points."
        )
    whole = np.linalg.inv(_to_square(field)) @ np.vstack([matrix, (0, 0, 1)]) @ _to_square(other)
    return Fit(whole[:2], float(np.sqrt(np.mean(errors**2))) * field.diameter_px / _FINE_SIDE, len(errors))


def check_picture(photograph: Pixels, angiogram: Pixels, outline: Mask, fit: Fit) -> Pixels:
    """The outline on the photograph; and a chequerboard of both, where vessels must run on across each edge."""
    field = find_field(photograph)
    carried = cv2.cvtColor(fit.carry(angiogram, photograph.shape), cv2.COLOR_GRAY2RGB)
    ours, theirs = (field.view(field.crop(image), _FINE_SIDE) for image in (photograph, carried))
    squares = (np.indices(ours.shape[:2]) // (_FINE_SIDE // 10)).sum(axis=0) % 2
    panels = [ours, np.where(squares[..., None], theirs, ours)]
    marked = field.square(field.crop(outline.astype(np.uint8) * 255), _FINE_SIDE) > 64
    rims = cv2.findContours(marked.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    return np.hstack([cv2.drawContours(panel, rims, -1, (0, 255, 255), 1, cv2.LINE_AA) for panel in panels])


def _to_square(field: Field) -> Floats:
    scale, (x, y) = _FINE_SIDE / field.diameter_px, field.to_square((0, 0), _FINE_SIDE)
    return np.array([[scale, 0, x], [0, scale, y], [0, 0, 1]])


def _vessels(grey: Pixels) -> tuple[Field, Floats]:
    """Detail of a vessel's width, evened out so that a bright leak outweighs nothing; zero outside the field."""
    field = find_field(colour := cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB))
    view = field.view(field.crop(colour), _FINE_SIDE)
    inside = cv2.erode(interior(view).view(np.uint8), np.ones((9, 9), np.uint8)).astype(np.float32)

    def blurred(image: Floats, sigma: float) -> Floats:
        return cv2.GaussianBlur(image * inside, (0, 0), sigma) / (cv2.GaussianBlur(inside, (0, 0), sigma) + 1e-6)

    levels = view[..., 0].astype(np.float32)
    detail = np.subtract(blurred(levels, 1.5), blurred(levels, 6))
    return field, np.tanh(detail / (2 * np.sqrt(blurred(detail**2, 25)) + 0.2)) * inside


def _search(ours: Floats, theirs: Floats) -> list[tuple[int, Floats]]:
    """The likeliest transforms, each with the sign of the dye: vessels are bright early on, and dark late."""
    side, shrink = _COARSE_SIDE, _COARSE_SIDE / _FINE_SIDE
    fixed, moving = (cv2.GaussianBlur(resize(image, side, side), (0, 0), 0.7) for image in (ours, theirs))
    fixed = cv2.copyMakeBorder(fixed, *[side // 2] * 4, cv2.BORDER_CONSTANT, value=0)
    found = []
    scales = np.geomspace(*SCALES, _SCALES_TRIED)
    for degrees, scale in product(range(-MOST_DEGREES, MOST_DEGREES + 1, _DEGREE_STEP), scales):
        matrix = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, degrees, scale)
        turned = cv2.warpAffine(moving, matrix, (side, side))
        likeness = cv2.matchTemplate(fixed, turned, cv2.TM_CCORR) / (np.linalg.norm(turned) + 1e-6)
        least, most, least_at, most_at = cv2.minMaxLoc(likeness)
        for sign, peak, place in ((1, most, most_at), (-1, -least, least_at)):
            fine = cv2.getRotationMatrix2D(((_FINE_SIDE - 1) / 2,) * 2, degrees, scale)
            fine[:, 2] += (np.array(place) - side // 2) / shrink
            found.append((peak, sign, fine))
    return [(sign, matrix) for _, sign, matrix in sorted(found, key=lambda one: -one[0])[:_CANDIDATES]]


def _refined(ours: Floats, theirs: Floats, matrix: Floats) -> tuple[Floats, Floats, int]:
    """A better transform, the errors of the patches that agree with it, and how many were tried."""
    moved, size, reach = cv2.warpAffine(theirs, matrix, ours.shape), _PATCH_PX, _REACH_PX
    pairs = []
    for top, left in product(range(reach, _FINE_SIDE - size - reach, size * 2 // 3), repeat=2):
        patch = moved[top : top + size, left : left + size]
        around = ours[top - reach : top + size + reach, left - reach : left + size + reach]
        if min(np.mean(patch != 0), np.mean(around != 0)) > 0.9:
            place = cv2.minMaxLoc(cv2.matchTemplate(around, patch, cv2.TM_CCOEFF_NORMED))[3]
            centre = np.array([left, top]) + size / 2
            pairs.append((centre, centre + place - reach))
    if len(pairs) < _LEAST_PATCHES:
        return matrix, np.zeros(0), len(pairs)
    before, after = np.array(pairs).transpose(1, 0, 2).copy()
    step = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=_AGREE_PX)[0]
    errors = np.linalg.norm(cv2.transform(before[None], step)[0] - after, axis=1)
    return step @ np.vstack([matrix, (0, 0, 1)]), errors[errors < _AGREE_PX], len(pairs)
