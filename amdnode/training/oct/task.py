"""What the two OCT tasks share: labelled B-scans, with the gaps in their labels filled by the last UNet."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from amdnode.dataset.tables import ScanRow
from amdnode.domain.arrays import Floats, Pixels
from amdnode.oct.fovea import find_pit
from amdnode.oct.grid import Grid
from amdnode.oct.layers import Trace, trace
from amdnode.oct.staging import lesion_load
from amdnode.oct.standardise import SEGMENT_SHAPE
from amdnode.training.oct.labels import (
    RESTING_PX,
    UNLABELLED,
    Labelled,
    is_dry,
    standard_atrophy,
    standard_fluid,
    standard_lines,
    standard_scan,
)
from amdnode.training.oct.taught import fovea_target, taught_fluid, taught_lines
from amdnode.training.task import Task

_LOADS_OF = {"drusen": ("mounds",), "wet": ("mounds", "fluid"), "dme": ("fluid",)}
_FROM_A_SICK_VOLUME, _FROM_ANOTHER_VOLUME = 3, 25
_FOR_OFFSETS = 40
_FAR_APART_PX = np.array([[14], [7]])  # the RPE and Bruch's membrane
_USUAL = Grid(SEGMENT_SHAPE, 2 / SEGMENT_SHAPE[0], 6 / SEGMENT_SHAPE[1], None, measured=False)


class OctTask(Task):
    @cached_property
    def _volumes(self) -> dict[object, list[ScanRow]]:
        volumes = defaultdict(list)
        for row in self.corpus.scans:
            volumes[_volume_of(row)].append(row)
        return dict(volumes)

    @cached_property
    def telling(self) -> list[ScanRow]:
        """The B-scans that their diagnosis is true of. Most of a sick volume looks healthy, so only its worst count."""
        return [row for rows in self._volumes.values() for row in (self._few_of(rows) if rows[0].volume else rows)]

    def _few_of(self, volume: list[ScanRow]) -> list[ScanRow]:
        if not (kinds := _LOADS_OF.get(volume[0].diagnosis or "")):
            return volume[:: -(-len(volume) // _FROM_ANOTHER_VOLUME)]
        if not self.bundles:
            return []

        def traced_load(row: ScanRow) -> Floats:
            load = lesion_load(self.traced_row(row))
            return np.array(sum(load[kind] for kind in kinds))

        return sorted(volume, key=lambda row: -float(self.cached(traced_load, row, self._teacher)))[
            :_FROM_A_SICK_VOLUME
        ]

    def having(self, *labels: str) -> list[ScanRow]:
        """By diagnosis or finding."""
        return [row for row in self.telling if row.diagnosis in labels or row.finding in labels]

    @cached_property
    def _teacher(self) -> str:
        return self.other_model("oct-segment").bundle.identity if self.bundles else ""

    def traced(self, scan: Pixels) -> Trace:
        return trace(scan, self.other_model("oct-segment").maps)

    def traced_row(self, row: ScanRow) -> Trace:
        def whole_trace(row: ScanRow) -> Floats:
            found = self.traced(self.cached(standard_scan, row))
            return np.vstack([found.lines, found.seen, found.fluid]).astype(np.float32)

        lines, seen, fluid = np.split(self.cached(whole_trace, row, self._teacher), (3, 6))
        return Trace(lines, seen > 0, fluid.astype(np.uint8))

    def labelled(self, row: ScanRow) -> Labelled:
        def column_labels(row: ScanRow) -> Floats:
            lines, atrophy = self.cached(standard_lines, row), self.cached(standard_atrophy, row)
            if self.bundles:
                if row.layers_by == "model":  # where two models are far apart, one has lost its way
                    apart = (np.abs(lines[1:3] - self.traced_row(row).lines[1:]) > _FAR_APART_PX).any(axis=0)
                    lines = np.where(ndimage.binary_dilation(apart, iterations=4), np.nan, lines)
                lines = np.where(np.isnan(lines), self.own_lines(row), lines)
                lines[2, atrophy > 0.5] = (self.traced_row(row).lines[2] + self._offsets[2])[atrophy > 0.5]
            else:
                lines = lines.copy()
            lines[1, atrophy > 0.5], lines[3, atrophy > 0.5] = lines[2, atrophy > 0.5] - RESTING_PX, np.nan
            return np.vstack([lines, atrophy, self._fovea(row)]).astype(np.float32)

        def fluid_labels(row: ScanRow) -> Pixels:
            fluid = self.cached(standard_fluid, row)
            if row.mask or not self.bundles or is_dry(row):
                return fluid
            taught = taught_fluid(row, self.cached(standard_scan, row), self.traced_row(row))
            return np.where(taught == UNLABELLED, fluid, taught)

        lines, by_column = np.split(self.cached(column_labels, row, self._teacher), (4,))
        return Labelled(
            self.cached(standard_scan, row), lines, self.cached(fluid_labels, row, self._teacher), by_column
        )

    def own_lines(self, row: ScanRow) -> Floats:
        def traced_lines(row: ScanRow) -> Floats:
            return taught_lines(row, self.cached(standard_scan, row), self.traced_row(row), self._offsets)

        return self.cached(traced_lines, row, self._teacher)

    @cached_property
    def _offsets(self) -> Floats:
        """How far each of the experts' layers lies below the last UNet's."""
        rows = [row for row in self.corpus.scans if row.layers_by == "expert" and row.diagnosis == "normal"]
        rows = rows[:: max(1, len(rows) // _FOR_OFFSETS)]
        errors = [self.cached(standard_lines, row)[:3] - self.traced_row(row).lines for row in rows]
        by_layer = np.hstack(errors) if rows else np.zeros((3, 1))
        return np.array([0 if np.isnan(one).all() else np.nanmedian(one) for one in by_layer])

    def _fovea(self, row: ScanRow) -> Floats:
        columns = SEGMENT_SHAPE[1]
        volume = self._volumes[_volume_of(row)]
        is_raster = len(volume) > 1 and all(one.across_mm is not None for one in volume)
        if not self.bundles or (row.volume and not is_raster):
            return np.full(columns, np.nan)
        across = np.array([one.across_mm for one in volume]) if is_raster else None

        def pit_place(_: ScanRow) -> Floats:
            thickness = np.stack([np.diff(self.traced_row(one).lines[::2], axis=0)[0] for one in volume])
            pit = find_pit(thickness * _USUAL.row_mm, replace(_USUAL, across_mm=across))
            return np.array(pit or (np.nan, np.nan))

        column, frame = self.cached(pit_place, volume[0], self._teacher)
        away = 0 if across is None else np.interp(frame, np.arange(len(across)), across) - row.across_mm
        return fovea_target(row, None if np.isnan(column) else column, columns, _USUAL.column_mm, away)

    @cached_property
    def canvases(self) -> list[ScanRow]:
        """Healthy scans whose layers are known well enough to draw lesions on."""
        rows = [row for row in self.having("normal") if row.layers]
        return [row for row in rows if np.isnan(self.labelled(row).lines[1]).mean() < 0.05]

    @cached_property
    def plain_diabetic(self) -> list[ScanRow]:
        """Scans with no oedema and, as the last UNet sees them, a flat RPE: other scanners' eyes without AMD."""
        middle = slice(90, -90)
        rows = self.having("no_dme") if self.bundles else []
        return [row for row in rows if np.isnan(self.own_lines(row)[1, middle]).mean() < 0.03]


def _volume_of(row: ScanRow) -> object:
    return row.person, row.visit, row.eye, row.volume or row.image
