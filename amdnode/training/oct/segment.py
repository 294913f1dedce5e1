"""Teaches the attention UNet to trace three layers and outline two fluids."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from amdnode.dataset.tables import ScanRow
from amdnode.domain.arrays import Floats
from amdnode.domain.lesions import FLUIDS
from amdnode.nets.metadata import UNET, NetworkDef
from amdnode.oct.layers import LAYERS
from amdnode.oct.standardise import SEGMENT_SHAPE
from amdnode.training import augment
from amdnode.training.oct.labels import ABSENT, PRESENT, Labelled, standard_lines
from amdnode.training.oct.lesions import add_cysts, add_detachment, add_drusen, add_subretinal_fluid, drawn_retina
from amdnode.training.oct.task import OctTask
from amdnode.training.task import Example

_ROWS, _COLUMNS = SEGMENT_SHAPE
_PATCH = (192, 192)
_LINE_SIGMA_PX = 0.9


class OctSegment(OctTask):
    name = "oct-segment"
    outputs = (*LAYERS, *(lesion.name for lesion in FLUIDS))
    network = NetworkDef.of(UNET, blocks=[1, 1, 1, 1], attention="gates")
    lines = len(LAYERS)
    input_shape = (1, *SEGMENT_SHAPE)
    steps, batch_size, learning_rate = 5000, 8, 1.6e-3

    @cached_property
    def _groups(self) -> list[tuple[float, list[tuple[ScanRow, str]]]]:
        drusen = [row for row in self.having("drusen") if row.layers]
        groups = [
            (0.14, [row for row in drusen if row.scanner == "bioptigen"], ""),
            (0.14, [row for row in drusen if row.scanner != "bioptigen"], ""),
            (0.22, [row for row in self.having("wet") if row.layers], ""),
            (0.20, [row for row in self.corpus.scans if row.mask], ""),
            (0.06, self.canvases, ""),
            (0.12, self.canvases, "drusen"),
            (0.05, self.canvases, "detachment"),
            (0.04, self.canvases, "fluid"),
            (0.10, [row for row in self.having("wet") if row.layers], "fluid"),
        ]
        if self.bundles:  # these scans have few labels but the last UNet's
            groups += [
                (0.05, [row for row in self.having("dme") if not row.mask], ""),
                (0.03, self.having("normal"), ""),
                (0.03, self.canvases + self.plain_diabetic[::3], "cysts"),
                *(
                    (0.06 if not added else 0.02, self.plain_diabetic, added)
                    for added in ("", "drusen", "detachment", "fluid")
                ),
            ]
        return [(weight, [(row, added) for row in rows]) for weight, rows, added in groups]

    @property
    def has_labels(self) -> bool:
        return any(row.mask or row.layers for row in self.corpus.scans)

    def draw(self, rng: Generator) -> Example:
        row, added = self.pick(rng, *self._groups)
        is_drawn = added and row.diagnosis != "wet" and rng.random() < 0.25
        patch = drawn_retina(_PATCH, rng) if is_drawn else _cut_patch(self.labelled(row), rng)
        if added == "drusen" or (added and row.diagnosis != "wet" and rng.random() < 0.3):
            patch = add_drusen(patch, rng)
        if added == "detachment":
            patch = add_detachment(patch, rng)
        if added == "fluid" or (added == "detachment" and rng.random() < 0.5):
            patch = add_subretinal_fluid(patch, rng)
        if added == "cysts":
            patch = add_cysts(patch, rng)
        patch = _shadowed(patch, rng) if rng.random() < 0.12 else patch
        return Example(augment.vary_scanner(patch.scan, rng), _target(patch))

    def held_out(self) -> Iterator[Example]:
        for row in self.corpus.scans:
            if row.mask or row.layers_by == "expert":
                sample = replace(self.labelled(row), lines=self.cached(standard_lines, row))
                yield Example(sample.scan, _target(sample))


def _cut_patch(sample: Labelled, rng: Generator) -> Labelled:
    rows, columns = _PATCH
    lesions = np.flatnonzero((sample.fluid == PRESENT).any(axis=(0, 1)) | (sample.lines[2] - sample.lines[1] > 7))
    x = rng.normal(rng.choice(lesions), 35) if len(lesions) and rng.random() < 0.7 else rng.uniform(0, _COLUMNS)
    zoom_x, zoom_y = max(np.exp(rng.normal(0.03, 0.22)), 0.55), np.exp(rng.normal(-0.02, 0.12))
    reach = (columns - 1) / 2 / zoom_x
    x = np.clip(x, reach, _COLUMNS - 1 - reach)
    place = np.linspace(-1, 1, columns)
    across = x + reach * place * rng.choice([-1, 1])
    y = ndimage.uniform_filter1d(sample.scan[:, int(x) - 30 : int(x) + 30].mean(axis=1), 61).argmax() - 15
    y = np.nan_to_num(sample.lines[2, int(x)] - 50, nan=y) + rng.normal(0, 130 if rng.random() < 0.1 else 18)
    slope = rng.normal(0, 0.5 if rng.random() < 0.3 else 0.12) * columns / 2
    top = np.clip(y - rows / 2 / zoom_y, -20, _ROWS - rows + 20) + slope * place + rng.normal(0, 10) * (place**2 - 0.3)
    return sample.moved(across, top, zoom_y, rows)


def _shadowed(patch: Labelled, rng: Generator) -> Labelled:
    """Behind a floater the layers are faint; behind an eyelid there are none."""
    distance = np.abs(np.arange(_PATCH[1]) - rng.uniform(0, _PATCH[1])) - rng.uniform(3, 45)
    light = 0.0 if rng.random() < 0.5 else rng.uniform(0.25, 0.7)
    shade = np.clip(0.5 - distance / rng.uniform(1, 12), 0, 1) * (1 - light)
    scan = augment.to_pixels(patch.scan * (1 - shade) + shade * rng.normal(8, 10, _PATCH))
    lines = np.where(shade > 0.95, ABSENT, np.where(shade > 0.8, np.nan, patch.lines))
    return Labelled(scan, lines, patch.fluid * (shade < 0.8))


def _target(sample: Labelled) -> Floats:
    distance = (np.arange(len(sample.scan))[:, None] - sample.lines[:, None]).astype(np.float32) / _LINE_SIGMA_PX
    ridges = np.exp(-np.minimum(distance**2, 60) / 2) / np.float32(_LINE_SIGMA_PX * np.sqrt(2 * np.pi))
    return np.concatenate([ridges, augment.to_target(sample.fluid)])
