"""Finds an image that is there twice, also after it was resized or saved again."""

from collections import defaultdict
from collections.abc import Hashable

import cv2
import numpy as np

from amdnode.domain.arrays import Floats, Pixels, resize
from amdnode.domain.images import Kind
from amdnode.fundus.field import enhance, view_of

_SIDE = 96
# The correlation of the detail. A photograph's field is found anew in each copy, which moves it a little.
_SAME_FROM = {Kind.PHOTOGRAPH: 0.82, Kind.OCT: 0.98}
_BANDS, _BITS = 48, 12


def fingerprint(pixels: Pixels) -> Floats:
    """Its detail, less the shading that all such images share, as a unit vector."""
    grey = enhance(view_of(pixels, 2 * _SIDE))[..., 1] if pixels.ndim == 3 else pixels
    small = resize(grey.astype(np.float32), _SIDE, _SIDE)
    detail = (cv2.GaussianBlur(small, (0, 0), 1) - cv2.GaussianBlur(small, (0, 0), 2))[::2, ::2].ravel()
    return detail / max(np.linalg.norm(detail), 1e-6)


class Duplicates[Item]:
    """Only images that share a band of a random-projection hash are compared, so the work stays near linear."""

    def __init__(self) -> None:
        self._planes = np.random.default_rng(0).standard_normal((_BANDS, _BITS, (_SIDE // 2) ** 2), np.float32)
        self._buckets: dict[object, list[tuple[Floats, Item]]] = defaultdict(list)

    def earlier(self, print_: Floats, kind: Kind, sort: Hashable, item: Item) -> Item | None:
        """The first item of this kind and sort with the same image. If there is none, this one is remembered."""
        buckets = [
            self._buckets[kind, sort, band, bits.tobytes()] for band, bits in enumerate(self._planes @ print_ > 0)
        ]
        for other, first in (entry for bucket in buckets for entry in bucket):
            if other @ print_ > _SAME_FROM[kind]:
                return first
        for bucket in buckets:
            bucket.append((print_, item))
        return None
