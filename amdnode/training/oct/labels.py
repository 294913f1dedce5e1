"""A standardised B-scan with its layers, fluid, atrophy and fovea, and how a labelled row becomes one."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from amdnode.dataset import references
from amdnode.dataset.public import LAYER_OFFSETS_PX
from amdnode.dataset.tables import ScanRow
from amdnode.domain.arrays import Floats, Mask, Pixels, between, resize
from amdnode.domain.lesions import ATROPHY
from amdnode.oct.layers import TRACED
from amdnode.oct.standardise import SEGMENT_SHAPE, standardise
from amdnode.support.pictures import read_picture

ABSENT = -1000.0  # the row of a line that is known not to show in a column
UNLABELLED, PRESENT = 255, 254
RESTING_PX = 4.5  # from the middle of a healthy RPE to Bruch's membrane
_ROWS, _COLUMNS = SEGMENT_SHAPE
_EDGE_PX = 30
_ON_THE_RPE_PX = 15  # from Bruch's membrane to the floor of a subretinal pool


@dataclass(frozen=True)
class Labelled:
    scan: Pixels
    lines: Floats  # the rows of the TRACED layers in each column; NaN where unmarked
    fluid: Pixels  # intraretinal and subretinal: 0, PRESENT or UNLABELLED at each pixel
    by_column: Floats  # atrophy and the fovea: from 0 to 1 in each column; NaN where unmarked

    def moved(self, across: Floats, top: Floats, zoom: float, rows: int) -> Labelled:
        """New column `i` is the old one at `across[i]`, stretched by `zoom` from row `top[i]` down."""
        down = top.astype(np.float32) + np.arange(rows, dtype=np.float32)[:, None] / np.float32(zoom)
        along = np.ascontiguousarray(np.broadcast_to(across, down.shape), np.float32)
        columns = np.arange(self.scan.shape[1])
        lines = [np.interp(across, columns, line, ABSENT, ABSENT) for line in self.lines]
        return Labelled(
            cv2.remap(self.scan, along, down, cv2.INTER_CUBIC),
            (np.stack(lines) - top) * zoom,
            remapped(self.fluid, along, down),
            np.stack([np.interp(across, columns, one) for one in self.by_column]),
        )


def remapped(fluid: Pixels, along: Floats, down: Floats) -> Pixels:
    if not fluid.any():  # as in most scans
        return np.zeros((len(fluid), *down.shape), np.uint8)
    return np.stack([cv2.remap(plane, along, down, cv2.INTER_NEAREST) for plane in fluid])


def standard_scan(row: ScanRow) -> Pixels:
    return standardise(read_picture(row.image, colour=False))


def standard_lines(row: ScanRow) -> Floats:
    lines = np.full((len(TRACED), _COLUMNS), np.nan, np.float32)
    if not row.layers:
        return lines
    rows = len(read_picture(row.image, colour=False))
    for index, name in enumerate(TRACED):
        if (line := references.layer(row, name)) is not None:
            lines[index] = (resize(line[None], 1, _COLUMNS)[0] + 0.5) * _ROWS / rows - 0.5
    return believed(lines, row, standard_scan(row))


def believed(lines: Floats, row: ScanRow, scan: Pixels) -> Floats:
    """A collection's layers on the common lines, without what a model likely got wrong."""
    lines = lines + np.array([[LAYER_OFFSETS_PX.get(row.dataset, {}).get(name, 0)] for name in TRACED], np.float32)
    if row.layers_by == "model":
        lines[:, doubtful(scan, *lines[1:3], flat=row.diagnosis == "normal")] = np.nan
        lines[3, (row.diagnosis == "wet") | (lines[1] - lines[3] < 4)] = np.nan
    return lines


def standard_fluid(row: ScanRow) -> Pixels:
    """Where a mask does not tell the two fluids apart, a pool that lies on the RPE is the subretinal one."""
    _, rpe, bm, _ = standard_lines(row)
    fluid = np.full((2, *SEGMENT_SHAPE), UNLABELLED, np.uint8)
    if not row.mask or not {1, 2, 5} & {*row.mask_values}:
        fluid[:, is_dry(row) | between(rpe, rpe + _ROWS, _ROWS)] = 0
        return fluid
    mask = read_picture(row.mask, colour=False)
    within, under, either = (resize((mask == value).astype(np.float32), *SEGMENT_SHAPE) > 0.5 for value in (1, 2, 5))
    pools, count = ndimage.label(either)
    for pool in (pools == number for number in range(1, count + 1)):
        floor = _ROWS - pool[::-1].argmax(axis=0)
        (under if np.mean((bm - floor < _ON_THE_RPE_PX)[pool.any(axis=0)]) > 0.5 else within)[pool] = True
    marked = ~np.isnan(bm) if row.layers_by == "expert" else np.ones(_COLUMNS, bool)
    return np.where(marked, np.stack([within, under]) * np.uint8(PRESENT), fluid)


def standard_atrophy(row: ScanRow) -> Floats:
    """By column, from a mask or from boxes. Late AMD without either may well have some."""
    if row.mask and ATROPHY.scan_value in row.mask_values:
        marked = (read_picture(row.mask, colour=False) == ATROPHY.scan_value).any(axis=0)
    elif row.boxes:
        marked = references.boxed_columns(row, ATROPHY.name, read_picture(row.image, colour=False).shape[1])
    else:
        is_open = row.diagnosis == "wet" or row.finding in ("atrophy", "suspected_wet")
        return np.full(_COLUMNS, np.nan if is_open or not (row.diagnosis or row.finding) else 0, np.float32)
    return resize(marked[None].astype(np.float32), 1, _COLUMNS)[0]


def is_dry(row: ScanRow) -> bool:
    """Whoever drew boxes on a scan looked for fluid too."""
    return row.diagnosis in ("normal", "drusen") or bool(row.boxes and not has_box(row, "fluid"))


def has_box(row: ScanRow, kind: str) -> bool:
    return any(box.kind == kind for box in row.boxes)


def doubtful(scan: Pixels, rpe: Floats, bm: Floats, *, flat: bool) -> Mask:
    """Where a model likely erred: a dark RPE, or an elevation at the edge or in a scan that should be `flat`."""
    elevations, _ = ndimage.label(np.abs(bm - rpe - RESTING_PX - 0.5) > 3.3)
    depth = np.clip(np.nan_to_num(rpe), 0, _ROWS - 1).round().astype(int)
    brightness = cv2.blur(scan, (7, 3))[depth, np.arange(_COLUMNS)]
    dark = brightness < 0.4 * np.median(brightness)
    suspect = np.concatenate([elevations[:_EDGE_PX], elevations[-_EDGE_PX:], elevations[dark | flat]])
    return ndimage.binary_dilation(np.isin(elevations, suspect[suspect > 0]) | dark, iterations=4)
