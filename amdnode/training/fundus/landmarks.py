"""Teaches the landmark UNet the optic disc's outline and the fovea's place, in whole fields and close up."""

from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from amdnode.dataset.references import DISC_VALUE
from amdnode.dataset.tables import PhotoRow
from amdnode.domain.arrays import Pixels, Point, resize
from amdnode.fundus.field import enhance, find_field
from amdnode.fundus.landmarks import FOVEA_FROM_DISC
from amdnode.nets.metadata import UNET, NetworkDef
from amdnode.support.pictures import read_picture
from amdnode.training import augment
from amdnode.training.task import Example, Task

_VIEW_SIDE = 768
_FOVEA_RADIUS_DD = 0.35


def _fundus_landmarks_sample(row: PhotoRow) -> Pixels:
    """The enhanced view's three channels, then label codes for the disc and the fovea."""
    photograph = read_picture(row.image, colour=True)
    field = find_field(photograph)
    codes = np.full((_VIEW_SIDE, _VIEW_SIDE, 2), 255, np.uint8)

    def distance(point: Point) -> Pixels:
        (x, y), (rows, columns) = field.to_square(point, _VIEW_SIDE), np.ogrid[:_VIEW_SIDE, :_VIEW_SIDE]
        return np.hypot(columns - x, rows - y)

    if row.disc and row.fovea:
        disc_px = np.hypot(*np.subtract(row.disc, row.fovea)) * _VIEW_SIDE / field.diameter_px / FOVEA_FROM_DISC[0]
        from_disc = distance(row.disc) / disc_px  # a centre says nothing of the rim
        codes[..., 0] = np.select([from_disc < 0.33, from_disc < 0.72], [254, 255])
        codes[..., 1] = 254 * np.clip(0.5 + (_FOVEA_RADIUS_DD - distance(row.fovea) / disc_px) / 0.15, 0, 1)
    if row.mask and DISC_VALUE in row.mask_values:
        disc = (read_picture(row.mask, colour=False) == DISC_VALUE).astype(np.uint8) * 254
        codes[..., 0] = field.square(field.crop(disc), _VIEW_SIDE)
    return np.dstack([enhance(field.view(field.crop(photograph), _VIEW_SIDE)), codes])


class FundusLandmarks(Task):
    name = "fundus-landmarks"
    outputs = ("disc", "fovea")
    input_shape = (3, 192, 192)
    network = NetworkDef.of(UNET, blocks=[1, 1, 1, 1], attention="gates")
    mirror_signs = (1, 1)
    steps, batch_size, learning_rate = 1200, 8, 1.5e-3

    @cached_property
    def _marked(self) -> list[PhotoRow]:
        return [row for row in self.corpus.photos if row.disc and row.fovea]

    @cached_property
    def _outlined(self) -> list[PhotoRow]:
        return [row for row in self.corpus.photos if row.mask and DISC_VALUE in row.mask_values]

    @property
    def has_labels(self) -> bool:
        return bool(self._marked or self._outlined)

    def draw(self, rng: Generator) -> Example:
        row = self.pick(rng, (0.58, self._marked), (0.42, self._outlined))
        (image, codes), shape = self._sample(row), self.input_shape[1:]
        disc = cv2.moments((codes[0] == 254).astype(np.uint8))
        centre, zoom = _VIEW_SIDE * rng.normal(0.5, 0.05, 2), np.exp(rng.normal(0.03, 0.13))
        if disc["m00"]:
            middle = np.array([disc["m10"], disc["m01"]]) / disc["m00"]
            if row.mask and rng.random() < 0.7:
                close_up_px = 2 * np.sqrt(disc["m00"] / np.pi) * rng.uniform(2, 3.2)
                centre, zoom = rng.normal(middle, close_up_px / 20), _VIEW_SIDE / close_up_px
            elif rng.random() < 0.35:  # a field aimed at the disc, or a narrower one
                centre, zoom = centre + (middle - centre) * rng.random(), rng.uniform(1, 1.5)
        zooms = zoom * shape[0] / _VIEW_SIDE * rng.uniform(0.95, 1.05, 2) * (rng.choice([-1, 1]), 1)
        matrix = augment.placement(tuple(centre), shape, tuple(zooms), rng.normal(0, 10) + 180 * (rng.random() < 0.1))
        patch, target = augment.cut_patch(image, codes, matrix, shape)
        if zoom < 1.5 and rng.random() < 0.7:
            outside = np.hypot(*(np.indices(shape) - shape[0] / 2)) > shape[0] / 2
            patch[outside], target[:, outside] = 128, 0
        return Example(augment.vary_contrast(patch, rng), target)

    def held_out(self) -> Iterator[Example]:
        shape = self.input_shape[1:]
        for row in self._marked + self._outlined:
            image, codes = self._sample(row)
            yield Example(
                resize(image, *shape), np.stack([resize(plane, *shape) for plane in augment.to_target(codes)])
            )

    def _sample(self, row: PhotoRow) -> tuple[Pixels, Pixels]:
        planes = self.cached(_fundus_landmarks_sample, row)
        return planes[..., :3], planes[..., 3:].transpose(2, 0, 1)
