"""The attention UNet for photographs: four diabetic lesions and drusen."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from amdnode.dataset.references import PHOTO_VALUES
from amdnode.dataset.tables import PhotoRow
from amdnode.domain.arrays import Floats, Pixels
from amdnode.domain.lesions import DIABETIC, DRUSEN, EXUDATE
from amdnode.training.fundus.drusen import paint_drusen, yellow_spots
from amdnode.training.fundus.outlines import OutlineTask, near_one_of, spots_of, thinned
from amdnode.training.task import by_collection

_DRUSEN = list(PHOTO_VALUES).index(DRUSEN)
_ALARM_LOGIT = -1
_MACULA_RADIUS = 0.22  # as a share of a macula-centred field: it stops short of the disc


class FundusSegment(OutlineTask):
    name = "fundus-segment"
    outputs, values = tuple(lesion.name for lesion in PHOTO_VALUES), tuple(PHOTO_VALUES.values())
    steps, batch_size, learning_rate = 2400, 8, 7e-4
    weight_decay, averaged_share, initial_share = 0.05, 0.08, 0.5
    emphasis: ClassVar[dict[str, float]] = {"microaneurysm": 4, "haemorrhage": 1.5}

    @cached_property
    def groups(self) -> list[tuple[float, list[PhotoRow]]]:
        photos = self.corpus.photos
        diabetic = [row for row in self.outlined if set(row.mask_values) & {lesion.photo_value for lesion in DIABETIC}]
        healthy = [row for row in photos if row.dr == 0 and not row.diseased and row.quality != "reject"]
        diseased = [row for row in photos if (row.dr or 0) >= 2 and row.amd in (None, "none") and not row.fovea]
        return [
            *by_collection(0.52, [row for row in diabetic if len(row.mask_values) > 1], 0.3),
            (0.06, [row for row in diabetic if len(row.mask_values) == 1]),
            (0.06, [row for row in self.outlined if self.values[_DRUSEN] in row.mask_values]),
            (0.04, [row for row in photos if row.amd in ("drusen", "dry") and row.dr == 0 and not row.mask]),
            *((weight, thinned(rows)) for weight, rows in by_collection(0.28, healthy, 0.25)),
            (0.04, thinned(diseased)),
        ]

    def labelled_view(self, row: PhotoRow) -> tuple[Pixels, Pixels]:
        not_diabetic = row.dr == 0 and row.amd != "wet"  # wet AMD bleeds and leaks too
        # Bright spots in plain retinopathy are taken to be no drusen, whichever camera saw them.
        no_drusen = (
            row.amd == "none" or EXUDATE.photo_value in row.mask_values or (row.amd is None and (row.dr or 0) >= 2)
        )
        absent = {"retinopathy": not_diabetic, "amd": no_drusen}
        enhanced, codes = self.outlined_view(row, [absent.get(one.sign or "", row.is_normal) for one in PHOTO_VALUES])
        if row.amd in ("drusen", "dry", "wet", "unspecified"):
            plain, possible = yellow_spots(enhanced)
            if self.values[_DRUSEN] not in row.mask_values:
                macula = np.hypot(*(np.indices(plain.shape) / len(plain) - 0.5)) < _MACULA_RADIUS
                codes[_DRUSEN] = np.select([plain & macula, macula & ~possible], [254, 0], 255)
            codes[_DRUSEN][possible & (codes[_DRUSEN] == 0)] = 255  # outlines leave many drusen out
        return enhanced, codes

    def centre(self, row: PhotoRow, zoom: float, rng: Generator) -> Floats:
        """Most of a healthy eye is easy, so its patches lie mostly where the last UNet went wrong."""
        if self.bundles and row.dr == 0 and not row.mask and rng.random() < 0.7 and len(alarms := self.alarms(row)):
            return near_one_of(alarms, zoom, rng)
        return super().centre(row, zoom, rng)

    def alarms(self, row: PhotoRow) -> Floats:
        """The spots that the last UNet marks, though their lesions are known to be absent."""
        model = self.other_model(self.name)

        def false_alarms(row: PhotoRow) -> Floats:
            image, codes = self.sample(row)
            maps = model.maps(image)
            return spots_of(np.stack([maps[name] > _ALARM_LOGIT for name in self.outputs]) & (codes == 0))

        return self.cached(false_alarms, row, model.bundle.identity)

    def changed(self, row: PhotoRow, patch: Pixels, target: Floats, rng: Generator) -> tuple[Pixels, Floats]:
        if row.dr == 0 and not len(self.spots(row)) and rng.random() < 0.2:
            patch, drusen = paint_drusen(patch, rng)
            target[_DRUSEN][drusen] = 1
        return patch, target
