"""What the last UNet's trace of a B-scan adds to the labels that it came with."""

import cv2
import numpy as np
from scipy import ndimage

from amdnode.dataset.public import FOVEAL_CUTS
from amdnode.dataset.references import checked_pools
from amdnode.dataset.tables import ScanRow
from amdnode.domain.arrays import Floats, Pixels, between
from amdnode.oct.elevations import resting_gap
from amdnode.oct.layers import Trace
from amdnode.training.oct.labels import PRESENT, UNLABELLED, doubtful, is_dry
from amdnode.training.oct.pools import propose_pools, relative_grey, rpe_under

_DISC_COLUMNS = 70
_HEALTHY_GAP_PX = 5.5  # at most, from the RPE to Bruch's membrane
_TISSUE, _DARK = 0.7, 0.6  # in relative grey
_OUTER_SEGMENTS_PX = 6  # from the ellipsoid zone down to the roof of a pool
_FOVEA_SIGMA_MM, _NEAR_CENTRE_MM = 0.2, 0.9


def may_have_amd(row: ScanRow) -> bool:
    return row.diagnosis in ("drusen", "wet") or row.finding in ("amd", "atrophy", "suspected_wet")


def taught_lines(row: ScanRow, scan: Pixels, found: Trace, offsets: Floats) -> Floats:
    """The layers where it saw them; without AMD the outer two only where they lie flat. Under a pool, its walls."""
    lines = np.vstack([np.where(found.seen, found.lines + offsets[:, None], np.nan), np.full_like(found.gap, np.nan)])
    is_amd, (_, pools, _) = may_have_amd(row), checked_pools(row, scan.shape)
    if row.diagnosis == "normal":  # on a steep slope, and beside the disc, it loses the membrane but not the RPE
        lines[2] = lines[1] + min(resting_gap(lines[2] - lines[1]), _HEALTHY_GAP_PX)
    lines[
        1:3, doubtful(scan, *lines[1:3], flat=not is_amd) | (not is_amd and not row.diagnosis and not row.finding)
    ] = np.nan
    if not is_dry(row):  # it can take a pool's roof for the RPE
        lines[1, ndimage.binary_dilation(propose_pools(scan, found).any(axis=0), iterations=3)] = np.nan
    if pools.any():
        wet = pools.any(axis=0)
        lines[1, wet], lines[3, wet] = rpe_under(scan, pools)[wet], pools.argmax(axis=0)[wet] - _OUTER_SEGMENTS_PX
    return lines.astype(np.float32)


def taught_fluid(row: ScanRow, scan: Pixels, found: Trace) -> Pixels:
    """The pools that were checked, and the dark cysts that it found; no fluid in tissue, nor outside the retina."""
    fluid, grey = np.full((2, *scan.shape), UNLABELLED, np.uint8), relative_grey(scan, found)
    within, under, neither = checked_pools(row, scan.shape)
    suspect = (found.fluid > 0) | propose_pools(scan, found) | within | under
    near = cv2.dilate(suspect.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    outside = ~between(found.lines[0] - 3, found.lines[1] + 2, len(scan)) & found.seen[:2].all(axis=0)
    fluid[:, ((grey > _TISSUE) | outside) & ~near] = 0
    if row.diagnosis == "no_dme":
        fluid[:, ~near] = fluid[..., :_DISC_COLUMNS] = fluid[..., -_DISC_COLUMNS:] = 0
        return fluid
    if row.diagnosis in ("wet", "dme"):
        fluid[:, (found.fluid == 1) & (grey < _DARK)] = [[PRESENT], [0]]
    fluid[1, ndimage.binary_dilation(under, iterations=4) & (grey > _TISSUE)] = 0
    fluid[:, neither], fluid[:, within], fluid[:, under] = 0, [[PRESENT], [0]], [[0], [PRESENT]]
    return fluid


def fovea_target(row: ScanRow, pit: float | None, columns: int, column_mm: float, across_mm: float = 0) -> Floats:
    """Around the pit, if it lies near the middle. Where swelling hides it, the middle, which is right on average."""
    middle = (columns - 1) / 2
    reach_mm = _NEAR_CENTRE_MM
    if row.diagnosis == "dme":  # the dip beside a swelling passes for a pit
        reach_mm = 0.3 if row.dataset in FOVEAL_CUTS else 0
    if pit is None or abs(pit - middle) * column_mm > reach_mm:
        if row.dataset not in FOVEAL_CUTS or row.diagnosis not in ("dme", "wet"):
            return np.full(columns, np.nan, np.float32)
        pit = middle
        if row.diagnosis == "wet":  # many of these were aimed at the lesion instead
            return np.where(np.abs(np.arange(columns) - middle) * column_mm > 1.6, 0, np.nan).astype(np.float32)
    distance_mm = np.hypot((np.arange(columns) - pit) * column_mm, across_mm)
    return np.exp(-((distance_mm / _FOVEA_SIGMA_MM) ** 2) / 2).astype(np.float32)
