"""Finds the camera's field of view in a photograph, and maps between the photograph and the networks' square."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from amdnode.domain.arrays import Floats, Mask, Pixels, Point, resize

_LEAST_CROP_PX = 1280
_MARGIN_PX, _UNET_STEP = 8, 16
_SEARCH_SIDE = 256
_BACKGROUND_SIDE = 96


@dataclass(frozen=True)
class Field:
    """The lit part of a photograph: its bounding box, and its outline as x, y in the photograph's pixels."""

    top: int
    left: int
    rows: int
    columns: int
    outline: Floats

    @property
    def diameter_px(self) -> int:
        return max(self.rows, self.columns)

    @property
    def area_px(self) -> float:
        return float(cv2.contourArea(self.outline))

    @property
    def box(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.rows), slice(self.left, self.left + self.columns)

    def window(self, side: int) -> tuple[slice, slice]:
        rows, columns = (max(1, round(n * side / self.diameter_px)) for n in (self.rows, self.columns))
        top, left = (side - rows) // 2, (side - columns) // 2
        return slice(top, top + rows), slice(left, left + columns)

    def mask(self, shape: tuple[int, ...]) -> Pixels:
        """On the photograph's own pixels: 1 inside, 0 outside."""
        return cv2.fillConvexPoly(np.zeros(shape[:2], np.uint8), self.outline.astype(np.int32), 1)

    def rows_in_view(self, side: int) -> slice:
        """Of a square, with a margin, in the steps that a UNet needs. Many cameras cut off the top and the bottom."""
        top = max(self.window(side)[0].start - _MARGIN_PX, 0) // _UNET_STEP * _UNET_STEP
        return slice(top, side - top)

    def crop(self, image: NDArray[Any]) -> NDArray[Any]:
        """The bounding box of a photograph-sized array, shrunk by a whole factor: that is quick, and done once."""
        factor = max(1, min(self.diameter_px // _LEAST_CROP_PX, self.rows, self.columns))
        rows, columns = self.rows // factor, self.columns // factor
        return resize(image[self.box][: rows * factor, : columns * factor], rows, columns)

    def square(self, crop: NDArray[Any], side: int) -> NDArray[Any]:
        """A crop, scaled and centred in a square."""
        square = np.zeros((side, side, *crop.shape[2:]), crop.dtype)
        window = square[self.window(side)]
        window[:] = resize(crop, *window.shape[:2])
        return square

    def to_square(self, point: Point, side: int) -> Point:
        rows, columns = self.window(side)
        scale = side / self.diameter_px
        return (
            (point[0] - self.left + 0.5) * scale - 0.5 + columns.start,
            (point[1] - self.top + 0.5) * scale - 0.5 + rows.start,
        )

    def from_square(self, point: Point, side: int) -> Point:
        origin, scale = self.to_square((0, 0), side), side / self.diameter_px
        return (point[0] - origin[0]) / scale, (point[1] - origin[1]) / scale

    def view(self, crop: Pixels, side: int) -> Pixels:
        """The field in a square. All outside it, burned-in text included, is 0; all inside is at least 1."""
        rows, columns = self.window(side)
        outline = (self.outline - (self.left, self.top)) * side / self.diameter_px + (columns.start, rows.start)
        inside = np.zeros((side, side), np.uint8)
        cv2.fillConvexPoly(inside, outline.round().astype(np.int32), 1)
        return cv2.copyTo(cv2.max(self.square(crop, side), (1.0,) * 4), inside)

    def unsquare(self, square: Pixels) -> Pixels:
        """A map drawn on the square, on the photograph's own pixels within the bounding box."""
        return resize(square[self.window(len(square))], self.rows, self.columns)


def find_field(photograph: Pixels) -> Field:
    """The convex hull of the largest lit region; the whole frame when nothing stands out from the border."""
    rows, columns = photograph.shape[:2]
    step = max(1, max(rows, columns) // _SEARCH_SIDE)
    small = photograph[::step, ::step]
    brightness, margin = small.max(axis=2), _pale_margin(small)
    lit = ~margin & (brightness > np.clip(0.1 * np.percentile(brightness * ~margin, 95), 5, 20))
    opened = cv2.morphologyEx(lit.astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    regions, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    largest = max(regions, key=cv2.contourArea, default=None)
    # A small picture on a pale page is part of a print-out, which must be judged whole.
    if largest is None or cv2.contourArea(largest) < (0.22 if margin.mean() > 0.1 else 0.05) * lit.size:
        outline = np.array([[0, 0], [columns - 1, 0], [columns - 1, rows - 1], [0, rows - 1]])
    else:
        outline = cv2.convexHull(largest)[:, 0] * step
    (left, top), (right, bottom) = outline.min(axis=0).tolist(), outline.max(axis=0).tolist()
    return Field(top, left, bottom - top + 1, right - left + 1, outline.astype(np.float32))


def fine_side(coarse_side: int) -> int:
    """Of the finer of the two views that lesions are sought on. At 1280, a microaneurysm is about six pixels across."""
    return coarse_side * 5 // 3 // (2 * _UNET_STEP) * (2 * _UNET_STEP)


def view_of(photograph: Pixels, side: int) -> Pixels:
    field = find_field(photograph)
    return field.view(field.crop(photograph), side)


def _pale_margin(picture: Pixels) -> Mask:
    """White or grey padding: whatever has a corner's neutral colour and is joined to that corner."""
    margin = np.zeros(picture.shape[:2], bool)
    for corner in ((0, 0), (0, -1), (-1, 0), (-1, -1)):
        colour = picture[corner].astype(int)
        if not margin[corner] and colour.min() > 20 and np.ptp(colour) < 8:
            _, regions = cv2.connectedComponents(cv2.inRange(picture, colour - 10.0, colour + 10.0))
            margin |= regions == regions[corner]
    return margin


def interior(view: Pixels) -> Mask:
    """The field of a view, less the rim where the aperture's edge would pass for a lesion."""
    rim = np.ones((len(view) // 100 * 2 + 1,) * 2, np.uint8)
    inside = (view[..., 0] > 0).astype(np.uint8)
    return cv2.erode(inside, rim, borderType=cv2.BORDER_CONSTANT, borderValue=0) > 0


def enhance(view: Pixels, background_kept: float = 0) -> Pixels:
    """Contrast against the local background, around mid-grey: this removes exposure, vignetting and colour cast.

    It also removes what is as large as atrophy or a detachment, so a share of the background's variation can be kept.
    """
    inside, side = interior(view).view(np.uint8) * np.uint8(255), len(view)
    parts = [resize(part, _BACKGROUND_SIDE, _BACKGROUND_SIDE) for part in (cv2.copyTo(view, inside), inside)]
    coarse = cv2.GaussianBlur(np.dstack(parts).astype(np.float32), (0, 0), 4)
    local = coarse[..., :3] / (coarse[..., 3:] / 255 + 1e-4)
    local += background_kept * (np.float32(cv2.mean(local, parts[1])[:3]) - local)
    background = resize(local, side, side)
    gain = cv2.divide(inside, cv2.extractChannel(background, 1) + 25, scale=300 / 255, dtype=cv2.CV_32F)
    contrast = np.subtract(view, background, out=background)
    contrast *= cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB)
    # Rounded from 127.5, and so rounded down from 128.
    return cv2.addWeighted(contrast, 1, contrast, 0, 127.5, dtype=cv2.CV_8U)
