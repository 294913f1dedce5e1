"""Each lesion's height in every column to numbers: the lesion table, and each kind's totals."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from amdnode.domain.arrays import Floats, Mask
from amdnode.domain.lesions import ATROPHY, DRUSEN, Finding, Largest, Lesion, Spot, Zone
from amdnode.oct.elevations import run_lengths
from amdnode.oct.grid import Grid

_EDGE_PX = 2  # a lesion's blurred feet do not count toward its width
_CENTRAL_RADII_MM = {"central_3mm": 1.5, "central_5mm": 2.5}
_FLUID_RADII_MM = {"central_1mm": 0.5, "central_6mm": 3.0}


@dataclass(frozen=True)
class ScannedArea:
    """The scanned part of the retina, by B-scan and column."""

    grid: Grid
    neighbours: Mask  # which places touch
    fovea_mm: Floats | None  # each place's distance from the fovea
    covered_mm: float  # the radius around the fovea that was scanned
    slabs_mm: Floats | None  # how much of the retina each B-scan stands for, with those left out shared among the rest


def measure(lesion: Lesion, height_px: Floats, field: ScannedArea, disc_mm: float) -> tuple[Finding, list[Spot]]:
    """A lesion is all that touches when seen from the front. Its diameter is its longest chord in one B-scan."""
    grid = field.grid
    labels, count = ndimage.label(height_px > 0, field.neighbours)
    frames, columns = np.nonzero(labels)
    owner = labels[frames, columns] - 1

    def most(values: Floats) -> Floats:
        found = np.full(count, -np.inf)
        np.maximum.at(found, owner, values[frames, columns])
        return found

    diameter_um = most(run_lengths(height_px > _EDGE_PX)) * grid.column_mm * 1000
    section_mm2 = height_px[frames, columns] * grid.row_mm * grid.column_mm
    slab_mm = np.ones(len(frames)) if field.slabs_mm is None else field.slabs_mm[frames]
    bulk, footprint_mm2 = np.bincount(owner, section_mm2 * slab_mm), np.bincount(owner, slab_mm * grid.column_mm)
    nearest_mm = None if field.fovea_mm is None else -most(-field.fovea_mm)
    in_volume = field.slabs_mm is not None
    spots = [
        Spot(
            lesion,
            float(diameter_um[index]),
            float(footprint_mm2[index]) if in_volume else None,
            None if nearest_mm is None else float(nearest_mm[index]) / disc_mm,
        )
        for index in range(count)
    ]
    bscan_count = len(np.unique(frames))
    if not grid.measured:
        return Finding(lesion, count, bscan_count=bscan_count), spots

    zones = []
    if lesion is DRUSEN and in_volume and field.fovea_mm is not None and nearest_mm is not None:
        for name, radius in covered_zones(field).items():
            own, inside = nearest_mm < radius, field.fovea_mm[frames, columns] < radius
            area_mm2, volume_mm3 = (slab_mm * grid.column_mm)[inside].sum(), (section_mm2 * slab_mm)[inside].sum()
            zones.append(Zone(name, int(own.sum()), diameter_um[own].max(initial=0), area_mm2, float(volume_mm3)))
    index = bulk.argmax()
    own_sections = np.bincount(frames[owner == index], section_mm2[owner == index])
    largest = Largest(
        float(diameter_um[index]),
        float(most(height_px)[index]) * grid.row_mm * 1000,
        float(own_sections.max()),
        float(bulk[index]) if in_volume else None,
    )
    finding = Finding(
        lesion,
        count,
        bscan_count=bscan_count,
        area_mm2=float(footprint_mm2.sum()) if in_volume else float(bulk.sum()) if len(height_px) == 1 else None,
        volume_mm3=float(bulk.sum()) if in_volume else None,
        zones=tuple(zones),
        largest=largest,
    )
    if lesion is ATROPHY:  # what is missing has no height
        finding = replace(finding, area_mm2=finding.area_mm2 if in_volume else None, volume_mm3=None, largest=None)
    return finding, spots


def central_nanolitres(height_px: Floats, field: ScannedArea) -> dict[str, float]:
    assert field.slabs_mm is not None
    assert field.fovea_mm is not None
    nanolitres = 1000 * height_px * field.grid.row_mm * field.grid.column_mm * field.slabs_mm[:, None]
    zones = covered_zones(field, _FLUID_RADII_MM)
    return {name: float(nanolitres[field.fovea_mm < radius].sum()) for name, radius in zones.items()}


def covered_zones(field: ScannedArea, radii_mm: dict[str, float] = _CENTRAL_RADII_MM) -> dict[str, float]:
    """The central circles that the scan covers, all but a sliver, and their radii."""
    return {name: radius for name, radius in radii_mm.items() if field.covered_mm >= 0.8 * radius}
