"""The size of a standardised scan's pixels on the retina."""

from dataclasses import dataclass

import numpy as np

from amdnode.domain.arrays import Floats
from amdnode.domain.images import OctScan
from amdnode.oct.standardise import SEGMENT_SHAPE

_USUAL_MM = (2.0, 6.0)  # depth and width
_USUAL_MM_BY_SHAPE = {(496, 768): (1.92, 8.7), (496, 1536): (1.92, 8.7)}  # Spectralis at 30 degrees
_TRAINED_MM = ((1.6, 2.4), (4.0, 9.0))  # a scan outside these keeps its scale, and so gets another size
_MOST_SIDE_PX = 1536


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, int]
    row_mm: float
    column_mm: float
    across_mm: Floats | None  # each B-scan's place, if they are known to be parallel
    measured: bool  # False: the sizes are a maker's usual ones, good for staging and not to be reported

    @property
    def along_mm(self) -> Floats:
        return np.arange(self.shape[1]) * self.column_mm


def grid_of(scan: OctScan) -> Grid:
    rows, columns = scan.frames[0].shape
    extent = _USUAL_MM_BY_SHAPE.get((rows, columns), _USUAL_MM)
    if scan.spacing_mm:
        extent = (rows * scan.spacing_mm[0], columns * scan.spacing_mm[1])
    height, width = (
        min(32 * round(side * mm / float(np.clip(mm, *trained)) / 32), _MOST_SIDE_PX)
        for side, mm, trained in zip(SEGMENT_SHAPE, extent, _TRAINED_MM, strict=True)
    )
    across = np.array(scan.raster.across_mm) if scan.raster and scan.spacing_mm else None
    return Grid((height, width), extent[0] / height, extent[1] / width, across, measured=bool(scan.spacing_mm))
