"""Finds the foveal pit in the retina's thickness."""

import numpy as np
from scipy import ndimage

from amdnode.domain.arrays import Floats, Point
from amdnode.oct.grid import Grid

_RIM_MM = 0.9
_SMOOTHING_MM = 0.06
_SHALLOWEST_MM = 0.03  # a healthy pit is about four times as deep
_THINNEST_MM = 0.08  # thinner than any fovea: the cup of the optic disc
_NARROWEST_RASTER_MM = 1.5


def find_fovea(thickness_mm: Floats, grid: Grid) -> Point | None:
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
    if depth.max() < _SHALLOWEST_MM:
        return None
    floors, _ = ndimage.label(depth > 0.6 * depth.max())
    frame, column = ndimage.center_of_mass(depth - 0.6 * depth.max(), floors, floors.flat[depth.argmax()])
    return float(column), float(frame)
