"""The staging model for photographs: AMD, diabetic retinopathy, maculopathy and other abnormalities."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from amdnode.dataset.keywords import ABNORMAL
from amdnode.dataset.tables import PhotoRow
from amdnode.domain.arrays import Floats, Pixels
from amdnode.domain.images import Photograph, Refusal
from amdnode.domain.lesions import DIABETIC
from amdnode.evaluation.referral_thresholds import REFERRING
from amdnode.fundus.detection import detect
from amdnode.fundus.field import enhance, view_of
from amdnode.fundus.measurements import LOADS, lesion_load
from amdnode.nets.metadata import CLASSIFIER, NetworkDef
from amdnode.support.pictures import read_picture
from amdnode.training import augment
from amdnode.training.fundus import maculas
from amdnode.training.fundus.signs import LABELS
from amdnode.training.task import Example, Likelihood, Task, by_collection

_PAINTED_FOR_VALIDATION, _PLAIN_TO_PAINTED = 40, 20
_DIABETIC = tuple(lesion.name for lesion in DIABETIC)
_DETECTORS = ("fundus-quality", "fundus-landmarks", "fundus-segment")
_NAMED = Likelihood(0.2, rarer=3, least_auc=0.92)


class FundusStage(Task):
    name = "fundus-stage"
    # The lower edges of the outputs that refer an eye are then placed together: see `referral`.
    goals: ClassVar[dict[str, Likelihood]] = dict.fromkeys(LABELS, _NAMED) | {
        **dict.fromkeys(REFERRING, Likelihood(0.1)),
        **dict.fromkeys(("referable", "severe"), Likelihood(0.1, lesions=_DIABETIC)),
        "proliferative": Likelihood(0.04),  # low, since a doubt makes a referable eye urgent
        "other": Likelihood(0.1, rarer=3),
        "atrophy": Likelihood(0.5, present_from=1, least_auc=0.92),  # learnt from painted examples, so never stated
        "amd": Likelihood(0.1, lesions=("drusen",)),
        "maculopathy": Likelihood(0.1, lesions=("central_exudate",)),
        "retinopathy": Likelihood(0.3, lesions=_DIABETIC),
    }
    outputs = tuple(goals)
    input_shape, background_kept = (3, 448, 448), 0.2
    network = NetworkDef.of(CLASSIFIER, backbone="efficientnet-b0", frozen_stages=3)
    mirror_signs = (1,) * len(outputs)
    steps, batch_size, learning_rate, weight_decay, averaged_share = 2000, 16, 4e-4, 0.05, 0.15
    initial_share = 0.4

    @cached_property
    def rows(self) -> list[PhotoRow]:
        labelled = (row for row in self.corpus.photos if row.amd or row.dr is not None or row.keywords)
        return [row for row in labelled if row.quality not in ("reject", "anterior")]

    @cached_property
    def _groups(self) -> list[tuple[float, list[tuple[PhotoRow, str]]]]:
        rows = self.rows
        plain = [
            *by_collection(0.6, rows, 0.75),
            (0.07, [row for row in rows if row.amd in ("dry", "unspecified", "drusen")]),
            (0.03, [row for row in rows if row.amd == "wet"]),
            *by_collection(0.05, [row for row in rows if row.dr == 1]),
            *by_collection(0.06, [row for row in rows if row.dr in (2, 3)]),
            (0.035, [row for row in rows if row.dr == 4]),
            (0.04, [row for row in rows if row.maculopathy is not None]),
            (0.05, [row for row in rows if row.mentions(ABNORMAL - {"glaucoma"})]),
            (0.015, [row for row in rows if row.mentions(("disc oedema", "retinal detachment", "vein occlusion"))]),
        ]
        groups = [(weight, [(row, "") for row in own]) for weight, own in plain]
        changes = {"atrophy": 0.015} if self.start else {"atrophy": 0.02, "drusen": 0.008, "lent": 0.045}
        for change in (change for change in changes if change != "atrophy" or change in self.outputs):
            groups += [
                (weight, [(row, change) for row in own])
                for weight, own in by_collection(changes[change], self._healthy)
            ]
        return groups

    @cached_property
    def _healthy(self) -> list[PhotoRow]:
        return [row for row in self.rows if row.dr == 0 and not row.diseased]

    @cached_property
    def _donors(self) -> list[tuple[float, list[PhotoRow]]]:
        """Healthy donors keep the seam from being a clue."""
        amd = [row for row in self.rows if row.amd in ("dry", "wet", "unspecified") and not row.dr]
        return [(1.2, amd), (1, [row for row in self.rows if row.is_normal] or self._healthy)]

    @property
    def has_labels(self) -> bool:
        return bool(self.rows)

    def view(self, row: PhotoRow) -> Pixels:
        def stage_view(row: PhotoRow) -> Pixels:
            return enhance(view_of(read_picture(row.image, colour=True), self.input_shape[1]), self.background_kept)

        return self.cached(stage_view, row)

    def fovea(self, row: PhotoRow) -> Floats:
        """Its x and y as shares of the view's side, by the landmark model."""

        def fovea(row: PhotoRow) -> Floats:
            model = self.other_model("fundus-landmarks")
            logits = model.maps(enhance(view_of(read_picture(row.image, colour=True), model.input_size[0])))["fovea"]
            return np.array(np.unravel_index(logits.argmax(), logits.shape)[::-1]) / len(logits)

        return self.cached(fovea, row) if self.bundles else np.full(2, 0.5)

    def load(self, row: PhotoRow) -> dict[str, float]:
        """Of each kind of outlined lesion."""
        models = {name: self.other_model(name) for name in (*_DETECTORS, self.name)}

        def lesion_loads(row: PhotoRow) -> Floats:
            try:
                detection = detect(Photograph(read_picture(row.image, colour=True)), models)
            except Refusal:
                return np.zeros(len(LOADS))
            return np.array(list(lesion_load(detection, detection.candidates).values()))

        version = "".join(models[name].bundle.identity for name in _DETECTORS)
        return dict(zip(LOADS, self.cached(lesion_loads, row, version).tolist(), strict=True))

    def draw(self, rng: Generator) -> Example:
        example = self._changed(*self.pick(rng, *self._groups), rng)
        view, shape = example.image, example.image.shape
        zoom = np.exp(rng.normal(0.03, 0.09) + rng.normal(0, 0.055, 2)) * rng.choice([-1, 1], 2)
        centre = len(view) * rng.uniform(0.46, 0.54, 2)
        degrees = rng.uniform(0, 360) if rng.random() < 0.4 else rng.normal(0, 12)
        view = augment.warp(
            view, augment.placement(tuple(centre), shape, tuple(zoom), degrees), shape, 128, sharp=rng.random() < 0.2
        )
        if rng.random() < 0.25:  # a sensor that cuts off the top and the bottom
            cut = int(len(view) * rng.uniform(0.03, 0.11))
            view[:cut] = view[-cut:] = 128
        if rng.random() < 0.2:
            augment.add_dust(view, rng)
        view = augment.vary_contrast(view, rng)
        return Example(
            augment.recompress(view, int(rng.integers(15, 70))) if rng.random() < 0.3 else view, example.target
        )

    def weighted_examples(self) -> Iterator[tuple[Example, float]]:
        """Each photograph once and a few painted ones, unaugmented, with their shares of the draws."""
        rng, shares = np.random.default_rng(0), defaultdict[PhotoRow, float](float)
        painted = [(weight, own) for weight, own in self._groups if own and own[0][1]]
        for weight, own in self._groups:
            for row in (row for row, change in own if not change):
                shares[row] += weight / len(own)
        yield from ((self._changed(row, "", rng), share) for row, share in shares.items())
        count = len(shares) // _PLAIN_TO_PAINTED if painted else 0
        for _ in range(count):
            yield self._changed(*self.pick(rng, *painted), rng), sum(weight for weight, _ in painted) / count

    def held_out(self) -> Iterator[Example]:
        rng = np.random.default_rng(0)
        yield from (replace(self._changed(row, "", rng), load=self.load(row), row=row) for row in self.rows)
        if "atrophy" in self.outputs and not self.start:
            for row in self._healthy[:: len(self._healthy) // _PAINTED_FOR_VALIDATION + 1]:
                yield Example(self._changed(row, "atrophy", rng).image, self.labels(atrophy=1))

    def _changed(self, row: PhotoRow, change: str, rng: Generator) -> Example:
        view, labels = self.view(row), self._labels(row)
        if change == "atrophy":
            view = maculas.with_atrophy(
                maculas.with_drusen(view, self.fovea(row), rng) if rng.random() < 0.4 else view, self.fovea(row), rng
            )
            labels |= {"atrophy": 1, "amd": 0.9, "other": None, "macular_scar": None}
        elif change == "drusen":
            view, labels["amd"] = maculas.with_drusen(view, self.fovea(row), rng), 0.9
        elif change == "lent":
            donor = self.pick(rng, *self._donors)
            view, lent = (
                maculas.with_macula_of(view, self.fovea(row), self.view(donor), self.fovea(donor)),
                self._labels(donor),
            )
            labels |= {name: (value := lent[name]) and 0.9 * value for name in ("amd", "neovascular", "atrophy")}
        return Example(view, self.labels(**labels))

    def _labels(self, row: PhotoRow) -> dict[str, float | None]:
        labels = {name: label(row) for name, label in LABELS.items()}
        if self.start:  # its own answer is a better guess for a site's patients
            return {
                name: value if value in (0, 1) or (name, row.amd) == ("amd", "drusen") else None
                for name, value in labels.items()
            }
        return labels
