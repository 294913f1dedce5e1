"""Teaches a site's own lesions to a UNet of their own. In the shipped one they would crowd its lesions, and lose."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.random import Generator

from amdnode.dataset.tables import VALIDATION_ONE_IN, Corpus, PhotoRow
from amdnode.domain.arrays import Floats, Pixels
from amdnode.nets.bundle import SITE, Bundle
from amdnode.nets.metadata import AddedLesion
from amdnode.support.errors import UserError
from amdnode.support.pictures import read_picture
from amdnode.training.fundus.outlines import OutlineTask, thinned
from amdnode.training.task import Tuning

_STEP_PX = 8
_SMALL_PERCENTILE, _SHARE_OF_SMALL = 10, 0.4


def _shows(row: PhotoRow, value: int) -> bool:
    return bool(row.mask and value in row.mask_values and (read_picture(row.mask, colour=False) == value).any())


class FundusSite(OutlineTask):
    name = SITE
    steps, batch_size, learning_rate = 2000, 8, 1.5e-3
    tuning = Tuning(1000, 1e-3, {"encoder.conv1": 0, "encoder.bn1": 0, "head": 10})

    def __init__(self, corpus: Corpus, cache: Path, bundles: Sequence[Path] = (), start: Bundle | None = None) -> None:
        super().__init__(corpus, cache, bundles, start)
        self.outputs = tuple(lesion.name for lesion in corpus.lesions)
        self.values = tuple(lesion.value for lesion in corpus.lesions)
        if start and (lost := [name for name in start.metadata.site_lesions if name not in self.outputs]):
            remedy = "Build the folder with all your lesions, or leave out --start."
            raise UserError(f"{start.folder} outlines {lost[0]}, and would forget it on this folder. {remedy}")

    @classmethod
    def parts(cls, corpus: Corpus) -> tuple[Corpus, Corpus]:
        """A lesion must be both taught and checked, however few patients have it."""
        photos = corpus.select("train").photos
        held = {row.person for row in photos if row.part == "validation"}
        having = {lesion.name: {row.person for row in photos if _shows(row, lesion.value)} for lesion in corpus.lesions}
        for patients in having.values():
            held |= set() if patients & held else {*sorted(patients)[::VALIDATION_ONE_IN]}
        if scarce := [name for name, patients in having.items() if patients <= held]:
            remedy = "Add some, or take it out of lesions.csv."
            raise UserError(f"Too few patients of the train split have an outline of {scarce[0]}. {remedy}")
        fitting, validation = ([row for row in photos if (row.person in held) == out] for out in (False, True))
        return Corpus(fitting, [], corpus.lesions), Corpus(validation, [], corpus.lesions)

    @cached_property
    def groups(self) -> list[tuple[float, list[PhotoRow]]]:
        outputs = range(len(self.outputs))
        showing = [[row for row in self.outlined if output in self.spots(row)[:, 0]] for output in outputs]
        return [
            *((0.5 / len(showing), rows) for rows in showing),
            (0.3, [row for row in self.outlined if not len(self.spots(row))]),
            (0.2, thinned([row for row in self.corpus.photos if row.is_normal])),
        ]

    def site_lesions(self) -> dict[str, AddedLesion]:
        shares = np.vstack([self.spots(row) / (1, 1, 1, self.sample(row)[1][0].size) for row in self.outlined])
        added = {}
        for output, lesion in enumerate(self.corpus.lesions):
            small = np.percentile(shares[shares[:, 0] == output, 3], _SMALL_PERCENTILE)
            added[lesion.name] = AddedLesion(label=lesion.label, least_share=_SHARE_OF_SMALL * small)
        return added

    def labelled_view(self, row: PhotoRow) -> tuple[Pixels, Pixels]:
        return self.outlined_view(row, [row.is_normal] * len(self.outputs))

    def centre(self, row: PhotoRow, zoom: float, rng: Generator) -> Floats:
        """Often on what a new lesion must learn that it is not: the disc, the rim, a reflex, another lesion."""
        if rng.random() < (0.8 if len(self.spots(row)) else 0.3):
            return super().centre(row, zoom, rng)
        weights = np.abs(self.sample(row)[0][::_STEP_PX, ::_STEP_PX, 1] - 128.0) ** 3 + 1
        place = np.unravel_index(rng.choice(weights.size, p=weights.ravel() / weights.sum()), weights.shape)
        return np.array(place[::-1]) * _STEP_PX + rng.uniform(-50, 50, 2) / zoom
