"""Teaches the attention UNet to trace four layers, outline two fluids and atrophy, and find the fovea."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from amdnode.dataset.references import checked_kinds
from amdnode.dataset.tables import ScanRow
from amdnode.domain.arrays import Floats
from amdnode.domain.lesions import ATROPHY, FLUIDS
from amdnode.nets.metadata import UNET, NetworkDef
from amdnode.oct.layers import ATROPHY_BAND_PX, FOVEA, TRACED
from amdnode.oct.standardise import SEGMENT_SHAPE
from amdnode.training import augment
from amdnode.training.oct import lesions
from amdnode.training.oct.labels import ABSENT, PRESENT, RESTING_PX, UNLABELLED, Labelled, standard_lines
from amdnode.training.oct.task import OctTask
from amdnode.training.oct.taught import may_have_amd
from amdnode.training.task import Example, by_collection

if TYPE_CHECKING:
    from torch import Tensor

_ROWS, _COLUMNS = SEGMENT_SHAPE
_PATCH = (192, 192)
_LINE_SIGMA_PX = 0.9
_MOST_TAUGHT = 500  # scans of one kind for the last UNet to label: tracing one costs as much as learning from it
_MOST_HEALTHY = 150  # of each collection


class OctSegment(OctTask):
    name = "oct-segment"
    outputs = (*TRACED, *(lesion.name for lesion in FLUIDS), ATROPHY.name, FOVEA)
    network = NetworkDef.of(UNET, blocks=[1, 1, 1, 1], attention="gates", context=2)
    lines = len(TRACED)
    input_shape = (1, *SEGMENT_SHAPE)
    steps, batch_size, learning_rate, averaged_share = 1600, 8, 9e-4, 0.15

    @property
    def network_def(self) -> NetworkDef:
        """A bundle that is trained further stays the network that it is, with context maps or without."""
        return self.initial.network.with_channels(1, len(self.outputs)) if self.initial else super().network_def

    @cached_property
    def _groups(self) -> list[tuple[float, list[tuple[ScanRow, str]]]]:
        drusen, wet = self.having("drusen", "amd"), self.having("wet", "suspected_wet")
        healthy = [row for row in self.corpus.scans if row.layers_by == "expert" and row.diagnosis == "normal"]
        groups = [
            (0.11, healthy, ""),
            *((*group, "") for group in by_collection(0.14, [row for row in drusen if row.layers])),
            (0.04, [row for row in wet if row.layers], ""),
            (0.11, [row for row in self.corpus.scans if row.mask], ""),
            (0.08, self.canvases, "drusen"),
            (0.03, self.canvases, "detachment"),
            (0.025, self.canvases, "fluid"),
            (0.03, self.canvases, "cysts"),
            (0.02, self.canvases, "atrophy"),
        ]
        if self.bundles:  # these scans have few labels but the last UNet's
            others = [row for row in self.telling if row.finding and not may_have_amd(row)]
            normal = [row for _, rows in by_collection(1, self.having("normal")) for row in _some(rows, _MOST_HEALTHY)]
            unlayered = [row for row in drusen if not row.layers]
            groups += [
                (0.13, [row for row in self.corpus.scans if "s" in checked_kinds(row)], ""),
                (0.02, [row for row in self.corpus.scans if checked_kinds(row) - {"s"}], ""),
                (0.05, _some(wet), ""),
                (0.025, _some(wet), "fluid"),
                (0.06, self.having("atrophy"), ""),
                (0.015, _some(unlayered), "atrophy"),
                (0.05, _some(unlayered), ""),
                (0.07, _some([row for row in self.having("dme") if not row.mask]), ""),
                (0.02, others, ""),
                *((*group, "") for group in by_collection(0.09, normal, 0.2)),
                (0.02, normal, "cysts"),
                (0.03, self.plain_diabetic, ""),
                *((0.008, self.plain_diabetic, added) for added in ("drusen", "detachment", "fluid", "atrophy")),
            ]
        return [(weight, [(row, added) for row in rows]) for weight, rows, added in groups]

    @property
    def has_labels(self) -> bool:
        return any(row.mask or row.layers for row in self.corpus.scans)

    def draw(self, rng: Generator) -> Example:
        row, added = self.pick(rng, *self._groups)
        is_healthy = row.diagnosis in ("normal", "no_dme")
        is_drawn = added and is_healthy and rng.random() < 0.25
        patch = lesions.drawn_retina(_PATCH, rng) if is_drawn else _cut_patch(self.labelled(row), rng)
        if added == "atrophy":
            patch = lesions.add_atrophy(patch, rng)
        elif added == "drusen" or (added and is_healthy and rng.random() < 0.3):
            patch = lesions.add_drusen(patch, rng)
        if added == "detachment":
            patch = lesions.add_detachment(patch, rng)
        if added == "cysts":
            patch = lesions.add_cysts(patch, rng)
        if added == "fluid" or (added in ("detachment", "cysts") and rng.random() < 0.35):
            patch = lesions.add_subretinal_fluid(patch, rng)
        patch = _shadowed(patch, rng) if rng.random() < 0.1 else patch
        return Example(augment.vary_scanner(patch.scan, rng) if rng.random() < 0.8 else patch.scan, _packed(patch))

    def held_out(self) -> Iterator[Example]:
        import torch

        for row in self.corpus.scans:
            if row.mask or row.boxes or row.layers_by == "expert" or "s" in checked_kinds(row):
                sample = self.labelled(row)
                maps = self.unpacked(torch.from_numpy(_packed(sample)[None]))[0].numpy()
                marked = ~np.isnan(self.cached(standard_lines, row)) & (row.layers_by == "expert")
                maps[: self.lines] = np.where(marked[:, None], maps[: self.lines], np.nan)
                yield Example(sample.scan, maps.astype(np.float16))

    def unpacked(self, targets: Tensor) -> Tensor:
        """Drawn in full, the maps would keep the processors busier than the GPU."""
        import torch

        lines, by_column, codes = targets[:, :4, None], targets[:, 4:6, None], targets[:, 6:]
        depth = torch.arange(codes.shape[1], device=targets.device)[:, None]
        ridges = (-(((depth - lines) / _LINE_SIGMA_PX) ** 2) / 2).exp() / (_LINE_SIGMA_PX * np.sqrt(2 * np.pi))
        fluid = torch.stack([codes % 256, codes // 256], dim=1)
        ilm, _, bm, _ = lines.unbind(1)
        above, below = ATROPHY_BAND_PX
        bands = torch.stack([(depth >= bm - above) & (depth < bm + below), (depth >= ilm) & (depth < bm)], dim=1)
        unplaced = (by_column > 0.01) & torch.stack([bm, bm + ilm], dim=1).isnan()
        fluid, marked = (
            (fluid / PRESENT).where(fluid != UNLABELLED, torch.nan),
            (by_column * bands).where(~unplaced, torch.nan),
        )
        return torch.cat([ridges, fluid, marked], dim=1)


def _some(rows: list[ScanRow], most: int = _MOST_TAUGHT) -> list[ScanRow]:
    return rows[:: len(rows) // most + 1]


def _packed(sample: Labelled) -> Floats:
    codes = sample.fluid[0] + np.float32(256) * sample.fluid[1]
    return np.vstack([sample.lines, sample.by_column, codes], dtype=np.float32)


def _cut_patch(sample: Labelled, rng: Generator) -> Labelled:
    rows, columns = _PATCH
    raised = sample.lines[2] - sample.lines[1] > RESTING_PX + 3
    sick = np.flatnonzero((sample.fluid == PRESENT).any(axis=(0, 1)) | raised | (sample.by_column[0] > 0.5))
    x = rng.normal(rng.choice(sick), 35) if len(sick) and rng.random() < 0.7 else rng.uniform(0, _COLUMNS)
    zoom_x, zoom_y = max(np.exp(rng.normal(0.03, 0.22)), 0.55), np.exp(rng.normal(-0.02, 0.12))
    reach = (columns - 1) / 2 / zoom_x
    x = np.clip(x, reach, _COLUMNS - 1 - reach)
    place = np.linspace(-1, 1, columns)
    across = x + reach * place * rng.choice([-1, 1])
    y = ndimage.uniform_filter1d(sample.scan[:, int(x) - 30 : int(x) + 30].mean(axis=1), 61).argmax() - 15
    y = np.nan_to_num(sample.lines[2, int(x)] - 55, nan=y) + rng.normal(0, 130 if rng.random() < 0.05 else 16)
    slope = rng.normal(0, 0.6 if rng.random() < 0.3 else 0.1) * columns / 2
    top = np.clip(y - rows / 2 / zoom_y, -20, _ROWS - rows + 20) + slope * place + rng.normal(0, 15) * (place**2 - 0.3)
    return sample.moved(across, top, zoom_y, rows)


def _shadowed(patch: Labelled, rng: Generator) -> Labelled:
    """Behind a floater the layers are faint; behind an eyelid there are none."""
    distance = np.abs(np.arange(_PATCH[1]) - rng.uniform(0, _PATCH[1])) - rng.uniform(3, 45)
    light = 0.0 if rng.random() < 0.5 else rng.uniform(0.25, 0.7)
    shade = (np.clip(0.5 - distance / rng.uniform(1, 12), 0, 1) * (1 - light)).astype(np.float32)
    scan = augment.to_pixels(patch.scan * (1 - shade) + shade * (8 + 10 * rng.standard_normal(_PATCH, np.float32)))
    lines = np.where(shade > 0.95, ABSENT, np.where(shade > 0.8, np.nan, patch.lines))
    return replace(patch, scan=scan, lines=lines, fluid=patch.fluid * (shade < 0.8))
