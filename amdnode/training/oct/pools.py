"""Subretinal fluid by geometry: a pool about as dark as the vitreous, whose floor is the bright RPE."""

import cv2
import numpy as np
from scipy import ndimage

from amdnode.domain.arrays import Floats, Mask, Pixels, between
from amdnode.oct.elevations import EN_FACE
from amdnode.oct.layers import Trace

# Grey levels, from the vitreous at 0 to the retina's median at 1.
_CORE, _EDGE, _ROOF, _FLOOR = 0.36, 0.66, 0.95, 1.5
_WALL_PX = 10
_SMALLEST_PX = 30


def propose_pools(scan: Pixels, found: Trace) -> Mask:
    """Outlines for someone to check. The traced RPE is not used, since it can follow a pool's roof."""
    grey, retina, pools = relative_grey(scan, found), _retina(scan, found), np.zeros(scan.shape, bool)
    core = ndimage.binary_opening(retina & (grey < _CORE), np.ones((3, 4)))
    dark = ndimage.binary_dilation(core, EN_FACE, 3, mask=retina & (grey < _EDGE))
    numbers, _ = ndimage.label(ndimage.binary_fill_holes(cv2.GaussianBlur(dark.astype(np.float32), (0, 0), 1.2) > 0.5))
    for number in np.flatnonzero(np.bincount(numbers.ravel()) >= _SMALLEST_PX)[1:]:
        pool = numbers == number
        floor, roof = (float(np.median(_under(grey[::way], pool[::way])[1].max(axis=0))) for way in (1, -1))
        # Under a dim roof it is the outer nuclear layer; under one brighter than its floor, a detachment of the RPE.
        if roof > _ROOF and floor > max(_FLOOR, 0.9 * roof):
            pools |= pool
    return pools


def relative_grey(scan: Pixels, found: Trace) -> Floats:
    smooth, retina = cv2.GaussianBlur(scan, (0, 0), 1.4), _retina(scan, found)
    vitreous = smooth[between(found.lines[0] - 30, found.lines[0] - 8, len(scan))]
    if not vitreous.size or not retina.any():
        return np.ones(scan.shape, np.float32)
    black = np.float32(np.median(vitreous))
    return (smooth - black) / np.float32(max(np.median(smooth[retina]) - black, 1))


def _retina(scan: Pixels, found: Trace) -> Mask:
    return between(found.lines[0] + 12, found.lines[2] + 4, len(scan)) & found.seen[0]


def rpe_under(scan: Pixels, pools: Mask) -> Floats:
    """The brightest row just below the pools; NaN in the other columns."""
    rows, greys = _under(cv2.GaussianBlur(scan.astype(np.float32), (0, 0), 1.5), pools)
    rpe = np.full(scan.shape[1], np.nan, np.float32)
    rpe[pools.any(axis=0)] = rows[0] + ndimage.median_filter(greys.argmax(axis=0), 7)
    return rpe


def _under(grey: Floats, pool: Mask) -> tuple[Floats, Floats]:
    """The rows of the wall below a pool, and their grey levels, for each column that it covers."""
    columns = np.flatnonzero(pool.any(axis=0))
    rows = np.minimum(len(pool) - pool[::-1, columns].argmax(axis=0) + np.arange(_WALL_PX)[:, None], len(pool) - 1)
    return rows, grey[rows, columns]
