"""The quality model: is it a fundus, is it gradable and if not why, is the macula in view, which eye."""

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

import cv2
import numpy as np
from numpy.random import Generator

from amdnode.dataset.tables import PhotoRow, Row
from amdnode.domain.arrays import Floats, Pixels, resize
from amdnode.fundus.field import find_field, view_of
from amdnode.fundus.quality import FAULTS
from amdnode.support.pictures import read_picture
from amdnode.training import augment
from amdnode.training.task import Example, OperatingTarget, Task, by_collection

_SIDE = 320
_SHAPE = (_SIDE, _SIDE)
_GRADABLE = {"good": True, "usable": True, "reject": False}


def _fundus_quality_view(row: Row) -> Pixels:
    return view_of(read_picture(row.image, colour=True), _SIDE)


def _fovea(row: PhotoRow) -> Floats:
    """The fovea's x and y in the view."""
    assert row.fovea
    return np.array(find_field(read_picture(row.image, colour=True)).to_square(row.fovea, _SIDE))


def _distance(point: Floats) -> Floats:
    rows, columns = np.indices(_SHAPE)
    return np.hypot(columns - point[0], rows - point[1]) / _SIDE


def _spoil(view: Pixels, rng: Generator) -> tuple[Pixels, str]:
    """The view after defocus, too little or too much light, haze, or a shadow over most of it; and the fault's name."""
    spoilt: Floats = view.astype(np.float32)
    match rng.integers(5):
        case 0:
            spoilt, fault = cv2.GaussianBlur(spoilt, (0, 0), rng.uniform(2.8, 9)), "blurred"
        case 1:
            dimmed = spoilt * rng.uniform(5, 18) / spoilt.max(axis=2).mean()
            spoilt, fault = dimmed + rng.normal(0, 1.5, spoilt.shape), "dark"
        case 2:
            spoilt, fault = spoilt * rng.uniform(1.5, 3) + rng.uniform(150, 220), "glare"
        case 3:
            haze = cv2.GaussianBlur(spoilt, (0, 0), 20) + rng.uniform(0, 50)
            spoilt, fault = haze + (cv2.GaussianBlur(spoilt, (0, 0), 1.5) - haze) * rng.uniform(0.03, 0.16), "blurred"
        case _:
            lit = np.clip((_distance(rng.uniform(0.3, 0.7, 2) * _SIDE) - rng.uniform(0.36, 0.5)) / 0.15, 0.03, 1)
            spoilt, fault = spoilt * lit[..., None], "dark"
    return augment.to_pixels(spoilt) * (view[..., :1] > 0), fault


class FundusQuality(Task):
    name = "fundus-quality"
    goals: ClassVar[dict[str, OperatingTarget]] = {
        "not_fundus": OperatingTarget(0.98, 0.998),
        "anterior": OperatingTarget(0.90, 0.98),
        "ungradable": OperatingTarget(0.90, 0.97),
        "imperfect": OperatingTarget(0.80, 0.80),
        **dict.fromkeys(FAULTS, OperatingTarget(0.90, 0.90)),
        "no_macula": OperatingTarget(0.90, 0.98),
        "left": OperatingTarget(0.997, 0.997),
    }
    outputs = tuple(goals)
    input_shape = (3, 256, 256)
    mirror_signs = tuple(-1 if name == "left" else 1 for name in outputs)
    steps, batch_size, learning_rate = 420, 16, 6e-4
    averaged_share = 0.1

    @cached_property
    def _groups(self) -> list[tuple[float, list[tuple[PhotoRow, str]]]]:
        photos = self.corpus.photos
        # A retinopathy grade or a named lesion shows that someone could read the photograph; a cataract does not.
        sound = [
            row
            for row in photos
            if _GRADABLE.get(row.quality or "", not row.quality and (row.dr or row.amd in ("drusen", "dry", "wet")))
        ]
        sound += [row for row in photos if row.is_normal]
        landmarked = [row for row in photos if row.fovea]
        groups = [
            *((weight, rows, "") for weight, rows in by_collection(0.2, sound)),
            (0.06, [row for row in photos if row.quality in ("good", "usable") and row.clarity is None], ""),
            (0.20, [row for row in photos if row.clarity], ""),
            (0.08, [row for row in photos if row.quality != "anterior"], ""),
            (0.14, [row for row in photos if row.clouded], ""),
            (0.05, [row for row in photos if row.quality == "reject"], ""),
            (0.03, [row for row in photos if row.quality == "anterior"], ""),
            (0.09, sound, "spoilt"),
            (0.06, sound, "impostor"),
            (0.07, landmarked, "reframed"),
        ]
        self._sound = set(sound)
        return [(weight, [(row, change) for row in rows]) for weight, rows, change in groups]

    @property
    def has_labels(self) -> bool:
        return any(row.quality for row in self.corpus.photos)

    def draw(self, rng: Generator) -> Example:
        example = self._changed(*self.pick(rng, *self._groups), rng)
        mirrored = rng.random() < 0.5
        zoom = rng.uniform(0.96, 1.1) * np.array([-1 if mirrored else 1, 1])
        matrix = augment.placement((_SIDE / 2, _SIDE / 2), _SHAPE, tuple(zoom), rng.normal(0, 6))
        view = augment.warp(example.image, matrix, _SHAPE) * np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.1, 3))
        target = example.target.copy()
        target[-1] = 1 - target[-1] if mirrored else target[-1]
        return Example(resize(augment.to_pixels(view), *self.input_shape[1:]), target)

    def held_out(self) -> Iterator[Example]:
        rng = np.random.default_rng(0)
        for _ in range(min(1500, 2 * len(self.corpus.photos))):
            example = self._changed(*self.pick(rng, *self._groups), rng)
            yield Example(resize(example.image, *self.input_shape[1:]), example.target)

    def _changed(self, row: PhotoRow, change: str, rng: Generator) -> Example:
        view = self.cached(_fundus_quality_view, row)
        left = row.eye == "L" if row.eye else None
        if change == "impostor":
            return Example(self._impostor(view, rng), self.labels(not_fundus=1, anterior=0))
        if change == "spoilt":
            spoilt, fault = _spoil(view, rng)
            faults = {name: name == fault for name in FAULTS}
            return Example(
                spoilt,
                self.labels(not_fundus=0, anterior=0, ungradable=1, left=None if fault == "glare" else left, **faults),
            )
        if change == "reframed":
            return self._reframed(view, row, rng)
        if row.quality == "anterior":
            return Example(view, self.labels(not_fundus=1, anterior=1))
        sound = row in self._sound
        labels = self.labels(
            not_fundus=0,
            anterior=0,
            ungradable=0 if sound else 1 if row.quality == "reject" or row.clarity == 1 else None,
            imperfect=None if row.quality is None else row.quality != "good",
            no_macula=0 if sound and not row.quality else None,
            left=left,
        )
        return Example(view, labels)

    def _reframed(self, view: Pixels, row: PhotoRow, rng: Generator) -> Example:
        """A narrower field aimed elsewhere, or a small pupil's shadow: on the macula or beside it."""
        fovea = self.cached(_fovea, row)
        if rng.random() < 0.35:
            hidden = rng.random() < 0.6
            angle = rng.uniform(0, 2 * np.pi)
            offset = rng.uniform(0, 0.05) if hidden else rng.uniform(0.42, 0.55)
            shadow = _distance(fovea + offset * _SIDE * np.array([np.cos(angle), np.sin(angle)]))
            lit = np.clip((shadow - rng.uniform(0.1, 0.18)) / 0.14, 0.04, 1)
            return Example(augment.to_pixels(view * lit[..., None]), self.labels(not_fundus=0, no_macula=hidden))
        zoom = rng.uniform(1.3, 2)
        centre = _SIDE * (0.5 + rng.choice([-1, 1], 2) * rng.beta(2, 1, 2) * (0.3, 0.16))
        aperture = _distance(np.array(_SHAPE) / 2) < 0.5
        framed = augment.warp(view, augment.placement(tuple(centre), _SHAPE, (zoom, zoom)), _SHAPE)
        reach = float(np.linalg.norm(fovea - centre)) * zoom / _SIDE
        no_macula = 0 if reach < 0.34 else 1 if reach > 0.45 else None
        return Example(framed * aperture[..., None], self.labels(not_fundus=0, no_macula=no_macula))

    def _impostor(self, view: Pixels, rng: Generator) -> Pixels:
        """A grey or false-colour fundus, a B-scan, a print-out or noise."""
        kind = rng.integers(5)
        if kind == 0:
            grey = cv2.equalizeHist(view[..., 1]) if rng.random() < 0.3 else view[..., rng.integers(2)]
            return augment.to_pixels(grey[..., None] * rng.choice([(1, 1, 1), (0.1, 1, 0.1), (0.4, 0.7, 1.2)]))
        if kind == 1 and self.corpus.scans:
            scan = self.cached(_fundus_quality_view, self.pick(rng, (1, self.corpus.scans[::20])))
            palette = int(rng.choice([cv2.COLORMAP_JET, cv2.COLORMAP_HOT]))
            return scan if rng.random() < 0.4 else cv2.applyColorMap(scan, palette)[..., ::-1]
        page = augment.impostor(_SHAPE, rng)
        return augment.inset(page, view, rng) if kind == 2 else page
