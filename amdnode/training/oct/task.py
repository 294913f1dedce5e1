"""What the two OCT tasks share: labelled B-scans, with the gaps in their labels filled by the last UNet."""

from collections import defaultdict
from functools import cached_property

import cv2
import numpy as np

from amdnode.dataset.tables import ScanRow
from amdnode.domain.arrays import Floats, Pixels, between
from amdnode.oct.layers import Trace, trace
from amdnode.oct.staging import lesion_load
from amdnode.training.oct.labels import (
    PRESENT,
    UNLABELLED,
    Labelled,
    doubtful,
    standard_fluid,
    standard_lines,
    standard_scan,
)
from amdnode.training.task import Task

_FLAT_RPE = ("normal", "no_dme", "dme")
_DISC_COLUMNS = 70
_LOADS_OF = {"drusen": ("mounds",), "wet": ("mounds", "fluid"), "dme": ("fluid",)}
_FROM_A_SICK_VOLUME, _FROM_ANOTHER_VOLUME = 3, 8


class OctTask(Task):
    @cached_property
    def telling(self) -> list[ScanRow]:
        """The B-scans that their diagnosis is true of. Most of a sick volume looks healthy, so only its worst count."""
        volumes = defaultdict(list)
        for row in self.corpus.scans:
            volumes[row.person, row.visit, row.eye, row.volume or row.image].append(row)
        return [row for rows in volumes.values() for row in (self._few_of(rows) if rows[0].volume else rows)]

    def _few_of(self, volume: list[ScanRow]) -> list[ScanRow]:
        if not (kinds := _LOADS_OF.get(volume[0].diagnosis or "")):
            return volume[:: -(-len(volume) // _FROM_ANOTHER_VOLUME)]
        if not self.bundles:
            return []

        def traced_load(row: ScanRow) -> Floats:
            load = lesion_load(self.traced(standard_scan(row)))
            return np.array(sum(load[kind] for kind in kinds))

        version = self.other_model("oct-segment").bundle.identity
        return sorted(volume, key=lambda row: -float(self.cached(traced_load, row, version)))[:_FROM_A_SICK_VOLUME]

    def having(self, *diagnoses: str) -> list[ScanRow]:
        return [row for row in self.telling if row.diagnosis in diagnoses]

    def traced(self, scan: Pixels) -> Trace:
        return trace(scan, self.other_model("oct-segment").maps)

    def labelled(self, row: ScanRow) -> Labelled:
        scan, lines = self.cached(standard_scan, row), self.cached(standard_lines, row)
        fluid = self.cached(standard_fluid, row)
        if self.bundles:
            lines = np.where(np.isnan(lines), self.own_lines(row), lines)
            fluid = fluid if row.mask else np.where(fluid == UNLABELLED, self._own_fluid(row), fluid)
        return Labelled(scan, lines, fluid)

    def _own_fluid(self, row: ScanRow) -> Pixels:
        """In a sick eye the dark pools that the last UNet found; and no fluid in bright tissue, nor at the disc."""

        def traced_fluid(row: ScanRow) -> Pixels:
            scan = self.cached(standard_scan, row)
            fluid = np.full((2, *scan.shape), UNLABELLED, np.uint8)
            if row.diagnosis not in ("wet", "dme", "no_dme"):
                return np.zeros_like(fluid) if row.diagnosis else fluid
            found, brightness = self.traced(scan), cv2.blur(scan, (3, 3))
            near = cv2.dilate(found.fluid, np.ones((5, 5), np.uint8)) > 0
            outside = ~between(found.lines[0] - 3, found.lines[2] + 3, len(scan)) & found.seen.all(axis=0)
            fluid[:, ((brightness > 90) & ~near) | outside] = 0
            if row.diagnosis == "no_dme":
                fluid[:, ~near] = fluid[..., :_DISC_COLUMNS] = fluid[..., -_DISC_COLUMNS:] = 0
                return fluid
            pools = (found.fluid > 0) & (brightness < 70)
            fluid[:, pools] = (found.fluid[pools] == np.array([[1], [2]])) * PRESENT
            return fluid

        return self.cached(traced_fluid, row, self.other_model("oct-segment").bundle.identity)

    def own_lines(self, row: ScanRow) -> Floats:
        """The ILM where the last UNet saw it, and in eyes with no AMD the outer two layers where they lie flat."""

        def traced_lines(row: ScanRow) -> Floats:
            found = self.traced(scan := self.cached(standard_scan, row))
            lines = np.where(found.seen, found.lines, np.nan)
            lines[1:, doubtful(scan, *lines[1:], flat=True) | (row.diagnosis not in _FLAT_RPE)] = np.nan
            return lines

        return self.cached(traced_lines, row, self.other_model("oct-segment").bundle.identity)

    @cached_property
    def canvases(self) -> list[ScanRow]:
        """Healthy scans whose layers are known well enough to draw lesions on."""
        rows = [row for row in self.having("normal") if row.layers]
        return [row for row in rows if np.isnan(self.cached(standard_lines, row)[1]).mean() < 0.05]

    @cached_property
    def plain_diabetic(self) -> list[ScanRow]:
        """Scans with no oedema and, as the last UNet sees them, a flat RPE: other scanners' eyes without AMD."""
        middle = slice(90, -90)
        rows = self.having("no_dme") if self.bundles else []
        return [row for row in rows if np.isnan(self.own_lines(row)[1, middle]).mean() < 0.03]
