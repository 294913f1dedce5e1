"""Finds the fovea: from the pit in the retina's thickness, what the UNet saw, and where it was expected."""

import math

import numpy as np
from scipy import ndimage

from amdnode.domain.arrays import Floats, Point
from amdnode.domain.results import FoveaMethod
from amdnode.oct.grid import Grid

SEEN = ("pit", "learnt")
_AGREEING_MM, _NEAR_EXPECTED_MM = 0.25, 0.5
_AIM_MM = 2.0  # how far from its expected place a fovea may well lie
_LEAST_BELIEF = 0.3
_RIM_MM = 0.9
_SMOOTHING_MM = 0.06
_SHALLOWEST_MM = 0.03  # a healthy pit is about four times as deep
_THINNEST_MM = 0.08  # thinner than any fovea: the cup of the optic disc
_NARROWEST_RASTER_MM = 1.5


def find_pit(thickness_mm: Floats, grid: Grid) -> Point | None:
    """Its column and B-scan, both fractional: the place that lies deepest below its rim on every side.

    `thickness_mm` is NaN where a layer was not seen. A pit at the scan's edge has no rim there, and is not found.
    """
    known = ~np.isnan(thickness_mm)
    weight = ndimage.gaussian_filter1d(known.astype(float), _SMOOTHING_MM / grid.column_mm)
    smooth = ndimage.gaussian_filter1d(np.nan_to_num(thickness_mm), _SMOOTHING_MM / grid.column_mm)
    smooth = np.where(weight > 0.5, smooth / np.maximum(weight, 0.5), np.nan)
    reach = round(_RIM_MM / grid.column_mm)
    padded = np.pad(smooth, ((0, 0), (reach, reach)), constant_values=np.nan)
    rims = [padded[:, : -2 * reach], padded[:, 2 * reach :]]
    scanned = np.flatnonzero(known.any(axis=1))
    if grid.across_mm is not None and np.ptp(grid.across_mm) >= _NARROWEST_RASTER_MM and scanned.size:
        for side in (-_RIM_MM, _RIM_MM):
            nearest = np.interp(grid.across_mm + side, grid.across_mm[scanned], np.arange(len(scanned)))
            rims.append(smooth[scanned[nearest.round().astype(int)]])
    depth = np.nan_to_num(np.min(rims, axis=0) - smooth) * (smooth > _THINNEST_MM)
    return _middle_of_top(depth) if depth.max() >= _SHALLOWEST_MM else None


def place_fovea(
    pit: Point | None, likelihood: Floats, grid: Grid, earlier_mm: Point | None, *, distorted: bool
) -> tuple[Point, FoveaMethod]:
    """The fovea, and how it was found. `likelihood` is the UNet's, by B-scan and column.

    Beside a swelling, and over atrophy, the retina dips where there is no fovea. So a pit must agree with the UNet,
    and in a distorted macula that it cannot read, with where the fovea was last time or the scan was aimed.
    """
    expected = _expected(grid, len(likelihood), earlier_mm)
    if learnt := _peak(likelihood, grid, expected):
        return (pit, "pit") if pit and _apart_mm(pit, learnt, grid) < _AGREEING_MM else (learnt, "learnt")
    if pit and (not distorted or _apart_mm(pit, expected, grid) < _NEAR_EXPECTED_MM):
        return pit, "pit"
    return expected, "earlier_visit" if earlier_mm else "centre"


def in_mm(place: Point, grid: Grid) -> Point:
    """From the first column of the first B-scan. B-scans of unknown place are all taken to lie at nought."""
    across = 0 if grid.across_mm is None else np.interp(place[1], np.arange(len(grid.across_mm)), grid.across_mm)
    return place[0] * grid.column_mm, float(across)


def middle_mm(grid: Grid) -> Point:
    return float(grid.along_mm[-1] / 2), 0 if grid.across_mm is None else float(grid.across_mm[[0, -1]].mean())


def _expected(grid: Grid, frames: int, offset_mm: Point | None) -> Point:
    along, across = np.add(middle_mm(grid), offset_mm or 0)
    frame = (frames - 1) / 2
    if grid.across_mm is not None:
        frame = float(np.interp(across, grid.across_mm, np.arange(len(grid.across_mm))))
    return float(np.clip(along / grid.column_mm, 0, grid.shape[1] - 1)), frame


def _apart_mm(one: Point, other: Point, grid: Grid) -> float:
    return math.dist(in_mm(one, grid), in_mm(other, grid))


def _peak(likelihood: Floats, grid: Grid, expected: Point) -> Point | None:
    along, across = in_mm(expected, grid)
    away_mm = np.hypot(grid.along_mm - along, 0 if grid.across_mm is None else grid.across_mm[:, None] - across)
    belief = ndimage.gaussian_filter1d(likelihood, _SMOOTHING_MM / grid.column_mm)
    belief = belief * np.exp(-((away_mm / _AIM_MM) ** 2) / 2)
    return _middle_of_top(belief) if belief.max() >= _LEAST_BELIEF else None


def _middle_of_top(values: Floats) -> Point:
    tops, _ = ndimage.label(values > 0.6 * values.max())
    frame, column = ndimage.center_of_mass(values - 0.6 * values.max(), tops, tops.flat[values.argmax()])
    return float(column), float(frame)
