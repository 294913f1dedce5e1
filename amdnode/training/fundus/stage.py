"""Teaches the fundus staging model AMD, diabetic retinopathy, maculopathy and other abnormalities."""

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from amdnode.dataset.tables import PhotoRow
from amdnode.domain.arrays import Floats, Pixels, resize
from amdnode.domain.images import Photograph, Refusal
from amdnode.domain.lesions import DIABETIC
from amdnode.fundus.detection import detect
from amdnode.fundus.field import enhance, view_of
from amdnode.fundus.measurements import LOADS, lesion_load
from amdnode.support.pictures import read_picture
from amdnode.training.augment import placement, recompress, to_pixels, vary_contrast, warp
from amdnode.training.fundus.drusen import VIEW_SIDE, paint_drusen
from amdnode.training.task import Example, OperatingTarget, Task

# Drusen without a diagnosis lean towards AMD, and an eye graded for diabetes alone seldom has it. A label between 0
# and 1 is trained on, but never validated against.
_AMD = {None: 0.04, "none": 0, "drusen": 0.7, "dry": 1, "wet": 1, "unspecified": 1}
STAGE_SIDE = 448
_DIABETIC = tuple(lesion.name for lesion in DIABETIC)
_DETECTORS = ("fundus-quality", "fundus-landmarks", "fundus-segment")


def _fundus_stage_view(row: PhotoRow) -> Pixels:
    return enhance(view_of(read_picture(row.image, colour=True), STAGE_SIDE))


def _with_painted_drusen(view: Pixels, rng: Generator) -> Pixels:
    macula = (slice(STAGE_SIDE // 3, 2 * STAGE_SIDE // 3),) * 2
    side = VIEW_SIDE // 3
    enlarged = resize(view[macula], side, side)
    glow = paint_drusen(enlarged, rng, fewest=10)[0].astype(np.float32) - enlarged
    painted = view.copy()
    painted[macula] = to_pixels(view[macula] + resize(glow, *view[macula].shape[:2]))
    return painted


def _with_macula_of(view: Pixels, donor: Pixels) -> Pixels:
    reach = np.hypot(*(np.indices(view.shape[:2], np.float32) / STAGE_SIDE - 0.5))
    share = np.clip((0.24 - reach) / 0.07, 0, 1)[..., None]
    return to_pixels(donor * share + view * (1 - share))


class FundusStage(Task):
    name = "fundus-stage"
    goals: ClassVar[dict[str, OperatingTarget]] = {
        "amd": OperatingTarget(0.87, 0.98, doubt=0.015, lesions=("drusen",)),
        "neovascular": OperatingTarget(0.80, 0.997, doubt=0.015),
        "retinopathy": OperatingTarget(0.92, 0.95, doubt=0.02, lesions=_DIABETIC),
        "referable": OperatingTarget(0.93, 0.95, doubt=0.12, lesions=_DIABETIC),
        "severe": OperatingTarget(0.90, 0.98, lesions=_DIABETIC),
        "proliferative": OperatingTarget(0.80, 0.985),
        "maculopathy": OperatingTarget(0.93, 0.997, doubt=0.003, lesions=("central_exudate",)),
        "other": OperatingTarget(0.70, 0.93),
    }
    outputs = tuple(goals)
    input_shape = (3, STAGE_SIDE, STAGE_SIDE)
    mirror_signs = (1,) * len(outputs)
    steps, batch_size, learning_rate = 1100, 12, 5e-4

    @cached_property
    def _rows(self) -> list[PhotoRow]:
        return [row for row in self.corpus.photos if (row.amd or row.dr is not None) and row.quality != "reject"]

    @cached_property
    def _groups(self) -> list[tuple[float, list[PhotoRow]]]:
        return [
            (0.55, self._rows),
            (0.13, self._dry + [row for row in self._rows if row.amd in ("unspecified", "drusen")]),
            (0.03, [row for row in self._rows if row.amd == "wet"]),
            (0.07, [row for row in self._rows if row.dr]),
            (0.03, [row for row in self._rows if row.dr == 1]),
            (0.04, [row for row in self._rows if row.dr == 4]),
            (0.09, [row for row in self._rows if row.maculopathy is not None]),
            (0.06, [row for row in self._rows if row.other_abnormality]),
        ]

    @cached_property
    def _dry(self) -> list[PhotoRow]:
        return [row for row in self._rows if row.amd == "dry" and row.dr == 0]

    @cached_property
    def _healthy(self) -> list[PhotoRow]:
        return [row for row in self._rows if row.is_normal]

    @property
    def has_labels(self) -> bool:
        return bool(self._rows)

    def draw(self, rng: Generator) -> Example:
        row = self.pick(rng, *self._groups)
        view, target = self.cached(_fundus_stage_view, row), self._target(row)
        # AMD is labelled in one collection only. Lending it to the other cameras keeps the camera from being a clue.
        if not self.start and row.dr == 0 and row.amd is None and rng.random() < 0.4:
            view, target[self.outputs.index("amd")] = self._with_another_macula(view, row, rng)
        zoom = np.exp(rng.normal(0.03, 0.08)) * rng.uniform(0.96, 1.04, 2) * rng.choice([-1, 1], 2)
        centre = STAGE_SIDE * rng.uniform(0.47, 0.53, 2)
        view = warp(view, placement(tuple(centre), view.shape, tuple(zoom), rng.normal(0, 15)), view.shape, 128)
        if rng.random() < 0.2:
            view = recompress(view, int(rng.integers(25, 80)))
        return Example(vary_contrast(view, rng), target)

    def _with_another_macula(self, view: Pixels, row: PhotoRow, rng: Generator) -> tuple[Pixels, float]:
        """The view with painted drusen or another eye's macula, and its label. Healthy donors hide the seam's cue."""
        if not self._dry or rng.random() < 0.2:
            return _with_painted_drusen(view, rng), 0.9
        donor = self.pick(rng, (1, self._dry), (1, self._healthy))
        macula = self.cached(_fundus_stage_view, donor)
        return _with_macula_of(view, macula if donor.eye == row.eye else macula[:, ::-1]), 0.9 * (donor.amd == "dry")

    def held_out(self) -> Iterator[Example]:
        models = {name: self.other_model(name) for name in _DETECTORS}
        version = "".join(model.bundle.identity for model in models.values())

        def _fundus_stage_load(row: PhotoRow) -> Floats:
            try:
                detection = detect(Photograph(read_picture(row.image, colour=True)), models)
            except Refusal:
                return np.zeros(len(LOADS))
            return np.array(list(lesion_load(detection, detection.candidates).values()))

        for row in self._rows:
            load = dict(zip(LOADS, self.cached(_fundus_stage_load, row, version).tolist(), strict=True))
            yield Example(self.cached(_fundus_stage_view, row), self._target(row), load)

    def _target(self, row: PhotoRow) -> Floats:
        grades = ("retinopathy", "referable", "severe", "proliferative")
        amd, wet = _AMD[row.amd], 0.005 if row.amd is None else None if row.amd == "unspecified" else row.amd == "wet"
        # In an eye clinic AMD is common, so the starting model is the better guess.
        guessed = self.start and not row.amd
        return self.labels(
            amd=None if guessed else amd,
            neovascular=None if guessed else wet,
            maculopathy=False if row.dr in (0, 1) and row.maculopathy is None else row.maculopathy,
            other=row.other_abnormality,
            **({} if row.dr is None else {name: row.dr > index for index, name in enumerate(grades)}),
        )
