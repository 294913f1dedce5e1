"""Places a scan on the retina: the field around its fovea, and its thickness, fluid and atrophy there."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from amdnode.domain.arrays import Floats, Mask, Point
from amdnode.domain.evidence import Macula, Maps
from amdnode.domain.images import OctScan
from amdnode.domain.lesions import ATROPHY, DETACHMENT, DRUSEN, FLUIDS, Lesion
from amdnode.domain.results import FoveaMethod
from amdnode.oct import etdrs
from amdnode.oct.fovea import SEEN, in_mm, middle_mm
from amdnode.oct.grid import Grid
from amdnode.oct.measurements import ScannedArea, central_nanolitres, covered_zones

_BRIDGED_MM = 0.25  # a shadow at the fovea is measured from its edges, if one lies this near


def field_around(centre: Point, grid: Grid, readable: Mask, neighbours: Mask) -> ScannedArea:
    """`centre` is a column and a B-scan. B-scans of unknown place may all cross the fovea, as radial ones do."""
    along = np.abs(grid.along_mm - centre[0] * grid.column_mm)
    if grid.across_mm is None or readable.sum() < 2:
        return ScannedArea(grid, neighbours, np.tile(along, (len(readable), 1)), 0, None)
    across = grid.across_mm - in_mm(centre, grid)[1]
    slabs = np.zeros(len(readable))
    slabs[readable] = np.gradient(across[readable])
    covered = min(along[0], along[-1], -across[readable][0], across[readable][-1])
    return ScannedArea(grid, neighbours, np.hypot(along, across[:, None]), float(covered), slabs)


def describe(
    scan: OctScan,
    field: ScannedArea,
    fovea: tuple[Point, FoveaMethod],
    thickness_mm: Floats,
    heights: Mapping[Lesion, Floats],
    *,
    distorted: bool,
) -> tuple[Macula, Maps | None]:
    """`thickness_mm` is to the RPE and to Bruch's membrane, by B-scan and column.

    A line through a retina of ordinary shape that shows no fovea has missed it, and gets no thickness there.
    """
    grid, ((column, frame), method) = field.grid, fovea
    place = ((column + 0.5) * scan.frames[0].shape[1] / grid.shape[1] - 0.5, frame)
    macula, fovea_mm = Macula(place, method in SEEN, fovea_method=method), in_mm(fovea[0], grid)
    if not grid.measured:
        return macula, None
    if method in SEEN or distorted:
        to_rpe, to_bm = (_at(column, one[round(frame)], grid) for one in thickness_mm)
        macula = replace(macula, centre_point_um=to_rpe, centre_point_bm_um=to_bm)
    along, across = np.subtract(fovea_mm, middle_mm(grid)).tolist()
    macula = replace(macula, fovea_offset_mm=(along, across))
    if ATROPHY in heights and heights[ATROPHY].any() and field.fovea_mm is not None:
        macula = replace(macula, atrophy_fovea_mm=float(field.fovea_mm[heights[ATROPHY] > 0].min()))
    if field.slabs_mm is None or not scan.raster:
        return macula, None

    def mapped(values: Floats) -> Floats:
        return etdrs.to_map(np.where(np.isnan(thickness_mm[0]), np.nan, values), grid)

    elevations_um = mapped(heights[DRUSEN] + heights[DETACHMENT]) * grid.row_mm * 1000
    atrophy = mapped(np.sign(heights[ATROPHY])) if ATROPHY in heights else None
    maps = Maps(1000 * mapped(thickness_mm[0]), elevations_um, fovea_mm, atrophy)
    subfield = etdrs.sectors(1000 * mapped(thickness_mm[1]), fovea_mm, None, None).get("centre")
    return replace(
        macula,
        sectors=etdrs.sectors(maps.thickness_um, fovea_mm, scan.raster.axes, scan.laterality),
        zones=tuple(covered_zones(field)),
        central_subfield_bm_um=subfield.thickness_um if subfield else None,
        fluid_nl={
            one.name: found for one in (*FLUIDS, DETACHMENT) if (found := central_nanolitres(heights[one], field))
        },
    ), maps


def _at(column: float, thickness_mm: Floats, grid: Grid) -> float | None:
    known = np.flatnonzero(~np.isnan(thickness_mm))
    if np.abs(known - float(column)).min(initial=np.inf) * grid.column_mm > _BRIDGED_MM:
        return None
    return 1000 * float(np.interp(column, known, thickness_mm[known]))
