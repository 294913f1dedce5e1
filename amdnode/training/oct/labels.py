"""A standardised B-scan with its layers and fluid, and how a labelled row becomes one."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from amdnode.dataset import references
from amdnode.dataset.tables import ScanRow
from amdnode.domain.arrays import Floats, Mask, Pixels, between, resize
from amdnode.oct.layers import LAYERS
from amdnode.oct.standardise import SEGMENT_SHAPE, standardise
from amdnode.support.pictures import read_picture

ABSENT = -1000.0  # the row of a line that is known not to show in a column
UNLABELLED, PRESENT = 255, 254
_ROWS, _COLUMNS = SEGMENT_SHAPE
_BIOPTIGEN_RPE_OFFSET_PX = 5.2  # its labels follow the band's inner edge, the others its middle
_EDGE_PX = 30
_ON_THE_RPE_PX = 14  # from Bruch's membrane to the floor of a subretinal pool


@dataclass(frozen=True)
class Labelled:
    scan: Pixels
    lines: Floats  # the rows of the ILM, the RPE and Bruch's membrane in each column; NaN where unmarked
    fluid: Pixels  # intraretinal and subretinal: 0, PRESENT or UNLABELLED at each pixel

    def moved(self, across: Floats, top: Floats, zoom: float, rows: int) -> "Labelled":
        """New column `i` is the old one at `across[i]`, stretched by `zoom` from row `top[i]` down."""
        down = (top + np.arange(rows)[:, None] / zoom).astype(np.float32)
        along = np.ascontiguousarray(np.broadcast_to(across, down.shape), np.float32)
        lines = [np.interp(across, np.arange(len(line)), line, ABSENT, ABSENT) for line in self.lines]
        return Labelled(
            cv2.remap(self.scan, along, down, cv2.INTER_CUBIC),
            (np.stack(lines) - top) * zoom,
            np.stack([cv2.remap(plane, along, down, cv2.INTER_NEAREST) for plane in self.fluid]),
        )


def standard_scan(row: ScanRow) -> Pixels:
    return standardise(read_picture(row.image, colour=False))


def standard_lines(row: ScanRow) -> Floats:
    lines = np.full((3, _COLUMNS), np.nan, np.float32)
    rows = len(read_picture(row.image, colour=False))
    for index, name in enumerate(LAYERS):
        if (line := references.layer(row, name)) is not None:
            lines[index] = (resize(line[None], 1, _COLUMNS)[0] + 0.5) * _ROWS / rows - 0.5
    if row.scanner == "bioptigen":
        lines[1] += _BIOPTIGEN_RPE_OFFSET_PX
    if row.layers_by == "model":
        lines[:, doubtful(standard_scan(row), *lines[1:], flat=row.diagnosis == "normal")] = np.nan
    return lines


def standard_fluid(row: ScanRow) -> Pixels:
    """Where a mask does not tell the two fluids apart, a pool that lies on the RPE is the subretinal one."""
    _, rpe, bm = standard_lines(row)
    fluid = np.full((2, *SEGMENT_SHAPE), UNLABELLED, np.uint8)
    if not row.mask or not {1, 2, 5} & {*row.mask_values}:
        fluid[:, (row.diagnosis in ("normal", "drusen")) | between(rpe, rpe + _ROWS, _ROWS)] = 0
        return fluid
    mask = read_picture(row.mask, colour=False)
    within, under, either = (resize((mask == value).astype(np.float32), *SEGMENT_SHAPE) > 0.5 for value in (1, 2, 5))
    pools, count = ndimage.label(either)
    for pool in (pools == number for number in range(1, count + 1)):
        floor = _ROWS - pool[::-1].argmax(axis=0)
        (under if np.mean((bm - floor < _ON_THE_RPE_PX)[pool.any(axis=0)]) > 0.5 else within)[pool] = True
    marked = ~np.isnan(bm) if row.layers_by == "expert" else np.ones(_COLUMNS, bool)
    return np.where(marked, np.stack([within, under]) * np.uint8(PRESENT), fluid)


def doubtful(scan: Pixels, rpe: Floats, bm: Floats, *, flat: bool) -> Mask:
    """Where a model likely erred: a dark RPE, or an elevation at the edge or in a scan that should be `flat`."""
    elevations, _ = ndimage.label((bm - rpe > 7.5) | (bm - rpe < 1))
    depth = np.clip(np.nan_to_num(rpe), 0, _ROWS - 1).round().astype(int)
    brightness = cv2.blur(scan, (7, 3))[depth, np.arange(_COLUMNS)]
    dark = brightness < 0.4 * np.median(brightness)
    suspect = np.concatenate([elevations[:_EDGE_PX], elevations[-_EDGE_PX:], elevations[dark | flat]])
    return ndimage.binary_dilation(np.isin(elevations, suspect[suspect > 0]) | dark, iterations=4)
