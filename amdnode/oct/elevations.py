"""Drusen and detachments, from geometry alone: they lie where the RPE stands above its resting level."""

import numpy as np
from scipy import ndimage

from amdnode.domain.arrays import Floats, Mask
from amdnode.domain.lesions import touching
from amdnode.oct.grid import Grid

ALONG_BSCANS = np.array([[0, 0, 0], [1, 1, 1], [0, 0, 0]], bool)
EN_FACE = ndimage.generate_binary_structure(2, 1)
_RESTING_PX = (2.5, 6.0)  # from the middle of a healthy RPE to Bruch's membrane
_FOOT_PX, _LOWEST_PEAK_PX = 1.3, 3
_DETACHMENT_HEIGHT_MM, _DETACHMENT_FLANK_MM, _DETACHMENT_WIDTH_MM = 0.2, 0.05, 0.35


def resting_gap(gaps: Floats) -> float:
    """The commonest distance from the RPE to Bruch's membrane."""
    least, most = _RESTING_PX
    low = gaps[(gaps > least - 1) & (gaps < most + 1)]
    if not low.size:
        return (least + most) / 2
    level = float(np.percentile(low, 30))
    for _ in range(3):
        level = float(low[np.abs(low - level) <= max(1, np.abs(low - level).min())].mean())
    return float(np.clip(level, least, most))


def heights(gaps: Floats, resting: float, neighbours: Mask) -> Floats:
    """For each B-scan and column, the height of the elevation there in pixels."""
    rise = np.nan_to_num(gaps - resting)
    return rise * touching(rise > _FOOT_PX, rise >= _LOWEST_PEAK_PX, neighbours)


def detached(height: Floats, grid: Grid, neighbours: Mask, *, neovascular: bool) -> Mask:
    """The elevations too tall for drusen, and in neovascular AMD the wide ones too."""
    height_mm = height * grid.row_mm
    core = touching(height_mm > _DETACHMENT_FLANK_MM, height_mm >= _DETACHMENT_HEIGHT_MM, neighbours)
    if neovascular:
        core |= run_lengths(height > 0) * grid.column_mm >= _DETACHMENT_WIDTH_MM
    return touching(height > 0, core, ALONG_BSCANS)


def run_lengths(mask: Mask) -> Floats:
    """At each place, the length of the unbroken run along its B-scan that it is part of."""
    runs, _ = ndimage.label(mask, ALONG_BSCANS)
    return np.bincount(runs.ravel())[runs] * mask.astype(float)
