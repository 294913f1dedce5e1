"""Gives a healthy eye's enhanced view a diseased macula. Few cameras have labelled AMD, and hardly any has atrophy."""

import cv2
import numpy as np
from numpy.random import Generator

from amdnode.domain.arrays import Floats, Pixels, resize
from amdnode.training.augment import to_pixels
from amdnode.training.fundus.drusen import VIEW_SIDE, paint_drusen


def _around(view: Pixels, fovea: Floats, share: float) -> tuple[slice, slice]:
    """A square of that share of the view's side. `fovea` is x and y as shares of it too."""
    side = round(len(view) * share)
    left, top = np.clip(fovea * len(view) - side / 2, 0, len(view) - side).astype(int)
    return slice(top, top + side), slice(left, left + side)


def _noise(side: int, cells: int, rng: Generator) -> Floats:
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def _radius(side: int, centre: Floats) -> Floats:
    rows, columns = np.indices((side, side), np.float32) / side
    return np.hypot(rows - np.float32(centre[0]), columns - np.float32(centre[1]))


def with_drusen(view: Pixels, fovea: Floats, rng: Generator) -> Pixels:
    macula, side = _around(view, fovea, 1 / 3), VIEW_SIDE // 3
    enlarged = resize(view[macula], side, side)
    glow = paint_drusen(enlarged, rng, fewest=10)[0].astype(np.float32) - enlarged
    painted = view.copy()
    painted[macula] = to_pixels(view[macula] + resize(glow, *view[macula].shape[:2]))
    return painted


def with_macula_of(view: Pixels, fovea: Floats, donor: Pixels, donor_fovea: Floats) -> Pixels:
    macula, painted = _around(view, fovea, 0.4), view.copy()
    share = np.clip((0.48 - _radius(len(view[macula]), np.full(2, 0.5))) / 0.14, 0, 1)
    painted[macula] = cv2.blendLinear(
        np.ascontiguousarray(donor[_around(donor, donor_fovea, 0.4)]), painted[macula].copy(), share, 1 - share
    )
    return painted


def with_atrophy(view: Pixels, fovea: Floats, rng: Generator) -> Pixels:
    """A pale patch with a sharp, scalloped edge, through which the choroid's vessels show."""
    macula, painted = _around(view, fovea, 0.5), view.copy()
    retina = view[macula].astype(np.float32)
    side, size = len(retina), rng.uniform(0.09, 0.33)
    depth = (
        size
        - _radius(side, rng.normal(0.5, 0.05, 2))
        + size * (0.2 * _noise(side, 6, rng) + 0.06 * _noise(side, 20, rng))
    )
    cover = np.clip(depth / rng.uniform(0.006, 0.04), 0, 1) * (
        retina[..., 1] > np.percentile(retina[..., 1], 5)
    )  # the retina's vessels lie in front
    vessels = np.exp(-((_noise(side, int(rng.integers(12, 30)), rng) / rng.uniform(0.15, 0.45)) ** 2))
    pallor = rng.uniform(0, 50) * np.array([rng.uniform(0.3, 1.3), 1, rng.uniform(0.2, 1.1)])
    bare = (
        pallor + vessels[..., None] * rng.uniform((10, -25, -20), (60, 70, 30)) + 5 * _noise(side, 60, rng)[..., None]
    )
    pigment = np.exp(-((depth / 0.015) ** 2)) * np.clip(_noise(side, 14, rng), 0, None) * rng.uniform(0, 35)
    painted[macula] = to_pixels(retina + cover[..., None] * bare - pigment[..., None])
    return painted
