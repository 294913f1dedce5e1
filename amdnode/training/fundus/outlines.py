"""What the photographs' two lesion segmenters share: outlines on the enhanced view, cut into patches at both scales."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from amdnode.dataset.tables import PhotoRow
from amdnode.domain.arrays import Floats, Mask, Pixels, resize
from amdnode.fundus.field import enhance, find_field, fine_side
from amdnode.nets.metadata import UNET, NetworkDef
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_picture
from amdnode.training import augment
from amdnode.training.task import Example, Task

_PATCH = (192, 192)
_MOST_UNOUTLINED = 150


def thinned(rows: list[PhotoRow]) -> list[PhotoRow]:
    """Photographs with no outline are many and teach little, and each must be prepared."""
    return rows[:: len(rows) // _MOST_UNOUTLINED + 1]


def spots_of(marked: Mask) -> Floats:
    """The output, x, y and area of each spot, from a plane for each output."""
    spots = []
    for output, plane in enumerate(marked):
        _, _, stats, centres = cv2.connectedComponentsWithStats(plane.view(np.uint8))
        spots += [(output, *centre, area) for centre, area in zip(centres[1:], stats[1:, -1], strict=True)]
    return np.array(spots, float).reshape(-1, 4)


def near_one_of(spots: Floats, zoom: float, rng: Generator) -> Floats:
    """An x and y. Each output is as likely as another, and a large spot likelier than a small one."""
    kind = spots[spots[:, 0] == rng.choice(np.unique(spots[:, 0]))]
    weights = np.sqrt(kind[:, 3])
    return kind[rng.choice(len(kind), p=weights / weights.sum()), 1:3] + rng.uniform(-70, 70, 2) / zoom


class OutlineTask(Task):
    input_shape = (3, 768, 768)
    network = NetworkDef.of(UNET, blocks=[1, 2, 1], attention="gates")
    values: tuple[int, ...]  # each output's value in the folder's masks

    @property
    @abstractmethod
    def groups(self) -> list[tuple[float, list[PhotoRow]]]:
        """The photographs to draw from, and each group's weight."""

    @abstractmethod
    def labelled_view(self, row: PhotoRow) -> tuple[Pixels, Pixels]:
        """The enhanced view, and a plane of label codes for each output."""

    @property
    def coarse_side(self) -> int:
        return self.input_shape[1]

    @property
    def fine_side(self) -> int:
        return fine_side(self.coarse_side)

    @cached_property
    def outlined(self) -> list[PhotoRow]:
        return [row for row in self.corpus.photos if row.mask and {*row.mask_values} & {*self.values}]

    @property
    def has_labels(self) -> bool:
        return bool(self.outlined)

    def outlined_view(self, row: PhotoRow, absent: Sequence[bool]) -> tuple[Pixels, Pixels]:
        """The mask's codes, and otherwise zero for the outputs that are known to be `absent`."""
        photograph = read_picture(row.image, colour=True)
        field = find_field(photograph)
        side = self.fine_side if field.diameter_px > self.coarse_side else self.coarse_side
        codes = np.full((len(self.values), side, side), 255, np.uint8)
        codes[list(absent)] = 0
        if row.mask:
            mask = read_picture(row.mask, colour=False)
            if mask.shape != photograph.shape[:2]:
                raise UserError(f"The mask of {row.image} is not of the image's size.")
            for value in set(row.mask_values) & set(self.values):
                plane = (mask == value).astype(np.uint8) * 254
                codes[self.values.index(value)] = field.square(field.crop(plane), side)
        return enhance(field.view(field.crop(photograph), side)), codes

    def draw(self, rng: Generator) -> Example:
        row = self.pick(rng, *self.groups)
        image, codes = self.sample(row)
        fine = len(image) == self.fine_side and rng.random() < 0.65
        zoom = (self.fine_side if fine else self.coarse_side) / len(image) * np.exp(rng.normal(0, 0.13))
        zooms = zoom * np.array([rng.choice([-1, 1]), 1])
        matrix = augment.placement(tuple(self.centre(row, zoom, rng)), _PATCH, tuple(zooms), rng.uniform(0, 360))
        patch, target = self.changed(row, *augment.cut_patch(image, codes, matrix, _PATCH), rng)
        if not fine and len(image) == self.fine_side and rng.random() < 0.5:
            # As a small, compressed photograph shows it.
            small = round(_PATCH[0] * rng.uniform(0.55, 0.9))
            patch = resize(augment.recompress(resize(patch, small, small), int(rng.integers(40, 90))), *_PATCH)
        return Example(augment.vary_contrast(patch, rng), target)

    def centre(self, row: PhotoRow, zoom: float, rng: Generator) -> Floats:
        """A patch's x and y: mostly near a lesion."""
        if len(spots := self.spots(row)) and rng.random() < 0.8:
            return near_one_of(spots, zoom, rng)
        if rng.random() < 0.2:  # the fovea passes for a haemorrhage, and the lens's reflexes beside it for exudates
            return len(self.sample(row)[0]) * rng.normal(0.5, 0.05, 2)
        return len(self.sample(row)[0]) * rng.beta(2, 2, 2).clip(0.08, 0.92)

    def changed(self, row: PhotoRow, patch: Pixels, target: Floats, rng: Generator) -> tuple[Pixels, Floats]:
        return patch, target

    def held_out(self) -> Iterator[Example]:
        for row in self.outlined:
            image, codes = self.sample(row)
            yield Example(image, augment.to_target(codes))

    def sample(self, row: PhotoRow) -> tuple[Pixels, Pixels]:
        def outlined_planes(row: PhotoRow) -> Pixels:
            enhanced, codes = self.labelled_view(row)
            codes[(codes == 255) & (codes == 254).any(axis=0)] = 0  # where one lesion is, no other is
            return np.concatenate([enhanced.transpose(2, 0, 1), codes])

        planes = self.cached(outlined_planes, row, str(self.values))
        return planes[:3].transpose(1, 2, 0), planes[3:]

    def spots(self, row: PhotoRow) -> Floats:
        def outlined_spots(row: PhotoRow) -> Floats:
            codes = self.sample(row)[1]
            return spots_of((codes > 127) & (codes < 255))

        return self.cached(outlined_spots, row, str(self.values))
