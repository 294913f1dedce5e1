"""Places a scan on the retina: its fovea, the field around it, and its thickness."""

import numpy as np

from amdnode.domain.arrays import Floats, Mask, Point
from amdnode.domain.evidence import Macula, Maps
from amdnode.domain.images import OctScan
from amdnode.oct import etdrs
from amdnode.oct.grid import Grid
from amdnode.oct.measurements import ScannedArea, covered_zones


def field_around(centre: Point, grid: Grid, readable: Mask, neighbours: Mask) -> ScannedArea:
    """`centre` is a column and a B-scan. B-scans of unknown place may all cross the fovea, as radial ones do."""
    along = np.abs(grid.along_mm - centre[0] * grid.column_mm)
    if grid.across_mm is None or readable.sum() < 2:
        return ScannedArea(grid, neighbours, np.tile(along, (len(readable), 1)), 0, None)
    across = grid.across_mm - _in_mm(centre, grid)[1]
    slabs = np.zeros(len(readable))
    slabs[readable] = np.gradient(across[readable])
    covered = min(along[0], along[-1], -across[readable][0], across[readable][-1])
    return ScannedArea(grid, neighbours, np.hypot(along, across[:, None]), float(covered), slabs)


def describe(
    scan: OctScan, field: ScannedArea, centre: Point, thickness_mm: Floats, elevations_px: Floats, *, seen: bool
) -> tuple[Macula, Maps | None]:
    grid, (column, frame) = field.grid, centre
    place = ((column + 0.5) * scan.frames[0].shape[1] / grid.shape[1] - 0.5, frame)
    at_centre = float(np.interp(column, np.arange(grid.shape[1]), thickness_mm[round(frame)]))
    centre_um = 1000 * at_centre if grid.measured and seen and not np.isnan(at_centre) else None
    if field.slabs_mm is None or not scan.raster:
        return Macula(place, seen, centre_um), None
    elevations_mm = np.where(np.isnan(thickness_mm), np.nan, elevations_px * grid.row_mm)
    maps = Maps(1000 * etdrs.to_map(thickness_mm, grid), 1000 * etdrs.to_map(elevations_mm, grid), _in_mm(centre, grid))
    sectors = etdrs.sectors(maps.thickness_um, maps.fovea_mm, scan.raster.axes, scan.laterality)
    return Macula(place, seen, centre_um, sectors, tuple(covered_zones(field))), maps


def _in_mm(place: Point, grid: Grid) -> Point:
    assert grid.across_mm is not None
    return place[0] * grid.column_mm, float(np.interp(place[1], np.arange(len(grid.across_mm)), grid.across_mm))
