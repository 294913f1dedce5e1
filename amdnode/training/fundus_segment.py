"""Teaches the fundus attention UNet four diabetic lesions and drusen, at both scales that it is served at."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np
from numpy.random import Generator

from amdnode.arrays import Floats, Pixels, resize
from amdnode.errors import UserError
from amdnode.fundus.field import COARSE_SIDE, FINE_SIDE, enhance, find_field
from amdnode.nets.bundle import Bundle
from amdnode.pictures import read_picture
from amdnode.training import augment
from amdnode.training.drusen import paint_drusen, yellow_spots
from amdnode.training.references import PHOTO_VALUES
from amdnode.training.tables import Corpus, PhotoRow
from amdnode.training.task import Example, Task

_PATCH = (192, 192)
_MASK_VALUES = tuple(PHOTO_VALUES.values())  # of each output
_DIABETIC, _DRUSEN = slice(0, 4), 4
_TOO_LOOSE = ("diaretdb1",)  # regions rather than outlines
_HEALTHY_LIMIT = 400
_MACULA_RADIUS = 0.22  # as a share of a macula-centred field: it stops short of the disc


def _labelled_view(row: PhotoRow, values: tuple[int | None, ...]) -> Pixels:
    """The enhanced view's three channels, then a plane of label codes for each output."""
    photograph = read_picture(row.image, colour=True)
    field = find_field(photograph)
    side = FINE_SIDE if field.diameter_px > COARSE_SIDE else COARSE_SIDE
    enhanced = enhance(field.view(field.crop(photograph), side))
    codes = np.full((len(values), side, side), 255, np.uint8)
    if row.dr == 0 and row.amd != "wet":  # wet AMD bleeds and leaks too
        codes[_DIABETIC] = 0
    # Bright spots in plain retinopathy are taken to be no drusen, whichever camera saw them.
    if row.amd == "none" or 3 in row.mask_values or (row.amd is None and (row.dr or 0) >= 2):
        codes[_DRUSEN] = 0
    if row.mask:
        mask = read_picture(row.mask, colour=False)
        if mask.shape != photograph.shape[:2]:
            raise UserError(f"The mask of {row.image} is not of the image's size.")
        for value in set(row.mask_values) & set(values):
            codes[values.index(value)] = field.square(field.crop((mask == value).astype(np.uint8) * 254), side)
    if row.amd in ("drusen", "dry", "wet", "unspecified"):
        plain, possible = yellow_spots(enhanced)
        if _MASK_VALUES[_DRUSEN] not in row.mask_values:
            macula = np.hypot(*(np.indices(plain.shape) / side - 0.5)) < _MACULA_RADIUS
            codes[_DRUSEN] = np.select([plain & macula, macula & ~possible], [254, 0], 255)
        codes[_DRUSEN][possible & (codes[_DRUSEN] == 0)] = 255  # outlines leave many drusen out
    codes[(codes == 255) & (codes == 254).any(axis=0)] = 0
    return np.concatenate([enhanced.transpose(2, 0, 1), codes])


def _bright_place(image: Pixels, codes: Pixels, rng: Generator) -> Floats:
    """The x and y of what a new lesion must learn that it is not: the disc, the rim, a reflex."""
    step = 8
    weights = np.maximum(image[::step, ::step, 1] - 128.0, 1) ** 3 * ~(codes[:, ::step, ::step] == 254).any(axis=0) + 1
    place = rng.choice(weights.size, p=weights.ravel() / weights.sum())
    return np.array(np.unravel_index(place, weights.shape)[::-1], float) * step


class FundusSegment(Task):
    name = "fundus-segment"
    outputs = tuple(lesion.name for lesion in PHOTO_VALUES)
    input_shape = (3, COARSE_SIDE, COARSE_SIDE)
    steps, batch_size, learning_rate = 6950, 8, 1.5e-3
    emphasis: ClassVar[dict[str, float]] = {"microaneurysm": 4, "haemorrhage": 1.5}

    def __init__(self, corpus: Corpus, cache: Path, bundles: Sequence[Path] = (), start: Bundle | None = None) -> None:
        super().__init__(corpus, cache, bundles, start)
        self.site_lesions = (start.metadata.site_lesions if start else {}) | {
            new.name: new.label for new in corpus.lesions
        }
        self.outputs = (*self.outputs, *self.site_lesions)
        values = {lesion.name: lesion.value for lesion in corpus.lesions}
        self._values = (*_MASK_VALUES, *map(values.get, self.site_lesions))

    @cached_property
    def _groups(self) -> list[tuple[float, list[PhotoRow]]]:
        photos = [row for row in self.corpus.photos if row.dataset not in _TOO_LOOSE]
        diabetic = [row for row in photos if row.mask and set(row.mask_values) & set(_MASK_VALUES[:_DRUSEN])]
        healthy = [row for row in photos if row.keywords == "normal fundus"]
        no_retinopathy = [row for row in photos if row.dr == 0 and row.keywords is None and row.quality != "reject"]
        diseased = [row for row in photos if (row.dr or 0) >= 2 and row.amd in (None, "none") and not row.fovea]
        return [
            *(
                (0.4, [row for row in photos if row.mask and new.value in row.mask_values])
                for new in self.corpus.lesions
            ),
            (0.45, [row for row in diabetic if len(row.mask_values) > 1]),
            (0.07, [row for row in diabetic if len(row.mask_values) == 1]),
            (0.08, [row for row in photos if row.mask and _MASK_VALUES[_DRUSEN] in row.mask_values]),
            (0.04, [row for row in photos if row.amd in ("drusen", "dry") and row.dr == 0 and not row.mask]),
            (0.16, healthy[:: len(healthy) // _HEALTHY_LIMIT + 1]),
            (0.08, no_retinopathy[:: len(no_retinopathy) // _HEALTHY_LIMIT + 1]),
            (0.12, diseased[:: len(diseased) // _HEALTHY_LIMIT + 1]),
        ]

    @cached_property
    def _outlined(self) -> list[PhotoRow]:
        photos = (row for row in self.corpus.photos if row.dataset not in _TOO_LOOSE)
        return [row for row in photos if row.mask and {*row.mask_values} & {*self._values}]

    @property
    def has_labels(self) -> bool:
        return bool(self._outlined)

    def draw(self, rng: Generator) -> Example:
        row = self.pick(rng, *self._groups)
        image, codes = self._sample(row)
        fine = len(image) == FINE_SIDE and rng.random() < 0.65
        zoom = (FINE_SIDE if fine else COARSE_SIDE) / len(image) * np.exp(rng.normal(0, 0.13))
        centre = len(image) * rng.beta(2, 2, 2).clip(0.08, 0.92)
        if self.corpus.lesions and rng.random() < 0.6:
            centre = _bright_place(image, codes, rng) + rng.uniform(-50, 50, 2) / zoom
        spots = self.cached(self._fundus_segment_spots, row, str(self._values))
        if len(spots) and rng.random() < (0.5 if self.corpus.lesions else 0.8):
            kind = spots[spots[:, 0] == rng.choice(np.unique(spots[:, 0]))]
            weights = np.sqrt(kind[:, 3])
            centre = kind[rng.choice(len(kind), p=weights / weights.sum()), 1:3] + rng.uniform(-70, 70, 2) / zoom
        zooms = zoom * np.array([rng.choice([-1, 1]), 1])
        matrix = augment.placement(tuple(centre), _PATCH, tuple(zooms), rng.uniform(0, 360))
        patch, target = augment.cut_patch(image, codes, matrix, _PATCH)
        if row.dr == 0 and not len(spots) and rng.random() < 0.2:
            patch, drusen = paint_drusen(patch, rng)
            target[_DRUSEN][drusen] = 1
        if not fine and len(image) == FINE_SIDE and rng.random() < 0.5:  # as a small, compressed photograph shows it
            small = round(_PATCH[0] * rng.uniform(0.55, 0.9))
            patch = resize(augment.recompress(resize(patch, small, small), int(rng.integers(40, 90))), *_PATCH)
        return Example(augment.vary_contrast(patch, rng), target)

    def held_out(self) -> Iterator[Example]:
        for row in self._outlined:
            image, codes = self._sample(row)
            yield Example(image, augment.to_target(codes))

    def _sample(self, row: PhotoRow) -> tuple[Pixels, Pixels]:
        def _fundus_segment_sample(row: PhotoRow) -> Pixels:
            return _labelled_view(row, self._values)

        planes = self.cached(_fundus_segment_sample, row, str(self._values))
        return planes[:3].transpose(1, 2, 0), planes[3:]

    def _fundus_segment_spots(self, row: PhotoRow) -> Floats:
        """Each lesion's output, x, y and area."""
        spots = []
        for output, plane in enumerate(self._sample(row)[1]):
            _, _, stats, centres = cv2.connectedComponentsWithStats(((plane > 127) & (plane < 255)).astype(np.uint8))
            spots += [(output, *centre, area) for centre, area in zip(centres[1:], stats[1:, -1], strict=True)]
        return np.array(spots, float).reshape(-1, 4)
