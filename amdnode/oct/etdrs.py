"""A raster's B-scans as maps seen from the front, and the ETDRS grid on them."""

import numpy as np

from amdnode.domain.arrays import Floats, Mask, Point
from amdnode.domain.evidence import MAP_STEP_MM, Sector
from amdnode.domain.images import Laterality
from amdnode.oct.grid import Grid

RINGS_MM = {"centre": (0, 0.5), "inner": (0.5, 1.5), "outer": (1.5, 3)}  # radii
_LEAST_COVER = 0.85
_WIDEST_GAP_MM = 0.65  # between two readable B-scans


def to_map(values: Floats, grid: Grid) -> Floats:
    """On a square grid whose origin is the first column of the first B-scan. NaN stays, and fills wide gaps."""
    assert grid.across_mm is not None
    scanned = ~np.isnan(values).all(axis=1)
    along = np.arange(0, grid.along_mm[-1], MAP_STEP_MM)
    across = np.arange(0, grid.across_mm[-1] + MAP_STEP_MM / 2, MAP_STEP_MM)
    if scanned.sum() < 2:
        return np.full((len(across), len(along)), np.nan)
    places = grid.across_mm[scanned]
    lines = np.stack([np.interp(along, grid.along_mm, line) for line in values[scanned]])
    position = np.interp(across, places, np.arange(len(places)))
    before = np.minimum(position.astype(int), len(places) - 2)
    share = (position - before)[:, None]
    spanned = (np.diff(places)[before] <= _WIDEST_GAP_MM) & (across > places[0] - 1e-9) & (across < places[-1] + 1e-9)
    return np.where(spanned[:, None], lines[before] * (1 - share) + lines[before + 1] * share, np.nan)


def sectors(
    thickness_um: Floats, fovea_mm: Point, axes: tuple[Point, Point] | None, laterality: Laterality | None
) -> dict[str, Sector]:
    """The sectors that the map covers. Without the scan's direction and the eye's side, the rings stay whole."""
    along = np.arange(thickness_um.shape[1]) * MAP_STEP_MM - fovea_mm[0]
    across = np.arange(len(thickness_um))[:, None] * MAP_STEP_MM - fovea_mm[1]
    radius = np.hypot(along, across)
    regions: dict[str, tuple[Mask, float]] = {
        name: ((inner <= radius) & (radius < outer), np.pi * (outer**2 - inner**2))
        for name, (inner, outer) in (RINGS_MM | {"whole": (0, 3)}).items()
    }
    if axes and laterality:
        nasal, inferior = on_fundus(along, across, axes, laterality)
        upright = np.abs(inferior) > np.abs(nasal)
        sides = {"superior": upright & (inferior < 0), "nasal": ~upright & (nasal > 0)}
        sides |= {"inferior": upright & (inferior > 0), "temporal": ~upright & (nasal < 0)}
        for ring in ("inner", "outer"):
            region, area = regions.pop(ring)
            regions |= {f"{ring}_{name}": (region & side, area / 4) for name, side in sides.items()}
    found = {}
    for name, (region, area_mm2) in regions.items():
        values = thickness_um[region & ~np.isnan(thickness_um)]
        if values.size * MAP_STEP_MM**2 >= _LEAST_COVER * area_mm2:
            found[name] = Sector(float(values.mean()), float(values.mean()) / 1000 * area_mm2)
    return found


def on_fundus(
    along: Floats, across: Floats, axes: tuple[Point, Point], laterality: Laterality
) -> tuple[Floats, Floats]:
    """Offsets in a scan as nasal and inferior. Seen from the front, the disc lies to the right in a right eye."""
    (along_x, along_y), (across_x, across_y) = axes
    right = along * along_x + across * across_x
    return right if laterality == "R" else -right, along * along_y + across * across_y
